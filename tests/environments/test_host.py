"""Without an image, the Python and its packages are recorded."""

from researcher import BIN


def environment(me):
    me.call("uv", "venv", "--python", BIN / "python", "../env")
    [packages] = (me.home / "env").glob("lib/*/site-packages")
    (packages / "numpy-1.0.dist-info").mkdir()
    (packages / "old_thing-2.0.dist-info").mkdir()
    return packages


def upgrade(packages):
    (packages / "numpy-1.0.dist-info").rename(packages / "numpy-2.0.dist-info")
    (packages / "old_thing-2.0.dist-info").rmdir()


def test_reproduce_names_each_package_that_differs(me):
    packages = environment(me)
    (me.home / "env/bin/acai").symlink_to(BIN / "acai")
    me.env["PATH"] = f"{me.home}/env/bin:{me.env['PATH']}"
    run = me.run("--", "python", "-c", "pass")
    assert run["notes"] == [] == me.reproduce(run)["notes"]
    upgrade(packages)
    said = me.acai("reproduce", run["id"], "--dry-run").stderr
    assert "numpy 1.0 -> 2.0, old-thing 2.0 -> absent" in said
    assert me.reproduce(run)["notes"] == [said.splitlines()[0].removeprefix("acai: ")]
    assert me.run("--", "python", "-c", "pass")["snapshot"] != run["snapshot"]


def test_an_environment_that_the_job_activates_is_the_one_that_is_compared(me):
    packages = environment(me)
    run = me.run("--", "source ~/env/bin/activate && python -c pass")
    assert run["notes"] == [] == me.reproduce(run)["notes"]
    upgrade(packages)
    assert "numpy 1.0 -> 2.0" in me.reproduce(run)["notes"][0]


def test_a_change_while_the_job_waited_is_on_its_record(on_slurm):
    me = on_slurm
    packages = environment(me)
    run = me.show(me.submit("--set", "slurm.hold=true", "--", "~/env/bin/python -c pass"))
    upgrade(packages)
    me.sh(f"scontrol release {run['job_id']}")
    assert "numpy 1.0 -> 2.0" in me.ended(run)["notes"][0]


def test_a_python_named_by_its_path_is_recorded_too(me):
    runs = [me.run("--", BIN / "python", "-V") for _ in range(2)]
    assert runs[0]["snapshot"] == runs[1]["snapshot"]
    assert any('"click"' in path.read_text() for path in (me.store / "content").glob("*.json"))
