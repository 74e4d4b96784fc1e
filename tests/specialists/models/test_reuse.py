"""What counts as the same request, and what must survive the store, through every API."""

import json

import pytest

from fanfold import App, Invalid
from tests.scripts import results
from tests.specialists.wire import APIS, DOUBLE, Anthropic, Chat, Gemini, Provider, Responses
from tests.support import ask, plan, specialist, write_app

ONE = ask("one", "question")


@pytest.fixture
async def provider():
    async with Provider() as provider:
        yield provider


@pytest.fixture
def run(tmp_path, provider):
    """Each run is in a new app, so only the store is shared."""

    async def run(api, *, task=ONE, entry=None, keys="", tool=DOUBLE, key="a-key", env=None):
        entry = api.entry | {"base_url": provider.url + api.base, **(entry or {})}
        files = {
            "agents.config.yaml": json.dumps({"model": "m", "models": {"m": entry}}),
            "analyst.agent.md": specialist("analyst", keys),
            "tools/own.py": tool,
        }
        async with App(write_app(tmp_path, files), env={"OWN_KEY": key, **(env or {})}) as app:
            status = await app.run(plan(task))
        assert status["runtime_status"] == "Completed", status["error"]
        return status

    return run


def without_ids(reply):
    """Then the client makes up random ones."""
    return json.loads(json.dumps(reply).replace('"id": "c1", ', "").replace('"id": "c2", ', ""))


@pytest.mark.parametrize(
    ("api", "calls"),
    [(api, api.calls(False)) for api in APIS]
    + [(api, without_ids(api.calls(False))) for api in (Chat, Gemini)],
)
async def test_a_reused_tool_loop_goes_on_exactly_as_a_bought_one(run, provider, api, calls):
    provider.replies += [calls, api.says("2 and 4.", False)]
    first, again = await run(api), await run(api)
    assert (results(again), len(provider.bodies)) == (results(first), 2)

    await run(api, tool=DOUBLE.replace("number * 2", "number * 2000 + 777"))
    _, bought, reused = map(json.dumps, provider.bodies)
    assert reused.replace('"2777"', '"2"').replace('"4777"', '"4"') == bought != reused


@pytest.mark.parametrize(
    "change",
    [
        {"task": ask("one", "question ")},
        {"task": ONE | {"agent": "writer"}},
        {"task": ONE | {"response_schema": {"type": "integer"}}},
        {"tool": DOUBLE.replace("a number", "any number")},
        {"tool": DOUBLE.replace("note: str", "remark: str")},
        {"keys": "agent_configuration: {temperature: 0}\n"},
        {"keys": "agent_configuration: {max_output_tokens: 99}\n"},
        {"keys": "agent_configuration: {options: {top_k: 3}}\n"},
        {"entry": {"model": "other"}},
        {"env": {"FANFOLD_REUSE": "False"}},
    ],
    ids=str,
)
async def test_any_change_that_the_provider_would_see_is_a_new_request(run, provider, change):
    provider.replies.append(Chat.says("7", False))
    await run(Chat)
    await run(Chat, **change)
    assert len(provider.bodies) == 2


async def test_another_endpoint_is_asked_but_a_new_key_or_limit_changes_nothing(run, provider):
    provider.replies.append(Chat.says("7", False))
    await run(Chat)
    await run(Chat, key="rotated", entry={"max_concurrency": 2}, keys="timeout: 5\n")
    assert len(provider.bodies) == 1
    await run(Chat, entry={"base_url": provider.url + "/other/v1"})
    assert len(provider.bodies) == 2


def grounded():
    cited = [{"type": "url_citation", "url_citation": {"url": "https://example.com"}}]
    yield Chat, Chat.reply({"content": "News.", "annotations": cited})
    yield Chat, Chat.says("News.", False) | {"citations": ["https://example.com"]}
    searched = {"type": "web_search_call", "id": "ws", "status": "completed"}
    yield Responses, Responses.reply([searched, Responses.message("final_answer", "News.")], False)
    used = {"type": "mcp_tool_use", "id": "s", "name": "find", "server_name": "web", "input": {}}
    yield Anthropic, Anthropic.reply([used, {"type": "text", "text": "News."}], False, "end_turn")
    reply = Gemini.says("News.", False)
    reply["candidates"][0]["groundingMetadata"] = {"webSearchQueries": ["q"]}
    yield Gemini, reply


@pytest.mark.parametrize(("api", "reply"), list(grounded()))
async def test_a_reply_that_was_grounded_in_a_search_is_never_reused(run, provider, api, reply):
    provider.replies.append(reply)
    await run(api)
    await run(api)
    assert len(provider.bodies) == 2


@pytest.mark.parametrize(
    "how",
    [
        {"keys": "agent_configuration: {options: {web_search_options: {}}}\n"},
        {"keys": "agent_configuration: {options: {plugins: [{id: web}]}}\n"},
        {"entry": {"model": "openai/gpt-6-luna:online"}},
    ],
)
async def test_nor_is_one_whose_search_found_nothing(run, provider, how):
    provider.replies.append(Chat.says("No news.", False))
    await run(Chat, **how)
    await run(Chat, **how)
    assert len(provider.bodies) == 2


async def test_the_apps_own_fields_are_not_taken_for_a_search(run, provider):
    schema = {"type": "object", "properties": {"citations": {"type": "array"}}}
    repeated = {"tools": [{"parameters": schema}], "text": {"format": {"schema": schema}}}
    provider.replies.append(Responses.says('{"citations": [1]}', False) | repeated)
    for _ in range(2):
        await run(Responses, task=ONE | {"response_schema": schema}, entry={"model": "researcher"})
    assert len(provider.bodies) == 1


async def test_a_mistyped_switch_is_refused(run):
    with pytest.raises(Invalid, match=r"FANFOLD_REUSE.*expected true or false"):
        await run(Chat, env={"FANFOLD_REUSE": "flase"})
