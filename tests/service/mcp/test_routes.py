import pytest

from tests.service.mcp.conftest import ADMIN_KEY, APPROVE, RELEASE

WAIT = {"waitForResponse": "true", "timeoutSeconds": 30}


@pytest.mark.parametrize(
    "body",
    [
        {"json": "Hello World"},
        {"content": "Hello World"},
        {"content": "\ufeffHello World\r\n", "headers": {"content-type": "text/plain"}},
    ],
)
async def test_a_run_that_is_waited_for_gives_its_output(site, body):
    async with site.served():
        reply = await site.web.post("/workflow/slugify/run", params=WAIT, **body)
    assert reply.status_code == 200
    assert (reply.json()["runtimeStatus"], reply.json()["output"]) == ("Completed", "hello-world")


async def test_a_run_is_started_followed_and_answered_by_its_links(site):
    async with site.served():
        started = await site.web.post("/workflow/release_notes/run", params=WAIT, json=RELEASE)
        assert started.status_code == 202
        links = started.json()
        status = (await site.web.get(links["statusQueryGetUri"])).json()
        [request] = status["pendingHumanInputRequests"]
        assert request["requestData"].startswith("Publish these notes for 2.4.0?")
        assert request["respondUrl"] == links["respondUri"].format(requestId=request["requestId"])

        answers = [
            (links["respondUri"].format(requestId="guess"), APPROVE),
            (request["respondUrl"], "yes"),
            (request["respondUrl"], APPROVE),
            (request["respondUrl"], APPROVE),
        ]
        replies = [await site.web.post(url, json=answer) for url, answer in answers]
        assert [reply.status_code for reply in replies] == [404, 400, 200, 409]
        await site.app.wait(links["instanceId"])
        status = (await site.web.get(links["statusQueryGetUri"])).json()
        assert status["output"]["published"] == "published/2.4.0.md"


async def test_a_run_id_starts_one_run_and_finds_it(site):
    async with site.served():

        async def post(name, body):
            params = WAIT | {"runId": "mine"}
            return await site.web.post(f"/workflow/{name}/run", params=params, json=body)

        first, second = await post("slugify", "A b"), await post("slugify", "A b")
        assert first.json() == second.json()
        assert (await post("slugify", "other")).status_code == 409
        assert (await post("order_lookup", "none")).json()["errorCode"] == "order_not_found"
        assert (await site.web.get("/workflow/slugify/status/mine")).json() == first.json()


async def test_what_is_wrong_or_anothers_is_refused(site):
    async with site.served(), site.http({}) as anonymous:
        ours = (await site.web.post("/workflow/slugify/run", json="a")).json()["instanceId"]
        operators = await site.app.start("slugify", "a")
        broken = {"content": "{", "headers": {"content-type": "application/json"}}
        replies = [
            await anonymous.post("/workflow/slugify/run", json="a"),
            await site.web.post("/workflow/slugify/run"),
            await site.web.post("/workflow/slugify/run", **broken),
            await site.web.post("/workflow/slugify/run?timeoutSeconds=201", json="a"),
            await site.web.post("/workflow/release_notes/run", json={}),
            await site.web.post("/workflow/unknown/run", json="a"),
            await site.web.get(f"/workflow/order_lookup/status/{ours}"),
            await site.web.get(f"/workflow/slugify/status/{operators}"),
        ]
        assert [reply.status_code for reply in replies] == [401, 400, 400, 400, 400, 404, 404, 404]
        assert all(reply.json()["error"] for reply in replies)
        admin = {"x-functions-key": ADMIN_KEY}
        reply = await site.web.get(f"/workflow/slugify/status/{operators}", headers=admin)
        assert reply.status_code == 200


async def test_health_lists_workflows_and_how_each_is_reached(site):
    file = site.root / "workflows/slugify.py"
    off = file.read_text().replace("enable_mcp_tool_trigger=True", "enable_http_endpoints=False")
    file.write_text(off)
    async with site.served():
        health = (await site.web.get("/health")).json()
        assert (await site.web.post("/workflow/slugify/run", json="a")).status_code == 404
    assert health["workflow_count"] == 3
    assert {each.pop("name"): list(each.values()) for each in health["workflows"]} == {
        "release_notes": [True, True, True],
        "order_lookup": [True, True, False],
        "slugify": [False, False, False],
    }


async def test_a_csv_body_becomes_rows(site):
    task = {"id": "one", "type": "sub_agent", "agent": "explainer", "task": "${input.1.name}"}
    site.workflow("rows", task, mcp=False)
    table = {"content": "name\r\na\r\nb\r\n", "headers": {"content-type": "text/csv"}}
    async with site.served():
        reply = await site.web.post("/workflow/rows/run", params=WAIT, **table)
    assert reply.json()["output"] == "re: b"
