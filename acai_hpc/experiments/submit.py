"""From a frozen experiment to a run with a job.

The run's folder is built aside and renamed into place, and only then does Slurm hear of it. So
whenever acai is killed, a job that exists has a whole run, and a run without a job is not listed.
"""

import os
import subprocess
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress

from msgspec import Struct

from acai_hpc.agent.context import LENT, agent_command
from acai_hpc.experiments.project import outputs_root
from acai_hpc.experiments.snapshot import Frozen
from acai_hpc.experiments.spec import Queue
from acai_hpc.slurm import sbatch, script
from acai_hpc.slurm.cluster import local_cluster
from acai_hpc.slurm.commands import SlurmError
from acai_hpc.store import content, files
from acai_hpc.store.errors import UsageError
from acai_hpc.store.paths import Store, make_private_folder
from acai_hpc.store.process import Process
from acai_hpc.store.run_folder import RunFolder, RunRecord, Submission, new_run_id


class Submitted(Struct, frozen=True):
    record: RunRecord
    script: str
    summary: str
    job_id: str | None = None
    warnings: str = ""


def submit(
    store: Store,
    prepare: Callable[[content.Deposit], Frozen],
    *,
    local: bool = False,
    dry_run: bool = False,
) -> Submitted:
    folder = RunFolder(store.runs / new_run_id())
    if "\\" in str(store.root) and not local:
        raise UsageError(
            f"Slurm cannot write a log under {store.root}, since it drops backslashes.",
            "Set ACAI_HOME to a path without one.",
        )
    with nullcontext() if dry_run else content.open_staging(store, folder.id) as staging:
        frozen = prepare(content.Deposit(store, staging))
        here = None if local or dry_run else local_cluster(store).name
        named = frozen.snapshot.spec.slurm.get("clusters") or os.environ.get("SLURM_CLUSTERS")
        cluster = str(named).split(",")[0] if here is not None and named else here
        output = outputs_root(store, frozen.project, create=not dry_run) / folder.id / "work"
        record = _record(folder, frozen, cluster, str(output))
        job = _batch_job(folder, frozen, record)
        text = script.compile_script(job)
        if not staging:
            return Submitted(record, text, frozen.summary)
        draft = RunFolder(make_private_folder(staging / folder.id))
        files.save(draft.record_file, record)
        files.publish(draft.script, os.fsencode(text))
        make_private_folder(store.runs)
        draft.path.rename(folder.path)
    environment = sbatch.without_parent_job(os.environ)
    if local:
        submission, warnings = _start_here(folder, environment), ""
    else:
        submission, warnings = _queue(folder, job, environment, cluster if named else None)
    with suppress(OSError):  # the job is found by its folder even without this
        files.save(folder.submission_file, submission)
    return Submitted(record, text, frozen.summary, submission.job_id, warnings)


def _record(folder: RunFolder, frozen: Frozen, cluster: str | None, output: str) -> RunRecord:
    snapshot, spec = frozen.snapshot, frozen.snapshot.spec
    unset = [name for name in spec.environment.inherit if name not in os.environ]
    return RunRecord(
        id=folder.id,
        name=frozen.name,
        created=time.time(),
        submitter=Process.of(os.getpid()),
        cluster=cluster,
        snapshot=frozen.id,
        code=snapshot.code,
        packs=frozen.packs,
        command=spec.command,
        project=str(frozen.project),
        output=output,
        directory=snapshot.directory,
        parameters=spec.parameters,
        links=frozen.links,
        image=frozen.image,
        pythons=frozen.pythons,
        stored=[snapshot.python]
        if snapshot.python and snapshot.python not in frozen.pythons
        else [],
        requeue=spec.resumable or bool(spec.slurm.get("requeue")),
        origin=frozen.origin,
        reproduces=frozen.reproduces,
        notes=[*frozen.notes, *(f"{name} is in `inherit`, but is not set." for name in unset)],
    )


def _batch_job(folder: RunFolder, frozen: Frozen, record: RunRecord) -> script.BatchJob:
    spec = frozen.snapshot.spec
    container = None
    if record.image:
        binds = (bind.rsplit(":", 2) for bind in spec.environment.binds)
        mounts = [
            *(script.Mount(source, target, mode == "ro") for source, target, mode in binds),
            *(script.Mount(live, live, read_only=True) for live in record.links.values()),
            script.Mount(str(record.own_folder), str(record.own_folder)),
            script.Mount(str(folder.path), str(folder.path)),
            script.Mount(str(LENT), script.LENT_IN_IMAGE, read_only=True),
        ]
        image = str(folder.store.content / record.image.name)
        container = script.Container(image, mounts, spec.environment.inherit)
    return script.BatchJob(
        run_id=record.id,
        snapshot=record.snapshot,
        run_folder=str(folder.path),
        agent=agent_command(),
        name=record.name,
        command=spec.command,
        parameters=spec.parameters,
        gpus=spec.resources.gpu,
        gpu_type=spec.resources.gpu_type,
        cpus=spec.resources.cpus,
        memory=spec.resources.memory,
        time=spec.resources.time,
        nodes=spec.resources.nodes,
        tasks_per_node=spec.resources.tasks_per_node,
        qos=None if spec.queue is Queue.BATCH else spec.queue.value,
        requeue=record.requeue,
        options=spec.slurm,
        setup=spec.environment.setup,
        variables=spec.environment.variables,
        container=container,
    )


def _queue(
    folder: RunFolder, job: script.BatchJob, environment: dict[str, str], other_cluster: str | None
) -> tuple[Submission, str]:
    options = script.sbatch_options(job)
    try:
        job_id, cluster, said = sbatch.submit(folder.script, options, environment, other_cluster)
    except sbatch.UnconfirmedError:
        raise
    except SlurmError:
        content.discard(folder.store, folder.path)
        raise
    return Submission(at=time.time(), job_id=job_id, cluster=cluster), said


def _start_here(folder: RunFolder, environment: dict[str, str]) -> Submission:
    with open(folder.log, "ab", opener=files.private_opener) as log:
        child = subprocess.Popen(
            ["/bin/bash", folder.script],
            cwd=folder.path,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    child.returncode = 0  # it outlives us: nobody here is to wait for it
    return Submission(at=time.time(), process=Process.of(child.pid))
