import asyncio
import signal
from urllib.parse import urlsplit

import httpx2
import pytest

from fanfold.errors import Conflict
from fanfold.service.http.server import serving
from tests.service.http.conftest import Gate
from tests.support import ask, plan, until


def client_of(link):
    url, _, key = link.partition("console/#key=")
    options = {"params": {"code": key}, "headers": {"x-ms-session-id": "a"}, "timeout": 30}
    return httpx2.AsyncClient(base_url=url, trust_env=False, verify=False, **options)


@pytest.mark.slow
async def test_a_stop_ends_streams_finishes_turns_and_leaves_runs_to_go_on(spawn, model):
    turn, work = Gate(), Gate()
    scripts = {"hi": turn.holding("hello"), "slow": work.holding("at last")}
    model.script = lambda request: scripts.get(request.prompt, lambda _: "quick")(request)
    server, (link, _) = await spawn()
    async with client_of(link) as client:
        tasks = plan(ask("a", "first"), ask("b", "slow", depends_on=["a"]))
        run = (await client.post("/runs", json={"plan": tasks})).json()["workflow_id"]
        chat = asyncio.create_task(client.post("/agents/main/chat", json={"prompt": "hi"}))
        await until(lambda: model.count == 3)
        async with client.stream("GET", f"/runs/{run}/events") as events:
            server.send_signal(signal.SIGTERM)
            await events.aread()
        turn.open = True
        assert (await chat).json()["response"] == "hello"
        printed, _ = await server.communicate()
        assert server.returncode == 0
        assert link.partition("#key=")[2].encode() not in printed and b"Traceback" not in printed

        work.open = True
        server, (again, _) = await spawn(urlsplit(link).port)
        assert again == link
        await client.get(f"/runs/{run}/events")
        assert (await client.get(f"/runs/{run}")).json()["runtime_status"] == "Completed"
        assert len((await client.get("/agents/main/history")).json()["messages"]) == 2
    assert [request.prompt for request in model.requests].count("first") == 1
    server.send_signal(signal.SIGINT)
    assert await server.wait() == 0


async def test_a_port_or_a_folder_in_use_is_said_so(site):
    for port, cause in ((urlsplit(site.url).port, "cannot listen"), (0, "already serving")):
        with pytest.raises(Conflict, match=cause):
            async with serving(site.app, port=port):
                pass
