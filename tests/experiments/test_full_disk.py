"""On a real, small file system, mounted in a namespace of the test's own."""

import json

import pytest
from researcher import artifacts


@pytest.fixture
def on_small_disk(me):
    if me.call("unshare", "-rm", "true", code=None).returncode:
        pytest.skip("user namespaces are disabled here, so no small disk can be mounted")
    me.env |= {"ACAI_HOME": str(me.home / "disk/store"), "ACAI_OUTPUTS": str(me.home / "out")}
    mount = "mkdir ~/disk; mount -t tmpfs -o size=1m small ~/disk\n"
    return lambda script: me.call("unshare", "-rm", "bash", "-c", mount + script)


def test_a_full_disk_refuses_the_submission_and_leaves_nothing(me, on_small_disk):
    done = on_small_disk("""
        head -c 2M /dev/urandom > big.py
        acai run --local -- true; echo code $?
        find ~/disk -type f; acai ls --json
        rm big.py; acai run --local --wait -- true >/dev/null 2>&1; echo code $?
    """)
    assert done.stdout.splitlines() == ["code 1", "[]", "code 0"]
    assert "No space left" in done.stderr and "acai gc" in done.stderr
    assert len(done.stderr.splitlines()) == 2


def test_a_job_outlives_a_full_store_and_its_run_says_what_was_lost(me, on_small_disk):
    program = """\
import acai_hpc, os
acai_hpc.log(early=1)
print("filling")
os.system("cat /dev/zero > ~/disk/filler 2>/dev/null")
for step in range(1000):
    acai_hpc.log(loss=1 / (step + 1), step=step)
open("result", "w").write("done")
"""
    me.write({"train.py": program})
    done = on_small_disk("""
        run=$(acai run --local --wait -- python train.py) || exit
        acai ls --json > ~/listed; acai rm $run && acai gc >&2
    """)
    [run] = json.loads((me.home / "listed").read_text())
    assert (run["state"], run["metrics"]["early"], artifacts(run)) == ("completed", 1, ["result"])
    assert run["metrics"]["loss"] > 1 / 1000
    assert any("metrics were lost" in note for note in run["notes"])
    assert "Freed" in done.stderr
