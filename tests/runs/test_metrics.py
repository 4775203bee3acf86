from pathlib import Path

from researcher import eventually


def logged(me, program):
    me.write({"train.py": f"import acai_hpc\nfrom acai_hpc import log\n{program}"})
    return me.run("--", "python", "train.py")


def test_the_last_value_of_each_metric_is_shown(me):
    run = logged(
        me,
        "class Tensor:\n"
        "    def item(self): return 0.25\n"
        "log(loss=1.0, acc=0.1, step=0)\n"
        "log({'val/loss': Tensor(), 'step': 1}, loss=0.1 + 0.2, tokens=2**60 + 1, done=True)\n"
        "log(a=float('nan'), b=float('inf'), c=float('-inf'), step=Tensor())",
    )
    assert run["metrics"] == {
        **{"loss": 0.1 + 0.2, "acc": 0.1, "val/loss": 0.25, "tokens": 2**60 + 1, "done": 1},
        **{"a": "NaN", "b": "Infinity", "c": "-Infinity"},
    }
    assert run["notes"] == []


def test_a_bad_metric_does_not_stop_the_job_and_is_reported_once(me):
    run = logged(me, "for _ in range(9): log(good=1, bad=[1, 2], text='x', step='one'); log(3)")
    assert (run["state"], run["metrics"]) == ("completed", {"good": 1})
    assert len(run["notes"]) == 4 == len(me.log(run).splitlines())


def test_threads_and_forked_workers_lose_nothing(me):
    run = logged(
        me,
        "from multiprocessing.pool import Pool, ThreadPool\n"
        "def work(n): log({f'm{n}': n})\n"
        "with Pool(3) as pool: pool.map(work, range(100))\n"
        "with ThreadPool(8) as pool: pool.map(work, range(100, 500))\n"
        "log(m0=-1)",
    )
    assert run["metrics"] == {f"m{n}": n or -1 for n in range(500)}


def test_log_is_harmless_outside_a_run(me):
    done = me.call("python", "-c", "import acai_hpc; acai_hpc.log(loss=1, bad=object())")
    assert (done.stdout, done.stderr, list(me.home.rglob("*"))) == ("", "", [me.project])


def test_values_are_visible_while_the_job_runs(me):
    program = "import acai_hpc, time; acai_hpc.log(loss=0.5); print('ready'); time.sleep(60)"
    run = me.running("--", "python", "-c", program)
    me.acai("cancel", run["id"])
    assert (run["state"], run["metrics"]) == ("running", {"loss": 0.5})
    eventually(lambda: me.show(run["id"])["state"] == "cancelled")


def test_a_torn_line_hides_nothing_else(me):
    run = logged(me, "for step in range(20_000): log(loss=step, step=step)")
    [path] = Path(run["logs"][0]).parent.glob("metrics-*")
    with open(path, "ab", buffering=0) as file:
        file.write(b'[9000000000000000,1,{"loss":1')
        assert me.show(run["id"])["metrics"] == {"loss": 19_999} == me.ls()[0]["metrics"]
        file.write(b'\0\0\xff\n[9000000000000000,2,{"acc":1}]\n')
    run = me.show(run["id"])
    assert run["metrics"] == {"loss": 19_999, "acc": 1}
    assert run["notes"] == ["Damaged lines of metrics were skipped: 1."]
