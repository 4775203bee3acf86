"""What snapshots cost, and what happens when they are damaged."""

import json
import os
import random
import shutil
import stat
from pathlib import Path

import pytest
from researcher import corrupt, files_under


def noise(count, size=2000):
    chance = random.Random(0)
    return {f"src/m{n}.py": chance.randbytes(size) for n in range(count)}


def stored_bytes(me):
    return sum(path.stat().st_size for path in (me.store / "content").iterdir())


def test_a_snapshot_is_a_few_files_and_the_next_stores_only_what_changed(me):
    me.write(noise(500))
    me.run("--", "true")
    first = stored_bytes(me)
    assert len(files_under(me.store / "content")) == 3
    me.write({"src/m7.py": "edited"})
    me.run("--", "true")
    assert stored_bytes(me) - first < first / 100


def test_a_second_clone_stores_nothing_and_has_the_same_snapshot_id(me):
    me.write(noise(100))
    first = me.run("--", "true")
    size = stored_bytes(me)
    shutil.copytree(me.project, me.home / "clone")
    second = me.run("--", "true", cwd=me.home / "clone")
    assert second["snapshot"] == first["snapshot"]
    assert stored_bytes(me) == size


def test_the_id_changes_with_code_modes_parameters_and_resources(me):
    def snapshot(*words):
        done = me.acai("run", "--dry-run", "--json", *words, "--", "true")
        return json.loads(done.stdout)["snapshot"]

    me.write({"a.py": "1"})
    ids = [snapshot(), snapshot("--set", "lr=1"), snapshot("--gpu", "1")]
    assert snapshot("--name", "other") == ids[0] == me.run("--", "true")["snapshot"]
    me.write({"a.py": "2"})
    ids.append(snapshot())
    (me.project / "a.py").chmod(0o755)
    ids.append(snapshot())
    assert len(set(ids)) == 5


def test_an_edit_that_keeps_size_and_time_is_seen(me):
    me.write({"a.py": "1"})
    me.sh("sleep 2.1")  # old enough for acai to remember its hash
    me.frozen()
    before = (me.project / "a.py").stat()
    me.write({"a.py": "2"})
    os.utime(me.project / "a.py", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (me.frozen() / "a.py").read_text() == "2"


@pytest.mark.parametrize("offset", [0, None, -10, -1])
def test_corruption_is_reported_and_a_new_submission_does_not_build_on_it(me, offset):
    me.write(noise(20))
    run = me.run("--", "true")
    [pack] = (me.store / "content").glob("*.pack")
    corrupt(pack, offset)
    assert "corrupt" in me.refused("reproduce", run["id"], "--local", code=1)
    assert "corrupt" in me.refused("checkout", run["id"], "../out", code=1)
    assert not (me.home / "out").exists()
    assert run["id"] in me.acai("verify", code=1).stdout
    assert me.run("--", "true")["state"] == "completed"
    assert "nothing is damaged" in me.acai("verify").stdout


def test_code_corrupted_while_the_job_waits_is_not_run(on_slurm):
    me = on_slurm
    me.write(noise(20))
    run = me.show(me.submit("--set", "slurm.hold=true", "--", "touch", me.home / "ran"))
    corrupt(next((me.store / "content").glob("*.pack")))
    me.sh(f"scontrol release {run['job_id']}")
    run = me.ended(run)
    assert run["state"] == "failed" and "corrupt" in run["reason"]
    assert not (me.home / "ran").exists()
    assert files_under(me.store / "outputs") == []


def test_an_altered_snapshot_record_is_refused(me):
    run = me.run("--", "echo", "one")
    path = me.store / "content" / f"{run['snapshot']}.json"
    path.chmod(0o600)
    path.write_text(path.read_text().replace("one", "two"))
    assert "corrupt" in me.refused("reproduce", run["id"], "--local", code=1)


def test_a_newer_format_is_refused_and_kept(me):
    me.write({"a.py": ""})
    run = me.run("--", "true")
    record = me.store / "runs" / run["id"] / "run.json"
    record.write_text(record.read_text().replace('"format":1', '"format":2'))
    before = files_under(me.store / "content")
    for command in (["show", run["id"]], ["rm", run["id"]], ["gc"]):
        assert "Upgrade acai-hpc" in me.refused(*command, code=1)
    assert files_under(me.store / "content") == before


def test_the_store_is_private_and_holds_no_environment(me):
    me.write({".env": "KEY=hunter2", "acai.toml": 'command="true"\nenvironment.inherit=["TOKEN"]'})
    me.store.mkdir(mode=0o755)
    me.sh("umask 000; acai run --local --wait; acai ls", env={"TOKEN": "hunter2"})
    assert all(stat.S_IMODE(path.stat().st_mode) == 0o700 for path in me.store.iterdir())
    assert not any(b"hunter2" in Path(me.store, n).read_bytes() for n in files_under(me.store))
