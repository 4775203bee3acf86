"""The command tree and its errors. A command's module is loaded only when it is used."""

import errno
import os
import sys
from importlib import import_module

import click

from acai_hpc.cli.output import say
from acai_hpc.store.errors import AcaiError

_COMMANDS = {
    "Submitting": {"init": "init", "run": "submitting", "reproduce": "submitting"},
    "Following": {
        "ls": "listing",
        "show": "showing",
        "logs": "following",
        "wait": "following",
        "cancel": "following",
    },
    "Keeping": {"checkout": "keeping", "verify": "keeping", "rm": "keeping", "gc": "keeping"},
    "Setting up": {"sandbox": "sandbox", "completion": "completion"},
}
_MODULES = {name: module for group in _COMMANDS.values() for name, module in group.items()}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        command: click.Command = getattr(
            import_module(f"acai_hpc.cli.{_MODULES[cmd_name]}"), cmd_name
        )
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in _COMMANDS.items():
            commands = {name: self.get_command(ctx, name) for name in names}
            with formatter.section(title):
                formatter.write_dl(
                    [(f"{n:10}", c.get_short_help_str(70)) for n, c in commands.items() if c]
                )


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="acai-hpc", prog_name="acai")
def acai() -> None:
    """Freeze an experiment, run it on Slurm, and reproduce it later.

    RUN is a run's id, the start of one, or a Slurm job id.

    \b
    Example:
      acai run --gpu 1 --wait -- python train.py lr=0.1
    """


def run_command_line() -> int:
    code = _run()
    try:
        sys.stdout.flush()
    except OSError as error:
        return code or _report(error)
    return code


def _run() -> int:
    try:
        return int(acai.main(prog_name="acai", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.ClickException as error:
        context = getattr(error, "ctx", None)
        say(f"{error.format_message()}\nSee `{context.command_path if context else 'acai'} -h`.")
        return error.exit_code
    except click.Abort:
        return 130
    except AcaiError as error:
        say(str(error))
        return error.exit_code
    except OSError as error:
        return _report(error)
    except UnicodeEncodeError as error:
        say(f"{error.object!r} is not UTF-8 text.\nRename it, or use a UTF-8 locale.")
        return 1


def _report(error: OSError) -> int:
    where = f": {os.fsdecode(error.filename)}" if isinstance(error.filename, str | bytes) else ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        remedy = "Free space with `acai rm` and `acai gc`, or set ACAI_HOME to a larger disk."
    else:
        remedy = "Check that the folder exists and that you may use it, then try again."
    if error.errno != errno.EPIPE:
        say(f"{error.strerror or error}{where}.\n{remedy}")
    return 1
