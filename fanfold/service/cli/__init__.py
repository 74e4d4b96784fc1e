"""The command line. `--help` and the commands that only read a store load no model client."""

import gc
from typing import Annotated

import typer

from fanfold.service.cli.commands import (
    cancel,
    chat,
    check,
    demo,
    export,
    init,
    logs,
    mark,
    prune,
    respond,
    run,
    runs,
    score,
    send,
    serve,
    status,
    tune,
)
from fanfold.service.cli.process import command

cli = typer.Typer(
    help="Durable map-reduce over AI specialists. To see it work: fanfold demo",
    no_args_is_help=True,
    add_completion=False,
    # Rich takes longer to import than `--help` takes in all.
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"fanfold {version('fanfold')}")
        raise typer.Exit


@cli.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


for _function in (
    demo.demo,
    init.init,
    check.check,
    run.run,
    run.resume,
    tune.tune,
    chat.chat,
    serve.serve,
    serve.worker,
    serve.mcp,
    send.send,
    send.resend,
    runs.runs,
    status.status,
    export.export,
    score.score,
    score.diff,
    mark.mark,
    mark.marks,
    logs.logs,
    respond.respond,
    cancel.cancel,
    cancel.terminate,
    prune.prune,
):
    cli.command()(command(_function))


def main() -> None:
    # Collecting the imported modules at exit would be a seventh of a quick command's time.
    gc.freeze()
    # On Windows, Typer would itself expand the glob that --input is given.
    cli(prog_name="fanfold", windows_expand_args=False)
