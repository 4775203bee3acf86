import json
import os
import threading
from pathlib import Path

from researcher import eventually, files_under

from acai_hpc.store import content
from acai_hpc.store.paths import Store


def test_rm_and_gc_free_only_what_no_other_run_needs(me):
    me.write({"shared.py": os.urandom(50_000)})
    first = me.run("--", "mkdir -p a/b; touch a/b/c; chmod -R a-w a")
    me.write({"second.py": os.urandom(50_000)})
    second = me.run("--", "touch b")
    me.write({"second.py": "", "third.py": ""})
    third = me.run("--", "touch c")

    me.acai("rm", first["id"], second["id"])
    planned = json.loads(me.acai("gc", "--dry-run", "--json").stdout)
    assert json.loads(me.acai("gc", "--json").stdout) == planned
    assert 50_000 < planned["bytes"] < 60_000
    assert files_under(me.store / "outputs") == [f"{third['id']}/work/c"]
    assert me.reproduce(third)["state"] == "completed"

    me.acai("rm", "--keep-outputs", *(run["id"] for run in me.ls()))
    me.acai("gc")
    assert files_under(me.store / "content") == [] and Path(third["output"], "c").exists()
    assert files_under(me.frozen()) == ["second.py", "shared.py", "third.py"]


def test_a_live_run_is_not_removed(me):
    done, live = me.run("--", "true"), me.running("--", "echo ready; sleep 60")
    assert "acai cancel" in me.refused("rm", done["id"], live["id"], code=1)
    me.acai("cancel", live["id"])
    assert len(me.ls()) == 2


def test_gc_keeps_a_file_that_a_submission_under_way_goes_on_to_pin(me):
    me.write({"a.py": "code"})
    run = me.run("--", "true")
    folder, aside = me.store / "runs" / run["id"], me.home / "aside"
    folder.rename(aside)
    with content.open_staging(Store(me.store), "underway"):
        collector = me.start("acai", "gc", "--json")
        eventually(lambda: all(content.ASIDE in name for name in os.listdir(me.store / "content")))
        aside.rename(folder)
    assert json.loads(collector.communicate()[0])["files"] == 0
    assert not any(content.ASIDE in name for name in os.listdir(me.store / "content"))
    me.acai("verify")


def test_a_gc_that_is_killed_half_way_harms_no_run(me, image):
    me.write({"a.py": "print('ran')"})
    run = me.run("--image", image, "--", "python a.py")
    for path in list((me.store / "content").iterdir()):
        path.rename(f"{path}{content.ASIDE}0000")
    assert me.log(me.reproduce(run)) == "ran\n"


def test_submissions_beside_a_gc_that_never_rests_all_work(me):
    me.write({"a.py": os.urandom(10_000)})
    stop, codes = threading.Event(), []

    def collect():
        while not stop.is_set():
            codes.append(me.acai("gc", code=None).returncode)

    collectors = [threading.Thread(target=collect) for _ in range(2)]
    for collector in collectors:
        collector.start()
    try:
        for _ in range(12):  # each time, what it builds on has just become garbage
            me.acai("rm", me.submit("--wait", "--", "test -s a.py"))
    finally:
        stop.set()
        for collector in collectors:
            collector.join()
    assert len(codes) > 4 and set(codes) == {0}
