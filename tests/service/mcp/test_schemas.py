"""A client refuses every tool if one schema breaks its rules."""

import pytest
from jsonschema import Draft202012Validator

from tests.offered import broken_rules
from tests.service.mcp.conftest import refused, text
from tests.support import ask, specialist

DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
TEXT, NUMBER, ARRAY = {"type": "string"}, {"type": "number"}, {"type": "array"}


def holding(schema):
    return {"type": "object", "properties": {"a": schema}}


# An `input_schema`, arguments that fit it, and arguments that do not.
SAME = {
    "bare": (ARRAY, {"input": [1, None, []]}, {"input": 1}),
    "nullable": (holding({"type": ["array", "null"]}), {"a": None}, {"a": "x"}),
    "defined": (holding({"$ref": "#/$defs/l"}) | {"$defs": {"l": ARRAY}}, {"a": [1]}, {"a": 1}),
    "values": ({"type": "object", "additionalProperties": ARRAY}, {"x": []}, {"x": 1}),
    "closed": (
        holding(ARRAY | {"prefixItems": [TEXT], "items": False}),
        {"a": ["x"]},
        {"a": ["x", "y"]},
    ),
    "unlisted": (
        {"type": "object", "required": ["q"], "additionalProperties": NUMBER},
        {"q": 1},
        {"q": "x"},
    ),
    "data": (holding({"const": ARRAY}), {"a": ARRAY}, {"a": ARRAY | {"items": {}}}),
    "nested": (
        ARRAY | {"$id": "urn:example:nested", "items": {"anyOf": [NUMBER, {"$ref": "#"}]}},
        {"input": [1, [2, [3]]]},
        {"input": [{"input": []}]},
    ),
    "repeated": (
        ARRAY | {"prefixItems": [TEXT, {"$ref": "#/prefixItems/0"}]},
        {"input": ["x", "y"]},
        {"input": ["x", 1]},
    ),
    "old_tuple": (
        DRAFT_7 | holding(ARRAY | {"items": [TEXT, TEXT]}),
        {"a": ["x", "y", 1]},
        {"a": ["x", 1]},
    ),
    "old_tuple_ref": (
        DRAFT_7 | holding(ARRAY | {"items": [TEXT, {"$ref": "#/properties/a/items/0"}]}),
        {"a": ["x", "y"]},
        {"a": ["x", 1]},
    ),
    "old_ref": (
        DRAFT_7
        | holding({"$ref": "#/definitions/t", "maxLength": 1})
        | {"definitions": {"t": TEXT}},
        {"a": "long"},
        {"a": 1},
    ),
    "old_dependency": (
        DRAFT_7 | holding(TEXT) | {"dependencies": {"a": ["b"]}},
        {"a": "x", "b": 1},
        {"a": "x"},
    ),
    "old_bound": (
        DRAFT_4 | holding(NUMBER | {"minimum": 0, "exclusiveMinimum": True}),
        {"a": 0.5},
        {"a": 0},
    ),
}
TOLD = {
    "either": (
        {"type": "object", "oneOf": [holding(ARRAY) | {"required": ["a"]}, {"required": ["b"]}]},
        {"a": [1]},
        {"a": [1], "b": 2},
    ),
    "extended": (
        {"type": "object", "$ref": "#/$defs/base", "unevaluatedProperties": False}
        | {"$defs": {"base": holding(TEXT)}},
        {"a": "x"},
        {"a": "x", "b": 1},
    ),
}


@pytest.fixture
async def site(site):
    for name, (schema, _, _) in (SAME | TOLD).items():
        site.workflow(name, ask("a", "Ran.", "editor"), input_schema=schema)
    site.write("helper.agent.md", specialist("helper", "builtin_endpoints: {mcp: true}\n"))
    return site


async def listed(client):
    return {tool.name: tool for tool in (await client.list_tools()).tools}


async def test_every_listed_tool_follows_the_clients_rules(site):
    async with site.session() as client:
        tools = await listed(client)
    assert {"helper", "slugify", "respond_to_workflow", *SAME, *TOLD} <= tools.keys()
    for name, tool in tools.items():
        assert broken_rules(name, tool.description, tool.input_schema) == [], name


@pytest.mark.slow
async def test_a_tool_accepts_what_its_input_schema_accepts(site):
    async with site.session() as client:
        for name, (_, fitting, unfit) in (SAME | TOLD).items():
            assert await text(client, name, fitting) == "re: Ran.", name
            assert (await refused(client, name, unfit))["code"] == "input_invalid", name


async def test_the_listed_schema_says_the_same_or_tells_the_rest_in_words(site):
    async with site.session() as client:
        tools = await listed(client)
    for name, (_, fitting, unfit) in SAME.items():
        fits = Draft202012Validator(tools[name].input_schema).is_valid
        assert (fits(fitting), fits(unfit)) == (True, False), name
    either = tools["either"].input_schema
    assert list(either["properties"]) == ["a", "b"]
    assert '"oneOf"' in either["description"]
