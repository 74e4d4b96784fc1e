import asyncio
import json
import os
import re
import subprocess
import sys
import time
from math import inf
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from azure.core.credentials import AccessToken
from openai.types.shared import chat_model

from fanfold import App, limits
from fanfold.errors import Invalid
from fanfold.specialists.catalog import Model
from fanfold.specialists.models.providers import DEFAULT_MODEL, endpoint
from fanfold.testing import Error, ScriptedModel
from tests.support import ask, plan, specialist, write_app

KEY = "key-that-must-stay-hidden"


def root(model):
    return model.url.removesuffix("/v1")


@pytest.fixture
def scopes(monkeypatch):
    """Stands in for Azure's sign-in, and lists the scopes asked for."""
    asked = []

    class Credential:
        def __init__(self, **_):
            pass

        async def get_token(self, scope):
            asked.append(scope)
            return AccessToken("fake-token", int(time.time()) + 3600)

        async def close(self):
            pass

    monkeypatch.setattr("azure.identity.aio.DefaultAzureCredential", Credential)
    return asked


@pytest.mark.parametrize(
    ("env", "path", "header", "scope"),
    [
        (
            {"OPENAI_BASE_URL": "{}/v1/", "OPENAI_API_KEY": KEY},
            "/v1/chat/completions",
            ("authorization", f"Bearer {KEY}"),
            None,
        ),
        ({"OPENAI_BASE_URL": "{}/v1"}, "/v1/chat/completions", ("authorization", None), None),
        (
            {
                "AZURE_OPENAI_ENDPOINT": "{}/",
                "AZURE_OPENAI_API_KEY": KEY,
                "OPENAI_API_KEY": "other",
            },
            "/openai/v1/chat/completions",
            ("api-key", KEY),
            None,
        ),
        (
            {"AZURE_OPENAI_ENDPOINT": "{}", "AZURE_OPENAI_API_VERSION": "2024-10-21"},
            "/openai/deployments/mini/chat/completions?api-version=2024-10-21",
            ("authorization", "Bearer fake-token"),
            "https://cognitiveservices.azure.com/.default",
        ),
        (
            {"FOUNDRY_PROJECT_ENDPOINT": "{}/api/projects/p"},
            "/api/projects/p/openai/v1/chat/completions",
            ("authorization", "Bearer fake-token"),
            "https://ai.azure.com/.default",
        ),
    ],
)
async def test_each_provider_gets_its_route_and_credential(rig, scopes, env, path, header, scope):
    """The scripted model has no Responses API, so Azure falls back on Chat Completions."""
    app = rig(keys="model: mini", env=lambda m: {k: v.format(root(m)) for k, v in env.items()})
    await asyncio.gather(app.ask(), app.ask())
    request = app.model.requests[0]
    assert (request.path, request.headers.get(header[0])) == (path, header[1])
    assert scopes == ([scope] if scope else [])


async def test_the_variable_for_reasoning_effort_applies_to_the_default_provider_alone(rig):
    files = {
        "other.agent.md": "---\nname: Other\nmodel: own\n---\nYou differ.",
        "agents.config.yaml": "models: {own: {provider: openai}}",
    }
    effort = {"AZURE_FUNCTIONS_AGENTS_REASONING_EFFORT": "low"}
    app = rig(files=files, env=lambda model: model.env | effort)
    await app.ask()
    await app.ask(slug="other")
    assert [each.body.get("reasoning_effort") for each in app.model.requests] == ["low", None]


def test_the_default_model_is_not_listed_for_shutdown():
    listed, _, deprecated = Path(chat_model.__file__).read_text().partition("Deprecated values:")
    assert "shutdown" in deprecated, "the SDK now lists its shutdowns in another way"
    assert f'"{DEFAULT_MODEL}"' in listed
    assert f'"{DEFAULT_MODEL}"' not in deprecated


@pytest.mark.parametrize(
    ("env", "first"),
    [
        ({"OPENAI_API_KEY": KEY}, ("responses", "https://api.openai.com/v1")),
        ({"OPENAI_BASE_URL": "http://gpu.invalid/v1"}, ("chat", "http://gpu.invalid/v1")),
        (
            {"AZURE_OPENAI_ENDPOINT": "https://r.invalid/", "AZURE_OPENAI_API_KEY": KEY},
            ("responses", "https://r.invalid/openai/v1"),
        ),
    ],
)
def test_openai_and_azure_begin_with_responses_and_other_servers_with_chat(env, first):
    assert next(iter(endpoint(Model("m", "m"), env).apis.items())) == first


@pytest.mark.parametrize(
    ("url", "signs_in"), [("https://r.openai.azure.com", True), ("https://r.invalid", False)]
)
def test_an_entry_cannot_send_an_azure_token_outside_azure(url, signs_in):
    found = endpoint(Model("m", "m", "azure_openai", base_url=url), {"AZURE_OPENAI_API_KEY": KEY})
    assert (bool(found.scope), found.headers) == (signs_in, {})


@pytest.mark.parametrize(
    ("variables", "proxy"),
    [
        ({"HTTPS_PROXY": "proxy.invalid:8"}, "http://proxy.invalid:8"),
        ({"ALL_PROXY": "http://proxy.invalid:8"}, "http://proxy.invalid:8"),
        ({"ALL_PROXY": "http://proxy.invalid:8", "NO_PROXY": ".example.invalid"}, None),
    ],
)
def test_the_usual_proxy_variables_are_honoured(monkeypatch, variables, proxy):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert endpoint(Model("m", "m", base_url="https://gpu.example.invalid"), {}).proxy == proxy


@pytest.mark.parametrize(
    ("entry", "named"),
    [
        ("{provider: anthropic}", "models.m: this model has no key; set ANTHROPIC_API_KEY"),
        ("{provider: gemini}", "set GEMINI_API_KEY"),
        ("{provider: foundry}", "FOUNDRY_PROJECT_ENDPOINT, or a base_url"),
        ("{base_url: 'http://127.0.0.1:9', api_key_env: OWN_KEY}", "set OWN_KEY"),
        ("{base_url: $GPU_URL}", "agents.config.yaml:2: models.m.base_url: set GPU_URL"),
    ],
)
async def test_what_an_entry_lacks_is_named(rig, entry, named):
    files = {"agents.config.yaml": f"model: m\nmodels: {{m: {entry}}}"}
    with pytest.raises(Invalid, match=named):
        rig(files=files, env=lambda _: {}).runner.require(["analyst"])


async def test_one_run_maps_on_one_server_and_reduces_on_another(tmp_path):
    with (
        ScriptedModel(lambda r: r.prompt.upper()) as small,
        ScriptedModel(lambda r: r.prompt) as big,
    ):
        # Both servers call their model "m", and only one of them takes a request at a time.
        local = {"model": "m", "base_url": small.url, "max_concurrency": 1}
        files = {
            "agents.config.yaml": json.dumps({"model": "m", "models": {"local": local}}),
            "analyst.agent.md": specialist("analyst", "model: local\n"),
        }
        each = ask("each", "${item}", for_each=list("abc"))
        async with App(write_app(tmp_path, files), env=big.env | {"OPENAI_ORG_ID": "o"}) as app:
            status = await app.run(
                plan(each, ask("all", "${items}", "writer", reduce="${each.result}"))
            )
    assert re.findall("[ABC]", status["output"]["results"]["all"]["text"]) == list("ABC")
    assert (small.count, small.peak, big.count) == (3, 1, 1)
    assert big.requests[0].headers["authorization"] == f"Bearer {big.env['OPENAI_API_KEY']}"
    for request in small.requests:
        assert not {"authorization", "openai-organization"} & set(map(str.lower, request.headers))


async def test_an_app_imports_only_the_sdk_that_it_uses(rig):
    program = """
import asyncio, sys
from fanfold.specialists.folder.loading import load
from fanfold.specialists.prompt import Prompt
from fanfold.specialists.runner import Runner
from fanfold.usage import Usage
runner = Runner(load(sys.argv[1], {"OPENAI_BASE_URL": sys.argv[2]}))
asyncio.run(runner.ask("analyst", Prompt("task"), usage=Usage(), requester="run"))
print(*sorted({"openai", "anthropic", "google.genai", "genai_prices"} & sys.modules.keys()))
"""
    app = rig()
    command = [sys.executable, "-c", program, app.runner.catalog.root, app.model.url]
    assert subprocess.run(command, capture_output=True, text=True).stdout.split() == ["openai"]


@pytest.mark.parametrize(
    ("env", "named"),
    [
        ({}, "OPENAI_API_KEY.*AZURE_OPENAI_ENDPOINT"),
        ({"AZURE_FUNCTIONS_AGENTS_PROVIDER": "foundry"}, "FOUNDRY_PROJECT_ENDPOINT"),
        ({"AZURE_FUNCTIONS_AGENTS_PROVIDER": "opnai"}, "did you mean 'openai'"),
        ({"OPENAI_BASE_URL": "localhost:8080"}, "OPENAI_BASE_URL: must be a URL"),
    ],
)
async def test_a_missing_setting_is_named(rig, monkeypatch, env, named):
    app = rig(env=lambda _: env)
    monkeypatch.setenv("OPENAI_BASE_URL", app.model.url)  # Only the catalog's environment counts.
    app.runner.require([])
    with pytest.raises(Invalid, match=named):
        app.runner.require(["analyst"])


async def test_a_providers_words_reach_only_the_logs_and_the_key_not_even_those(rig):
    refusal = Error(401, f"Incorrect API key provided: {KEY}")
    app = rig(lambda _: refusal, env=lambda model: model.env | {"OPENAI_API_KEY": KEY})
    failure = await app.failure()
    assert (failure.code, failure.severity) == ("provider_misconfigured", "fatal")
    assert "Incorrect" not in str(failure)
    [entry] = app.logged("model_request")
    assert entry["status"] == 401
    assert "Incorrect API key provided: [redacted]" in entry["error"]


async def test_slots_that_overflow_a_shared_window_together_take_turns(rig, monkeypatch):
    monkeypatch.setattr(limits, "OUTAGE_TRIES", 1)

    async def llama(request):
        await asyncio.sleep(0.02)
        overlapping = [r for r in app.model.requests if (r.finished or inf) > request.started]
        return Error(500, "Context size has been exceeded.") if len(overlapping) > 1 else "done"

    app = rig(llama)
    envelopes = await asyncio.gather(*(app.ask() for _ in range(4)))
    assert [envelope["text"] for envelope in envelopes] == ["done"] * 4


async def test_a_403_fails_only_its_own_node(rig):
    assert (await rig(lambda _: Error(403)).failure()).severity == "terminal"


@pytest.mark.parametrize(("answered", "severity"), [(False, "fatal"), (True, "suspend")])
async def test_silence_is_a_wrong_url_unless_the_provider_has_answered_before(
    rig, monkeypatch, quick_retries, answered, severity
):
    monkeypatch.setattr(limits, "OUTAGE_SECONDS", 0.05)

    async def handle(_):
        return web.Response(status=400)

    async with RawTestServer(handle) as server:
        app = rig(env=lambda _: {"OPENAI_BASE_URL": str(server.make_url("/v1"))})
        if answered:
            await app.failure()
    assert (await app.failure()).severity == severity


@pytest.mark.parametrize(("window", "dropped"), [(1_500, True), (4_096, False)])
async def test_a_task_that_ollama_dropped_from_a_tool_loop_is_too_long(rig, window, dropped):
    async def ollama(request):
        said = [each for each in (await request.json())["messages"] if each["role"] != "system"]
        sizes = [len((each.get("content") or "").split()) for each in said]
        while sum(sizes) > window:
            del sizes[0]
        call = {"id": "1", "function": {"name": "read", "arguments": "{}"}}
        message = {"content": "Done."} if len(said) > 1 else {"tool_calls": [call]}
        reply = {"choices": [{"message": message}], "system_fingerprint": "fp_ollama"}
        return web.json_response(reply | {"usage": {"prompt_tokens": sum(sizes)}})

    async with RawTestServer(ollama) as server:
        env = {"OPENAI_BASE_URL": str(server.make_url("/v1"))}
        app = rig(tools='def read(): return "word " * 901', env=lambda _: env)
        asking = app.ask("word " * 901)
        if dropped:
            assert (await app.failure(asking)).code == "subagent_input_too_long"
        else:
            assert (await asking)["text"] == "Done."


@pytest.mark.parametrize(("window", "cut"), [(512, True), (4096, False)])
async def test_a_prompt_that_ollama_cut_in_silence_is_too_long(rig, window, cut):
    async def ollama(request):
        words = len((await request.json())["messages"][-1]["content"].split())
        reply = {"choices": [{"message": {"content": "Done."}}], "system_fingerprint": "fp_ollama"}
        return web.json_response(reply | {"usage": {"prompt_tokens": min(words, window)}})

    async with RawTestServer(ollama) as server:
        app = rig(env=lambda _: {"OPENAI_BASE_URL": str(server.make_url("/v1"))})
        asking = app.ask("word " * 1024)
        if cut:
            assert (await app.failure(asking)).code == "subagent_input_too_long"
        else:
            assert (await asking)["text"] == "Done."
