"""Record today's histories beside the old ones.

python -m tests.orchestration.engines.record LABEL
"""

import asyncio
import json
import sys
import tempfile
from pathlib import Path

from google.protobuf.json_format import MessageToDict

from fanfold.testing import Error, ScriptedModel
from tests.hub import DurableApp, Hub
from tests.support import ask, call, plan, until, write_app

HISTORIES = Path(__file__).with_name("histories")
RETRY = {"retry": {"max_attempts": 2, "backoff": {"initial": "PT0.1S"}}, "continue_on_error": True}
EVERYTHING = plan(
    {"id": "pause", "type": "wait", "duration": "PT0.1S"},
    {"id": "gate", "type": "approval", "prompt": "Go?"},
    call("flaky", "fail", {"kind": "retryable"}, execution=RETRY),
    ask("each", "${item}", for_each="${input}", depends_on=["gate"]),
    ask("all", "${items}", "writer", reduce="${each.result}"),
)


async def record(label, root, hub, model):
    config = {"agents.config.yaml": "model: m\nmodels: {m: {max_input_tokens: 4000}}"}
    async with DurableApp(write_app(root, config), env=model.env | hub.env) as app:
        run = await app.start(EVERYTHING, list(range(260)))
        (request,) = await until(lambda: app.pending(run))
        await app.respond(run, request.request_id, {"approved": True})
        await app.settle(run)
        model.script = lambda request: "ok"
        await app.resume(run)
        await app.settle(run)
        await until(lambda: hub.idle)
    kept = {"failed": "1", "failing-partition": "1.1", "drained-partition": "1.2", "resumed": "2"}
    for name, suffix in kept.items():
        events = (json.dumps(MessageToDict(each)) for each in hub.histories[f"{run}.{suffix}"])
        (HISTORIES / f"{label}-{name}.jsonl").write_text("\n".join(events) + "\n")


async def one_fails(request):
    await asyncio.sleep(0.05 if request.prompt == "0" else 0.5)
    return Error(400) if request.prompt == "0" else "ok"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root, Hub() as hub, ScriptedModel(one_fails) as model:
        asyncio.run(record(sys.argv[1], Path(root), hub, model))
