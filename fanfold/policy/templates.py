"""References such as `${review.result.text}`. Only a plan's own text is scanned, never data."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from fanfold import limits
from fanfold.codes import Code
from fanfold.errors import Failure, suggest
from fanfold.values import as_text, decode, encode

Steps = tuple[str | int, ...]

GROUP = "#group"
"""The root of `${group}`. No id looks like it, since a task may be named `group` too."""
ROUNDS = "#rounds"
BUILT_IN = frozenset({"input", "item", "index", "items", GROUP, ROUNDS})
OF_AN_ITEM = ("item", "index")
ABSENT: Any = object()

_QUOTED = r"""\["(?:[^"\\\n]|\\.){0,500}"\]|\['[^'\n]{0,500}'\]"""
# `$${` is the escape, and `${{` belongs to other template languages that tasks often quote.
_TOKEN = re.compile(r"\$\$\{|\$\{(?!\{)(?:((?:" + _QUOTED + r"|[^{}\n]){0,500}+)\})?")
_ROOT = re.compile(r"[A-Za-z0-9_-]+")
_EARLIER = re.compile(r"([\w-]+)-of-([0-9a-f]{20})", re.ASCII)
_STEP = re.compile(rf"\.?({_QUOTED})|\.((?:(?!{_QUOTED})[^.])+)")
_BARE = re.compile(r"""[^.{}\n"']*[^.{}\s"']""")


class Entry(dict[str, Any]):
    """An item in its map's result. References reach its `source`, but that is never written out."""

    __slots__ = ("cause", "reused", "source")
    source: Any
    reused: bool
    cause: str
    """Why the item failed, if it did."""


@dataclass(frozen=True, slots=True)
class Reference:
    root: str
    """A task's id, or one of BUILT_IN."""
    path: tuple[str, ...]
    """The steps after `input`, `item` or `TASK.result`."""

    def __str__(self) -> str:
        head = self.root.lstrip("#") if self.root in BUILT_IN else f"{self.root}.result"
        if earlier := earlier_of(self.root):
            head = f"runs.{'.'.join(earlier)}.result"
        steps = (f".{s}" if _BARE.fullmatch(s) else f"[{encode(s).decode()}]" for s in self.path)
        return "${" + head + "".join(steps) + "}"

    @property
    def needs_sources(self) -> bool:
        """Whether it may lead into the source of an entry, which is read only on demand."""
        return "source" in self.path[:2]

    def _walk(self, value: Any) -> tuple[Any, int]:
        """The last value that the path reaches, and how many steps that took."""
        for taken, step in enumerate(self.path):
            if isinstance(value, dict) and step in value:
                value = value[step]
            elif isinstance(value, Entry) and step == "source":
                value = value.source
            elif isinstance(value, list) and step.isdecimal() and int(step) < len(value):
                value = value[int(step)]
            else:
                return value, taken
        return value, len(self.path)

    def find(self, value: Any) -> Any:
        found, taken = self._walk(value)
        return found if taken == len(self.path) else ABSENT

    def follow(self, value: Any) -> Any:
        if (found := self.find(value)) is ABSENT:
            raise Failure(Code.REFERENCE_UNRESOLVED, self.explain(value))
        return found

    def explain(self, value: Any) -> str:
        """Why the path is absent from `value`."""
        found, taken = self._walk(value)
        if isinstance(found, dict):
            return self.not_among(taken, found)
        length = f" of {len(found)}" if isinstance(found, list) else ""
        return f"{self} has no {self.path[taken]!r}; the value there is {kind_of(found)}{length}"

    def not_among(self, taken: int, names: Collection[str]) -> str:
        """Say that the step after the first `taken` is none of these fields."""
        step = self.path[taken]
        way_out = suggest(step, (name[:60] for name in names))
        if dotted := next((name for name in names if name.startswith(f"{step}.")), None):
            dotted = rest if (rest := ".".join(self.path[taken:])) in names else dotted
            way_out = f"write {Reference(self.root, (*self.path[:taken], dotted[:200]))}"
        return f"{self} has no {step!r}; {way_out}"


ITEMS = Reference("items", ())


def earlier_root(run: str, task: str) -> str:
    """The id that a task of an earlier run has in the run that reads it."""
    return f"{task}-of-{run}"


def earlier_of(root: str) -> tuple[str, str] | None:
    """The run and the task that a root stands for, if it is one of those."""
    return (found[2], found[1]) if (found := _EARLIER.fullmatch(root)) else None


def kind_of(value: Any) -> str:
    kinds = {dict: "an object", list: "an array", str: "a string", bool: "a boolean"}
    named = (name for kind, name in kinds.items() if isinstance(value, kind))
    return "null" if value is None else next(named, "a number")


def _steps(text: str) -> tuple[str, ...] | None:
    found = list(_STEP.finditer(text))
    if sum(len(step[0]) for step in found) < len(text):
        return None
    try:
        return tuple(
            step[2] or (decode(step[1])[0] if step[1][1] == '"' else step[1][2:-2])
            for step in found
        )
    except ValueError:
        return None


def _reference(inside: str | None) -> Reference:
    head = _ROOT.match(text := (inside or "").strip())
    if head and (path := _steps(text[head.end() :])) is not None:
        if head[0] in BUILT_IN:
            return Reference(head[0], path)
        if path[:1] == ("result",):
            return Reference(head[0], path[1:])
        if head[0] == "runs" and path[2:3] == ("result",):
            if not earlier_of(root := earlier_root(*path[:2])):
                raise ValueError("write ${runs.ID.TASK.result} with a run's whole workflow_id")
            return Reference(root, path[3:])
        if (root := f"#{head[0]}") in BUILT_IN:
            return Reference(root, path)
    found = "an unclosed '${'" if inside is None else repr("${" + inside[:60] + "}")
    raise ValueError(
        f"{found} is not a reference; write ${{TASK.result.field}}, ${{input.field}} or "
        "${item.field} (array positions as .0, a name with a dot as ['a.b']), or $${ for a "
        "literal ${"
    )


def parse(text: str) -> list[str | Reference]:
    parts: list[str | Reference] = []
    position = 0
    for token in _TOKEN.finditer(text):
        parts.append(text[position : token.start()])
        parts.append("${" if token[0] == "$${" else _reference(token[1]))
        position = token.end()
    return [part for part in (*parts, text[position:]) if part]


def with_references(text: str, change: Callable[[Reference], Reference]) -> str:
    def written(token: re.Match[str]) -> str:
        return token[0] if token[0] == "$${" else str(change(_reference(token[1])))

    return _TOKEN.sub(written, text)


def whole(value: Any) -> Reference | None:
    """The reference that `value` consists of, if it is exactly one."""
    match parse(value) if isinstance(value, str) and _TOKEN.fullmatch(value) else None:
        case [Reference() as reference]:
            return reference
    return None


def leading(text: str, roots: Collection[str]) -> str:
    """The text up to its first reference to one of the `roots`."""
    references = (token for token in _TOKEN.finditer(text) if token[0] != "$${")
    starts = (token.start() for token in references if _reference(token[1]).root in roots)
    return text[: next(starts, None)]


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

    @property
    def reads_item(self) -> bool:
        return any(reference.root in OF_AN_ITEM for reference in self.references)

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

        return with_leaves(self._source, filled)


def with_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {key: with_leaves(child, change) for key, child in value.items()}
    if isinstance(value, list):
        return [with_leaves(child, change) for child in value]
    return change(value)
