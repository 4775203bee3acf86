"""`acai ls` against `mlflow runs list`, as whole processes that print every run into a pipe."""

import os
import shutil
from pathlib import Path

from bench import Bench, call, medians, peak_megabytes, report, timed

from acai_hpc.store.run_folder import new_run_id

LOGS = "import acai_hpc; acai_hpc.log({f'm{n}': 1 / (n + 3) for n in range(5)}); open('a', 'w')"
FILL_MLFLOW = """
import mlflow
from mlflow.entities import Metric, Param
client = mlflow.MlflowClient()
experiment = client.create_experiment("listing")
for _ in range(1000):
    run = client.create_run(experiment).info.run_id
    metrics = [Metric(f"m{n}", 1 / (n + 3), 0, 0) for n in range(5)]
    client.log_batch(run, metrics, [Param(f"p{n}", str(n)) for n in range(10)])
    client.set_terminated(run)
print(experiment)
"""


def store_of(bench: Bench, count: int) -> Path:
    """Copies of a real run that has 10 parameters, 5 metrics and an artifact."""
    store = bench.fresh_store()
    settings = [f"--set=parameters.p{n}={n}" for n in range(10)]
    command = ["acai", "run", "--wait", *settings, "--", "python", "-c", LOGS]
    original = store / "runs" / call(*command, cwd=bench.project(20)).strip()
    text = (original / "run.json").read_text()
    for _ in range(count - 1):
        copy = shutil.copytree(original, original.with_name(new_run_id()))
        shutil.copytree(store / "outputs" / original.name, store / "outputs" / copy.name)
        (copy / "run.json").write_text(text.replace(original.name, copy.name))
    return store


def measure(bench: Bench) -> None:
    experiment = call(bench.peers, "-c", FILL_MLFLOW).split()[-1]
    stores = {count: store_of(bench, count) for count in (10, 1000, 10_000)}

    def ours(count: int, *words: str) -> float:
        os.environ["ACAI_HOME"] = str(stores[count])
        return timed("acai", *words)

    cold = [ours(count, "ls") for count in stores]
    call("sync")
    peer = [bench.peers.with_name("mlflow"), "runs", "list", "--experiment-id", experiment]
    few_s, some_s, many_s, json_s, peer_s = medians(
        9,
        lambda: ours(10, "ls"),
        lambda: ours(1000, "ls"),
        lambda: ours(10_000, "ls"),
        lambda: ours(10_000, "ls", "--json"),
        lambda: timed(*peer),
    )
    report("ls, 1,000 runs", some_s, peer_s)
    print(f"  10 runs: {few_s * 1e3:.0f} ms")
    print(
        f"  10,000 runs: {many_s * 1e3:.0f} ms, {many_s / some_s:.2f}x the time for 1,000, "
        f"{peak_megabytes('acai', 'ls'):.0f} MB; with --json {json_s * 1e3:.0f} ms, "
        f"{peak_megabytes('acai', 'ls', '--json'):.0f} MB"
    )
    print(f"  building the index: {cold[1]:.1f} s for 1,000 runs, {cold[2]:.1f} s for 10,000")
    run_id = os.listdir(stores[10_000] / "runs")[0]
    [show_s] = medians(9, lambda: ours(10_000, "show", run_id))
    print(f"  show, among 10,000 runs: {show_s * 1e3:.0f} ms")
