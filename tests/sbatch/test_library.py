"""redirect.c by itself."""

import os
import re
import sys
from pathlib import Path

import pytest
from researcher import CHECKOUT, eventually
from twins import project_with

from acai_hpc.agent.preload import LIBRARY

WAITS = "env -0 > ~/environment; touch ~/ready; sleep 300"


@pytest.fixture
def in_job(on_slurm):
    """The variables of a real job that goes on waiting, without its LD_PRELOAD."""
    me = on_slurm
    names = ["kept.py", "edited.py", "deleted.py", "claimed.txt", "pkg/__init__.py", "gone/a.py"]
    project_with(me, {**dict.fromkeys(names, "frozen"), "tool.sh": "#!/bin/sh\nexit 7"})
    me.acai("sbatch", "--wrap", WAITS)
    eventually((me.home / "ready").exists)
    me.sh("echo live | tee edited.py claimed.txt; rm -r deleted.py tool.sh gone")
    pairs = (item.split("=", 1) for item in (me.home / "environment").read_text().split("\0")[:-1])
    return {name: value for name, value in pairs if name.startswith("ACAI_")}


@pytest.mark.parametrize("sanitizer", ["address,undefined", "thread"])
def test_threads_and_forks_get_right_answers_under_sanitizers(on_slurm, in_job, sanitizer):
    me, source = on_slurm, CHECKOUT / "acai_hpc/agent/redirect.c"
    flags = ["-g", "-O1", "-pthread", f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all"]
    stress = Path(__file__).with_name("stress.c")
    me.call("cc", *flags, "-fno-delete-null-pointer-checks", source, stress, "-o", "../stress")
    # ThreadSanitizer cannot cope with the address randomisation of newer kernels.
    done = me.call("setarch", "-R", "../stress", env=in_job)
    assert (done.stdout, done.stderr) == ("ok\n", "")
    assert (me.project / "claimed.txt").read_text() == "frozen" + "x" * 8


def test_a_program_built_with_address_sanitizer_still_starts(on_slurm):
    on_slurm.write({"a.c": "int main(void) { return 0; }"})
    on_slurm.sh("cc -fsanitize=address a.c -o ../a")
    on_slurm.acai("sbatch", "-W", "--wrap", "../a")


def test_it_needs_no_versioned_symbol(me):
    assert "No version information" in me.sh(f"readelf --version-info {LIBRARY}")


def test_reading_files_that_are_not_frozen_takes_no_extra_system_call(on_slurm, in_job, needs):
    needs("strace")
    me = on_slurm
    me.write({f"data/{n % 10}/{n}.png": "" for n in range(200)})
    program = """
import glob, os
os.getppid()
import json, asyncio, email.mime.text, unittest
for path in [*glob.glob('data/*/*'), *glob.glob(os.getcwd() + '/data/*/*')]:
    os.stat(path), open(path).close()
os.getppid()
"""

    def calls(**more):
        words = ["strace", "-o", "../trace", *(f"-E{k}={v}" for k, v in more.items())]
        me.call(*words, os.path.realpath(sys.executable), "-IBc", program, env=in_job)
        names = re.findall(r"(?m)^\w+", (me.home / "trace").read_text().split("\ngetppid(")[1])
        return [name for name in names if name not in ("brk", "mmap", "munmap")]

    plain = calls()
    assert len(plain) > 1000 and calls(LD_PRELOAD=LIBRARY) == plain
