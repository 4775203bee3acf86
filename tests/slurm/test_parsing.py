"""Slurm's output, including forms that the sandbox's release does not print."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from acai_hpc.slurm.jobs import parse_jobs, summarise
from acai_hpc.slurm.sbatch import parse_job_id
from acai_hpc.slurm.states import State, explain_wait, notice_in


def row(job_id="7", state="FAILED", submit="100", code="0:0", folder="/s", reason="None"):
    fields = [job_id, state, submit, "None", "Unknown", code, "n1"]
    return "\x1f".join([*fields, folder, f"{folder}/runs/abcdefghij/job.sh", reason, "0"]) + "\n"


@pytest.mark.parametrize(
    ("stdout", "expected"),
    [
        ("12\n", ("12", None)),
        ("12;other\n", ("12", "other")),
        ("Welcome! 3 nodes are down.\n12\nYou have 40 hours left\n", ("12", None)),
        ("Submitted batch job 12 on cluster c2\n", ("12", "c2")),
        ("queue is full, try in 5\n", None),
    ],
)
def test_the_job_id_is_found_amid_a_wrappers_chatter(stdout, expected):
    assert parse_job_id(stdout) == expected


@pytest.mark.parametrize(
    ("code", "expected"), [("3:0", (3, 0)), ("768", (3, 0)), ("9", (0, 9)), ("", (0, 0))]
)
def test_exit_codes_of_old_and_new_releases_agree(code, expected):
    [job] = parse_jobs(row(code=code))
    assert (job.exit_code, job.signal) == expected


@given(st.text(st.characters(exclude_characters="\x1f")), st.text("ab \n|,1"))
def test_no_folder_or_reason_breaks_a_row(folder, reason):
    text = "CLUSTER: other\n" + row(folder=folder, reason=reason) + row("8")[:-30]
    assert [(job.run, job.reason) for job in parse_jobs(text)] == [("abcdefghij", reason)]


def test_the_latest_of_a_runs_rows_counts():
    text = row(state="CANCELLED by 1000", submit="200") + row(state="REQUEUED")
    job = summarise(parse_jobs(text))
    assert (job.state, job.cancelled_by) == (State.CANCELLED, 1000)


@pytest.mark.parametrize(
    ("line", "state"),
    [
        ("error: Detected 1 oom-kill event(s) in StepId=7.batch.", State.OUT_OF_MEMORY),
        ("error: Detected 2 oom_kill events in StepId=7.batch.", State.OUT_OF_MEMORY),
        ("error: *** JOB 7 ON n1 CANCELLED AT 2027-01-01 DUE TO PREEMPTION ***", State.PREEMPTED),
        ("error: *** JOB 77 ON n1 CANCELLED AT 2027-01-01 ***", None),
        ("error: worker exceeded memory limit, retrying", None),
    ],
)
def test_slurms_notices_in_a_log_are_understood(line, state):
    assert notice_in(f"slurmstepd: {line}\n", "7") is state


@pytest.mark.parametrize(
    ("reason", "words"),
    [
        ("AssocGrpGRESMinutes", "over budget"),
        ("AssocGrpGRESRunMinutes", "other jobs to end"),
        ("QOSMaxWallDurationPerJobLimit", "more than one job may have"),
        ("ReqNodeNotAvail, Reserved for maintenance", "down, drained or reserved"),
        ("SomethingNew", "Slurm says: SomethingNew"),
    ],
)
def test_reasons_are_put_in_plain_words(reason, words):
    assert words in explain_wait(reason)
