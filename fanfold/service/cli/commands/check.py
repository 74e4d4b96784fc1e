"""`check`: who can reach what, and whether a plan would be accepted."""

from typing import Annotated

from msgspec import to_builtins
from typer import Argument, Option

from fanfold.service.cli.arguments import read_inputs, read_plan
from fanfold.service.cli.options import HERE, Folder, Input, Json, Owner, inputs
from fanfold.service.cli.process import FAILED
from fanfold.service.cli.table_options import NO_OPTIONS, TableOptions, reads_tables
from fanfold.service.cli.terminal import Terminal
from fanfold.usage import Usage


@reads_tables
async def check(
    terminal: Terminal,
    plan: Annotated[
        str | None, Argument(metavar="PLAN", help="A JSON or YAML plan, or a workflow's name.")
    ] = None,
    input: Input = None,
    table: TableOptions = NO_OPTIONS,
    agent: Owner = None,
    live: Annotated[
        bool, Option("--live", help="Also try each model with a few tiny real requests.")
    ] = False,
    folder: Folder = HERE,
    as_json: Json = False,
) -> int:
    """Check the app and show its agents, or check a plan.

    Without --live, it needs no model, key or network.

    \b
    fanfold check
    fanfold check plan.yaml --input rows.csv
    fanfold check --live
    """
    from fanfold.policy.plan_shapes import UNSEEN
    from fanfold.service.app import BaseApp
    from fanfold.service.cli import survey

    terminal.reserve()
    app = BaseApp(folder)
    found = survey.of_app(app)
    tasks = None if plan is None else read_plan(app, plan)
    value = read_inputs(terminal, app, inputs(input), table, tasks)
    if plan is not None:
        input_value = value if input else UNSEEN
        found["plan"] = await survey.of_plan(app, tasks, input_value, agent)
    if live:
        from fanfold.specialists.live_check import check_models

        usage = Usage()
        async with app:
            found["live"] = [each async for each in check_models(app.runner, usage)]
        found["live_usage"] = to_builtins(usage)
    terminal.report(found, survey.lines(found))
    return FAILED if any(each["verdict"] == "fails" for each in found.get("live", ())) else 0
