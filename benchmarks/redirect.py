"""What the redirect costs a job: the same work under sbatch and under `acai sbatch`."""

import statistics

from bench import Bench, call

READS = """
import os, sys, time
paths = [f"{sys.argv[1]}data/{n // 1000}/{n}.bin" for n in range(100_000)]
start = time.perf_counter()
for path in paths:
    with open(path, "rb") as file:
        file.read()
print(time.perf_counter() - start)
"""
IMPORTS = """
import time
start = time.perf_counter()
import mlflow, pandas, sklearn.ensemble
print(time.perf_counter() - start)
"""
ROUNDS = 15


def measure(bench: Bench) -> None:
    project = bench.project(2000)
    bench.fresh_store()
    for number in range(100_000):
        path = project / f"data/{number // 1000}/{number}.bin"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(1000))
    for name, text in {"reads.py": READS, "imports.py": IMPORTS, "utils.py": ""}.items():
        (project / name).write_text(text)
    (project / "package0/__init__.py").touch()  # like utils.py, a name that libraries have too
    call("sync")
    for title, words in {
        "Reading 100,000 files of 1 kB": "reads.py ''",
        "Importing MLflow, pandas and scikit-learn": "imports.py",
    }.items():
        times: dict[str, list[float]] = {"sbatch": [], "acai sbatch": []}
        for _ in range(ROUNDS):
            for command, found in times.items():
                log = bench.folder / "log"
                log.unlink(missing_ok=True)
                work = f"{bench.peers} {words} 2>/dev/null"
                call(*command.split(), "-W", "-o", log, "--wrap", work, cwd=project)
                found.append(float(log.read_text().split()[-1]))
        plain, ours = (statistics.median(found) for found in times.values())
        best = min(times["acai sbatch"]) / min(times["sbatch"]) - 1
        print(
            f"{title}: {plain:.3f} s under sbatch, {ours:.3f} s under acai "
            f"({ours / plain - 1:+.1%}; fastest against fastest {best:+.1%})"
        )
    call("sh", "-c", "rm -r data *.py package0/__init__.py", cwd=project)
