"""What the terminal prints of a run's questions and results."""

import shlex

from tests.service.cli.shell import finish, read_until
from tests.support import call, plan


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
