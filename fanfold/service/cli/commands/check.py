"""`check`: who can reach what, and whether a plan would be accepted."""

from typing import Annotated

from typer import Argument

from fanfold.service.cli.arguments import read_input, read_plan
from fanfold.service.cli.options import HERE, Folder, Input, Json, Owner, only
from fanfold.service.cli.terminal import Terminal


async def check(
    terminal: Terminal,
    plan: Annotated[
        str | None, Argument(metavar="PLAN", help="A JSON or YAML plan, or a workflow's name.")
    ] = None,
    input: Input = None,
    agent: Owner = None,
    folder: Folder = HERE,
    as_json: Json = False,
) -> None:
    """Check the app, and a plan. Needs no model, key or network.

    \b
    fanfold check
    fanfold check plan.yaml --input rows.csv
    """
    from fanfold.policy.plan_shapes import UNSEEN
    from fanfold.service.app import BaseApp
    from fanfold.service.cli import survey

    terminal.reserve()
    app = BaseApp(folder)
    found = survey.of_app(app)
    if plan is not None:
        input_value = read_input(terminal, only("--input", input)) if input else UNSEEN
        found["plan"] = await survey.of_plan(app, read_plan(app, plan), input_value, agent)
    terminal.report(found, survey.lines(found))
