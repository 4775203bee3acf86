"""`acai init`."""

from pathlib import Path

import click

from acai_hpc.cli.messages import say
from acai_hpc.cli.output import json_option, print_json
from acai_hpc.store.quantities import first_few


@click.command()
@json_option
def init(as_json: bool) -> None:
    """Write a starting acai.toml for the project in this folder.

    \b
    Example:
      acai init && acai run --dry-run
    """
    from acai_hpc.experiments.starter import write_starter

    path, command, links = write_starter(Path.cwd())
    if as_json:
        print_json({"path": str(path), "command": command, "links": links})
    say(f"Wrote {path.name}, with the command `{command}`. Check it, then type `acai run`.")
    if links:
        say(f"Proposed as live links, since the snapshot would lack them: {first_few(links)}.")
