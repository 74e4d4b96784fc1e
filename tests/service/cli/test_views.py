"""What the terminal prints of a run's questions and results."""

import json
import shlex

from tests.service.cli.shell import finish, read_until
from tests.support import ask, call, plan


def test_a_question_comes_with_a_command_to_approve_and_one_to_refuse(fanfold):
    schema = {"type": "object", "properties": {"to": {"type": "string"}}, "required": ["to"]}
    gate = {"id": "ok", "type": "approval", "prompt": "Ship it?", "response_schema": schema}
    written = plan(gate, call("ship", "echo", depends_on=["ok"]))
    running = fanfold.start("run", fanfold.save("p.json", written))
    read_until(running.stderr, "To approve:")
    _, *approve = shlex.split(read_until(running.stderr, "fanfold respond"))
    read_until(running.stderr, "To refuse:")
    _, *refuse = shlex.split(read_until(running.stderr, "fanfold respond"))

    assert approve[-1] == '{"approved": true, "to": ...}'
    unsaid = fanfold(*approve[:-1], '{"to": "nobody"}')
    assert unsaid.code == 2 and '"approved": true' in unsaid.err
    assert fanfold(*refuse).code == 0
    assert finish(running).json["error"]["code"] == "workflow_approval_refused"


LOOKALIKES = [
    {"failed": 0, "error_code": None},
    {"failed": True, "error_code": "none"},
    {"omitted": True, "bytes": 27},
    {"agent": "Ann", "text": "hello"},
    {"agent": "Ann", "text": "hello", "data": 1},
    [{"group": "a", "status": "completed", "result": {"agent": "Ann", "text": "hello"}}],
]


def printed(fanfold, *tasks, input=None):
    """The lines that `status` prints under each task's name."""
    given = ("--input", fanfold.save("input.json", input)) if input else ()
    run = fanfold("run", fanfold.save("p.json", plan(*tasks)), *given).json["workflow_id"]
    _, *results = fanfold("status", run).out.split("\n\n")
    return {name: text for name, _, text in (each.strip().partition("\n") for each in results)}


def test_a_tools_result_is_printed_whole_whatever_its_fields_are_named(fanfold):
    shown = printed(
        fanfold, *(call(f"t{n}", "echo", {"value": v}) for n, v in enumerate(LOOKALIKES))
    )
    assert [json.loads(shown[f"t{n}"]) for n in range(len(LOOKALIKES))] == LOOKALIKES


def test_a_failure_is_no_result_and_a_large_result_gives_way_to_a_command(fanfold):
    shown = printed(
        fanfold,
        call("broken", "fail", execution={"continue_on_error": True}),
        call("fits", "echo", {"value": "${input.text}"}),
        call("over", "echo", {"value": "${input.text}"}),
        ask("asked", "hi"),
        input={"text": "x" * 40_000},
    )
    assert "broken" not in shown
    assert (shown["fits"], shown["asked"]) == ("x" * 40_000, "re: hi")
    assert shown["over"].startswith("40,002 bytes; to read them: fanfold status")


def test_a_long_map_shows_its_first_items(fanfold):
    shown = printed(fanfold, ask("each", "${item}", for_each="${input}"), input=list("abcdefgh"))
    first, _, rest = shown["each"].rpartition("\n")
    assert len(json.loads(first)) == 5 and rest.startswith("and 3 more; to read them: fanfold")
