"""One call of sbatch: its options, and the script from a file, stdin or --wrap."""

import os
import sys
from contextlib import suppress

from msgspec import Struct

from acai_hpc.slurm import wrapper
from acai_hpc.slurm.arguments import CommandLine

_LARGEST_SCRIPT = 512 << 20  # the most that a site can allow


class Request(Struct, frozen=True):
    """One call of sbatch."""

    line: CommandLine
    script: bytes
    file_name: str
    path: str  # empty for stdin and --wrap

    @property
    def is_wrap(self) -> bool:
        return self.line.has("wrap")


def read_request(line: CommandLine) -> Request | None:
    """None where sbatch would submit nothing, and has its own words for that."""
    if line.has("help", "usage", "version", "test-only"):
        return None
    if line.has("wrap"):
        command = line.value("wrap")
        is_whole = command is not None and line.script is None
        return Request(line, wrapper.wrap_text(command or ""), "wrap", "") if is_whole else None
    if line.script is None:
        return Request(
            line, sys.stdin.buffer.read(_LARGEST_SCRIPT) if sys.stdin else b"", "sbatch", ""
        )
    path = _find_script(line.script, os.path.join(os.getcwd(), line.value("chdir") or ""))
    with suppress(OSError), open(path, "rb") as file:
        script = file.read(2)
        is_worth_reading = script == b"#!" or not os.path.isfile(path)
        script += file.read(_LARGEST_SCRIPT) if is_worth_reading else b""
        return Request(line, script, os.path.basename(path), path)
    return None


def _find_script(name: str, workdir: str) -> str:
    """As sbatch does: a path that starts with a dot or a slash is taken as it is."""
    folders = [] if name.startswith((".", "/")) else [workdir, *os.get_exec_path()]
    paths = (os.path.join(workdir, folder, name) for folder in folders)
    return next(filter(os.path.exists, paths), name)
