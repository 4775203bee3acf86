"""What the jobs of `acai sbatch` have written in a project, as redirect.c records it."""

import os
import re
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from acai_hpc.store.paths import Store

_TAIL = 1 << 20


def marks_folder(store: Store, project: str) -> Path:
    """Holds a mark for each frozen file that a job has written, dated to the write."""
    return store.written / sha256(os.fsencode(project)).hexdigest()[:16]


def mark_of(marks: Path, path: bytes) -> Path:
    value = 0xCBF29CE484222325  # FNV-1a
    for byte in path:
        value = (value ^ byte) * 0x100000001B3 % (1 << 64)
    return marks / f"{value:016x}"


def note_output(marks: Path, path: bytes, mtime_ns: int | None = None) -> None:
    """Record a write that the redirect did not see, or that went on after it saw it start."""
    mark = mark_of(marks, path)
    mark.touch()
    if mtime_ns:
        os.utime(mark, ns=(mtime_ns, mtime_ns))
    with open(marks / "outputs", "ab") as file:
        file.write(b"%d %s\0" % (mark.stat().st_mtime, path))


def lookalike_outputs(marks: Path) -> dict[bytes, int]:
    """Recent outputs with the name of a source or config file, and the second of their writing."""
    with suppress(OSError), open(marks / "outputs", "rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL))
        return {path: int(at) for at, path in re.findall(rb"(\d{10,}) ([^\0]+)\0", file.read())}
    return {}
