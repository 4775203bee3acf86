"""What a batch script's job wrote, from the journal that redirect.c keeps on each node."""

import os
from contextlib import suppress
from pathlib import Path

from acai_hpc.store import files
from acai_hpc.store.job_outputs import mark_of, marks_folder
from acai_hpc.store.run_folder import RunFolder, RunRecord

# The sorts of record.
WRITTEN = b"w"  # a file
CLAIMED = b"c"  # a frozen file, which is live from then on
MADE = b"m"  # a new folder
REVIVED = b"d"  # a frozen folder that the user had deleted
_LARGEST_KEPT = 10 << 20


class WriteJournal:
    """Paths are below the project's root, or else absolute."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._offsets: dict[Path, int] = {}
        self._paths: dict[bytes, set[bytes]] = {}

    def paths(self, sort: bytes) -> set[bytes]:
        for path in self._folder.files_named("written-"):
            with open(path, "rb") as file:
                file.seek(self._offsets.get(path, 0))
                *records, rest = file.read().split(b"\0")
                self._offsets[path] = file.tell() - len(rest)
            for record in records:
                self._paths.setdefault(record[:1], set()).add(record[1:])
        return self._paths.get(sort, set())


class JobVersions:
    """Holds what the job last wrote to each frozen file, in case the user then saves over it."""

    def __init__(self, folder: RunFolder, record: RunRecord) -> None:
        self._folder, self._record = folder, record
        self.journal = WriteJournal(folder)
        self._marks = marks_folder(folder.store, record.project)
        self._held: dict[bytes, tuple[int, bytes]] = {}

    def _live(self, path: bytes) -> Path:
        return Path(self._record.project, os.fsdecode(path))

    def tick(self) -> None:
        room = _LARGEST_KEPT - sum(len(data) for _, data in self._held.values())
        for path in sorted(self.journal.paths(CLAIMED))[:100]:
            with suppress(OSError):
                marked = mark_of(self._marks, path).stat().st_mtime_ns
                known, old = self._held.get(path, (0, b""))
                if marked != known and self._live(path).stat().st_size <= room + len(old):
                    self._held[path] = marked, self._live(path).read_bytes()
                    room -= len(self._held[path][1]) - len(old)

    def finish(self) -> None:
        self.tick()
        for path, (marked, data) in self._held.items():
            with suppress(OSError):
                live = self._live(path)
                if not live.read_bytes().startswith(data):
                    name = path[-200:].replace(b"/", b"%").decode(errors="replace")
                    files.publish(
                        self._folder.store.rescued / f"{self._record.id}.job.{name}", data
                    )
                elif (mtime_ns := live.stat().st_mtime_ns) > marked:
                    # It was held open and has grown: runs submitted meanwhile must see that too.
                    os.utime(mark_of(self._marks, path), ns=(mtime_ns, mtime_ns))
        for path in sorted(self.journal.paths(REVIVED), reverse=True):
            with suppress(OSError):
                self._live(path).rmdir()


def rescued_files(folder: RunFolder) -> list[Path]:
    return sorted(folder.store.rescued.glob(f"{folder.id}.*"))
