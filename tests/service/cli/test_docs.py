"""The manual, held against the code."""

import re
import shlex

import pytest
from typer.main import get_command

from fanfold.service.cli import cli
from tests.samples.test_incident_triage import analyze, coordinate, write
from tests.service.cli.shell import Shell
from tests.support import ROOT


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def test_the_table_of_commands_has_every_command_and_option():
    table = page("operating.md").partition("## Output")[0]
    rows = re.findall(r"^\| `(\w+)[^|]*\|([^|]*)\|", table, re.MULTILINE)
    everywhere = {"--app", "--json", *re.findall(r"^\| `(--[\w-]+)", page("tables.md"), re.M)}
    assert {name: set(re.findall(r"--[\w-]+", options)) for name, options in rows} == {
        name: {opt for param in each.params for opt in param.opts if "--" in opt} - everywhere
        for name, each in get_command(cli).commands.items()
    }


def test_every_example_in_the_help_parses():
    for name, command in get_command(cli).commands.items():
        examples = re.findall(rf"fanfold {name}\b([^>\n]*)", command.help)
        assert examples, name
        for example in examples:
            command.make_context(name, shlex.split(example))


@pytest.mark.slow
def test_the_walk_through_goes_as_written(tmp_path, model):
    def script(request):
        if "on-call" in request.instructions:
            return coordinate(request)
        if "error_code" in "".join(request.tool_results):
            return "I could not read the log."
        return analyze(request) if request.tools else write(request)

    model.script = script
    with Shell(tmp_path, model.env) as fanfold:
        fanfold("init", ".", "--sample", "incident-triage")
        (tmp_path / "logs" / "search.log").symlink_to("../search.txt")
        chat = fanfold("chat", "Checkouts fail with 502. Why?", "--json")
        run_id = chat.json["workflows"][0]["workflow_id"]
        log = fanfold("logs", run_id, "--node", "analyze[4]").out
        (tmp_path / "search.txt").touch()

        assert (chat.code, fanfold("resume", run_id).code) == (3, 0)
    for shown, output in (
        ("analyze[4]  subagent_tool_failed  search", chat.err),
        ("analyze[4] tool_call tool=read_log", log),
        ("  cause   FileNotFoundError(2, 'No such file or directory')", log),
        ("  remedy  Fix the tool, then resume.", log),
    ):
        assert shown in output
        assert shown in page("recipes.md")
