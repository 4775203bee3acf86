"""Cancelling runs, and never a job that only shares an id with one."""

import os
import signal
import time
from collections.abc import Sequence
from contextlib import suppress

from acai_hpc.runs.tracking import Tracked, track_strictly, user_name
from acai_hpc.slurm import commands, jobs
from acai_hpc.slurm.cluster import other_cluster
from acai_hpc.slurm.lookup import rows_by_run
from acai_hpc.store import files
from acai_hpc.store.errors import AcaiError
from acai_hpc.store.run_folder import Cancellation, RunFolder


def cancel(folders: Sequence[RunFolder]) -> dict[str, bool]:
    """Gives, for each run, whether there was anything left to cancel."""
    cancelled = dict.fromkeys((folder.id for folder in folders), False)
    by_cluster: dict[str, list[Tracked]] = {}
    for run in track_strictly(folders):
        if run.status.is_final and not (run.evidence.record.requeue and run.evidence.cluster):
            continue
        if run.evidence.cluster is None:
            cancelled[run.folder.id] = _cancel_local(run)
        else:
            by_cluster.setdefault(run.evidence.cluster, []).append(run)
    for cluster, runs in by_cluster.items():
        other = other_cluster(runs[0].folder.store, cluster)
        queue = jobs.read_queue(other)  # not a cached answer, whose ids may be others' by now
        rows = rows_by_run(queue, [run.evidence.question for run in runs])
        live = {key: {job.id for job in rows[key] if job.state.is_live} for key in rows}
        if job_ids := sorted(set().union(*live.values())):
            commands.ask("scancel", *job_ids, cluster=other)
        for run in runs:
            if live[run.folder.id]:
                _note(run.folder)
                cancelled[run.folder.id] = True
    return cancelled


def _cancel_local(run: Tracked) -> bool:
    submission, last = run.evidence.submission, run.evidence.last
    process = last.agent if last else submission.process if submission else None
    if process is None:
        return False
    if process.is_alive() is None:
        raise AcaiError(f"Run {run.folder.id} runs on {process.host}.", "Cancel it from there.")
    _note(run.folder)
    process.signal(signal.SIGTERM)
    return True


def _note(folder: RunFolder) -> None:
    with suppress(OSError):
        cancellation = Cancellation(at=time.time(), user=user_name(os.getuid()))
        files.save(folder.cancellation_file, cancellation)
