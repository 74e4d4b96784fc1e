"""A request that is sent again with its `Idempotency-Key` does its work once."""

import asyncio
import base64
import json

import pytest

from fanfold.testing import Call, Error
from tests.service.helpers import DELIVER, planner
from tests.service.http.conftest import ADMIN_KEY, KEY, KEYS, Gate
from tests.support import specialist, until

SESSION = "x-ms-session-id"
JOB = DELIVER | {"input_schema": {"type": "object", "required": ["n"]}}
PAY = '''
import pathlib
from fanfold import tool

@tool
def pay() -> str:
    """Pay."""
    with (pathlib.Path(__file__).parent.parent / "payments").open("a") as file:
        file.write("x")
    return "paid"
'''


def trigger(route, auth="function", more=""):
    return f"trigger: {{type: http_trigger, args: {{route: '{route}', http_auth: {auth}}}{more}}}\n"


def hook(slug, route=None, auth="function"):
    return {f"{slug}.agent.md": specialist(slug, trigger(route or slug, auth, ", workflow: job"))}


FILES = hook("hook") | hook("twin") | {"workflows/job.json": json.dumps(JOB)}
FILES |= {"clerk.agent.md": specialist("clerk", trigger("clerk")), "tools/pay.py": PAY}
STARTS = ["/hook", "/plan", "/runs", "/workflow/job/run"]


@pytest.fixture
async def site(serve, model):
    model.script = planner(DELIVER)
    return await serve(FILES, keys=trigger("plan"))


def send(client, path, body, key="order-1", **headers):
    body = {"plan": "job", "input": body} if path == "/runs" else body
    return client.post(path, json=body, headers={"idempotency-key": key} | headers)


def paying(last_reply):
    return lambda request: last_reply if request.tool_results else Call("pay")


def payments(site):
    return len((site.app.root / "payments").read_text())


@pytest.mark.parametrize("session", [None, "shop"])
@pytest.mark.parametrize("path", STARTS)
async def test_one_key_starts_one_run_even_at_once_and_refuses_another_body(site, path, session):
    client = site.client(KEY, session)
    replies = await asyncio.gather(*(send(client, path, {"n": 1, "m": 2}) for _ in range(3)))
    replies.append(await send(client, path, {"m": 2, "n": 1}))
    [run] = await site.app.runs()
    assert len({(each.status_code, each.text, each.headers[SESSION]) for each in replies}) == 1
    assert replies[0].is_success and run["workflow_id"] in replies[0].text

    assert (await send(client, path, {"n": 2})).status_code == 409
    assert (await send(client, path, {"n": 2}, "order-2")).is_success
    assert len(await site.app.runs()) == 2


@pytest.mark.parametrize("path", ["/hook", "/plan", "/runs"])
async def test_a_retry_without_a_session_learns_the_one_that_owns_its_run(site, path):
    await send(site.client(KEY), path, {"n": 1})
    again = await send(site.client(KEY), path, {"n": 1})
    owner = site.client(KEY, again.headers[SESSION])
    assert (await owner.get(f"/runs/{again.json()['workflow_id']}")).status_code == 200
    assert (await send(owner, path, {"n": 1})).json() == again.json()


@pytest.mark.parametrize("path", STARTS)
async def test_a_guessed_key_tells_nothing_of_another_callers_run(site, path):
    first = await send(site.client(KEY), path, {"n": 1})
    [run] = await site.app.runs()
    guess = await send(site.client(KEY), path, {"n": 2})
    assert guess.status_code == 409 and run["workflow_id"] not in guess.text
    assert guess.headers[SESSION] != first.headers[SESSION]
    assert (await site.user.get("/workflow/job/status/order-1")).status_code == 404

    for other in (site.client(KEY, "a"), site.client(KEY, "b"), site.client(ADMIN_KEY)):
        assert (await send(other, path, {"n": 1})).is_success
    assert len(await site.app.runs()) == 4


@pytest.mark.parametrize("session", [None, "shop"])
async def test_keys_of_different_routes_never_meet(site, session):
    for path in (*STARTS, "/twin"):
        assert (await send(site.client(KEY, session), path, {"n": 1})).is_success
    assert len(await site.app.runs()) == 5


@pytest.mark.parametrize("session", [None, "shop"])
@pytest.mark.parametrize("path", ["/hook", "/runs", "/workflow/job/run"])
async def test_a_refused_request_does_not_use_up_its_key(site, path, session):
    client = site.client(KEY, session)
    assert (await send(client, path, {"n": 1}, "k" * 201)).status_code == 400
    assert (await send(client, path, {})).status_code == 400
    assert (await send(client, path, {"n": 1})).status_code == 202


async def test_a_retry_during_a_turn_waits_for_its_reply_and_calls_no_tool(site, model):
    gate, client = Gate(), site.client(KEY)
    last = gate.holding("Paid.")

    async def script(request):
        return await last(request) if request.tool_results else Call("pay")

    model.script = script
    first = asyncio.create_task(send(client, "/clerk", {}))
    await until(lambda: model.count == 2)
    again = asyncio.create_task(send(client, "/clerk", {}))
    gate.open = True
    assert [(await each).text for each in (first, again)] == ["Paid.", "Paid."]
    assert (payments(site), model.count) == (1, 2)


async def test_a_failed_turn_is_taken_again_only_if_it_called_no_tool(site, model):
    client, statuses = site.client(KEY), []
    for model.script in (lambda _: Error(400), paying(Error(400)), paying("Paid.")):
        statuses.append((await send(client, "/clerk", {})).status_code)
    assert (statuses, payments(site), model.count) == ([500] * 3, 1, 3)


async def test_a_turn_that_a_stop_cut_off_starts_its_run_once(site, model):
    client, never = site.client(KEY), Gate().holding("")

    async def script(request):
        return await never(request) if request.tool_results else Call("start_workflow", DELIVER)

    model.script = script
    first = asyncio.create_task(send(client, "/plan", {"n": 1}))
    await until(lambda: model.count == 2)
    site.app.turns.interrupt()
    assert (await first).status_code == 503

    again = await send(client, "/plan", {"n": 1})
    [run] = await site.app.runs()
    assert (again.status_code, again.json()["workflow_id"]) == (202, run["workflow_id"])
    assert model.count == 2


async def test_a_signed_in_sender_is_known_by_who_it_is_and_not_by_its_token(serve):
    files = FILES | hook("hook", auth="entra")
    site = await serve(files, env=KEYS | {"WEBSITE_AUTH_ENABLED": "true"})

    async def run_of(who, token):
        claims = [{"typ": "oid", "val": who}, {"typ": "uti", "val": token}]
        principal = base64.b64encode(json.dumps({"auth_typ": "aad", "claims": claims}).encode())
        headers = {"x-ms-client-principal": principal.decode(), "authorization": f"Bearer {token}"}
        return (await send(site.client(), "/hook", {"n": 1}, **headers)).json()["workflow_id"]

    assert await run_of("ann", "1") == await run_of("ann", "2") != await run_of("bob", "3")


async def test_pruning_forgets_a_key(site):
    client = site.client(KEY)
    await site.app.wait((await send(client, "/hook", {"n": 1})).json()["workflow_id"])
    await site.app.prune(0)
    assert (await send(client, "/hook", {"n": 2})).status_code == 202


async def test_openapi_describes_the_header_wherever_it_holds(serve):
    site = await serve(FILES | hook("hook", "orders/{id:int}/{*rest}", "anonymous"))
    paths = (await site.get("/openapi.json"))["paths"]
    for path in ("orders/{id}/{rest}", "clerk", "runs", "workflow/{name}/run"):
        parameters = {each["name"]: each for each in paths[f"/api/{path}"]["post"]["parameters"]}
        assert "409" in parameters["idempotency-key"]["description"]
    assert paths["/api/orders/{id}/{rest}"]["post"]["security"] == []
