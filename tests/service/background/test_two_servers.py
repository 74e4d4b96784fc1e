"""Two `fanfold serve` processes on one PostgreSQL store, each with a home of its own."""

import asyncio
import json
import re
import subprocess
from collections import Counter
from contextlib import ExitStack, contextmanager
from itertools import pairwise

import httpx2
import pytest

from fanfold import App
from fanfold.service.triggers import queues
from tests.postgres import PASSWORD
from tests.scripts import published
from tests.service.cli.shell import Shell, read_until
from tests.service.helpers import DELIVER, QUEUE, planner
from tests.support import call, plan, specialist, until, write_app

KEYS = {"FANFOLD_KEY": "the-key-of-both-servers", "FANFOLD_ADMIN_KEY": "the-admin-key-of-both"}
TIMER = "trigger: {type: timer_trigger, args: {schedule: '* * * * * *'}}\n"
FILES = {
    "clock.agent.md": specialist("clock", TIMER),
    "talker.agent.md": specialist("talker", "builtin_endpoints: true\n"),
}
MESSAGES = 40


@contextmanager
def two_servers(root, env, log):
    with ExitStack() as stack:
        errors = stack.enter_context(log.open("a"))
        servers = [
            stack.enter_context(Shell(root, env | {"FANFOLD_HOME": str(root.parent / home)})).start(
                "serve", "--port", "0", stdin=subprocess.DEVNULL, stderr=errors
            )
            for home in ("one", "two")
        ]
        yield (
            servers,
            [re.search(r"http://[\d.:]+", read_until(s.stdout, "http://"))[0] for s in servers],
        )


@pytest.mark.slow
async def test_each_message_tick_notification_and_turn_is_taken_once(
    tmp_path, model, hook, postgres
):
    # The webhook is told only of runs that fail.
    plans = planner(plan(*DELIVER["tasks"], call("end", "fail", depends_on=["deliver"])))

    async def script(request):
        if "talker" in request.instructions:
            await asyncio.sleep(0.1)
        return plans(request)

    def asked(agent):
        return [request for request in model.requests if agent in request.instructions]

    model.script, env = script, model.env | postgres.env() | hook.env | KEYS
    root, log = write_app(tmp_path / "app", FILES, keys=QUEUE), tmp_path / "log"
    with two_servers(root, env, log) as (servers, urls):
        headers = {"x-functions-key": KEYS["FANFOLD_KEY"], "x-ms-session-id": "chat"}
        async with (
            App(root, env=env) as app,
            httpx2.AsyncClient(headers=headers, trust_env=False, timeout=60) as client,
        ):
            await asyncio.gather(*(queues.send(app, "jobs", b"%d" % n) for n in range(MESSAGES)))
            turns = (
                client.post(f"{url}/api/agents/talker/chat", json={"prompt": "hi"})
                for url in urls * 2
            )
            assert [each.status_code for each in await asyncio.gather(*turns)] == [200] * 4
            await until(lambda: len(hook.events) >= MESSAGES and len(asked("clock")) >= 3)
            for server in servers:
                server.terminate()
            assert [server.wait() for server in servers] == [0, 0]
            runs = await app.store.runs.find(limit=99)

    assert sorted(each["got"] for each in published(app)) == list(range(MESSAGES))
    assert len(asked("You coordinate")) == 2 * MESSAGES
    assert [run.epoch for run in runs] == [1] * MESSAGES
    assert Counter(event["workflow_id"] for event in hook.events) == {run.id: 1 for run in runs}
    ticks = [json.loads(re.search(r"\{.*\}", each.prompt, re.S)[0]) for each in asked("clock")]
    for one, following in pairwise(tick["schedule_status"] for tick in ticks):
        assert one["next"] < following["next"]
    # Each turn saw all of those before it, whichever server took them.
    assert [len(request.body["messages"]) for request in asked("talker")] == [2, 4, 6, 8]
    assert PASSWORD not in log.read_text()


async def test_a_message_that_both_are_asked_to_resend_is_sent_once(tmp_path, model, postgres):
    model.script, env = planner(DELIVER), model.env | postgres.env() | KEYS
    root, headers = (
        write_app(tmp_path / "app", keys=QUEUE),
        {"x-functions-key": KEYS["FANFOLD_ADMIN_KEY"]},
    )
    async with (
        App(root, env=env) as app,
        httpx2.AsyncClient(headers=headers, trust_env=False, timeout=60) as client,
    ):
        queue = app.store.queues.open("jobs")
        for _ in range(10):
            await queue.send(b"1")
        messages = await queue.receive(10)
        for message in messages:
            await queue.set_aside(message, "trigger_failed", "It failed.")
        with two_servers(root, env, tmp_path / "log") as (_, urls):
            for message in messages:
                both = (client.post(f"{url}/api/set-aside/{message.id}/resend") for url in urls)
                assert sorted(r.status_code for r in await asyncio.gather(*both)) == [200, 404]
