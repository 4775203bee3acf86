"""Asking Slurm about runs with restraint: one query for all, shared by all of a user's processes.

Each query in the last minute doubles the time for which the next answer is reused. A person's
occasional command gets a fresh one, and a loop around `acai ls` settles at about six a minute.
"""

import time
from collections.abc import Sequence
from enum import Enum

from msgspec import Struct
from msgspec.structs import replace

from acai_hpc.slurm import jobs
from acai_hpc.slurm.cluster import local_cluster, settings_key
from acai_hpc.slurm.commands import SlurmError
from acai_hpc.slurm.jobs import Job
from acai_hpc.slurm.states import State
from acai_hpc.store import files
from acai_hpc.store.paths import Store
from acai_hpc.store.stamps import cache_path

_WINDOW_S = 60
_SHORTEST_S = 0.25
LONGEST_S = 30


class Question(Struct, frozen=True):
    run_id: str
    job_id: str | None
    created: float
    news: float  # when its own files last showed a change that an older answer cannot know of


class Accounting(Enum):
    UNASKED = "unasked"
    ANSWERED = "answered"
    DOWN = "down"
    ABSENT = "absent"


class Sighting(Struct, frozen=True):
    """What Slurm last said of one run. With `asked` of 0, it has never answered."""

    job: Job | None = None
    asked: float = 0
    silence: str | None = None  # why the latest query got no answer
    accounting: Accounting = Accounting.UNASKED


class _Answer(files.Record, frozen=True, kw_only=True):
    tries: list[float] = []
    asked: float = 0
    silence: str | None = None
    failed: float = 0
    queue: dict[str, Job] = {}
    history: dict[str, Job | None] = {}
    accounting: Accounting = Accounting.UNASKED
    accounting_failed: float = 0


def look_up(
    store: Store, cluster: str, questions: Sequence[Question], patience_s: float = 0
) -> dict[str, Sighting]:
    """`patience_s` is how old an answer may be for a caller that is polling."""
    path = cache_path(store, "queue", cluster, settings_key())
    answer = cached = files.load_cache(path, _Answer) or _Answer()
    now = time.time()
    if _is_due(answer, max(question.news for question in questions), patience_s, now):
        recent = [at for at in answer.tries if 0 <= now - at < _WINDOW_S]
        answer = replace(answer, tries=[*recent, now])
        files.save_cache(path, answer)  # first, so that others do not ask while we wait
        answer = _with_queue(store, cluster, answer)
    if answer.asked and not answer.silence:
        answer = _with_history(store, cluster, answer, questions)
    if answer is not cached:
        files.save_cache(path, answer)
    return {question.run_id: _sighting(answer, question.run_id) for question in questions}


def _is_due(answer: _Answer, news: float, patience_s: float, now: float) -> bool:
    if not answer.tries or now < answer.tries[-1]:
        return True
    recent = sum(now - at < _WINDOW_S for at in answer.tries)
    pause = min(_SHORTEST_S * 2.0**recent, LONGEST_S)
    if answer.silence:
        # A query that timed out held its caller up, so the pause is at least as long again.
        return now - answer.failed >= max(pause, answer.failed - answer.tries[-1])
    if news > answer.asked:
        return now - answer.tries[-1] >= (pause / 16 if recent > 4 else 0)
    return now - answer.tries[-1] >= max(pause, patience_s)


def other_cluster(store: Store, cluster: str) -> str | None:
    """The name for --clusters, which a cluster without accounting refuses even for itself."""
    return None if local_cluster(store).name == cluster else cluster


def _with_queue(store: Store, cluster: str, answer: _Answer) -> _Answer:
    try:
        queue = jobs.read_queue(other_cluster(store, cluster))
    except SlurmError as error:
        return replace(answer, silence=error.cause, failed=time.time())
    return _Answer(
        tries=answer.tries,
        asked=answer.tries[-1],
        queue=queue,
        accounting_failed=answer.accounting_failed,
    )


def _with_history(
    store: Store, cluster: str, answer: _Answer, questions: Sequence[Question]
) -> _Answer:
    """Only accounting knows jobs that the controller has forgotten, and who cancelled a job."""
    wanted = [
        question
        for question in questions
        if question.run_id not in answer.history and question.created < answer.asked
        if not (job := answer.queue.get(question.run_id)) or job.state is State.CANCELLED
    ]
    if not wanted:
        return answer
    if 0 <= time.time() - answer.accounting_failed < LONGEST_S:
        return replace(answer, accounting=Accounting.DOWN)
    try:
        if not local_cluster(store).has_accounting:
            return replace(answer, accounting=Accounting.ABSENT)
        found = jobs.read_history(
            other_cluster(store, cluster),
            [question.job_id for question in wanted],
            since=min(question.created for question in wanted),
        )
    except SlurmError:
        return replace(answer, accounting=Accounting.DOWN, accounting_failed=time.time())
    history = {question.run_id: found.get(question.run_id) for question in wanted}
    return replace(answer, history=answer.history | history, accounting=Accounting.ANSWERED)


def _sighting(answer: _Answer, run_id: str) -> Sighting:
    job, past = answer.queue.get(run_id), answer.history.get(run_id)
    if job and past and past.id == job.id:
        job = replace(job, cancelled_by=past.cancelled_by)
    elif not job and past and not past.state.is_live:  # live there only means that it lags
        job = past
    return Sighting(job, answer.asked, answer.silence, answer.accounting)
