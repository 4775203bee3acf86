"""The one way to run a Slurm command."""

import os
import re
import subprocess
from collections.abc import Mapping, Sequence

from acai_hpc.store.errors import AcaiError

QUERY_TIMEOUT_S = 10

# A user's defaults for these would filter or reshape the answers that we parse.
_OUTPUT_SETTINGS = re.compile(r"(SQUEUE|SACCT|SCANCEL|SCONTROL)_.*|SLURM_CLUSTERS")


class SlurmError(AcaiError):
    """Slurm is missing, did not answer, or said no."""


def not_installed(name: str) -> SlurmError:
    return SlurmError(
        f"Slurm's `{name}` is not on the PATH.",
        "Use a login node, or run on this machine with `acai run --local`.",
    )


def run(
    command: Sequence[str], environment: Mapping[str, str], timeout_s: float, cwd: str | None = None
) -> subprocess.CompletedProcess[str]:
    """A command that is still silent after the timeout is killed, and gives return code -9."""
    try:
        return subprocess.run(
            command,
            env=environment,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=timeout_s,
        )
    except FileNotFoundError:
        raise not_installed(command[0]) from None
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(command, -9, "", f"no answer in {timeout_s:g} s")


def ask(*command: str, cluster: str | None = None) -> str:
    """The output of a command that must succeed. `cluster` names one other than the local one."""
    environment = {k: v for k, v in os.environ.items() if not _OUTPUT_SETTINGS.fullmatch(k)}
    words = [*command, *([f"--clusters={cluster}"] if cluster else [])]
    done = run(words, {**environment, "SLURM_TIME_FORMAT": "%s"}, QUERY_TIMEOUT_S)
    if done.returncode:
        raise SlurmError(
            f"{command[0]} failed: {complaint(done.stderr or done.stdout)}.",
            "If Slurm is down or busy, try again later.",
        )
    return done.stdout


def complaint(stderr: str) -> str:
    """Slurm's messages on one line, without their `sbatch: error:` prefixes."""
    lines = (re.sub(r"^\w+: (error: |fatal: )?", "", line).strip() for line in stderr.splitlines())
    return "; ".join(dict.fromkeys(filter(None, lines))).rstrip(".")[:600]
