"""Reproducing a batch script's run never touches the original's outputs."""

import shutil
from pathlib import Path

import pytest
from researcher import artifacts, files_under
from twins import BASH, project_with

FILES = {
    ".gitignore": "data\nlogs\nout\n",
    "data/x": "2",
    "logs/earlier.log": "",
    "out/earlier.txt": "earlier",
    "train.py": "import sys\nopen('out/result', 'w').write(str(int(open('data/x').read()) * 3))\n"
    "print('trained', *sys.argv[1:])",
}


def first_run(me, script, *options):
    project_with(
        me, {**FILES, "job.sh": f"{BASH}#SBATCH -o {me.project}/logs/job.log\nset -e\n{script}"}
    )
    me.sh("ln -s project ~/current")
    me.acai("sbatch", "-W", *options, "job.sh", "an argument")
    return me.ended(me.ls()[0])


def everything_in(me):
    return me.sh("find . -name .git -prune -o -type f -printf '%p %T@ %s\n'")


@pytest.mark.parametrize("enter", ["", "cd $SLURM_SUBMIT_DIR", "cd ~/project", "cd ~/current"])
def test_it_runs_the_frozen_code_on_the_live_data_in_a_private_copy(on_slurm, enter):
    me = on_slurm
    first = first_run(me, f'{enter}\npython train.py "$1"; mkdir new; touch ~/project/new/a')
    me.write({"train.py": "edited", "data/x": "5"})
    before = everything_in(me)
    second = me.reproduce(first)
    assert me.log(second) == "trained an argument\n" == me.log(first)
    assert artifacts(second) == artifacts(first) == files_under(second["output"])
    assert Path(second["output"], "out/result").read_text() == "15"
    assert everything_in(me) == before
    assert me.reproduce(second)["state"] == "completed"


@pytest.mark.parametrize("where", [[], ["--local"]])
def test_it_works_after_the_project_is_deleted(on_slurm, where):
    me = on_slurm
    first = first_run(me, "cd ~/project; wc -l train.py > out/result")
    shutil.rmtree(me.project)
    me.where = where
    assert Path(me.reproduce(first)["output"], "out/result").read_text() == "2 train.py\n"
    assert not me.project.exists()


def test_it_cannot_write_over_a_linked_file_unless_told_to(on_slurm):
    me = on_slurm
    first = first_run(me, "[ ! -e ~/second ] || echo changed > out/earlier.txt")
    (me.home / "second").touch()
    assert "Read-only file system" in me.log(me.reproduce(first, code=1))
    assert (me.project / "out/earlier.txt").read_text() == "earlier"
    me.acai("reproduce", first["id"], "--wait", "--overwrite")
    assert (me.project / "out/earlier.txt").read_text() == "changed\n"


def test_a_run_that_wrote_outside_its_project_is_refused_unless_told_to(on_slurm):
    me = on_slurm
    first = first_run(me, "echo $SLURM_JOB_ID > ~/model.pt")
    assert "model.pt" in me.refused("reproduce", first["id"], code=1)
    assert (me.home / "model.pt").read_text().strip() == first["job_id"]
    me.acai("reproduce", first["id"], "--wait", "--overwrite")
    assert (me.home / "model.pt").read_text().strip() != first["job_id"]


def test_an_array_keeps_its_options_but_not_its_dependency(on_slurm):
    me = on_slurm
    parent = me.sh("sbatch -W --parsable -o /dev/null --wrap true").strip()
    me.env["LR"] = "1"
    script = "echo $SLURM_CPUS_PER_TASK $LR > out/$SLURM_ARRAY_TASK_ID"
    first = first_run(me, script, "-a", "1-3", "-c2", "-d", f"afterok:{parent}")
    second = me.reproduce(first)
    assert files_under(second["output"]) == ["out/1", "out/2", "out/3"]
    assert Path(second["output"], "out/3").read_text() == "2 1\n"
    assert "reads LR from your shell" in " ".join(second["notes"])


@pytest.mark.parametrize(
    "script",
    [
        "mkdir ~/tmp; touch ~/tmp/model.pt; rm -rf ~/ckpt; mv ~/tmp ~/ckpt",
        "mkdir -p ~/scratch/.runs; touch ~/scratch/.runs/model.pt",
        "acai sbatch --wrap true",
    ],
)
def test_so_is_any_other_run_whose_outputs_cannot_be_protected(on_slurm, script):
    first_run(on_slurm, script)
    first = next(run for run in on_slurm.ls() if run["name"] == "job.sh")
    assert "--overwrite" in on_slurm.refused("reproduce", first["id"], code=1)


def test_linked_data_looks_like_data_and_cannot_be_deleted(on_slurm):
    me = on_slurm
    script = "find data; find . -name x; tar c data | tar t; cp -r data copy; cat copy/x\n"
    script += "rm -r copy; [ ! -e ~/second ] || rm -rf data 2>&- || true"
    first = first_run(me, script)
    (me.home / "second").touch()
    assert (
        me.log(me.reproduce(first)) == me.log(first) == "data\ndata/x\n./data/x\ndata/\ndata/x\n2"
    )
    assert (me.project / "data/x").exists()
