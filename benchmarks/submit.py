"""Submitting a held job, as whole processes: `acai run` against submitit with RsyncSnapshot."""

import random
import shutil
from pathlib import Path

from bench import Bench, call, medians, peak_megabytes, report, timed

ACAI = ["acai", "run", "--set", "slurm.hold=true", "--", "python", "train.py"]
SUBMITIT = """
import sys, submitit
executor = submitit.AutoExecutor(folder=sys.argv[1] + "/logs", cluster="slurm")
executor.update_parameters(slurm_additional_parameters={"hold": True})
with submitit.helpers.RsyncSnapshot(sys.argv[1] + "/code"):
    executor.submit(submitit.helpers.CommandFunction(["python", "train.py"]))
"""


def measure(bench: Bench) -> None:
    for count, repeats in [(20, 9), (2000, 9), (20_000, 3)]:
        compare(bench, count, repeats)
    growth(bench)
    call("scancel", "--me")


def edit_one(project: Path, chance: random.Random) -> None:
    with open(chance.choice(sorted(project.glob("*/*/*.py"))), "a") as file:
        file.write(f"# {chance.random()}\n")


def compare(bench: Bench, count: int, repeats: int) -> None:
    project, chance = bench.project(count), random.Random(0)

    def first() -> float:
        bench.fresh_store()
        return timed(*ACAI, cwd=project)

    def again() -> float:
        edit_one(project, chance)
        return timed(*ACAI, cwd=project)

    def drop_in() -> float:
        edit_one(project, chance)
        return timed("acai", "sbatch", "--hold", "--wrap", "python train.py", cwd=project)

    def peer() -> float:
        shutil.rmtree(bench.folder / "submitit", ignore_errors=True)
        call("sync")
        elapsed = timed(bench.peers, "-c", SUBMITIT, bench.folder / "submitit", cwd=project)
        call("sync")
        return elapsed

    first_s, again_s, drop_in_s, peer_s = medians(repeats, first, again, drop_in, peer)
    report(f"Submit {count:,} files, first snapshot", first_s, peer_s)
    report(f"Submit {count:,} files, one changed", again_s, peer_s)
    report(f"Submit {count:,} files, one changed, acai sbatch", drop_in_s, peer_s)
    bench.fresh_store()
    print(f"  peak memory of a first snapshot: {peak_megabytes(*ACAI, cwd=project):.0f} MB")


def growth(bench: Bench) -> None:
    """A hundred runs, each after an edit to another file, and each run to its end."""
    project, store, chance = bench.project(2000), bench.fresh_store(), random.Random(1)
    size = sum(path.stat().st_size for path in project.glob("*/*/*.py"))

    def usage() -> tuple[int, int]:
        paths = [path.lstat() for path in store.rglob("*") if not path.is_dir()]
        return sum(path.st_size for path in paths), int(call("du", "-sB1", store).split()[0])

    call("acai", "run", "--wait", "--", "true", cwd=project)
    before, ids = usage(), []
    for _ in range(100):
        edit_one(project, chance)
        ids.append(call("acai", "run", "--", "true", cwd=project).strip())
    call("acai", "wait", *ids)
    in_files, on_disk = (now - then for now, then in zip(usage(), before, strict=True))
    print(
        f"100 runs of a {size / 1e6:.1f} MB project add {in_files / size:.1%} of it in bytes, "
        f"{on_disk / size:.1%} in disk blocks; the first took {before[1] / size:.0%}"
    )
