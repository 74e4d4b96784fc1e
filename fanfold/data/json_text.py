"""JSON and JSON Lines, without repeated keys or values that could not be stored."""

import json
import re
from decimal import Decimal
from typing import Any

from fanfold import limits
from fanfold.data.syntax import TOO_DEEP, Malformed, finite, integer, repeated
from fanfold.values import too_deep

_STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'


def fraction(digits: str) -> float | str:
    """Every later reader takes a fraction for a float, so one that no float holds stays text."""
    number = float(digits)
    return number if Decimal(repr(number)) == Decimal(digits) else digits


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(value := dict(pairs)) < len(pairs):
        raise ValueError("a key appears twice")
    return value


_decoder = json.JSONDecoder(
    object_pairs_hook=_object, parse_float=finite, parse_int=integer, parse_constant=finite
)


def _locate(text: str) -> Malformed:
    """Find what the decoder refused: its hooks are not told where they are."""
    tokens = rf"({_STRING})(\s*:)?|([\[{{])|([\]}}])|(NaN|-?Infinity|-?\d[\d.eE+-]*)"
    keys: list[set[str]] = []
    for token in re.finditer(tokens, text):
        string, is_key, opens, closes, number = token.groups()
        try:
            if string:
                (word := json.loads(string)).encode()
                if is_key and word in keys[-1]:
                    raise repeated(word)
                if is_key:
                    keys[-1].add(word)
            elif opens:
                keys.append(set())
                if len(keys) > limits.DEPTH:
                    raise ValueError(TOO_DEEP)
            elif closes:
                keys.pop()
            else:
                (integer if number.lstrip("-").isdigit() else finite)(number)
        except ValueError as error:
            halved = isinstance(error, UnicodeError)
            message = "a \\u escape here is half of a character" if halved else str(error)
            return Malformed(text.count("\n", 0, token.start()) + 1, message)
    return Malformed(1, "this is not valid JSON")


def parse_json(text: str) -> Any:
    try:
        value = _decoder.decode(text)
        if too_deep(value):
            raise ValueError(TOO_DEEP)
        # Half of a surrogate pair has no UTF-8 form, so it could not be stored.
        if re.search(r"\\u[dD]", text):
            json.dumps(value, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        hint = "; one value a line belongs in a .jsonl file" if error.msg == "Extra data" else ""
        message = f"not valid JSON at column {error.colno}: {error.msg}{hint}"
        raise Malformed(error.lineno, message) from None
    except (ValueError, RecursionError):
        raise _locate(text) from None
    return value


def without_comments(text: str) -> str:
    """The Functions host and VS Code allow comments and trailing commas in their JSON files."""

    def blank(match: re.Match[str]) -> str:
        return match[1] or re.sub(r".", " ", match[0])

    text = re.sub(rf"({_STRING})|//.*|/\*(?s:.*?)\*/", blank, text)
    return re.sub(rf"({_STRING})|,(?=\s*[\]}}])", blank, text)


def parse_json_lines(text: str) -> list[Any]:
    values = []
    # `splitlines` would also break at U+2028, which a JSON string may hold.
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                values.append(parse_json(line))
        except Malformed as error:
            raise Malformed(number, str(error)) from None
    return values
