"""Every kind of script, and every way to find code: as under sbatch, edited or not."""

import pytest
from researcher import BIN, eventually
from twins import BASH, EDITS, jobs_of, project_with, release

CODE = {
    "train.py": "import pkg.model\nprint(pkg.model.NAME, open('conf/a.yaml').read(), __file__)",
    "pkg/__init__.py": "",
    "pkg/model.py": "NAME = 'frozen'",
    "conf/a.yaml": "lr: 1",
    "env.sh": "export FROM_ENV=frozen",
    "bin/tool.sh": f'{BASH}echo tool "$0" "$@"',
}
SCRIPTS = {
    "bash": f"{BASH}set -e; source env.sh; echo $FROM_ENV; python train.py; bin/tool.sh a",
    "login shell": f"#!/bin/bash -l\nshopt -q login_shell && {BIN}/python train.py",
    "sh with flags": "#!/bin/sh -ex\n. ./env.sh\npython train.py\nfalse\necho never",
    "zsh": "#!/usr/bin/env zsh\nsource ./env.sh; print -l **/*.py $FROM_ENV; python train.py",
    "python": '#!/usr/bin/env python\n#SBATCH -c2\n"""Docs."""\nimport os, sys\n'
    "sys.path.append(os.getcwd())\nimport train",
    "two nodes": f"{BASH}#SBATCH -N2\nsrun python train.py | sort; srun bash bin/tool.sh",
    "no export": f"{BASH}#SBATCH --export=NONE\nsrun {BIN}/python train.py",
    "submit folder": f"{BASH}cd /; cd $SLURM_SUBMIT_DIR; python train.py",
    "subfolder": f"{BASH}cd pkg && python -c 'import model; print(model.NAME)'; cat ../conf/a.yaml",
    "absolute path": f"{BASH}cd ~/project; python ~/project/train.py; cat ~/project/pkg/../env.sh",
    "through a link": f"{BASH}cd ~/current; python ~/current/train.py; cat ~/current/conf/a.yaml",
    "own PYTHONPATH": f"{BASH}export PYTHONPATH=$PWD; cd /; "
    "python -c 'import pkg.model as m; print(m.NAME)'",
    "isolated Python": f"{BASH}python -I -c 'import sys; sys.path.append(\".\"); import train'",
    "on the PATH": f"{BASH}PATH=$PWD/bin:$PATH; tool.sh; "
    "python -c 'import os; os.system(\"tool.sh\")'",
    "found by another program": f"{BASH}PATH=$PWD/bin:$PATH; timeout 9 tool.sh; env tool.sh",
    "through a link elsewhere": f"{BASH}python ~/far/away/train.py; cat $HOME/far/away/conf/a.yaml",
    "started by Python": f'{BASH}python -c \'import subprocess as s; s.run(["bin/tool.sh", "a"])\'',
    "asks Slurm for its path": f"{BASH}me=$(scontrol show job $SLURM_JOB_ID | "
    "sed -n 's/.*Command=//p')\n"
    "echo $me; cd /; cd $(dirname $me); python train.py",
    "file tools": f"{BASH}T=$(mktemp -d -p ~); cp -a conf pkg/*.py $T\n"
    "tar c bin env.sh | tar x -C $T\n"
    "find pkg conf -type f -not -name '*.pyc' | sort; ls -l conf >/dev/null; grep -r lr conf\n"
    "realpath env.sh; cd $T; find . -type f | sort | xargs tail",
    "makes a file executable": f"{BASH}chmod -x bin/tool.sh; chmod +x bin/tool.sh; bin/tool.sh",
    "a site's preload": f"{BASH}python train.py; grep -c libm.so /proc/self/maps",
}


@pytest.mark.parametrize("edit", [None, "edited in place", "deleted"])
@pytest.mark.parametrize("kind", SCRIPTS)
def test_a_script_does_what_it_does_under_sbatch(twins, needs, kind, edit):
    if kind == "zsh":
        needs("zsh")
    twins.set_up(
        {**CODE, "job.sh": SCRIPTS[kind]},
        shell="ln -s project ~/current; mkdir ~/far; ln -s $PWD ~/far/away",
    )
    line = "LD_PRELOAD=libm.so.6 " * ("preload" in kind) + "sbatch job.sh"
    files = twins.same_despite(edit, line) if edit else twins.same(line)
    log = files["slurm-JOB0.out"]
    assert ("frozen" in log or "tool" in log) and "No such file" not in log
    run = twins.ours.ended(twins.ours.ls()[0])
    assert run["code"] == ("redirected" if edit else "unchanged")
    assert ("pkg/model.py" in run["edited"]) == bool(edit)


@pytest.mark.parametrize("edit", EDITS)
def test_edits_while_the_job_runs_do_not_reach_it(twins, edit):
    pause = "touch ~/paused; until [ -e ~/go ]; do sleep .1; done\n"
    rest = "source env.sh; echo $FROM_ENV; python train.py; bin/tool.sh; cat conf/*\n"
    # So long that bash has not read its end yet.
    step = BASH + rest + pause + "#\n" * 20_000 + rest
    twins.set_up({**CODE, "step.sh": step, "job.sh": f"{BASH}./step.sh\n{rest}"})
    twins.submit("sbatch job.sh")
    eventually((twins.ours.home / "paused").exists)
    twins.ours.sh(EDITS[edit])
    after_edit = twins.ours.sh("find . -name .git -prune -o -name '*.out' -o -print | sort")
    for me in twins:
        (me.home / "go").touch()
    assert twins.compare([*CODE, "step.sh", "job.sh"])["slurm-JOB0.out"].count("frozen") == 6
    listing = twins.ours.sh("find . -name .git -prune -o -name '*.out' -o -print | sort")
    assert set(listing.split()) - set(after_edit.split()) <= {
        name for name in listing.split() if "__pycache__" in name
    }


@pytest.mark.parametrize("edit", [None, "saved by rename", "deleted"])
@pytest.mark.parametrize("how", ["editable install", "uv run"])
def test_an_environment_inside_the_project_imports_the_frozen_code(twins, how, edit):
    pyproject = "[project]\nname = 'pkg'\nversion = '1'\n[build-system]\nrequires = ['hatchling']\n"
    pyproject += "build-backend = 'hatchling.build'\n"
    start = "uv -q run" if how == "uv run" else "source .venv/bin/activate; cd /;"
    script = f"{BASH}{start} python -c 'import pkg; print(pkg.NAME)'"
    files = {
        "pyproject.toml": pyproject,
        "src/pkg/__init__.py": "NAME = 'frozen'",
        "job.sh": script,
    }
    twins.set_up({**files, ".gitignore": "uv.lock"}, shell=f"uv -q sync --python {BIN}/python")
    seen = twins.same_despite(edit, "sbatch job.sh") if edit else twins.same("sbatch job.sh")
    assert seen["slurm-JOB0.out"] == "frozen\n"


@pytest.mark.parametrize("options", ["", "-e", "--compat -B $PWD", "--contain -B $PWD"])
def test_a_scripts_own_container_reads_the_frozen_code(twins, image, options):
    run = f"apptainer -s exec --unsquash --userns {options} {image}"
    inside = f"{run} sh -c 'cd $0; python train.py' $PWD"
    twins.set_up({**CODE, "inside": inside, "job.sh": f"{BASH}srun sh inside"})
    files = twins.same_despite("edited in place", "sbatch job.sh")
    assert "frozen lr: 1" in files["slurm-JOB0.out"]


def test_a_writable_container_runs_as_it_would_and_the_record_names_it(twins, image):
    twins.set_up({"Makefile": "all:\n\t@apptainer -s exec -u --writable --no-home ~/box echo hi"})
    for me in twins:
        me.sh(f"apptainer -s build --sandbox ~/box {image}")
    assert twins.same("sbatch --wrap make")["slurm-JOB0.out"].endswith("hi\n")
    assert "writable" in twins.ours.ls()[0]["bypasses"][0]


def test_a_module_that_has_become_a_package_is_imported_as_it_was(on_slurm):
    me = on_slurm
    project_with(me, {"utils.py": "print('frozen')"})
    me.acai("sbatch", "-H", "--wrap", "python -c 'import utils'")
    me.sh("rm utils.py; mkdir utils; echo 'print(1)' > utils/__init__.py")
    release(me)
    assert me.log(me.ended(me.ls()[0])) == "frozen\n"


@pytest.mark.parametrize("edit", [None, "edited in place"])
def test_make_rebuilds_from_a_file_that_was_saved_just_now(twins, edit):
    rule = "out.txt: gen.py\n\t@python gen.py > out.txt"
    twins.set_up({"Makefile": rule, "gen.py": ""}, shell="make; sleep .1; echo 'print(2)' > gen.py")
    line = "sbatch --wrap make"
    assert (twins.same_despite(edit, line) if edit else twins.same(line))["out.txt"] == "2\n"


def test_so_does_a_container_with_another_libc(twins, image, needs):
    needs("musl-gcc")
    source = """#include <stdio.h>
        int main(int count, char **words) {
            FILE *file = fopen(words[1], "r");
            for (int c; (c = fgetc(file)) != EOF;) putchar(c); }"""
    for me in twins:
        me.write({"cat.c": source}, me.home)
        me.sh("mkdir -p ~/musl/{bin,lib}; musl-gcc ~/cat.c -o ~/musl/bin/cat")
        me.sh("cp -L /lib/ld-musl-* ~/musl/lib; ln -s cat ~/musl/bin/sh")
    twins.set_up({**CODE, "job.sh": f"{BASH}apptainer -s exec -ue ~/musl /bin/cat conf/a.yaml"})
    assert twins.same_despite("deleted", "sbatch job.sh")["slurm-JOB0.out"] == "lr: 1"


TRAPS = f"""{BASH}trap 'echo shell got USR1' USR1; trap 'echo shell got TERM' TERM
(trap 'echo child got it >> child' USR1 TERM
 for _ in $(seq 20); do sleep .1 & wait; done) 2>/dev/null &
sleep .2; touch ~/ready; until wait; do :; done
"""


@pytest.mark.parametrize("options", ["-b -s USR1", "-f -s USR1", "-b -s TERM", "-b -s KILL", ""])
def test_signals_reach_the_same_processes(twins, options):
    twins.set_up({"job.sh": TRAPS if "KILL" not in options else f"{BASH}touch ~/ready; sleep 60"})
    twins.submit("sbatch -w n1 job.sh")  # Slurm names the node in the log
    for me in twins:
        eventually((me.home / "ready").exists)
        me.sh(f"scancel {options} {jobs_of(me)[0][0]}")
    files = twins.compare()
    assert "KILL" in options or files["slurm-JOB0.out"].count("shell got") == 1
    assert ("child" in files) == (options in ("-f -s USR1", ""))


@pytest.mark.parametrize(
    "text", ["kill -KILL $$", "kill -ABRT $$", "sleep 60 & kill -- -$$", "yes | head -1; exit 200"]
)
def test_a_script_ends_as_it_would(twins, text):
    twins.set_up({"job.sh": BASH + text})
    twins.same("sbatch job.sh")
    assert "FAILED|" in twins.seen["accounting"][0]


def test_a_trap_that_requeues_gives_a_second_attempt_with_the_same_frozen_code(twins):
    script = f"""{BASH}#SBATCH --open-mode=append -e /dev/null
trap 'scontrol requeue $SLURM_JOB_ID; exit 0' USR1
python train.py
[ "$SLURM_RESTART_COUNT" ] || {{ touch ~/ready; sleep 60 & wait; }}
"""
    twins.set_up({**CODE, "job.sh": script})
    twins.submit("sbatch job.sh")
    for me in twins:
        eventually((me.home / "ready").exists)
        me.sh(f"scancel -b -s USR1 {jobs_of(me)[0][0]}")
    twins.ours.sh(EDITS["deleted"])
    run = twins.ours.ended(twins.ours.ls()[0])
    assert (run["state"], len(run["attempts"])) == ("completed", 2)
    assert twins.compare([*CODE, "job.sh"])["slurm-JOB0.out"].count("frozen") == 2


@pytest.mark.parametrize("script", ["$0", "job.sh"])
def test_a_script_that_resubmits_itself_passes_nothing_of_acai_on(twins, script):
    twins.set_up(
        {
            "job.sh": f"{BASH}[ $1 ] && {{ env | grep -i -e acai_ -e preload -e _mount; "
            f"echo second; exit; }}\nsbatch -Q {script} 2"
        }
    )
    assert twins.same_despite("edited in place", "sbatch job.sh")["slurm-JOB1.out"] == "second\n"
    [run] = twins.ours.ls()
    assert "further jobs" in run["bypasses"][0]


def test_a_script_that_resubmits_through_acai_keeps_its_frozen_code(on_slurm):
    me = on_slurm
    script = f'{BASH}cat a.py; [ "$1" ] && exit\nuntil [ -e ~/go ]; do sleep .1; done\n'
    script += "acai sbatch -Q job.sh 2"
    me.write({"job.sh": script, "a.py": "frozen"})
    me.acai("sbatch", "job.sh")
    me.write({"job.sh": "", "a.py": "live"})
    (me.home / "go").touch()
    eventually(lambda: len(me.ls()) == 2)
    assert [me.log(me.ended(run)) for run in me.ls()] == ["frozen", "frozen"]
