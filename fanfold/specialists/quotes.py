"""`format: quote`: a string must stand in the task, or in a tool's result.

A quote that differs only in spacing or typographic marks is replaced by the source's own words, so
that a query can find it there. It may not cut a number or a word: 950 does not state 95.
"""

import re
import unicodedata
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cache, cached_property, lru_cache
from itertools import accumulate
from typing import Any

from fanfold.policy.plan import Schema
from fanfold.policy.portable import rewrite
from fanfold.policy.templates import with_leaves
from fanfold.values import decode_leniently

RULE = "Copy it word for word from the task or a tool's result, in one piece of whole words."

_QUOTATION_MARKS = ("Pi", "Pf")
_OTHER_QUOTATION_MARKS = "\"'`\u00b4\u02bc\u201a\u201e\u2032\u2033\u300c\u300d\u300e\u300f"
_MINUS, _TATWEEL = "\u2212", "\u0640"
_EMPHASIS = "*"
_INSIDE_A_WORD = re.compile("(?<=[A-Za-z0-9])[A-Za-z0-9]")
"""Many other scripts put no space between words."""
_JSON_ESCAPES = re.compile(r'(?:\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})+')


def explained(schema: Schema) -> Schema:
    """The schema as a model is shown it. No provider knows the format."""

    def in_words(node: Schema) -> Schema:
        if node.get("format") != "quote":
            return node
        rest = {name: value for name, value in node.items() if name != "format"}
        return rest | {"description": f"{node.get('description', '')} {RULE}".strip()}

    told: Schema = rewrite(schema, in_words)
    return told


class Sources:
    """What one answer may quote."""

    def __init__(self, texts: Iterable[str]) -> None:
        # Rows and tools' results reach a model as JSON, and it may quote them with escapes or not.
        forms = (form for text in texts for form in (text, _JSON_ESCAPES.sub(_unescaped, text)))
        self._sources = [*map(_Source, dict.fromkeys(forms))]
        self._exact: dict[int, tuple[str, str]] = {}
        """By a quote's identity, since a label may have the same words and must keep them."""

    def have(self, quote: str) -> bool:
        if not (plain := _plain(quote)):
            return False
        if any(source.has(quote) for source in self._sources):
            return True
        if found := next(filter(None, (source.find(plain) for source in self._sources)), None):
            self._exact[id(quote)] = quote, found  # While it is held, no other text has its id.
        return bool(found)

    def in_own_words(self, data: Any) -> Any:
        """`data`, with each quote that was found as its source has it."""
        return with_leaves(data, lambda value: self._exact.get(id(value), (None, value))[1])


class _Source:
    def __init__(self, text: str) -> None:
        self.text = text

    @cached_property
    def _plain(self) -> str:
        return _plain(self.text)

    @cached_property
    def _ends(self) -> "array[int]":
        """Where each character ends in the plain text."""
        return array("L", accumulate(map(len, map(_plain_character, self.text))))

    def has(self, quote: str) -> bool:
        return any(self._is_whole(at, at + len(quote)) for at in _places(quote, self.text))

    def find(self, plain: str) -> str | None:
        for start in _places(plain, self._plain):
            first, last = (bisect_right(self._ends, at) for at in (start, start + len(plain) - 1))
            if self._is_whole(first, last + 1):
                return self.text[first : last + 1]
        return None

    def _is_whole(self, start: int, stop: int) -> bool:
        return not any(_INSIDE_A_WORD.match(self.text, at) for at in (start, stop))


def _places(part: str, text: str) -> Iterator[int]:
    """They do not overlap, or a repetitive text would take quadratic time."""
    at = text.find(part)
    while at >= 0:
        yield at
        at = text.find(part, at + len(part))


def _plain(text: str) -> str:
    """Normalizing a whole text would take quadratic time over a long run of combining marks."""
    plain = "".join(map(_plain_character, text))
    if plain.isascii():
        return plain
    return _combining().sub(lambda run: "".join(sorted(run[0], key=unicodedata.combining)), plain)


@lru_cache(maxsize=16_384)
def _plain_character(character: str) -> str:
    kind = unicodedata.category(character)
    if character.isspace() or kind == "Cf" or character in (_TATWEEL, _EMPHASIS):
        return ""
    if kind in _QUOTATION_MARKS or character in _OTHER_QUOTATION_MARKS:
        return "'"
    if kind == "Pd" or character == _MINUS:
        return "-"
    parts = unicodedata.normalize("NFKD", character)
    return character if parts == character else "".join(map(_plain_character, parts))


@cache
def _combining() -> re.Pattern[str]:
    marks = "".join(filter(unicodedata.combining, map(chr, range(0x20000))))
    return re.compile(f"[{marks}]{{2,}}")


def _unescaped(escapes: re.Match[str]) -> str:
    return str(decode_leniently(f'"{escapes[0]}"'))
