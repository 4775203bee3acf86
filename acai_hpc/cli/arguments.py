"""The RUN argument."""

import click
from click.shell_completion import CompletionItem

from acai_hpc.runs.finding import find_run, run_ids
from acai_hpc.store.paths import Store
from acai_hpc.store.run_folder import RunFolder


class _RunType(click.ParamType[RunFolder | None]):
    name = "run"

    def convert(
        self, value: str, param: click.Parameter | None, ctx: click.Context | None
    ) -> RunFolder | None:
        if ctx and ctx.resilient_parsing:  # the shell is only completing a later word
            return None
        return find_run(Store.from_environment(), value)

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        return [CompletionItem(name) for name in run_ids(Store.from_environment(), incomplete)]


RUN = _RunType()
one_run = click.argument("folder", metavar="RUN", type=RUN)
several_runs = click.argument("folders", metavar="RUN...", type=RUN, nargs=-1, required=True)
