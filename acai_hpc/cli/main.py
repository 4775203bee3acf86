"""The entry point, which keeps the interpreter's own work out of a short command's time."""

import gc
import os
import sys


def main() -> None:
    gc.set_threshold(200_000)  # imports make many objects and no garbage
    try:
        from acai_hpc.cli.messages import reporting_errors

        code = reporting_errors(_dispatch)
    except KeyboardInterrupt:
        code = 130
    os._exit(code)  # every file is closed by now, so nothing needs tearing down


def _dispatch() -> int:
    if sys.argv[1:2] == ["sbatch"]:
        from acai_hpc.cli.sbatch import run_sbatch

        return run_sbatch(sys.argv[2:])
    from acai_hpc.cli.app import run_command_line

    return run_command_line()
