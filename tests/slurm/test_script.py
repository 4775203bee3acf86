"""The compiler. After a deliberate change, rewrite the golden files with UPDATE_GOLDEN=1."""

import os
import random
from pathlib import Path

import pytest
from researcher import AWKWARD

from acai_hpc.slurm.script import BatchJob, Container, compile_script, directive
from acai_hpc.store.mounts import Mount

COMMON = {
    "run_id": "k3f9abcdef",
    "snapshot": "0123456789abcdef",
    "run_folder": "/home/ada/.acai/runs/k3f9abcdef",
    "agent": ["/opt/acai/bin/python", "-EP", "-m", "acai_hpc.agent"],
    "name": "digits",
    "command": "python train.py --lr {lr}",
    "parameters": {"lr": 0.01},
}
CASES = {
    "plain": {},
    "image": {
        "gpus": 2,
        "gpu_type": "a100",
        "cpus": 4,
        "memory": "16G",
        "time": "02:00:00",
        "qos": "low",
        "requeue": True,
        "options": {"account": "vision", "exclusive": True, "contiguous": False},
        "setup": ["module load cuda"],
        "variables": {"OMP_NUM_THREADS": "4"},
        "container": Container(
            "/home/ada/.acai/content/abc.sif",
            [Mount("/data/a,b", "/data/a,b", read_only=True), Mount("/scratch", "/scratch")],
            ["MY_TOKEN"],
        ),
    },
    "two-nodes": {"nodes": 2, "tasks_per_node": 4, "cpus": 8},
    "awkward": {
        "name": 'it\'s #1 %j "中文"',
        "run_folder": "/home/a b\nc/runs/k3f9abcdef",
        "parameters": {"lr": AWKWARD},
    },
}


@pytest.mark.parametrize("case", CASES)
def test_the_script_is_the_golden_one(case):
    golden = Path(__file__).with_name("golden") / f"{case}.sh"
    script = compile_script(BatchJob(**COMMON | CASES[case]))
    if os.environ.get("UPDATE_GOLDEN"):
        golden.write_text(script)
    assert script == golden.read_text()


def test_sbatch_reads_any_directive_back_as_it_was_meant(on_slurm):
    chance = random.Random(0)
    for _ in range(40):
        name = "".join(chance.choices(" '\"\\#$%=:;中a", k=6)) + "z"
        on_slurm.write({"job.sh": f"#!/bin/sh\n{directive(f'--job-name=a{name}')}\n"})
        job_id = on_slurm.sh("sbatch --parsable --hold job.sh").strip()
        assert on_slurm.sh(f"squeue -h -j {job_id} -o %j") == f"a{name}\n"


def test_the_script_can_be_submitted_again_by_hand_as_a_new_attempt(on_slurm):
    run = on_slurm.run("--", "echo $ACAI_ATTEMPT >> attempts")
    assert on_slurm.ls()[0]["job_id"] == run["job_id"]
    script = on_slurm.store / "runs" / run["id"] / "job.sh"
    job_id = on_slurm.call("sbatch", "--parsable", "--wait", script).stdout.strip()
    [again] = on_slurm.ls()
    assert (again["job_id"], len(again["attempts"])) == (job_id, 2)
    assert Path(run["output"], "attempts").read_text() == "1\n2\n"
