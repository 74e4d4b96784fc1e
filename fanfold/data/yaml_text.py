"""YAML as JSON values, built from the parser's events.

PyYAML's own loader recurses without bound, expands nested aliases, keeps the last of two equal
keys, and reads `no`, `on`, `12:30` and dates as something other than text.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from fanfold import limits
from fanfold.data.syntax import (
    TOO_DEEP,
    Location,
    Malformed,
    finite,
    integer,
    repeated,
)

_Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_WORDS = {"": None, "~": None} | {
    spelling: value
    for word, value in (("null", None), ("true", True), ("false", False))
    for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"-?(0|[1-9][0-9]*)")
# A bare exponent needs its sign, so that the commit 12345e7 stays text.
_FLOAT = re.compile(
    r"-?(((0|[1-9][0-9]*)\.[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|[0-9]+e[-+][0-9]+)", re.I
)
_CUT = re.compile(r"[ \t]+#[0-9$]")


def _scalar(event: Any) -> Any:
    text: str = event.value
    if event.style or event.tag:
        return text
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text):
        return integer(text)
    if _FLOAT.fullmatch(text):
        return finite(text)
    if text.lower().lstrip("+-") in (".nan", ".inf"):
        return finite(text.replace(".", ""))
    return text


@dataclass
class _Builder:
    events: Iterator[Any]
    rows: list[str]
    lines: dict[Location, int] | None
    line: int = 1
    size: int = 0
    """About how many bytes the value has so far, counting each alias at its full size."""
    deepest: int = 0
    anchors: dict[str, tuple[Any, int, int]] = field(default_factory=dict)

    def next(self) -> Any:
        event = next(self.events)
        self.line = event.start_mark.line + 1
        return event

    def value(self, event: Any, at: Location) -> Any:
        if self.lines is not None:
            self.lines.setdefault(at, self.line)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise ValueError(f"*{event.anchor} names no earlier anchor; quote it if it is text")
            value, size, height = self.anchors[event.anchor]
            self.grow(size, len(at) + height)
            return value
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise ValueError(f"the tag {event.tag} is not supported; quote it if it is text")
        before, outer, self.deepest = self.size, self.deepest, 0
        if isinstance(event, yaml.ScalarEvent):
            self.grow(len(event.value) + 2, len(at))
            value = _scalar(event)
            if value and isinstance(value, str) and not event.style:
                self.refuse_if_cut(event.end_mark)
        else:
            self.grow(2, len(at) + 1)
            value = self.items(at) if isinstance(event, yaml.SequenceStartEvent) else self.keys(at)
        if event.anchor:
            self.anchors[event.anchor] = value, self.size - before, self.deepest - len(at)
        self.deepest = max(outer, self.deepest)
        return value

    def refuse_if_cut(self, end: Any) -> None:
        """`task: Review #${item.number}` would silently be the task "Review"."""
        row = self.rows[end.line] if end.line < len(self.rows) else ""
        if _CUT.match(row, end.column):
            raise ValueError("YAML drops ' #' and what follows as a comment; quote the text")

    def grow(self, size: int, depth: int) -> None:
        self.size += size
        self.deepest = max(self.deepest, depth)
        if depth > limits.DEPTH:
            raise ValueError(TOO_DEEP)
        if self.size > 2 * limits.YAML_BYTES:
            raise ValueError(f"aliases expand to over {2 * limits.YAML_BYTES // limits.MB} MB")

    def items(self, at: Location) -> list[Any]:
        items: list[Any] = []
        while not isinstance(event := self.next(), yaml.SequenceEndEvent):
            items.append(self.value(event, (*at, len(items))))
        return items

    def keys(self, at: Location) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while not isinstance(key := self.next(), yaml.MappingEndEvent):
            if not isinstance(key, yaml.ScalarEvent):
                raise ValueError("a key must be text; quote a value that starts with { or [")
            if key.value.startswith("\xa0") and not key.style:
                raise ValueError("indent with ordinary spaces")
            if key.value in own:
                raise repeated(key.value)
            self.size += len(key.value)
            if self.lines is not None:
                self.lines[*at, key.value] = self.line
            value = self.value(self.next(), (*at, key.value))
            if key.value != "<<" or key.style:
                own[key.value] = value
                continue
            for source in value if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise ValueError("<< merges mappings only")
                merged = source | merged
        return merged | own


def parse_yaml(text: str, lines: dict[Location, int] | None = None) -> Any:
    """Fills `lines`, if given, with where each value stands."""
    builder = _Builder(yaml.parse(text, _Parser), text.split("\n"), lines)
    documents = []
    try:
        while not isinstance(event := builder.next(), yaml.StreamEndEvent):
            if (
                isinstance(event, yaml.NodeEvent)
                and (value := builder.value(event, ())) is not None
            ):
                documents.append(value)
            if len(documents) > 1:
                raise Malformed(event.start_mark.line + 1, "a second YAML document; keep one")
    except ValueError as error:
        raise Malformed(builder.line, str(error)) from None
    except yaml.MarkedYAMLError as error:
        raise Malformed(
            error.problem_mark.line + 1 if error.problem_mark else builder.line,
            f"not valid YAML: {error.problem}; indent with spaces, and quote text that holds "
            "': ', '{' or ',' or starts with a symbol",
        ) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, text.find(chr(error.character))) + 1
        raise Malformed(
            line, f"not valid YAML: remove the character U+{error.character:04X}"
        ) from None
    return documents[0] if documents else None
