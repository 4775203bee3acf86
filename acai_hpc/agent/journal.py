"""The agent's record of one attempt. Failing to write it never stops the job."""

import os
import sys
import time
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from acai_hpc.store import files
from acai_hpc.store.process import HOST, Process
from acai_hpc.store.run_folder import Attempt, RunFolder

HEARTBEAT_S = 10


class Journal:
    """Appends to one small file, which on a full disk usually still has room in its first block."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self.attempt = Attempt(
            number=len(folder.files_named("attempt-")) + 1,
            started=time.time(),
            agent=Process.of(os.getpid()),
            node=os.environ.get("SLURM_JOB_NODELIST", HOST),
            job_id=os.environ.get("SLURM_JOB_ID"),
            restart=int(os.environ.get("SLURM_RESTART_COUNT", 0)),
            log_offset=folder.log.stat().st_size if folder.log.exists() else 0,
        )
        self._path = folder.attempt_file(self.attempt.number)
        self._beat_at = time.monotonic()
        self._flushed: dict[str, int] = {}
        self._torn = False
        self.update()

    def update(self, **changes: Any) -> None:
        self.attempt = replace(self.attempt, **changes)
        try:
            with open(self._path, "ab", opener=files.private_opener) as file:
                file.write(b"\n" * self._torn + files.encode(self.attempt))
        except OSError as error:
            if not self._torn:
                say(f"This run's record cannot be written: {error.strerror}. The job goes on.")
            self._torn = True

    def note(self, text: str) -> None:
        say(text)
        self.attempt = replace(self.attempt, notes=[*self.attempt.notes, text])

    def tick(self) -> None:
        """Show a sign of life, and push out metrics that NFS would hold back for half a minute."""
        with suppress(OSError):
            if time.monotonic() - self._beat_at >= HEARTBEAT_S:
                self._beat_at = time.monotonic()
                os.utime(self._path)
            for path in self.folder.files_named(f"metrics-{HOST}-"):
                size = path.stat().st_size
                if self._flushed.get(path.name) != size:
                    self._flushed[path.name] = size
                    with open(path, "rb") as file:
                        os.fdatasync(file)


def say(text: str) -> None:
    with suppress(OSError):
        os.write(sys.stderr.fileno(), f"acai: {text}\n".encode(errors="replace"))
