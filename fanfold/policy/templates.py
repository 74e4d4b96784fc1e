"""References such as `${review.result.text}`. Only a plan's own text is scanned, never data."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from fanfold import limits
from fanfold.codes import Code
from fanfold.errors import Failure, suggest
from fanfold.values import as_text, encode

Steps = tuple[str | int, ...]

BUILT_IN = frozenset({"input", "item", "index", "items"})
ABSENT: Any = object()

# `$${` is the escape, and `${{` belongs to other template languages that tasks often quote.
_TOKEN = re.compile(r"\$\$\{|\$\{(?!\{)(?:([^{}\n]{0,500})\})?")
_ROOT = re.compile(r"[A-Za-z0-9_-]+")


class Entry(dict[str, Any]):
    """An item in its map's result. References reach its `source`, but that is never written out."""

    __slots__ = ("source",)
    source: Any


@dataclass(frozen=True, slots=True)
class Reference:
    root: str
    """A task's id, or one of BUILT_IN."""
    path: tuple[str, ...]
    """The steps after `input`, `item` or `TASK.result`."""

    def __str__(self) -> str:
        head = self.root if self.root in BUILT_IN else f"{self.root}.result"
        return "${" + ".".join((head, *self.path)) + "}"

    @property
    def needs_sources(self) -> bool:
        """Whether it may lead into the source of an entry, which is read only on demand."""
        return "source" in self.path[:2]

    def _walk(self, value: Any) -> tuple[Any, str | None]:
        """As far as the path leads, and the step that could not be taken."""
        for step in self.path:
            if isinstance(value, dict) and step in value:
                value = value[step]
            elif isinstance(value, Entry) and step == "source":
                value = value.source
            elif isinstance(value, list) and step.isdecimal() and int(step) < len(value):
                value = value[int(step)]
            else:
                return value, step
        return value, None

    def find(self, value: Any) -> Any:
        found, stuck = self._walk(value)
        return found if stuck is None else ABSENT

    def follow(self, value: Any) -> Any:
        if (found := self.find(value)) is ABSENT:
            raise Failure(Code.REFERENCE_UNRESOLVED, self.explain(value))
        return found

    def explain(self, value: Any) -> str:
        """Why the path is absent from `value`."""
        found, stuck = self._walk(value)
        if isinstance(found, dict):
            return f"{self} has no {stuck!r}; {suggest(str(stuck), (key[:60] for key in found))}"
        length = f" of {len(found)}" if isinstance(found, list) else ""
        return f"{self} has no {stuck!r}; the value there is {kind_of(found)}{length}"


ITEMS = Reference("items", ())


def kind_of(value: Any) -> str:
    kinds = {dict: "an object", list: "an array", str: "a string", bool: "a boolean"}
    named = (name for kind, name in kinds.items() if isinstance(value, kind))
    return "null" if value is None else next(named, "a number")


def _reference(inside: str | None) -> Reference:
    root, *path = (inside or "").strip().split(".")
    if _ROOT.fullmatch(root) and all(path):
        if root in BUILT_IN:
            return Reference(root, tuple(path))
        if path[:1] == ["result"]:
            return Reference(root, tuple(path[1:]))
    found = "an unclosed '${'" if inside is None else repr("${" + inside[:60] + "}")
    raise ValueError(
        f"{found} is not a reference; write ${{TASK.result.field}}, ${{input.field}} or "
        "${item.field} (array positions as .0), or $${ for a literal ${"
    )


def parse(text: str) -> list[str | Reference]:
    parts: list[str | Reference] = []
    position = 0
    for token in _TOKEN.finditer(text):
        parts.append(text[position : token.start()])
        parts.append("${" if token[0] == "$${" else _reference(token[1]))
        position = token.end()
    return [part for part in (*parts, text[position:]) if part]


def whole(value: Any) -> Reference | None:
    """The reference that `value` consists of, if it is exactly one."""
    match parse(value) if isinstance(value, str) and _TOKEN.fullmatch(value) else None:
        case [Reference() as reference]:
            return reference
    return None


def templates(value: Any, steps: Steps = ()) -> Iterator[tuple[Steps, str]]:
    """Each string inside `value` that may hold a reference, with the steps that lead to it."""
    if isinstance(value, str) and "${" in value:
        yield steps, value
    elif isinstance(value, dict | list):
        for step, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from templates(child, (*steps, step))


class Template:
    """A JSON value whose strings hold references, parsed once and filled for each item."""

    def __init__(self, source: Any) -> None:
        self._source = source
        self._parts = {text: parse(text) for _, text in templates(source)}
        # In order, so that a task with two faults always reports the same one.
        self.references = dict.fromkeys(
            part for parts in self._parts.values() for part in parts if isinstance(part, Reference)
        )

    def fill(self, values: Mapping[Reference, Any]) -> Any:
        """A string that is one whole reference takes the value's type; others stay strings."""
        room = limits.RESOLVED_BYTES

        def spend(size: int) -> None:
            nonlocal room
            room -= size
            if room < 0:
                message = f"the references add up to over {limits.RESOLVED_BYTES:,} characters"
                raise Failure(Code.TASK_TOO_LARGE, f"{message}; use for_each or reduce")

        def text_of(part: str | Reference) -> str:
            text = part if isinstance(part, str) else as_text(values[part])
            spend(len(text))
            return text

        def filled(value: Any) -> Any:
            match self._parts.get(value):
                case None:
                    return value
                case [Reference() as reference]:
                    # Shared here, but written out once for each place where it stands.
                    spend(0 if value is self._source else len(encode(values[reference])))
                    return values[reference]
                case parts:
                    return "".join(map(text_of, parts))

        return _with_leaves(self._source, filled)


def _with_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {key: _with_leaves(child, change) for key, child in value.items()}
    if isinstance(value, list):
        return [_with_leaves(child, change) for child in value]
    return change(value)
