"""Finding out the state of runs: their files first, then one question to Slurm for the rest."""

import pwd
from collections.abc import Iterable, Iterator
from contextlib import suppress

from msgspec import Struct

from acai_hpc.runs import status
from acai_hpc.runs.evidence import Evidence, Outcome, gather
from acai_hpc.runs.status import Status
from acai_hpc.slurm.lookup import look_up
from acai_hpc.store import files
from acai_hpc.store.errors import AcaiError, DamagedError
from acai_hpc.store.run_folder import RunFolder, RunRecord


class Tracked(Struct, frozen=True):
    folder: RunFolder
    evidence: Evidence
    status: Status


class Unreadable(Struct, frozen=True):
    folder: RunFolder
    error: AcaiError


def track(folder: RunFolder) -> Tracked:
    return track_strictly([folder])[0]


def track_strictly(folders: Iterable[RunFolder], patience_s: float = 0) -> list[Tracked]:
    found = []
    for run in track_all(folders, patience_s):
        if isinstance(run, Unreadable):
            raise run.error
        found.append(run)
    return found


def track_all(
    folders: Iterable[RunFolder], patience_s: float = 0
) -> Iterator[Tracked | Unreadable]:
    """In no particular order. One damaged run does not hide the others."""
    undecided: dict[str, list[tuple[RunFolder, Evidence]]] = {}
    for folder in folders:
        try:
            evidence = gather(folder)
        except AcaiError as error:
            yield Unreadable(folder, error)
        except OSError as error:
            yield Unreadable(folder, DamagedError(f"Run {folder.id} cannot be read: {error}."))
        else:
            if known := status.from_files(evidence):
                yield _concluded(folder, evidence, known)
            else:
                undecided.setdefault(evidence.cluster or "", []).append((folder, evidence))
    for cluster, runs in undecided.items():
        yield from _ask_slurm(cluster, runs, patience_s)


def _ask_slurm(
    cluster: str, runs: list[tuple[RunFolder, Evidence]], patience_s: float
) -> Iterator[Tracked]:
    questions = [evidence.question for _, evidence in runs]
    sightings = look_up(runs[0][0].store, cluster, questions, patience_s)
    for folder, evidence in runs:
        job = sightings[folder.id].job
        if not (job and job.state.is_live):
            with suppress(AcaiError, OSError):  # it may have ended while we were asking
                evidence = gather(folder)
        canceller = user_name(job.cancelled_by) if job and job.cancelled_by is not None else None
        decided = status.from_files(evidence) or status.decide(
            evidence, sightings[folder.id], canceller
        )
        yield _concluded(folder, evidence, decided)


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"user {uid}"


def _concluded(folder: RunFolder, evidence: Evidence, decided: Status) -> Tracked:
    """Keep a final state that the files alone would not give, and tidy after a killed agent."""
    last, count = evidence.last, len(evidence.attempts)
    is_new = not (evidence.outcome and evidence.outcome.attempts == count)
    is_in_files = last and last.ended and status.from_files(evidence)
    if decided.is_final and is_new and not is_in_files:
        if not (last and last.ended) or last.task:
            with suppress(AcaiError, OSError):
                _tidy(folder, evidence.record)
        outcome = Outcome(
            attempts=count,
            state=decided.state,
            reason=decided.reason,
            exit_code=decided.exit_code,
            job_id=decided.job_id,
            ended=decided.ended,
        )
        with suppress(OSError):
            files.save(folder.outcome_file, outcome)
    return Tracked(folder, evidence, decided)


def _tidy(folder: RunFolder, record: RunRecord) -> None:
    from acai_hpc.agent.frozen_copy import release_all
    from acai_hpc.agent.worktree import WorkTree

    if record.batch and record.in_place:
        release_all(folder.store, record, record.batch)
    else:
        WorkTree(folder.store, record).tidy()
