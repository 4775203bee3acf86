"""What acai costs inside a job: the delay before the command, and the agent's memory and CPU."""

import json
import os
import re
import time
from pathlib import Path

from bench import Bench, call, medians

from acai_hpc.store.process import Process

LOGS = "import acai_hpc, time\nwhile True:\n    acai_hpc.log(loss=0.1); time.sleep(0.01)"
WATCH_S = 30


def measure(bench: Bench) -> None:
    bench.fresh_store()
    for count in (2000, 20_000):
        delay(bench, count)
        agent(bench, count)


def delay(bench: Bench, count: int) -> None:
    """From the batch script's first instruction, which BASH_ENV notes, to the command's."""
    mark, hook = bench.folder / "mark", bench.folder / "hook"
    hook.write_text(f"[ -e {mark} ] || echo $EPOCHREALTIME > {mark}")

    def trial() -> float:
        mark.unlink(missing_ok=True)
        command = ["env", f"BASH_ENV={hook}", "acai", "run", "--wait", "--", "date", "+%s.%N"]
        run_id = call(*command, cwd=bench.project(count)).strip()
        return float(call("acai", "logs", run_id)) - float(mark.read_text())

    print(f"Start of a job of {count:,} files: acai adds {medians(5, trial)[0]:.2f} s")


def agent(bench: Bench, count: int) -> None:
    run_id = call("acai", "run", "--", "python", "-c", LOGS, cwd=bench.project(count)).strip()
    while not (run := json.loads(call("acai", "show", run_id, "--json")))["metrics"]:
        time.sleep(0.2)
    attempt = Path(run["logs"][0]).with_name("attempt-1.jsonl").read_text().splitlines()[-1]
    process = Process(*json.loads(attempt)["agent"])

    def cpu_s() -> float:
        return int(Path(f"/proc/{process.pid}/schedstat").read_text().split()[0]) / 1e9

    def peak_mb(pid: int) -> float:
        return int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1000

    before = cpu_s()
    time.sleep(WATCH_S)
    share = (cpu_s() - before) / WATCH_S
    guards = [
        p.pid for p in process.descendants() if "python" not in os.readlink(f"/proc/{p.pid}/exe")
    ]
    memory = sum(map(peak_mb, [process.pid, *guards]))
    print(f"  its agent: {memory:.0f} MB at the peak, {share:.3%} of a core")
    call("acai", "cancel", run_id)
