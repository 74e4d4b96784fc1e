"""Texts cut into pieces that end at natural breaks, and that lose and repeat nothing."""

from collections.abc import Container, Iterator
from typing import Any

from fanfold.codes import Code
from fanfold.errors import Failure
from fanfold.handles import Pages
from fanfold.usage import BYTES_PER_TOKEN
from fanfold.values import as_text, digest

PAGE_BREAK = "\f"
PAGED = (".pdf", ".pptx")
_ADDED = ("part", "parts", "line")


def split(
    rows: list[Any], field: str, tokens: int, single_pages: Container[str] = ()
) -> Iterator[dict[str, Any]]:
    """Each object again for each piece of its `field`. A text is an object with only that.

    `single_pages` holds the digests of texts that are one page, and so have no page break.
    """
    from semantic_text_splitter import TextSplitter

    room = tokens * BYTES_PER_TOKEN
    splitter = TextSplitter.from_callback(lambda text: len(text.encode()), room, trim=False)
    rows = [{field: row} if isinstance(row, str) else row for row in rows]
    paged = [isinstance(row, dict) and _has_pages(row, field, single_pages) for row in rows]
    unknown = {"page": None} if any(paged) else {}
    for index, row in enumerate(rows):
        if not (
            isinstance(row, dict) and isinstance(row.get(field, row), str | int | float | None)
        ):
            raise Failure(Code.SPLIT_FAILED, f"item {index} has no text in {field!r}")
        if taken := [name for name in _ADDED if name in row]:
            message = f"item {index} has a field {taken[0]!r} already; rename it with a query"
            raise Failure(Code.SPLIT_FAILED, message)
        text, line = "" if row[field] is None else as_text(row[field]), 1
        pieces = splitter.chunks(text) if len(text.encode()) > room else [text]
        page, start = 1, 1 + _leading_breaks(text)
        for part, piece in enumerate(pieces, 1):
            place: dict[str, Any] = {"part": part, "parts": len(pieces), "line": line}
            own = page + _leading_breaks(piece)
            if "page" not in row:
                place |= {"page": own} if paged[index] else unknown
            if paged[index] and len(pieces) > 1 and (file := Pages.named_by(row.get("file"))):
                first = file.first + own - start  # The row may itself be a piece.
                last = first + piece.strip().count(PAGE_BREAK)
                place["file"] = str(Pages(file.file, first, last))
            yield row | {field: piece} | place
            line, page = line + piece.count("\n"), page + piece.count(PAGE_BREAK)


def _leading_breaks(text: str) -> int:
    return text.count(PAGE_BREAK, 0, len(text) - len(text.lstrip()))


def _has_pages(row: dict[str, Any], field: str, single_pages: Container[str]) -> bool:
    if not isinstance(text := row.get(field), str):
        return False
    # Source code may have form feeds too, so a file's name decides if it is known.
    if isinstance(path := row.get("path"), str):
        return path.lower().endswith(PAGED)
    return PAGE_BREAK in text or (bool(single_pages) and digest(text) in single_pages)
