"""From the options that a user gives to a `Layout`."""

import codecs
import re
from collections.abc import Collection, Sequence

from fanfold.data.readers.reading import Layout
from fanfold.errors import Invalid, Problem

# These codecs are no character sets: they can be slow, or give half of a character.
_ESCAPES = ("idna", "punycode", "raw-unicode-escape", "unicode-escape", "utf-7")


def parse_layout(
    *,
    sheet: str | None = None,
    header_row: int | str | Sequence[int] | None = None,
    no_header: bool | str = False,
    last_row: int | str | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    parts: bool = False,
) -> Layout:
    """Each value may be text, as it is on a command line or in a form."""
    no_header = _flag("no_header", no_header)
    if header_row == "none":
        header_row, no_header = None, True
    header = None if header_row is None else _rows("header_row", header_row, "N or N,M")
    last = None if last_row is None else _rows("last_row", last_row, "N")[0]
    if header and no_header:
        raise _refusal("no_header", "cannot go with --header-row")
    if header and last and last < header[1]:
        raise _refusal("last_row", "is above the header")
    separator = "\t" if separator in ("tab", "\\t") else separator
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise _refusal("separator", "expected one character other than a quote, or the word tab")
    if encoding is not None and not _is_character_set(encoding):
        raise _refusal("encoding", "expected the name of an encoding, such as cp1252 or shift_jis")
    return Layout(sheet, header, no_header, last, separator, encoding, parts)


def check_applies(layout: Layout, fitting: Collection[str], name: str, kind: str) -> None:
    problems = [
        Problem("input_invalid", name, f"{_option(field)} does not apply to {kind}")
        for field in layout.__struct_fields__
        if field not in fitting and getattr(layout, field) not in (None, False)
    ]
    if problems:
        raise Invalid(*problems)


def _rows(field: str, given: int | str | Sequence[int], form: str) -> tuple[int, int]:
    text = str(given) if isinstance(given, int | str) else ",".join(map(str, given))
    if re.fullmatch(r" *[0-9]{1,9} *(, *[0-9]{1,9} *)?", text) and text.count(",") <= ("," in form):
        numbers = [int(each) for each in text.split(",")]
        if 0 < numbers[0] <= numbers[-1]:
            return numbers[0], numbers[-1]
    raise _refusal(field, f"expected {form}, counting rows from 1, but got {text[:40]!r}")


def _flag(field: str, given: bool | str) -> bool:
    if (word := str(given).lower()) not in ("true", "on", "1", "false", "off", "0"):
        raise _refusal(field, "expected true or false")
    return word in ("true", "on", "1")


def _is_character_set(encoding: str) -> bool:
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        return False
    return codecs.lookup(encoding).name not in _ESCAPES


def _option(field: str) -> str:
    return f"--{field.replace('_', '-')}"


def _refusal(field: str, message: str) -> Invalid:
    return Invalid(Problem("input_invalid", _option(field), message))
