"""What makes a file source code or configuration, and what runs a script."""

import os
import re

SOURCE_ENDINGS = frozenset(
    b"py pyi pyx pyw pxd ipynb sh bash zsh sbatch slurm c cc cpp cu cuh h hpp rs go jl r R lua m "
    b"f90 F90 java scala js ts sql yaml yml toml cfg ini conf gin jsonnet def".split()
)
# JSON is as often data as configuration, so it does not make a folder a folder of code.
SETTING_ENDINGS = SOURCE_ENDINGS | {b"json"}


def interpreter_of(script: bytes) -> list[str]:
    """Its `#!` line as Linux reads it: a program, and all the rest as at most one argument."""
    words = re.split(rb"[ \t]+", script.partition(b"\n")[0][2:].strip(b" \t"), maxsplit=1)
    program, *argument = map(os.fsdecode, words)
    return [program if "/" in program else f"./{program}", *argument]
