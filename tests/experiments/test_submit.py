"""Submitting, and what can go wrong on the way."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from researcher import AWKWARD, artifacts, eventually, files_under

HOLD = ("--set", "slurm.hold=true")

# Kills acai at its Nth change to the store, or as it starts its Nth program.
KILLED_AT = """
import os, sys
from acai_hpc.cli.main import main
left = int(sys.argv.pop(1))
def count(event, details):
    global left
    writes = event == "open" and isinstance(details[2], int) and details[2] & os.O_CREAT
    if writes or event in ("os.mkdir", "os.rename", "os.rmdir", "subprocess.Popen"):
        left -= 1
        if left == 0:
            os.kill(os.getpid(), 9)
sys.addaudithook(count)
main()
"""


def test_resources_reach_slurm_whatever_the_shells_defaults_say(on_slurm):
    options = ["--gpu=2", "--gpu-type=v100", "--cpus=3", "--memory=2GB", "--time=1h30m", "--name=a"]
    defaults = {"SBATCH_TIMELIMIT": "5", "SBATCH_ARRAY_INX": "1-3", "SBATCH_OUTPUT": "/dev/null"}
    run = on_slurm.run(*options, "--", "echo $CUDA_VISIBLE_DEVICES", env=defaults)
    asked = on_slurm.sh(f"squeue -h -t all -j {run['job_id']} -o '%j %l %m %C %N'")
    assert asked == "a 1:30:00 2G 3 n2\n"
    assert len(on_slurm.log(run).split(",")) == 2


def test_every_task_of_a_two_node_job_runs(on_slurm):
    shape = ["--set", "nodes=2", "--set", "tasks_per_node=2", "--cpus", "4"]
    run = on_slurm.run(*shape, "--", "touch $SLURMD_NODENAME-$SLURM_PROCID-$SLURM_CPUS_PER_TASK")
    assert artifacts(run) == ["n1-0-2", "n1-1-2", "n2-2-2", "n2-3-2"]


def test_a_refused_job_leaves_no_run(on_slurm):
    error = on_slurm.refused("run", "--partition", "nope", "--", "true", code=1)
    assert "invalid partition" in error.lower()
    assert os.listdir(on_slurm.store / "runs") == []


def test_without_slurm_it_says_so_and_does_not_run_here(me):
    alone = me.folder / "bin"
    alone.mkdir()
    (alone / "acai").symlink_to(me.sh("command -v acai").strip())
    assert "--local" in me.refused("run", "--", "true", code=1, env={"PATH": str(alone)})
    assert me.ls() == []


def test_an_sbatch_that_times_out_after_submitting_gives_one_job(me, new_cluster):
    cluster = new_cluster(accounting=False, extra=["MessageTimeout=2"])
    me.use(cluster)
    controller = cluster.process("slurmctld").pid
    # The real sbatch sends its request to a frozen controller, and gives up before it thaws.
    frozen = '$real "$@" 2> ~/said; code=$?; cat ~/said >&2'
    me.shim("sbatch", f"kill -STOP {controller}; {frozen}; kill -CONT {controller}; exit $code")
    run = me.run("--", "true")
    assert "timed out" in (me.home / "said").read_text()
    assert run["state"] == "completed"
    assert list(me.jobs()) == [run["job_id"]]


def test_a_job_that_arrives_after_acai_gave_up_is_tracked(on_slurm):
    me = on_slurm
    me.shim(
        "sbatch", 'printf "%q " $real "$@" > ~/late; echo "error: Socket timed out" >&2; exit 1'
    )
    assert "Look there before you submit again" in me.refused("run", *HOLD, "--", "true", code=1)
    assert me.ls() == []
    job_id = me.sh("bash ~/late").strip()
    [run] = eventually(me.ls)
    assert (run["state"], run["job_id"]) == ("pending", job_id)


def test_being_killed_at_any_point_leaves_no_half_run_and_no_untracked_job(on_slurm):
    me, point, code = on_slurm, 0, None
    while code != 0:
        point += 1
        me.write({"a.py": str(point)})
        words = ["python", "-B", "-c", KILLED_AT, point, "run", *HOLD, "--", "true"]
        code = me.call(*words, code=None).returncode
        assert code in (0, -signal.SIGKILL)
    me.shim("sbatch", 'kill -9 $PPID; $real "$@" >/dev/null; touch ~/submitted')
    me.acai("run", *HOLD, "--", "true", code=-signal.SIGKILL)
    eventually((me.home / "submitted").exists)

    runs = me.ls()
    assert point > 10 and len(runs) >= 3
    assert sorted(run["job_id"] for run in runs) == sorted(me.jobs())
    me.acai("gc")
    me.acai("verify")
    assert os.listdir(me.store / "staging") == []
    me.sh(f"scontrol release {','.join(me.jobs())}")
    me.acai("wait", *(run["id"] for run in runs))


def test_fifty_submissions_at_once_share_one_copy_of_the_code(on_slurm):
    me = on_slurm
    me.write({f"m{n}.py": os.urandom(1000) for n in range(50)})
    with ThreadPoolExecutor(50) as pool:
        ids = list(
            pool.map(lambda n: me.submit("--set", f"n={n}", "--", "touch {n}.out"), range(50))
        )
    me.acai("wait", *ids)
    runs = {run["id"]: run for run in me.ls()}
    assert [artifacts(runs[run_id]) for run_id in ids] == [[f"{n}.out"] for n in range(50)]
    assert len(me.jobs()) == 50
    assert len(list((me.store / "content").glob("*.pack"))) == 1
    me.acai("verify")


def test_a_job_submitted_from_inside_a_job_inherits_nothing_of_it(on_slurm):
    me = on_slurm
    me.write(
        {
            "child.py": "import acai_hpc, json, os\nacai_hpc.log(child=1)\n"
            "json.dump(dict(os.environ), open('env.json', 'w'))"
        }
    )
    outer = ["--gpu", "1", "--cpus", "4", "--set", "lr=1"]
    parent = me.run(*outer, "--", "RANK=3 srun acai run -- python child.py > child")
    child = me.ended({"id": Path(parent["output"], "child").read_text().strip()})
    seen = json.loads(Path(child["output"], "env.json").read_text())
    assert (seen["SLURM_JOB_ID"], seen["ACAI_RUN_ID"]) == (child["job_id"], child["id"])
    inherited = {"RANK", "SLURM_CPUS_PER_TASK", "SLURM_STEP_ID", "CUDA_VISIBLE_DEVICES"}
    assert not seen.keys() & {*inherited, "ACAI_PARAM_lr"}
    assert (child["metrics"], me.show(parent["id"])["metrics"]) == ({"child": 1}, {})


AWKWARD_STORE = AWKWARD.replace("\\", "")


def awkward_run(me, *options, store=AWKWARD_STORE):
    me.project = me.home / f"p {AWKWARD}"
    me.env["ACAI_HOME"] = str(me.home / f"s {store}")
    program = """\
import acai_hpc, json, os, sys
told = json.load(open(os.environ["ACAI_CONTEXT"]))["parameters"]["x"]
seen = [*sys.argv[1:], told, os.environ["ACAI_PARAM_x"], os.environ["V"]]
json.dump([*seen, open(sys.argv[1] + "/f").read()], open(sys.argv[1] + ".json", "w"))
acai_hpc.log({told: 1})
"""
    me.write({"show.py": program, f"{AWKWARD}/f": AWKWARD})
    settings = ["--set", f"x={AWKWARD}", "--set", f"environment.variables.V={AWKWARD}"]
    name = AWKWARD.replace("\n", "")
    command = "python show.py {x} '{x}' \"{x}\""
    run = me.run(*options, *settings, "--name", name, "--link", AWKWARD, "--", command)
    assert json.loads(Path(run["output"], f"{AWKWARD}.json").read_text()) == [AWKWARD] * 7
    assert (run["name"], run["parameters"], run["metrics"]) == (name, {"x": AWKWARD}, {AWKWARD: 1})
    assert not [name for name in files_under(me.folder) if name.endswith("/pwned")]
    assert "not found" not in me.log(run)
    held = me.show(me.submit(*HOLD, "--", "true"))
    assert held["state"] == "pending" and "hold" in held["reason"]
    assert len(me.acai("ls").stdout.splitlines()) == 3


@pytest.mark.parametrize("store", [AWKWARD_STORE, "100% %j %4a %", "a:b"])
def test_awkward_paths_and_parameters_stay_text(on_slurm, store):
    awkward_run(on_slurm, store=store)


def test_awkward_paths_and_parameters_stay_text_in_an_image(on_slurm, image):
    awkward_run(on_slurm, "--image", image)


def test_a_store_whose_path_slurm_would_mangle_is_refused(me):
    assert "backslash" in me.refused("run", "--", "true", env={"ACAI_HOME": "~/a\\b"})


def test_outputs_go_to_the_projects_file_system_and_outlast_it(me):
    lab = Path(me.sh("mktemp -d -p /dev/shm").strip())
    try:
        me.write({"a.py": ""}, lab / "project")
        run = me.run("--", "touch", "result", cwd=lab / "project")
        me.sh(f"rm -r {lab}/project")
        assert Path(run["output"]) == lab / "project-acai-outputs" / run["id"] / "work"
        assert artifacts(me.show(run["id"])) == ["result"] == artifacts(me.reproduce(run))
    finally:
        me.sh(f"rm -r {lab}")


def test_outputs_go_to_scratch_if_that_is_set(me):
    run = me.run("--", "touch", "result", env={"ACAI_OUTPUTS": "~/scratch"})
    assert files_under(me.home / "scratch") == [f"{run['id']}/work/result"]
