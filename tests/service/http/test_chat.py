import asyncio

import pytest

from fanfold.testing import Error
from tests.service.http.conftest import KEY, Gate, coordinating, events_in
from tests.support import ask, plan, specialist, until

MAIN = "/agents/main"
GREET = plan(ask("greet", "Hello ${item.name}", for_each="${input}"))


async def test_a_session_is_made_up_echoed_and_remembered(site):
    reply = await site.client(KEY).post(f"{MAIN}/chat", json={"prompt": "hi"})
    session = reply.headers["x-ms-session-id"]
    assert (reply.json()["session_id"], reply.json()["response"]) == (session, "re: hi")
    assert (await site.client(KEY, session).get(f"{MAIN}/history")).json() == {
        "messages": [{"role": "user", "text": "hi"}, {"role": "assistant", "text": "re: hi"}],
        "truncated": False,
    }
    assert (await site.get(f"{MAIN}/history"))["messages"] == []


async def test_a_streamed_turn_tells_of_its_tools_and_words(site, model):
    model.script = coordinating(plan(ask("a", "x")))
    events = events_in((await site.user.post(f"{MAIN}/chatstream", json={"prompt": "go"})).text)
    assert [e["type"] for e in events] == ["session", "tool_start", "tool_end", "delta", "done"]
    (run,) = (await site.get(f"{MAIN}/workflows"))["workflows"]
    assert run["workflow_id"] in events[2]["result"]
    status = f"{MAIN}/workflow-status"
    assert (await site.get(status, workflow_id=run["workflow_id"]))["agent"] == "main"
    assert (await site.user.get(status)).status_code == 400
    foreign = await site.client(KEY).get(status, params={"workflow_id": run["workflow_id"]})
    assert foreign.status_code == 404


async def test_an_attached_file_becomes_the_input(site, model):
    model.script = coordinating(GREET)
    for name, content in {
        "People.CSV": "\ufeffname\r\nZoë\r\n",
        "people.jsonl": '{"name": "Zoë"}\n\n',
        "people.json": '[{"name": "Zoë"}]',
    }.items():
        client = site.client(KEY, name)
        file = {"file": (name, content.encode())}
        await client.post(f"{MAIN}/chat", data={"prompt": "greet them"}, files=file)
        (run,) = (await client.get(f"{MAIN}/workflows")).json()["workflows"]
        (entry,) = (await site.app.wait(run["workflow_id"]))["output"]["results"]["greet"]
        assert entry["result"]["text"] == "re: Hello Zoë"


async def test_a_turn_that_cannot_be_read_is_refused_before_the_model_is_asked(site, model):
    form = {"data": {"prompt": "x"}}
    for request, cause in (
        ({"json": {"prompt": " "}}, "body.prompt"),
        ({"content": b'{"prompt": '}, "not valid JSON"),
        ({**form, "files": {"file": ("a.csv", b"name\nZo\xeb")}}, "a.csv:2"),
        ({**form, "files": {"file": (None, b"a.csv")}}, "is not a file"),
        ({**form, "files": {"file": ("a.pages", b"PK")}}, "save it as"),
    ):
        reply = await site.user.post(f"{MAIN}/chatstream", **request)
        assert reply.status_code == 400 and cause in reply.json()["error"]
    assert model.count == 0


async def test_a_providers_error_reaches_the_caller_as_a_code(site, model):
    model.script = lambda _: Error(400, "provider secret")
    whole = await site.user.post(f"{MAIN}/chat", json={"prompt": "hi"})
    streamed = await site.user.post(f"{MAIN}/chatstream", json={"prompt": "hi"})
    last = events_in(streamed.text)[-1]
    assert (whole.status_code, last["type"]) == (500, "error")
    assert whole.json()["error_code"] == last["error_code"]
    assert "provider secret" not in whole.text + streamed.text


@pytest.mark.parametrize("route", ["chat", "chatstream"])
async def test_a_turn_survives_its_caller_going_away(site, model, route):
    gate = Gate()
    model.script = gate.holding("worth the wait")
    calling = asyncio.create_task(site.user.post(f"{MAIN}/{route}", json={"prompt": "hi"}))
    await until(lambda: model.count)
    calling.cancel()
    with pytest.raises(asyncio.CancelledError):
        await calling
    await site.get("/health")  # By its answer, the server has seen the other connection close.
    gate.open = True

    async def messages():
        return (await site.get(f"{MAIN}/history"))["messages"]

    assert (await until(messages))[-1]["text"] == "worth the wait"


async def test_a_turn_is_pending_until_it_ends_and_its_key_gives_the_same_reply(site, model):
    gate = Gate()
    model.script = gate.holding("once")
    request = {"json": {"prompt": "hi"}, "headers": {"idempotency-key": "k"}}
    first = asyncio.create_task(site.user.post(f"{MAIN}/chat", **request))
    await until(lambda: model.count)
    pending = (await site.get(f"{MAIN}/history"))["pending"]
    assert pending == [{"role": "user", "text": "hi", "key": "k", "reply": ""}]
    assert (await site.client(KEY, "other").post(f"{MAIN}/stop")).json() == {"stopped": 0}
    gate.open = True
    assert (await first).json()["response"] == "once"

    again = events_in((await site.user.post(f"{MAIN}/chatstream", **request)).text)
    assert (again[1], model.count) == ({"type": "delta", "content": "once"}, 1)
    assert (await site.client(KEY).post(f"{MAIN}/chat", **request)).status_code == 400


def trigger(args):
    return specialist("hook", f"trigger: {{type: http_trigger, args: {args}}}\n")


async def test_http_triggers_are_routed_as_on_the_functions_host(serve, model):
    site = await serve(
        {
            "host.json": '{"extensions": {"http": {"routePrefix": "v1"}}}',
            "any.agent.md": trigger("{route: 'reports/{*rest}'}") + "any",
            "one.agent.md": trigger("{route: 'reports/{id:int}/{part?}'}") + "one",
            "open.agent.md": trigger("{route: ping, methods: [get], http_auth: anonymous}")
            + "open",
        }
    )
    model.script = lambda request: request.instructions.split()[-1]
    assert site.url.endswith("/v1")
    for path, agent in {"/Reports/7": "one", "/reports/7/a/": "one", "/reports/x/y": "any"}.items():
        assert (await site.user.post(path, json={})).text == agent
    nobody = site.client()
    assert (await nobody.get("/ping")).text == "open"
    assert (await nobody.post("/reports/7")).status_code == 401
    assert (await nobody.post("/ping")).headers["allow"] == "GET"
    assert (await nobody.delete("/runs")).headers["allow"] == "GET, POST"
