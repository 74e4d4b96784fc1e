"""`tune`."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fanfold.service.cli import views
from fanfold.service.cli.arguments import open_app, read_inputs, read_plan
from fanfold.service.cli.options import (
    HERE,
    Expected,
    Fields,
    Folder,
    Input,
    Json,
    Map,
    Owner,
    inputs,
)
from fanfold.service.cli.process import interrupt_on_sigterm
from fanfold.service.cli.table_options import NO_OPTIONS, TableOptions, reads_tables
from fanfold.service.cli.terminal import Part, Styled, Terminal, columns
from fanfold.service.pairs import pairs
from fanfold.wording import dollars, percent

if TYPE_CHECKING:
    from fanfold.service.estimates.tuning import Tuning

_AGAINST = {
    "input": "the input's right answers",
    "marks": "the marks",
    "today": "today's answers, which a second asking does not always repeat",
}


@reads_tables
async def tune(
    terminal: Terminal,
    plan: Annotated[str, Argument(metavar="PLAN", help="A plan's file, or a workflow's name.")],
    input: Input = None,
    table: TableOptions = NO_OPTIONS,
    task: Map = None,
    sample: Annotated[int, Option(min=1, metavar="N", help="The most rows to try.")] = 1_000,
    expect: Expected = None,
    field: Fields = None,
    max_cost: Annotated[
        float | None, Option(metavar="DOLLARS", help="The most to spend on tuning.")
    ] = None,
    agent: Owner = None,
    folder: Folder = HERE,
    as_json: Json = False,
) -> None:
    """Find the cheapest pack, model and reasoning effort that keep a map's answers.

    It buys answers for a random sample, which the whole run reuses. It edits nothing.

    \b
    fanfold tune plan.yaml --input tickets.csv
    fanfold tune plan.yaml --input tickets.csv --expect team=right_team
    """
    from fanfold.service.estimates import tuning

    interrupt_on_sigterm()
    with terminal.reserved():
        async with open_app(terminal) as app:
            found = await tuning.tune(
                app,
                read_plan(app, plan),
                read_inputs(terminal, app, inputs(input), table),
                task=task,
                sample=sample,
                expect=pairs("--expect", expect),
                fields=field or (),
                max_cost=max_cost,
                agent=agent,
                tell=terminal.note,
            )
            file = app.catalog.agents[found["specialist"]].file.relative_to(app.root)
    terminal.report(found, _lines(found, file.as_posix()))


def _lines(found: "Tuning", file: str) -> views.Lines:
    if against := found["against"]:
        yield [f"Agreement on {', '.join(found['fields'])} with {_AGAINST[against]}:"]
        names = "model", "effort", "pack", "rows", "agreement", "at least", "whole map", ""
        table: list[list[Part]] = [[Styled(name, "dim") for name in names]]
        for each in found["tried"]:
            is_choice = each is found["choice"] and bool(found["lines"])
            table += [
                [
                    *(each["model"], each["reasoning_effort"] or "default", str(each["pack"])),
                    f"{each['rows']:,}",
                    *("" if n is None else percent(n) for n in (each["agreement"], each["low"])),
                    "" if each["cost"] is None else dollars(each["cost"]),
                    Styled("the choice", "green") if is_choice else each["verdict"],
                ]
            ]
        yield from columns(table, "  ")
        for error in filter(None, (each["error"] for each in found["tried"])):
            yield [Styled(error, "dim")]
        yield [f"Tuning took {views.spending(found['usage'])}."]
    yield [found["reason"]]
    if found["lines"]:
        yield [f"Put this in {file}:"]
        yield [Styled("\n".join(found["lines"]), "cyan")]
