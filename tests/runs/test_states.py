"""Why a run waits, and why it ended, on a healthy cluster."""

import getpass
import os
import signal

import pytest
from researcher import eventually, files_under

from acai_hpc.store.process import Process

LOGS_THEN_SLEEPS = (
    "import acai_hpc, time; acai_hpc.log(loss=0.5); open('ckpt', 'w'); print('ready'); "
    "time.sleep(300)"
)


def test_a_pending_run_says_why_in_plain_words(on_slurm):
    gpus = ["--gpu", "4", "--gpu-type", "a100"]
    first = on_slurm.running(*gpus, "--", "echo ready; sleep 60")
    waiting = on_slurm.submit(*gpus, "--", "true")
    eventually(lambda: "Waiting for the GPUs" in on_slurm.acai("show", waiting).stdout)
    assert "Waiting for the GPUs" in on_slurm.acai("ls").stdout
    on_slurm.acai("cancel", first["job_id"])
    on_slurm.acai("wait", waiting)


def test_a_failed_run_shows_its_exit_code_and_last_lines(anywhere):
    run = anywhere.run("--", "seq 100; printf '1%%\\r99%%\\n'; echo oops >&2; exit 7", code=7)
    shown = anywhere.acai("show", run["id"]).stdout
    assert "exited with code 7" in shown
    assert shown.split("End of the log")[1].split() == [*map(str, range(93, 101)), "99%", "oops"]


@pytest.mark.parametrize("how", ["acai cancel", "scancel"])
@pytest.mark.parametrize("stage", ["pending", "running"])
def test_a_cancelled_run_says_who_did_it(on_slurm, how, stage):
    me = on_slurm
    if stage == "pending":
        run = me.show(me.submit("--set", "slurm.hold=true", "--", "true"))
    else:
        run = me.running("--", "echo ready; sleep 60")
    me.sh(f"{how} {run['job_id']}")
    assert me.acai("wait", run["id"], code=None).returncode != 0
    assert me.show(run["id"])["state"] == "cancelled"
    eventually(lambda: me.show(run["id"])["reason"] == f"It was cancelled by {getpass.getuser()}.")


def test_running_out_of_memory_is_named(on_slurm):
    program = "import time; x = b'x' * (400 << 20); time.sleep(60)"
    run = on_slurm.ended({"id": on_slurm.submit("--memory", "100M", "--", "python", "-c", program)})
    assert run["state"] == "out_of_memory" and "`memory`" in run["reason"]


@pytest.mark.slow
def test_a_job_that_exits_cleanly_at_its_time_limit_is_still_a_timeout(on_slurm):
    run = on_slurm.run("--time", "1m", "--", "trap 'exit 0' TERM; sleep 300 & wait", code=1)
    assert run["state"] == "timeout" and "`time`" in run["reason"]


def test_a_job_killed_outright_is_right_on_the_next_read_with_its_metrics(anywhere):
    me = anywhere
    me.write({"code.py": ""})
    run = me.running("--", "python", "-c", LOGS_THEN_SLEEPS)
    assert run["state"] == "running"
    agent = Process.of(me.agent_pid(run))
    os.kill(agent.pid, signal.SIGKILL)
    eventually(lambda: not agent.is_alive())
    if run["job_id"]:
        eventually(lambda: me.jobs()[run["job_id"]] == "FAILED")
    [run] = me.ls()
    assert (run["state"], run["metrics"]) == ("failed", {"loss": 0.5})
    assert "killed" in run["reason"]
    assert files_under(run["output"]) == ["ckpt"]


def test_a_job_whose_agent_cannot_start_fails_with_a_hint(on_slurm):
    on_slurm.write({"quit.sh": "exit 1"})
    run = on_slurm.run("--", "true", code=1, env={"BASH_ENV": str(on_slurm.project / "quit.sh")})
    assert run["state"] == "failed" and "before acai's agent started" in run["reason"]


def test_one_query_serves_every_run_and_a_loop_is_held_back(on_slurm):
    me = on_slurm
    ids = [me.submit("--set", "slurm.hold=true", "--", "true") for _ in range(5)]
    me.shim("squeue", 'echo "$@" >> ~/queries; exec $real "$@"')
    me.env["SQUEUE_STATES"] = me.env["SQUEUE_PARTITION"] = "other"
    assert [run["state"] for run in me.ls()] == ["pending"] * 5
    [query] = (me.home / "queries").read_text().splitlines()
    assert "--me" in query
    for run_id in ids * 6:
        me.show(run_id)
    assert len((me.home / "queries").read_text().splitlines()) <= 8


def test_a_completed_run_needs_no_query(on_slurm):
    run = on_slurm.run("--", "true")
    on_slurm.shim("squeue", "touch ~/asked")
    assert on_slurm.ls()[0]["state"] == on_slurm.show(run["id"])["state"] == "completed"
    assert not (on_slurm.home / "asked").exists()


def test_a_run_requeued_after_its_end_is_pending_again(on_slurm):
    me = on_slurm
    run = me.run("--set", "resumable=true", "--", "exit 3", code=3)
    eventually(lambda: me.ls() and (me.store / "runs" / run["id"] / "outcome.json").exists())
    me.sh(f"scontrol requeuehold {run['job_id']}")
    eventually(lambda: me.ls()[0]["state"] == "pending")
    me.refused("rm", run["id"], code=1)
    assert "Cancelled" in me.acai("cancel", run["id"]).stderr
