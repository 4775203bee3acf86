"""This user's acai jobs, as squeue and sacct report them.

A job is recognised by its working directory, the run's folder, and never by its id: ids are
reused, and a submission that timed out has none on record.
"""

import os
import re
import time
from collections.abc import Iterator, Sequence

from msgspec import Struct

from acai_hpc.slurm import commands
from acai_hpc.slurm.states import State, state_of
from acai_hpc.store.run_folder import RUN_ID

_SEPARATOR = "\x1f"
_RUN_FOLDER = re.compile(rf"/runs/({RUN_ID.pattern})$")
_CLOCK_SLACK_S = 86_400  # covers a login node whose clock or time zone is not the controller's
_MOST_IDS = 500


class Job(Struct, frozen=True, omit_defaults=True):
    id: str
    state: State
    submitted: int = 0
    started: int | None = None  # for a pending job, when Slurm expects it to start
    ended: int | None = None
    exit_code: int = 0
    signal: int = 0
    reason: str = ""
    restarts: int = 0
    nodes: str = ""
    cancelled_by: int | None = None


def read_queue(cluster: str | None) -> dict[str, Job]:
    """The jobs that the controller still remembers, by run id."""
    names = "JobID State SubmitTime StartTime EndTime exit_code NodeList WorkDir Reason RestartCnt"
    columns = ",".join(f"{name}:{_SEPARATOR}" for name in names.split())
    text = commands.ask(
        "squeue", "--me", "--all", "--noheader", "--states=all", f"--Format={columns}",
        cluster=cluster,
    )  # fmt: skip
    return parse_jobs(text.replace(f"{_SEPARATOR}\n", "\n"))


def read_history(
    cluster: str | None, job_ids: Sequence[str | None], since: float
) -> dict[str, Job]:
    """Jobs from accounting, by run id. An id of None stands for a job whose id we never learnt."""
    known = [job_id for job_id in job_ids if job_id]
    by_id = len(known) == len(job_ids) <= _MOST_IDS
    start = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(since - _CLOCK_SLACK_S))
    text = commands.ask(
        "sacct", f"--uid={os.getuid()}", "--allocations", "--duplicates", "--noheader",
        "--parsable2", f"--delimiter={_SEPARATOR}", f"--starttime={start}",
        "--format=JobIDRaw,State,Submit,Start,End,ExitCode,NodeList,WorkDir,Reason,NNodes",
        *([f"--jobs={','.join(known)}"] if by_id else []),
        cluster=cluster,
    )  # fmt: skip
    return parse_jobs(text, counts_restarts=False)


def parse_jobs(text: str, counts_restarts: bool = True) -> dict[str, Job]:
    found: dict[str, Job] = {}
    for job_id, state, submit, start, end, code, nodes, folder, reason, last in _rows(text):
        if not (run := _RUN_FOLDER.search(folder)):
            continue
        exit_code, signal = _exit_status(code)
        canceller = re.fullmatch(r"CANCELLED by (\d+)", state)
        job = Job(
            id=job_id,
            state=state_of(state),
            submitted=_epoch(submit) or 0,
            started=_epoch(start),
            ended=_epoch(end),
            exit_code=exit_code,
            signal=signal,
            reason=reason,
            restarts=int(last) if counts_restarts else 0,
            nodes="" if nodes.startswith("None") else nodes,
            cancelled_by=int(canceller[1]) if canceller else None,
        )
        # A requeue, or the script submitted again by hand, gives a run several rows.
        if run[1] not in found or job.submitted >= found[run[1]].submitted:
            found[run[1]] = job
    return found


def _rows(text: str) -> Iterator[tuple[str, ...]]:
    """Ten fields from a job id to a number. Those between them may hold newlines."""
    field = f"{_SEPARATOR}([^{_SEPARATOR}]*)"
    pattern = rf"^(\d+){field * 8}{_SEPARATOR}(\d+)$"
    return (match.groups() for match in re.finditer(pattern, text, re.MULTILINE))


def _epoch(text: str) -> int | None:
    return int(text) if text.isdecimal() else None


def _exit_status(text: str) -> tuple[int, int]:
    """sacct and newer squeue print `code:signal`, and squeue 22.05 the raw wait status."""
    if match := re.fullmatch(r"(\d+):(\d+)", text):
        return int(match[1]), int(match[2])
    status = int(text) if text.isdecimal() and int(text) < 1 << 16 else 0
    return status >> 8, status & 0x7F
