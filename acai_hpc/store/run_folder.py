"""A run's folder and the records in it. Each file has one writer, named beside its record."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct

from acai_hpc.store import content, files
from acai_hpc.store.errors import DamagedError
from acai_hpc.store.paths import Store
from acai_hpc.store.process import Process

RUN_ID = re.compile(r"[a-z][a-z2-9]{9}")
_ALPHABET = "abcdefghijkmnpqrstuvwxyz23456789"
_LETTERS = 24

# Stands in a frozen spec for the project's own path, and becomes that of the private copy.
CODE_ROOT = "{acai:code}"


def new_run_id() -> str:
    """Random, and led by a letter so that no prefix of one looks like a job id."""
    first, *rest = os.urandom(10)
    return _ALPHABET[first % _LETTERS] + "".join(_ALPHABET[byte % 32] for byte in rest)


class Origin(Struct, frozen=True, omit_defaults=True):
    """Where code came from. The snapshot holds the code itself."""

    commit: str | None = None  # what was checked out; the snapshot may hold edits on top of it
    repository: str | None = None


class RunRecord(files.Record, frozen=True, kw_only=True):
    """Written once by the submitter, before Slurm hears of the run."""

    id: str
    name: str
    created: float
    submitter: Process
    cluster: str | None  # None: run with --local
    snapshot: str
    code: str
    packs: list[str]
    command: str
    project: str
    output: str
    directory: str = "."
    parameters: dict[str, Any] = {}
    links: dict[str, str] = {}  # a path in the work tree, and the live path that it leads to
    image: content.Image | None = None
    pythons: list[str] = []  # the package lists that the job's Python is expected to match
    stored: list[str] = []  # further records that the snapshot names
    requeue: bool = False
    origin: Origin = Origin()
    reproduces: str | None = None
    notes: list[str] = []

    @property
    def code_mtime(self) -> int:
        """The time given to unpacked files, by which they are told from the job's own."""
        return int(self.created) - 10

    def parameters_in(self, root: str) -> dict[str, Any]:
        return {
            name: value.replace(CODE_ROOT, root) if isinstance(value, str) else value
            for name, value in self.parameters.items()
        }

    @property
    def own_folder(self) -> Path:
        """Holds `output` and nothing else, so that what a job writes to `..` is its own too."""
        return Path(self.output).parent

    @property
    def pins(self) -> list[str]:
        """Every file of the store's content that the run needs."""
        records = map(content.record_name, {self.snapshot, *self.pythons, *self.stored})
        return [*self.packs, *records, *([self.image.name] if self.image else [])]


class Submission(files.Record, frozen=True, kw_only=True):
    """Written by the submitter, once the job exists."""

    at: float
    job_id: str | None = None
    cluster: str | None = None
    process: Process | None = None


class Attempt(files.Record, frozen=True, kw_only=True):
    """One start of the job. Its agent appends a new line at each change; the last one counts."""

    number: int
    started: float
    agent: Process
    node: str
    job_id: str | None = None
    restart: int = 0
    log_offset: int = 0
    ended: float | None = None
    exit_code: int | None = None
    signal: int | None = None  # the one that killed the command
    stopped: bool = False  # the agent was told to stop
    error: str | None = None
    notes: list[str] = []


class Cancellation(files.Record, frozen=True, kw_only=True):
    """Written by `acai cancel`, since only accounting would otherwise know who it was."""

    at: float
    user: str


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.id = path.name
        self.record_file = path / "run.json"
        self.script = path / "job.sh"
        self.log = path / "job.log"
        self.submission_file = path / "submitted.json"
        self.cancellation_file = path / "cancelled.json"
        self.outcome_file = path / "outcome.json"
        self.context_file = path / "context.json"

    @property
    def store(self) -> Store:
        return Store(self.path.parent.parent)

    def record(self) -> RunRecord:
        remedy = f"Restore it from a backup, or remove the run with `acai rm {self.id}`."
        try:
            record = files.load(self.record_file, RunRecord)
        except DamagedError as error:
            raise DamagedError(error.cause, remedy) from None
        if record is None:
            raise DamagedError(f"{self.record_file} is missing.", remedy)
        return record

    def files_named(self, prefix: str) -> list[Path]:
        return [self.path / name for name in os.listdir(self.path) if name.startswith(prefix)]

    def attempt_file(self, number: int) -> Path:
        return self.path / f"attempt-{number}.jsonl"

    def attempts(self) -> list[Attempt]:
        found = (_last_whole_line(path) for path in self.files_named("attempt-"))
        return sorted(filter(None, found), key=lambda attempt: attempt.number)


def _last_whole_line(path: Path) -> Attempt | None:
    for line in reversed(path.read_bytes().splitlines()):
        with suppress(DamagedError):
            return files.decode(line, Attempt, path)
    return None
