"""Waiting for runs, and reading their logs as they grow."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from acai_hpc.runs.tracking import Tracked, track_strictly
from acai_hpc.slurm.lookup import LONGEST_S
from acai_hpc.slurm.states import State
from acai_hpc.store.errors import AcaiError
from acai_hpc.store.run_folder import RunFolder

_CHUNK = 1 << 20
_LONGEST_TAIL = 1 << 24


def wait_for(
    folders: Sequence[RunFolder],
    timeout_s: float | None = None,
    on_poll: Callable[[list[Tracked]], None] = lambda runs: None,
) -> list[Tracked]:
    """Files are polled often. Slurm is asked ever more rarely, unless the files have news."""
    start = time.monotonic()
    over: dict[str, Tracked] = {}
    while True:
        waited = time.monotonic() - start
        remaining = [folder for folder in folders if folder.id not in over]
        runs = track_strictly(remaining, patience_s=min(waited / 2, LONGEST_S))
        on_poll(runs)
        over.update({run.folder.id: run for run in runs if run.status.is_over})
        if all(folder.id in over for folder in folders):
            return [over[folder.id] for folder in folders]
        if timeout_s is not None and waited >= timeout_s:
            raise AcaiError("The wait timed out; the job goes on.", "`acai wait` waits again.")
        time.sleep(min(0.05 + waited / 50, 1))


def exit_code_of(run: Tracked) -> int:
    """The job's own, except that a run that did not complete never gives 0."""
    return run.status.exit_code or int(run.status.state is not State.COMPLETED)


class LogReader:
    """Gives what is new each time. It opens the file anew, which is what makes NFS look again."""

    def __init__(self, path: Path, last_lines: int | None = None) -> None:
        self.path = path
        self.offset = 0
        if last_lines is not None:
            with suppress(FileNotFoundError):
                self.offset = _start_of_last_lines(path, last_lines)

    def read(self) -> Iterator[bytes]:
        with suppress(FileNotFoundError), open(self.path, "rb") as file:
            file.seek(self.offset)
            while chunk := file.read(_CHUNK):
                self.offset += len(chunk)
                yield chunk


def _start_of_last_lines(path: Path, count: int) -> int:
    with open(path, "rb") as file:
        size = file.seek(0, 2)
        start = file.seek(max(0, size - _LONGEST_TAIL))
        data = file.read(size - start)
    lines = data.removesuffix(b"\n").rsplit(b"\n", count)
    if count == 0:
        return size
    return start + (len(lines[0]) + 1 if len(lines) > count else 0)
