"""What a batch script's job wrote, from the journal that redirect.c keeps on each node."""

import os
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

from acai_hpc.store import files
from acai_hpc.store.job_outputs import lookalike_outputs, mark_of, marks_folder, note_output
from acai_hpc.store.run_folder import RunFolder, RunRecord

# The sorts of record.
WRITTEN = b"w"  # a file
CLAIMED = b"c"  # a frozen file, which is live from then on
MADE = b"m"  # a new folder
REVIVED = b"d"  # a frozen folder that the user had deleted
BYPASS = b"b"  # a way round the redirect that was taken
_BYPASSES = {
    b"closed": "a container was writable, or had its own list of mounts or preloads",
    b"remapped": "a container saw a folder at another path",
    b"submits": "it submitted further jobs",
}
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

    def __init__(self, folder: RunFolder, record: RunRecord, frozen: Container[bytes]) -> None:
        self._folder, self._record, self._frozen = folder, record, frozen
        self.journal = WriteJournal(folder)
        self._marks = marks_folder(folder.store, record.project)
        self._held: dict[bytes, tuple[int, bytes]] = {}

    def _live(self, path: bytes) -> Path:
        return Path(self._record.project, os.fsdecode(path))

    def note_logs(self, logs: list[str]) -> None:
        """Slurm writes these itself. One may be tracked, or be called results.json."""
        for log in (Path(log) for log in logs if Path(log).is_relative_to(self._record.project)):
            path = os.fsencode(log.relative_to(self._record.project))
            if log.suffix != ".out" or path in self._frozen:
                note_output(self._marks, path)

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
                    note_output(self._marks, path, mtime_ns)
        noted = lookalike_outputs(self._marks)
        for path in noted.keys() & self.journal.paths(WRITTEN) - self._held.keys():
            with suppress(OSError):
                if (status := self._live(path).stat()).st_mtime >= noted[path] + 1:
                    note_output(self._marks, path, status.st_mtime_ns)
        for path in sorted(self.journal.paths(REVIVED), reverse=True):
            with suppress(OSError):
                self._live(path).rmdir()


def rescued_files(folder: RunFolder) -> list[Path]:
    return sorted(folder.store.rescued.glob(f"{folder.id}.*"))


def bypasses_of(folder: RunFolder, record: RunRecord) -> list[str]:
    """Those that the script's text shows, and those that the job was seen to take."""
    taken = WriteJournal(folder).paths(BYPASS) if record.batch else set()
    written = record.batch.bypasses if record.batch else []
    return [*written, *(words for key, words in _BYPASSES.items() if key in taken)]
