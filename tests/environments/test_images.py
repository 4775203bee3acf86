"""Jobs in a real Apptainer image."""

import shutil
from pathlib import Path

import pytest
from researcher import BIN, corrupt

SPEC = """\
command = "true"
links = ["data"]

[environment]
image = "{image}"
variables = {{ STORED = "1" }}
inherit = ["MY_TOKEN"]
binds = ["{extra}:/extra:ro"]
"""


def test_the_job_gets_a_clean_environment_with_slurms_and_the_right_binds(on_slurm, image):
    me = on_slurm
    me.write({"acai.toml": SPEC.format(image=image, extra=me.folder / "extra"), "data/x": "linked"})
    me.write({"extra/y": "bound"}, me.folder)
    me.write({".local/lib/python3.11/site-packages/leak.py": ""}, me.home)
    command = """
        env > env.txt; cat data/x /extra/y > read.txt
        touch data/new /extra/new 2> write.txt
        PYTHONUSERBASE=%s /usr/bin/python3 -c 'import leak' 2> leak.txt
        python -c 'import acai_hpc; acai_hpc.log(loss=0.5, step=1)'
    """ % (me.home / ".local")
    env = {"MY_TOKEN": "t", "WANDB_API_KEY": "w", "OTHER": "o", "PYTHONPATH": "/host/lib"}
    run = me.run("--gpu", "2", "--", command, env=env)
    made = {path.name: path.read_text() for path in Path(run["output"]).iterdir()}
    seen = dict(line.split("=", 1) for line in made["env.txt"].splitlines() if "=" in line)
    passed = {"MY_TOKEN": "t", "WANDB_API_KEY": "w", "STORED": "1", "SLURM_JOB_ID": run["job_id"]}
    assert passed.items() <= seen.items()
    assert len(seen["CUDA_VISIBLE_DEVICES"].split(",")) == 2
    assert "OTHER" not in seen and seen["PYTHONPATH"] == "/.acai"
    assert made["read.txt"] == "linkedbound"
    assert made["write.txt"].count("Read-only file system") == 2
    assert "No module named 'leak'" in made["leak.txt"]
    assert run["metrics"] == {"loss": 0.5}


def test_nv_is_asked_for_only_with_gpus(me, image):
    def script(*options):
        return me.acai("run", "--dry-run", "--image", image, *options, "--", "true").stdout

    assert "--nv" not in script()
    assert "--nv" in script("--gpu", "1") and "--nv" in script("--set", "slurm.gpus=1")


def test_overwriting_the_image_changes_no_queued_or_reproduced_run(on_slurm, image):
    me = on_slurm
    mine = Path(shutil.copy(image, me.project))
    options = ["--image", mine, "--set", "slurm.hold=true"]
    # With this variable, Apptainer would delete the store's copy after extracting it.
    me.env["APPTAINER_DISABLE_CACHE"] = "true"
    run = me.show(me.submit(*options, "--", "ls /opt"))
    with open(mine, "r+b") as file:
        file.write(bytes(1 << 20))
    me.sh(f"scontrol release {run['job_id']}")
    assert me.log(me.ended(run)) == "venv\n"
    again = me.acai("reproduce", run["id"], "--local", "--wait").stdout
    assert me.log(me.show(again)) == "venv\n"


def test_an_image_is_stored_once_and_a_changed_one_is_a_new_snapshot(me, image):
    mine = Path(shutil.copy(image, me.home))
    first, same = (me.run("--image", path, "--", "true") for path in (image, mine))
    with open(mine, "ab") as file:
        file.write(b"\0")
    changed = me.run("--image", mine, "--", "true")
    assert first["snapshot"] == same["snapshot"] != changed["snapshot"]
    assert len(list((me.store / "content").glob("*.sif"))) == 2


def test_a_corrupt_copy_of_an_image_is_not_run(me, image):
    run = me.run("--image", image, "--", "true")
    corrupt(next((me.store / "content").glob("*.sif")))
    assert "corrupt" in me.refused("reproduce", run["id"], "--local", code=1)
    me.run("--image", image, "--", "true")
    assert me.reproduce(run)["state"] == "completed"


def test_a_path_that_is_not_bound_is_named(me, image):
    run = me.run("--image", image, "--", "cat", BIN / "acai", code=None)
    if run["state"] == "completed":
        pytest.skip("acai is installed under a folder that Apptainer mounts by itself")
    assert "`binds`" in run["notes"][0]


def test_variables_apply_in_the_image_alone_and_outrank_the_shells(me, image):
    settings = [f"--set=environment.variables.{text}" for text in ("PATH=/bin", "HF_HOME=/spec")]
    command = "echo $PATH $HF_HOME; touch ../beside"
    run = me.run("--image", image, *settings, "--", command, env={"HF_HOME": "/shell"})
    assert me.log(run) == "/bin /spec\n"
    assert run["artifacts"] == [{"path": "../beside", "size": 0}]
