"""Texts cut into pieces that end at natural breaks, and that lose and repeat nothing."""

from collections.abc import Iterator
from typing import Any

from fanfold.codes import Code
from fanfold.errors import Failure
from fanfold.usage import BYTES_PER_TOKEN
from fanfold.values import as_text

_ADDED = ("part", "parts", "line")


def split(rows: list[Any], field: str, tokens: int) -> Iterator[dict[str, Any]]:
    """Each object again for each piece of its `field`. A text is an object with only that."""
    from semantic_text_splitter import TextSplitter

    room = tokens * BYTES_PER_TOKEN
    splitter = TextSplitter.from_callback(lambda text: len(text.encode()), room, trim=False)
    for index, row in enumerate(rows):
        row = {field: row} if isinstance(row, str) else row
        if not (
            isinstance(row, dict) and isinstance(row.get(field, row), str | int | float | None)
        ):
            raise Failure(Code.SPLIT_FAILED, f"item {index} has no text in {field!r}")
        if taken := [name for name in _ADDED if name in row]:
            message = f"item {index} has a field {taken[0]!r} already; rename it with a query"
            raise Failure(Code.SPLIT_FAILED, message)
        text, line = "" if row[field] is None else as_text(row[field]), 1
        pieces = splitter.chunks(text) if len(text.encode()) > room else [text]
        for part, piece in enumerate(pieces, 1):
            yield row | {field: piece, "part": part, "parts": len(pieces), "line": line}
            line += piece.count("\n")
