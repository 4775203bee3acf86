"""The entry point, which keeps the interpreter's own work out of a short command's time."""

import gc
import os


def main() -> None:
    gc.set_threshold(200_000)  # imports make many objects and no garbage
    try:
        from acai_hpc.cli.app import run_command_line

        code = run_command_line()
    except KeyboardInterrupt:
        code = 130
    os._exit(code)  # every file is closed by now, so nothing needs tearing down
