"""The words of a pack: several items of a map in one request, and their answers in one reply."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from fanfold.policy.plan import Schema
from fanfold.policy.portable import ROOT_KEYS, with_named_refs
from fanfold.specialists import structured
from fanfold.specialists.prompt import Prompt
from fanfold.values import decode, encode

RULES = (
    "You are given several tasks at once, one JSON line each. Any text above those lines is the "
    "beginning of every task. Do each task as if it were the only one: no task's text applies to "
    "another. Give one answer for each id."
)
WORTH_SHARING = 40
"""Fewer leading characters than this stay in each task, where they read better."""
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}
"""JSON allows these inside a string, but a model may take them for the end of a line."""
_TEXT: Schema = {"type": "string"}


def prompt(items: Sequence[Prompt]) -> Prompt:
    """The items have the same shared words. Their ids count from 1."""
    shared = items[0].shared if len(items[0].shared) >= WORTH_SHARING else ""
    tasks = (
        {"id": id, "task": each.own if shared else each.text} for id, each in enumerate(items, 1)
    )
    lines = "\n".join(encode(task).decode() for task in tasks).translate(_LINE_BREAKS)
    return Prompt(lines, shared and f"{shared}\n\n", has_siblings=items[0].has_siblings)


def tasks(text: str) -> dict[int, str]:
    """The reverse of `prompt`."""
    shared, _, lines = text.rpartition("\n\n")
    return {line["id"]: shared + line["task"] for line in map(decode, lines.split("\n"))}


def schema(answer: Schema | None) -> Schema:
    own = with_named_refs(answer or _TEXT)
    root = {key: own.pop(key) for key in ROOT_KEYS if key in own}
    entry = _closed(id={"type": "integer"}, answer=own)
    return _closed(answers={"type": "array", "items": entry}) | root


def answer_schema(pack: Schema) -> Schema | None:
    """The reverse of `schema`."""
    own: Schema = pack["properties"]["answers"]["items"]["properties"]["answer"]
    return None if own == _TEXT else own | {key: pack[key] for key in ROOT_KEYS if key in pack}


def answers(reply: str) -> dict[int, Any]:
    """By id. An id that the reply has twice has no answer, since either may be another item's."""
    data, problems = structured.parse(reply, _ANY_ANSWERS)
    entries = [] if problems else data["answers"]
    found = [(_id(each), each["answer"]) for each in entries if _id(each) and "answer" in each]
    times = Counter(map(_id, entries))
    return {id: answer for id, answer in found if times[id] == 1}


def _id(entry: Any) -> int:
    with suppress(TypeError, KeyError, ValueError):
        return int(str(entry["id"]))
    return 0


def _closed(**properties: Schema) -> Schema:
    listed = {"properties": properties, "required": list(properties)}
    return {"type": "object", **listed, "additionalProperties": False}


_ANY_ANSWERS: Schema = {
    "type": "object",
    "properties": {"answers": {"type": "array"}},
    "required": ["answers"],
}
