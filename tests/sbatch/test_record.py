"""What is frozen, and what the run says about it."""

import os
import shutil
import signal

import pytest
from researcher import BIN, CHECKOUT, eventually, files_under
from twins import BASH, jobs_of, project_with, release, settle

from acai_hpc.agent.preload import LIBRARY


def test_a_dry_run_lists_the_frozen_files_and_changes_nothing(on_slurm):
    me = on_slurm
    project_with(
        me, {"job.sh": BASH, "notes.txt": "", "polled.yaml": "", ".gitignore": "ignored.py"}
    )
    live = ["ignored.py", "STOP", "stop.txt", "data.csv", "slurm-1.out", ".env"]
    me.write(dict.fromkeys([*live, "new.py", "conf/b.json", "tool"], ""))
    me.write({"large.json": bytes(2 << 20)})
    (me.project / "tool").chmod(0o755)
    listed = me.acai(
        "sbatch", "-t1", "--dry-run", "job.sh", env={"ACAI_LIVE": "polled.yaml"}
    ).stdout
    assert listed.split() == [".gitignore", "conf/b.json", "job.sh", "new.py", "notes.txt", "tool"]
    assert not me.store.exists() and jobs_of(me) == []


def test_a_loop_of_submissions_stores_one_snapshot_while_its_jobs_write_results(on_slurm):
    me = on_slurm
    project_with(me, {"job.sh": f"{BASH}echo $1 > result-$1.json"})
    me.sh("for n in $(seq 25); do acai sbatch -t $n job.sh $n; done")
    settle(me)
    me.acai("sbatch", "-W", "job.sh", "last")
    assert len({run["snapshot"] for run in me.ls()}) == 1
    assert len(files_under(me.store / "content")) == 2
    assert os.listdir(me.store / "unpacked") == []


def test_an_array_is_one_run_that_ends_as_its_worst_task_did(on_slurm):
    me = on_slurm
    command = "echo task $SLURM_ARRAY_TASK_ID; exit $((SLURM_ARRAY_TASK_ID == 1 ? 3 : 0))"
    job_id = me.acai("sbatch", "--parsable", "-a", "0-3%1", "--wrap", command).stdout.strip()
    me.acai("wait", job_id, code=3)
    [run] = me.ls()
    assert (run["state"], run["job_id"], len(run["attempts"])) == ("failed", job_id, 4)
    assert me.log(run) == "task 0\ntask 1\ntask 2\ntask 3\n"
    assert me.acai("show", job_id).stdout.split("End of the log")[1].split() == ["task", "1"]


def test_cancel_ends_every_task_of_an_array(on_slurm):
    me = on_slurm
    me.acai("sbatch", "-Q", "-a", "0-5%2", "--wrap", "sleep 60")
    run = eventually(lambda: (run := me.ls()[0])["state"] == "running" and run)
    me.acai("cancel", run["id"])
    settle(me)
    assert me.ended(run)["state"] == "cancelled"
    assert os.listdir(me.store / "unpacked") == []


def test_the_record_names_the_edits_and_the_ways_round_the_redirect(on_slurm):
    me = on_slurm
    project_with(
        me, {"job.sh": f"{BASH}# not sudo\ncat a.py; env -i /bin/cat a.py", "a.py": "frozen "}
    )
    me.acai("sbatch", "-H", "job.sh")
    me.write({"a.py": "live"})
    release(me)
    run = me.ended(me.ls()[0])
    assert me.log(run) == "frozen live"
    assert (run["code"], run["edited"], len(run["bypasses"])) == ("redirected", ["a.py"], 1)
    shown = me.acai("show", run["id"]).stdout
    assert "redirected: a.py" in shown and "`env -i`" in shown


def test_a_job_killed_outright_claims_nothing_and_leaves_no_copy(on_slurm):
    me = on_slurm
    project_with(me, {"a.py": ""})
    me.acai("sbatch", "--wrap", "touch ~/ready; sleep 60")
    eventually((me.home / "ready").exists)
    os.kill(me.agent_pid(me.ls()[0]), signal.SIGKILL)
    run = me.ended(me.ls()[0])
    assert (run["state"], run["code"]) == ("failed", None)
    assert os.listdir(me.store / "unpacked") == []


def runs_unfrozen(me, why, **how):
    done = me.acai("sbatch", "-W", "-o", me.home / "log", me.project / "job.sh", "a b", **how)
    run = me.ended(me.ls()[0])
    assert (run["state"], run["code"]) == ("completed", "not frozen")
    log = (me.home / "log").read_text()
    assert log.endswith("ran a b\n") and why in done.stderr + log
    return run


JOB = {"job.sh": f'{BASH}#SBATCH -t 1\necho ran "$1"\n'}


def test_a_folder_too_large_to_snapshot_is_tracked_but_not_frozen(on_slurm):
    on_slurm.write(JOB)
    on_slurm.sh("for n in $(seq 1100); do truncate -s 1M $n.py; done")
    run = runs_unfrozen(on_slurm, "too large to snapshot")
    assert "has no snapshot" in on_slurm.refused("reproduce", run["id"], code=1)


def test_so_is_the_home_directory(on_slurm):
    on_slurm.project = on_slurm.home
    on_slurm.write(JOB)
    runs_unfrozen(on_slurm, "not a project")


@pytest.fixture
def own_install(on_slurm):
    """acai built where there is no compiler."""
    me, folder = on_slurm, on_slurm.folder / "environment"
    shutil.copytree(
        CHECKOUT, me.folder / "source", ignore=shutil.ignore_patterns(".*_cache", ".venv")
    )
    me.call("uv", "venv", "--python", BIN / "python", folder)
    words = ["-p", folder, "-c", CHECKOUT / "constraints.txt", me.folder / "source"]
    me.call("uv", "pip", "install", *words, env={"CC": "no-such-compiler"})
    me.env["PATH"] = f"{folder}/bin:{me.env['PATH']}"
    me.write(JOB)
    return next(folder.glob("lib/*/site-packages/acai_hpc"))


def test_so_is_a_job_without_a_compiler_a_loadable_library_or_a_working_agent(
    on_slurm, own_install
):
    me = on_slurm
    runs_unfrozen(me, "without a C compiler")
    (own_install / "agent/lent" / LIBRARY.name).write_text("built for another processor")
    runs_unfrozen(me, "this node cannot load")
    (own_install / "agent/__main__.py").unlink()
    run = runs_unfrozen(me, "acai cannot start on this node")
    assert "what it wrote is not known" in me.refused("reproduce", run["id"], code=1)


def test_with_no_usable_store_the_job_is_still_submitted(on_slurm):
    on_slurm.write(JOB)
    done = on_slurm.acai(
        "sbatch", "-W", "-o", "log", "job.sh", "a", env={"ACAI_HOME": "/proc/none"}
    )
    assert "neither frozen nor tracked" in done.stderr
    assert (on_slurm.project / "log").read_text() == "ran a\n"


def test_a_script_in_a_repository_is_frozen_when_submitted_from_home(on_slurm):
    me = on_slurm
    project_with(me, {"job.sh": f"{BASH}cat project/a.py", "a.py": "frozen"})
    me.acai("sbatch", "-H", "project/job.sh", cwd=me.home)
    me.write({"a.py": "live"})
    release(me)
    assert me.log(me.ended(me.ls()[0])) == "frozen"
