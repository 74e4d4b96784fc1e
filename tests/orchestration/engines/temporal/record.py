"""Record today's histories beside the old ones.

python -m tests.orchestration.engines.temporal.record LABEL
"""

import asyncio
import json
import re
import socket
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

from fanfold.testing import ScriptedModel
from tests.orchestration.engines.record import EVERYTHING, one_fails
from tests.support import until, write_app
from tests.temporal import Temporal, TemporalApp

HISTORIES = Path(__file__).with_name("histories")


async def record(label, root, server, model):
    async def keep(name):
        text = json.dumps((await app.history(run)).to_json_dict())
        text = text.replace(f"@{socket.gethostname()}", "@worker")
        text = re.sub(r'"stackTrace": "(\\.|[^"\\])*"', '"stackTrace": ""', text)
        (HISTORIES / f"{label}-{name}.json").write_text(text + "\n")

    async with TemporalApp(write_app(root), env=model.env | server.new_env()) as app:
        run = await app.start(EVERYTHING, list(range(260)))
        (request,) = await until(lambda: app.pending(run))
        await app.respond(run, request.request_id, {"approved": True})
        await keep("failed")
        model.script = lambda request: "ok"
        await app.resume(run)
        await keep("resumed")
        with patch("fanfold.orchestration.engines.temporal.engine.HISTORY_EVENTS", 20):
            await app.resume(run)
        await keep("full")


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as root,
        Temporal() as server,
        ScriptedModel(one_fails) as model,
    ):
        asyncio.run(record(sys.argv[1], Path(root), server, model))
