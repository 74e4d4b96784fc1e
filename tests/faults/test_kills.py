from functools import partial

import pytest

from tests.faults.kills import REVIEW, kill
from tests.hub import DurableApp, worker_process
from tests.support import ask, plan, until, write_app
from tests.temporal import TemporalApp


@pytest.mark.slow
def test_kills_at_random_moments_lose_nothing_and_buy_nothing_twice():
    figures = kill(15)
    assert figures["kills"] == 15
    assert figures["kills after a call"], "every life was spent on imports"
    assert figures["results lost"] == figures["results bought twice"] == 0
    assert figures["messages sent under two keys"] == figures["lines of batches sent twice"] == 0
    assert figures["runs that ended wrongly"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["durable", "temporal"])
async def test_a_workers_kill_keeps_the_votes_drafts_and_rounds(
    engine, request, model, tmp_path, monkeypatch
):
    async def script(asked):
        await until(lambda: asked.number not in fatal, timeout=100)
        return {"ok": True, "feedback": ""} if "judge" in asked.prompt else '"a"'

    async def has_stored(replies):
        """A reply is stored just after it arrives, and before its node's usage is."""
        return (await app.status(run))["usage"]["bought_replies"] == replies

    monkeypatch.setattr("fanfold.orchestration.engines.temporal.engine.SILENCE", 3)
    model.script, fatal = script, [2, 8]
    labels = {"enum": "${input}"}
    vote = ask("vote", "vote ${rounds}", votes=3, review=REVIEW, response_schema=labels)
    job = plan({"id": "loop", "type": "repeat", "max_rounds": 3, "tasks": [vote]})
    hub = request.getfixturevalue("hub") if engine == "durable" else None
    env = model.env | (hub.env | {"FANFOLD_STORE": "sqlite"} if hub else {})
    if not hub:
        env |= request.getfixturevalue("temporal").new_env()
        env |= request.getfixturevalue("postgres").env()
    root = write_app(tmp_path)
    async with (DurableApp if hub else TemporalApp)(root, env=env, max_activities=0) as app:
        run = await app.start(job, ["a", "b"])
        for answered in (1, 6):
            with worker_process(root, env) as worker:
                await until(lambda: model.count == fatal[0], timeout=60)
                await until(partial(has_stored, answered))
                worker.kill()
            fatal.pop(0)
            if hub:
                hub.hang_up()
                hub.listen()
        with worker_process(root, env):
            status = await app.wait(run)
    rounds = status["output"]["results"]["loop"]
    assert ([each["votes"]["asked"] for each in rounds], model.count) == ([2, 2, 2], 9 + 2)
