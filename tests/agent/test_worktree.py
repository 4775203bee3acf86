"""The private copy, and what is left of it."""

import json
import os
from pathlib import Path

import pytest
from researcher import artifacts, eventually, files_under


def test_edits_after_submission_do_not_reach_the_job(on_slurm):
    me = on_slurm
    me.write({"train.py": "import lib; print(lib.x)", "lib.py": "x = 'frozen'"})
    run = me.show(me.submit("--set", "slurm.hold=true", "--", "python", me.project / "train.py"))
    me.write({"lib.py": "x = 'live'"})
    (me.project / "train.py").unlink()
    me.sh(f"scontrol release {run['job_id']}")
    assert me.log(me.ended(run)) == "frozen\n"


def test_what_the_job_writes_is_kept_and_the_code_and_caches_go(anywhere):
    me = anywhere
    me.write({"lib/m.py": "", "edited.txt": "a", "same.txt": "a", "hidden.txt": "a", "gone": ""})
    me.write({"out/.gitkeep": "", "data/x": ""})
    before = me.sh("find . -printf '%p %T@\n'")
    command = """
        python -c 'import lib.m'; test -d lib/__pycache__ || exit 1
        printf b > edited.txt; printf a > same.txt; rm gone; cp -p lib/m.py out/copy.py
        printf b > hidden.txt; touch -r lib/m.py hidden.txt
        mkdir -p new/deep .tool; touch new/deep/model.pt .tool/CACHEDIR.TAG
    """
    run = me.run("--link", "data", "--", command)
    expected = ["edited.txt", "hidden.txt", "new/deep/model.pt", "out/copy.py", "same.txt"]
    assert artifacts(run) == expected == files_under(run["output"])
    assert not Path(run["output"], "lib").exists()
    assert me.sh("find . -printf '%p %T@\n'") == before


def test_artifacts_are_visible_while_the_job_runs(me):
    me.write({"a.py": "", "data/x": ""})
    run = me.running("--link", "data", "--", "touch early; echo ready; sleep 60")
    me.acai("cancel", run["id"])
    assert (run["state"], artifacts(run)) == ("running", ["early"])
    assert files_under(me.ended(run)["output"]) == ["early"]


def test_a_link_is_live_and_emptying_a_copy_of_it_deletes_no_data(me):
    me.write({"data/x": "old", "acai.toml": "command = 'cat data/x'\nlinks = ['data']"})
    first = me.run()
    me.write({"data/x": "new"})
    assert (me.log(first), me.log(me.reproduce(first))) == ("old", "new")
    assert first["unpinned"] == {"data": str(me.project / "data")}
    run = me.run("--", "T=$(mktemp -d -p ~); cp -r data $T/; rm -rf $T/data/*")
    me.acai("rm", run["id"])
    assert (me.project / "data/x").read_text() == "new"


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("python -c \"open('data/train/x.csv')\"", 'links = ["data"]'),
        ("cat ./data/train/x.csv", 'links = ["data"]'),
        ("python -c 'import pkg._version'", 'links = ["pkg/_version.py"]'),
        ("cat ../beside.txt", "outside the project"),
    ],
)
def test_a_run_that_fails_on_an_undeclared_path_says_so(me, command, named):
    me.write({".gitignore": "data\n_version.py", "data/train/x.csv": "", "../beside.txt": ""})
    me.write({"pkg/__init__.py": "", "pkg/_version.py": ""})
    run = me.run("--", command, code=1)
    assert named in " ".join(run["notes"])
    assert named in me.acai("show", run["id"]).stdout


def test_a_path_that_exists_nowhere_is_not_blamed_on_the_snapshot(me):
    assert me.run("--", "cat", "typo.csv", code=1)["notes"] == []


def test_the_job_is_told_its_id_parameters_and_paths(anywhere):
    command = 'cat "$ACAI_CONTEXT"; echo $ACAI_RUN_ID $ACAI_PARAM_model_lr $ACAI_OUTPUT_DIR $PWD'
    run = anywhere.run("--set", "model.lr=0.5", "--", command)
    context, variables = anywhere.log(run).splitlines()
    assert variables.split() == [run["id"], "0.5", run["output"], run["output"]]
    told = {"run_id": run["id"], "parameters": {"model.lr": 0.5}, "output_dir": run["output"]}
    assert told.items() <= json.loads(context).items()


def test_setup_lines_run_first_and_one_that_fails_ends_the_run(me):
    me.write({"acai.toml": "command = 'echo $A'\nenvironment.setup = ['export A=1 # why']"})
    assert me.log(me.run()) == "1\n"
    run = me.run("--set", "environment.setup=(exit 5)", code=5)
    assert (run["state"], me.log(run)) == ("failed", "")


def test_git_in_the_job_cannot_reach_a_repository_further_up(me):
    me.sh("git init -q ~")
    assert "not a git repository" in me.log(me.run("--", "git", "status", code=128))


def test_a_requeued_job_keeps_its_files_and_log_as_a_new_attempt(on_slurm):
    me = on_slurm
    me.write({"code.txt": "frozen\n"})
    command = """
        cat code.txt; echo $ACAI_ATTEMPT >> seen
        [ $ACAI_ATTEMPT = 2 ] || { echo ready; sleep 60; }
    """
    run = me.running("--set", "resumable=true", "--", command)
    me.sh(f"scontrol requeue {run['job_id']}")
    eventually(lambda: me.show(run["id"])["state"] == "pending")
    run = me.ended(run)
    assert (run["state"], len(run["attempts"])) == ("completed", 2)
    assert me.log(run).count("frozen") == 2
    assert Path(run["output"], "seen").read_text() == "1\n2\n"
    assert os.listdir(run["output"]) == ["seen"]


@pytest.mark.parametrize(
    "words",
    [
        ["--", "cat ~/project/a.py"],
        ["--", "cd $HOME/project && cat a.py"],
        ["--set", "script=PROJECT/a.py", "--", "cat {script}"],
        ["--set", "environment.setup=cd PROJECT", "--", "cat a.py"],
        ["--set", "environment.variables.A=PROJECT/a.py", "--", "cat $A"],
    ],
)
def test_each_spelling_of_a_path_to_code_means_the_frozen_file(me, words):
    me.write({"a.py": "frozen"})
    run = me.run(*(word.replace("PROJECT", str(me.project)) for word in words))
    me.write({"a.py": "live"})
    assert me.log(me.reproduce(run)) == "frozen"
    assert "{acai" not in json.dumps(run)


def test_what_a_job_writes_beside_its_copy_is_its_own(me):
    runs = [me.run("--", "mkdir ../results && touch ../results/a") for _ in range(2)]
    assert artifacts(runs[0]) == ["../results/a"] == artifacts(runs[1])
