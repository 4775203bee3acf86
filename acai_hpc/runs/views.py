"""A run as users see it. `Run` is what `show --json` prints."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct

from acai_hpc.runs.artifacts import Artifact, list_artifacts
from acai_hpc.runs.metrics import Value, last_values
from acai_hpc.runs.tracking import Tracked, Unreadable
from acai_hpc.slurm.states import State
from acai_hpc.store.run_folder import CODE_ROOT, Attempt


class AttemptView(Struct, frozen=True):
    number: int
    job_id: str | None
    node: str
    started: datetime | None
    ended: datetime | None
    exit_code: int | None
    signal: int | None


class Run(Struct, frozen=True, kw_only=True):
    id: str
    name: str = ""
    state: State
    reason: str = ""
    as_of: datetime | None = None  # set when the state is only the last that was known
    exit_code: int | None = None
    job_id: str | None = None
    cluster: str | None = None
    created: datetime | None = None
    started: datetime | None = None
    ended: datetime | None = None
    snapshot: str | None = None
    reproduces: str | None = None
    command: str = ""
    project: str | None = None
    commit: str | None = None
    image: str | None = None
    image_sha256: str | None = None
    unpinned: dict[str, str] = {}
    parameters: dict[str, Any] = {}
    metrics: dict[str, Value] = {}
    attempts: list[AttemptView] = []
    output: str | None = None
    artifacts: list[Artifact] = []
    more_artifacts: bool = False
    log: str | None = None
    notes: list[str] = []


def describe(run: Tracked | Unreadable, with_artifacts: bool = True) -> Run:
    if isinstance(run, Unreadable):
        created = None
        with suppress(OSError):
            created = _moment(run.folder.path.stat().st_mtime)
        reason = " ".join(str(run.error).splitlines())
        return Run(id=run.folder.id, state=State.DAMAGED, reason=reason, created=created)
    record, attempts, status = run.evidence.record, run.evidence.attempts, run.status
    metrics: dict[str, Value] = {}
    try:
        metrics, lost = last_values(run.folder)
    except OSError as error:
        lost = [f"Its metrics cannot be read: {error.strerror}."]
    has_code = not (status.is_final or (attempts and attempts[-1].ended))
    artifacts, more = list_artifacts(record, has_code) if with_artifacts else ([], False)
    notes = [*record.notes, *(note for attempt in attempts for note in attempt.notes), *lost]
    return Run(
        id=record.id,
        name=record.name,
        state=status.state,
        reason=status.reason,
        as_of=_moment(status.as_of),
        exit_code=status.exit_code,
        job_id=status.job_id,
        cluster=run.evidence.cluster,
        created=_moment(record.created),
        started=_moment(attempts[-1].started) if attempts else None,
        ended=_moment(status.ended),
        snapshot=record.snapshot,
        reproduces=record.reproduces,
        command=record.command.replace(CODE_ROOT, record.project),
        project=record.project,
        commit=record.origin.commit,
        image=record.image.source if record.image else None,
        image_sha256=record.image.name.partition(".")[0] if record.image else None,
        unpinned=record.links,
        parameters=record.parameters_in(record.project),
        metrics=metrics,
        attempts=[_attempt(attempt) for attempt in attempts],
        output=record.output,
        artifacts=artifacts,
        more_artifacts=more,
        log=str(run.folder.log),
        notes=list(dict.fromkeys(notes)),
    )


def _attempt(attempt: Attempt) -> AttemptView:
    times = _moment(attempt.started), _moment(attempt.ended)
    return AttemptView(
        attempt.number, attempt.job_id, attempt.node, *times, attempt.exit_code, attempt.signal
    )


def _moment(epoch: float | None) -> datetime | None:
    return datetime.fromtimestamp(epoch, UTC) if epoch else None
