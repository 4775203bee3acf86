"""One call of `acai_hpc.log` in a job, against MLflow's `log_metric` on SQLite."""

import json
import time
from pathlib import Path

from bench import Bench, call, medians, report

LOOP = """
import time
{setup}
step = -1
{call}
start = time.perf_counter()
for step in range({count}):
    {call}
print((time.perf_counter() - start) / {count})
"""
OURS = LOOP.format(
    setup="import acai_hpc", call="acai_hpc.log(loss=1 / (step + 2), step=step)", count=200_000
)
THEIRS = LOOP.format(
    setup="import mlflow; mlflow.start_run()",
    call="mlflow.log_metric('loss', 1 / (step + 2), step=step)",
    count=500,
)
CLOCK = "import acai_hpc, time\nwhile True:\n    acai_hpc.log(at=time.time()); time.sleep(0.01)"


def measure(bench: Bench) -> None:
    project = bench.project(20)
    bench.fresh_store()

    def start(program: str, *options: str) -> str:
        return call("acai", "run", *options, "--", "python", "-c", program, cwd=project).strip()

    ours_s, peer_s = medians(
        3,
        lambda: float(call("acai", "logs", start(OURS, "--wait"))),
        lambda: float(call(bench.peers, "-c", THEIRS, cwd=Path.cwd()).split()[-1]),
    )
    report("log(), per call", ours_s, peer_s)
    run_id, ages = start(CLOCK), []
    while len(ages) < 20:
        if at := json.loads(call("acai", "show", run_id, "--json"))["metrics"].get("at"):
            ages.append(time.time() - at)
    call("acai", "cancel", run_id)
    print(f"  the newest value that `acai show` prints is at most {max(ages):.3f} s old")
