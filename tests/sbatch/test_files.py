"""What a job does to files in its project."""

import re
from pathlib import Path

import pytest
from researcher import artifacts, eventually
from twins import BASH, project_with, release, settle

FILES = {
    ".gitignore": "data\n*.pt\n",
    "data/a": "input",
    "last.pt": "old",
    "results/.gitkeep": "",
    "results/table.csv": "tracked\n",
    "conf.yaml": "lr: 1\n",
}
CASES = {
    "emptying a copy of the data": "T=$(mktemp -d -p ~); cp -r data $T/; "
    "rm -rf $T/data/*; cat data/a",
    "rotating a checkpoint": "mv last.pt prev.pt; echo new > last.pt",
    "removing a tree": 'python -c \'import shutil; shutil.rmtree("data"); '
    'shutil.rmtree("results")\'; ls',
    "walking the tree": 'find data results | sort; tar c data | tar t; python -c "import pathlib; '
    "print(sorted(map(str, pathlib.Path().glob('[dr]*/*'))))\"",
    "saving an absolute path": "mkdir -p out; echo $PWD/out $(realpath conf.yaml) > out/paths",
    "appending to a tracked file": "echo row >> results/table.csv; cat results/table.csv",
    "editing a tracked file": "sed -i s/1/2/ conf.yaml; cat conf.yaml; "
    "python -c 'print(open(\"conf.yaml\").read())'",
    "deleting a tracked file": "rm conf.yaml; ls; cat conf.yaml; "
    "rm -r results; mkdir results; ls results",
    "moving a tracked folder": "mv results old; ls results old; "
    "mkdir results; echo a > a; mv a results/",
    "a log that is tracked": "#SBATCH -o conf.yaml\necho new; cp conf.yaml copy\n"
    "echo 2 >> conf.yaml",
    "a queue that grows": "while read t; do echo $t; [ $t = b ] || echo b >> conf.yaml\n"
    "done <conf.yaml",
    "locking a tracked file": "exec 9< conf.yaml; flock 9; flock -n conf.yaml echo taken twice",
    "writing through a hard link": "ln conf.yaml hard; echo 9 > hard; cat conf.yaml",
    "using git": "echo 2 >> conf.yaml; git stash -q; cat conf.yaml; git status -s -uno",
    "writing through a link": "ln -s conf.yaml link; echo 2 >> link; cat conf.yaml; "
    "read x < conf.yaml; echo $x",
}


@pytest.mark.parametrize("case", CASES)
def test_files_behave_as_under_sbatch(twins, case):
    twins.set_up({**FILES, "job.sh": BASH + CASES[case]})
    assert twins.same("touch results/table.csv; sbatch job.sh").keys() - FILES.keys() > {"job.sh"}
    run = twins.ours.ended(twins.ours.ls()[0])
    assert (run["code"], run["notes"]) == ("unchanged", [])


def test_two_jobs_share_the_folder_that_both_create(twins):
    twins.set_up({"job.sh": f"{BASH}mkdir -p out; touch out/$1"})
    assert {"out/a", "out/b"} < twins.same("sbatch job.sh a; sbatch job.sh b").keys()


def test_a_stop_file_and_data_are_live(twins):
    script = f"{BASH}touch ~/ready; until [ -s stop.txt ]; do sleep .1; done; cat data/a stop.txt"
    twins.set_up({**FILES, "job.sh": script}, shell="touch stop.txt")
    twins.submit("sbatch job.sh")
    for me in twins:
        eventually((me.home / "ready").exists)
        me.sh("echo newer > data/a; echo now > stop.txt")
    assert twins.compare()["slurm-JOB0.out"] == "newer\nnow\n"


@pytest.mark.parametrize(
    "parent",
    [
        "echo new > results/table.csv; echo new > best.json",
        "echo new > t; mv t results/table.csv; rm best.json; echo new > best.json",
    ],
)
def test_a_dependent_job_reads_what_its_parent_wrote(twins, parent):
    twins.set_up(FILES)
    twins.submit(
        f"id=$(sbatch -H --parsable --wrap '{parent}'); echo old > best.json\n"
        "sbatch -d afterok:$id --wrap 'cat results/table.csv best.json'; scontrol release $id"
    )
    assert twins.compare()["slurm-JOB1.out"] == "new\nnew\n"


def test_so_it_does_if_that_is_the_parents_log(twins):
    twins.set_up(FILES, shell="echo old > best.json")
    twins.submit(
        "id=$(sbatch -H --parsable -o best.json --wrap 'echo new')\n"
        "sbatch -d afterok:$id --wrap 'cat best.json'; scontrol release $id"
    )
    assert twins.compare()["slurm-JOB1.out"] == "new\n"


@pytest.mark.parametrize("name", ["results/table.csv", "metrics.json"])
def test_so_it_does_if_the_parent_had_the_file_open_already(twins, name):
    parent = f"exec >> {name}; sleep 2.5; echo 1; touch ~/ready; "
    parent += "until [ -e ~/go ]; do sleep .1; done; echo 2"
    twins.set_up(FILES)
    twins.submit(
        f"id=$(sbatch --parsable --wrap '{parent}'); until [ -e ~/ready ]; do sleep .1; done\n"
        f"sbatch -d afterok:$id --wrap 'cat {name}'; touch ~/go"
    )
    assert twins.compare()["slurm-JOB1.out"].endswith("1\n2\n")


def rescued(run):
    return {Path(re.search(r"is in (.*)\.$", note)[1]).read_text() for note in run["notes"]}


@pytest.mark.parametrize(
    ("write", "result"),
    [
        ("echo job > conf.yaml", "job\n"),
        ("echo job >> conf.yaml", "lr: 1\njob\n"),
        ("sed -i s/1/job/ conf.yaml", "lr: job\n"),
        ("mv conf.yaml moved; cp moved conf.yaml", "lr: 1\n"),
        ("srun -n4 sh -c 'echo j >> conf.yaml'", "lr: 1\nj\nj\nj\nj\n"),
    ],
)
def test_when_the_user_and_then_the_job_change_a_file_neither_version_is_lost(
    on_slurm, write, result
):
    me = on_slurm
    project_with(me, FILES)
    me.acai("sbatch", "-H", "-n4", "--wrap", f"{write}; cat conf.yaml")
    me.write({"conf.yaml": "mine\n"})
    release(me)
    run = me.ended(me.ls()[0])
    assert me.log(run) == result == (me.project / "conf.yaml").read_text()
    assert rescued(run) == {"mine\n"}
    me.acai("rm", run["id"])
    me.acai("gc")
    assert rescued(run) == {"mine\n"}


@pytest.mark.parametrize("then", ["true", "echo second > conf.yaml"])
def test_nor_when_the_job_was_first(on_slurm, then):
    me = on_slurm
    project_with(me, FILES)
    pause = "sleep 2; touch ~/ready; until [ -e ~/go ]; do sleep .1; done"
    me.acai("sbatch", "--wrap", f"echo first > conf.yaml; {pause}; {then}")
    eventually((me.home / "ready").exists)
    me.sh("echo mine > conf.yaml; touch ~/go")
    versions = rescued(me.ended(me.ls()[0])) | {(me.project / "conf.yaml").read_text()}
    assert versions == {"mine\n", "first\n" if then == "true" else "second\n"}


def test_a_job_that_only_reads_or_moves_other_files_leaves_the_users_edit_in_place(on_slurm):
    me = on_slurm
    project_with(me, FILES)
    reads = (
        "chmod +x conf.yaml; ln -s a conf.yaml 2>&-; touch a; "
        " mv a results/; cp -al results linked; cat results/table.csv"
    )
    me.acai("sbatch", "-H", "--wrap", reads)
    me.write({"conf.yaml": "mine", "results/table.csv": "mine"})
    release(me)
    assert me.log(me.ended(me.ls()[0])) == "tracked\n"
    assert me.sh("cat conf.yaml results/table.csv") == "minemine"


def test_a_loop_that_edits_and_submits_gives_each_job_its_own_version(on_slurm):
    me = on_slurm
    project_with(me, {"conf.py": "N = 0"})
    command = "python -c 'import conf; print(conf.N)'"
    me.sh(f'for n in 1 2 3 4 5 6; do echo "N = $n" > conf.py; acai sbatch --wrap "{command}"; done')
    settle(me)
    assert [me.log(run) for run in me.ls()[::-1]] == [f"{n}\n" for n in range(1, 7)]


def test_files_that_the_job_wrote_are_its_artifacts_and_stay_where_they_are(on_slurm):
    me = on_slurm
    project_with(me, {**FILES, "lib.py": ""})
    script = """
        python -c 'import lib, acai_hpc; acai_hpc.log(loss=1); open("data/b", "w").write("b")'
        mkdir tmp; touch tmp/model.pt scratch ~/elsewhere; mv tmp final; rm scratch
        cd results; echo row >> table.csv; cat ../data/a
    """
    me.acai("sbatch", "-W", "--wrap", script)
    run = me.ended(me.ls()[0])
    assert artifacts(run) == ["data/b", "final/model.pt", "results/table.csv"]
    assert (run["output"], run["metrics"]) == (str(me.project), {"loss": 1})
    me.acai("rm", run["id"])
    assert all((me.project / name).exists() for name in [*artifacts(run), *FILES])


def test_each_of_several_edits_between_the_jobs_writes_is_kept(on_slurm):
    me = on_slurm
    project_with(me, FILES)
    turn = "echo job > conf.yaml; sleep 1.2; touch ~/$n; until [ ! -e ~/$n ]; do sleep .1; done"
    me.acai("sbatch", "--wrap", f"for n in a b; do {turn}; done; echo job > conf.yaml")
    for name in "ab":
        eventually((me.home / name).exists)
        me.sh(f"echo {name} > conf.yaml; rm ~/{name}")
    assert rescued(me.ended(me.ls()[0])) == {"a\n", "b\n"}


def test_a_frozen_file_that_another_job_made_live_is_named(on_slurm):
    me = on_slurm
    project_with(me, FILES)
    job_id = me.acai("sbatch", "-H", "--parsable", "--wrap", "cat conf.yaml").stdout.strip()
    me.acai("sbatch", "-W", "--wrap", "echo 2 >> conf.yaml")
    me.sh(f"scontrol release {job_id}")
    assert "another job wrote them: conf.yaml" in me.ended({"id": job_id})["notes"][0]


def test_the_bytecode_of_an_edit_is_neither_run_nor_in_the_way(on_slurm):
    me = on_slurm
    project_with(me, {"src/m.py": "print(1)"})
    command = "cd src; python -c 'import m'; cp -a ../src ~/copy && rm __pycache__/*"
    me.acai("sbatch", "-H", "--wrap", command)
    me.sh(
        "echo 'print(2)' > src/m.py; python -m compileall -q --invalidation-mode unchecked-hash ."
    )
    release(me)
    run = me.ended(me.ls()[0])
    assert (run["state"], me.log(run)) == ("completed", "1\n")
