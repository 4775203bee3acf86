"""Finding out the state of runs: their files first, then one question to Slurm for the rest."""

import pwd
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from acai_hpc.runs import status
from acai_hpc.runs.status import Evidence, Outcome, Status
from acai_hpc.slurm.lookup import Question, look_up
from acai_hpc.slurm.states import notice_in
from acai_hpc.store import files
from acai_hpc.store.errors import AcaiError, DamagedError
from acai_hpc.store.run_folder import Cancellation, RunFolder, Submission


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
    questions = [Question(f.id, e.job_id, e.record.created, e.news) for f, e in runs]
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


def gather(folder: RunFolder) -> Evidence:
    record = folder.record()
    submission = _optional(folder.submission_file, Submission)
    attempts = folder.attempts()
    last = attempts[-1] if attempts else None
    process = last.agent if last else submission.process if submission else record.submitter
    alive = process.is_alive() if process and not (last and last.ended) else None
    if alive is False:  # it may have recorded its end, or its job, since we looked
        submission, attempts = _optional(folder.submission_file, Submission), folder.attempts()
        if (attempts[-1] if attempts else None) != last or (
            process is record.submitter and submission
        ):
            return gather(folder)
    outcome = _optional(folder.outcome_file, Outcome)
    notice = None
    if last and last.job_id and (last.stopped or last.exit_code != 0):
        notice = notice_in(files.read_tail(folder.log, last.log_offset), last.job_id)
    return Evidence(
        record=record,
        now=time.time(),
        submission=submission,
        attempts=attempts,
        cancellation=_optional(folder.cancellation_file, Cancellation),
        outcome=outcome,
        heartbeat=folder.attempt_file(last.number).stat().st_mtime if last else 0,
        alive=alive,
        notice=notice,
    )


def _optional(path: Path, kind: type[files.R]) -> files.R | None:
    """A record whose content can be learnt again, so that damage to it loses nothing."""
    with suppress(DamagedError):
        return files.load(path, kind)
    return None


def _concluded(folder: RunFolder, evidence: Evidence, decided: Status) -> Tracked:
    """Keep a final state that the files alone would not give, and tidy after a killed agent."""
    last, count = evidence.last, len(evidence.attempts)
    is_new = not (evidence.outcome and evidence.outcome.attempts == count)
    is_in_files = last and last.ended and status.from_files(evidence)
    if decided.is_final and is_new and not is_in_files:
        if not (last and last.ended):
            from acai_hpc.agent.worktree import WorkTree

            with suppress(AcaiError, OSError):
                WorkTree(folder.store, evidence.record).tidy()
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
