"""A string under `format: quote` stands in what the model was given."""

import json

import pytest

from fanfold import App
from fanfold.specialists.quotes import Sources
from fanfold.testing import Call
from tests.support import ask, plan, specialist, write_app

QUOTE = {"type": "string", "format": "quote"}
SCHEMA = {"type": "object", "properties": {"said": QUOTE}, "required": ["said"]}
LOOKUP = """
from fanfold import tool

@tool
def lookup():
    "Fetch the letter."
    return {"body": 'She wrote "no"\\nand left.'}
"""


@pytest.fixture
def run(tmp_path, model):
    async def run(rows, files=None, schema=SCHEMA):
        task = ask("each", "${item}", for_each="${input}", response_schema=schema)
        async with App(write_app(tmp_path, files), env=model.env) as app:
            return await app.run(plan(task), rows)

    return run


def said(status):
    return [each["result"]["data"]["said"] for each in status["output"]["results"]["each"]]


@pytest.mark.parametrize(
    ("source", "quoted", "exact"),
    [
        ("if x:\r\n    go( 1 )\nend", "if x: go(1)", "if x:\r\n    go( 1 )"),
        ("He said \u201cdon\u2019t\u201d.", '"don\'t"', "\u201cdon\u2019t\u201d"),
        ("in 1990\u20131995\u2026 or so", "1990-1995...", "1990\u20131995\u2026"),
        ("the e\ufb03\u00adcient way", "efficient", "e\ufb03\u00adcient"),
        ("un cafe\u0301 noir", "caf\u00e9", "cafe\u0301"),
        ("彼は「東京\nへ行く」と言った", '"東京へ行く"', "「東京\nへ行く」"),
        ("x \u0645\u0640\u0651\u064e\u200f\u0646 y", "\u0645\u064e\u0651\u0646", None),
        ("**Tenant:** Dora", "Tenant: Dora", "Tenant:** Dora"),
        ("rent 950, rent\n95", "rent 95", "rent\n95"),
        ({"text": 'a "b"\nc'}, 'a "b" c', 'a "b"\nc'),
    ],
)
async def test_a_quote_comes_back_in_the_sources_own_words(run, model, source, quoted, exact):
    model.script = lambda request: {"said": quoted}
    status = await run([source])
    assert (said(status), model.count) == ([exact or source[2:-2]], 1)
    assert json.loads(status["output"]["results"]["each"][0]["result"]["text"])["said"] != quoted


@pytest.mark.parametrize(
    "invented", ["I love it", "i hate it", "I hate … all", " ", "You are", "ate it", "I  hat"]
)
async def test_an_invented_quote_fails_its_item_after_repairs(run, model, invented):
    model.script = lambda request: {"said": invented}
    status = await run(["I hate it all"])
    assert (status["error"]["code"], status["usage"]["repairs"]) == ("subagent_output_invalid", 2)


async def test_a_repair_is_told_why_and_counted(run, model):
    model.script = lambda request: {"said": "hate" if request.number > 1 else "dislike"}
    status = await run(["I hate it"])
    assert (said(status), status["tasks"][0]["usage"]["repairs"]) == (["hate"], 1)
    first, repair = (json.dumps(request.body) for request in model.requests)
    assert "word for word" in first and '"quote"' not in first
    assert "'dislike' is not in the task" in repair


async def test_a_tools_result_may_be_quoted_at_any_depth(run, model):
    listed = {"type": "array", "items": {"anyOf": [{"$ref": "#/$defs/q"}, {"type": "null"}]}}
    schema = {"type": "object", "properties": {"said": listed}, "$defs": {"q": QUOTE}}
    answer = {"said": ['"no" and left', None, "Read"]}
    model.script = lambda request: answer if request.tool_results else Call("lookup")
    status = await run(["Read it"], {"tools/lookup.py": LOOKUP}, schema)
    assert said(status) == [['"no"\nand left', None, "Read"]]


@pytest.mark.usefixtures("full_packs")
async def test_an_item_of_a_pack_cannot_quote_its_neighbour(run, model):
    model.script = lambda request: {"said": "apples" if request.number == 1 else "pears"}
    packed = {"analyst.agent.md": specialist("analyst", "tools: false\npack: 2\n")}
    status = await run(["apples", "pears"], packed)
    assert (said(status), status["usage"]["repairs"]) == (["apples", "pears"], 1)


@pytest.mark.timeout(30)
def test_hostile_text_takes_linear_time():
    sources = Sources(["a" * 500_000 + "\u0301\u0323" * 250_000])
    assert not sources.have("a " * 200_000 + "b")
    assert not sources.have("a" + "\u0323" * 250_000)
    assert sources.have("a" * 500_000 + "\u0323" * 250_000)


async def test_a_label_with_a_quotes_words_stays_as_it_is(run, model):
    schema = {"type": "object", "properties": {"city": {"enum": ["New York"]}, "said": QUOTE}}
    model.script = lambda request: {"city": "New York", "said": "New York"}
    [entry] = (await run(["In New\nYork"], schema=schema))["output"]["results"]["each"]
    assert entry["result"]["data"] == {"city": "New York", "said": "New\nYork"}
