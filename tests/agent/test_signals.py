"""Exit codes and signals pass through the agent."""

import os
import signal
from pathlib import Path

import pytest
from researcher import eventually

from acai_hpc.store.process import Process

COUNTER = """\
import signal, sys, time
seen = []
for number in (signal.SIGTERM, signal.SIGUSR1):
    signal.signal(number, lambda number, _: seen.append(signal.Signals(number).name))
print("ready")
while not seen:
    time.sleep(0.01)
time.sleep(1)
open("seen", "w").write(" ".join(seen))
"""


@pytest.mark.parametrize(
    ("command", "code", "in_sacct"),
    [("exit 3", 3, "3:0"), ("kill -SEGV $$", 139, "0:11"), ("sh -c 'exit 4' | cat", 4, "4:0")],
)
def test_slurm_and_acai_both_see_how_the_command_ended(on_slurm, command, code, in_sacct):
    run = on_slurm.run("--", command, code=code)
    assert (run["state"], run["exit_code"]) == ("failed", code)
    sacct = f"sacct -XPn -j {run['job_id']} -o state,exitcode"
    eventually(lambda: on_slurm.sh(sacct) == f"FAILED|{in_sacct}\n")


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ("", "SIGTERM"),
        ("-b -s USR1", "SIGUSR1"),
        ("-f -s USR1", "SIGUSR1"),
        ("-b -s TERM", "SIGTERM"),
    ],
)
def test_a_signal_arrives_exactly_once(on_slurm, options, name):
    on_slurm.write({"count.py": COUNTER})
    run = on_slurm.running("--", "python", "count.py")
    on_slurm.sh(f"scancel {options} {run['job_id']}")
    run = on_slurm.ended(run)
    assert Path(run["output"], "seen").read_text() == name
    assert run["state"] == ("completed" if options else "cancelled")


def test_training_under_a_shell_gets_time_to_save_when_cancelled(anywhere):
    anywhere.write({"count.py": COUNTER})
    run = anywhere.running("--", "python count.py; echo after")
    anywhere.acai("cancel", run["id"])
    anywhere.acai("wait", run["id"], code=128 + signal.SIGTERM)
    assert Path(run["output"], "seen").read_text() == "SIGTERM"


def test_a_local_run_leaves_no_background_process(me):
    run = me.run("--", "sleep 60 & echo $!")
    eventually(lambda: not Process.of(int(me.log(run))).is_alive(), timeout_s=5)


def test_the_command_does_not_outlive_a_killed_agent(me):
    run = me.running("--", "sleep 60 & echo $$ $! ready; wait")
    processes = [Process.of(int(pid)) for pid in me.log(run).split()[:2]]
    os.kill(me.agent_pid(run), signal.SIGKILL)
    eventually(lambda: not any(process.is_alive() for process in processes), timeout_s=5)


def test_the_task_that_failed_gives_the_exit_code_and_not_those_killed_for_it(on_slurm):
    on_slurm.run("--set", "nodes=2", "--", "[ $SLURM_PROCID = 1 ] && exit 7; sleep 60", code=7)
