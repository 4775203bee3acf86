"""`acai sandbox`."""

from pathlib import Path

import click

from acai_hpc.cli.messages import say
from acai_hpc.cli.output import json_option, print_json
from acai_hpc.site.sandbox import config
from acai_hpc.site.sandbox.cluster import Sandbox, default_folder

_folder = click.argument(
    "folder", metavar="[DIR]", type=click.Path(path_type=Path), default=default_folder
)


@click.group()
def sandbox() -> None:
    """Start or stop a throwaway Slurm cluster on this machine.

    \b
    Example:
      eval "$(acai sandbox up)"
    """


@sandbox.command()
@_folder
@json_option
def up(folder: Path, as_json: bool) -> None:
    """Start it, and print the line that points a shell at it.

    \b
    Example:
      eval "$(acai sandbox up)" && sinfo
    """
    cluster = Sandbox(folder)
    state = "is up" if cluster.up() else "was up already"
    nodes = " and ".join(
        f"{node} ({config.GPUS_PER_NODE} pretend {kind})" for node, kind in config.NODES.items()
    )
    say(f"The sandbox {state} in {cluster.folder}, with nodes {nodes}.")
    if as_json:
        print_json({"folder": str(cluster.folder), "slurm_conf": str(cluster.slurm_conf)})
    else:
        click.echo(f"export SLURM_CONF={cluster.slurm_conf}")


@sandbox.command()
@_folder
@json_option
def down(folder: Path, as_json: bool) -> None:
    """End all its processes and jobs, and remove its folder.

    \b
    Example:
      acai sandbox down && unset SLURM_CONF
    """
    cluster = Sandbox(folder)
    was_there = cluster.down()
    say("The sandbox is gone." if was_there else f"There is no sandbox in {cluster.folder}.")
    if as_json:
        print_json({"folder": str(cluster.folder), "removed": was_there})
