import shutil
from concurrent.futures import ThreadPoolExecutor


def test_ls_gives_what_show_gives_newest_first(me):
    runs = [me.run("--", "touch a"), me.run("--", "exit 3", code=3)]
    assert me.ls() == runs[::-1] == me.ls()
    assert [line.split()[0] for line in me.acai("ls", "-n", "1").stdout.splitlines()] == [
        "RUN",
        runs[1]["id"],
    ]


def test_an_empty_store_lists_nothing_and_is_not_created(me):
    assert me.ls() == [] and "no runs yet" in me.acai("ls").stderr
    assert not me.store.exists()


def test_deleting_or_corrupting_the_index_loses_nothing(me):
    runs = [me.run("--", "true")]
    me.ls()
    [index] = me.store.rglob("*.sqlite")
    index.write_bytes(b"garbage" * 1000)
    assert me.ls() == runs == me.ls()
    assert index.read_bytes().startswith(b"SQLite")
    shutil.rmtree(me.store / "cache")
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda _: me.ls(), range(6))) == [runs] * 6


def test_one_damaged_run_does_not_break_the_listing(me):
    good, bad = (me.run("--", "true")["id"] for _ in range(2))
    (me.store / "runs" / bad / "run.json").write_text('{"format":1,"id"')
    (me.store / "runs" / good / "submitted.json").write_bytes(b"\0\0")
    (me.store / "runs" / "notes.txt").touch()
    assert {run["id"]: run["state"] for run in me.ls()} == {good: "completed", bad: "damaged"}
    assert f"acai rm {bad}" in me.refused("show", bad, code=1)
    assert "Nothing was freed" in me.refused("gc", code=1)
    me.acai("rm", bad)
    assert [run["id"] for run in me.ls()] == [good]


def test_a_run_is_found_by_prefix_or_job_id(on_slurm):
    run = on_slurm.run("--", "true")
    assert on_slurm.show(run["id"][:3].upper()) == run == on_slurm.show(run["job_id"])
    for reference in ("0", "", "../runs", "zzzzzzzzzzz"):
        assert "no run" in on_slurm.refused("show", reference, code=1)
