"""A folder's rows as a plan can use them, which depends on whether it sends files to a model."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from msgspec.structs import replace

from fanfold.errors import Invalid, Problem
from fanfold.handles import Handle, with_texts
from fanfold.inputs import FailedRow, InputRows, InputText, in_place
from fanfold.wording import listed


class FolderRows(InputRows):
    """A folder's rows as they were read. One that has no `file` never had one."""


class PdfText(InputText):
    """A lone PDF's text. A plan that sends files gets its `row` too."""

    row: dict[str, Any]


def as_texts(input: Any) -> Any:
    """No row has a `file`. Images are left out on purpose, and scanned pages are missing."""
    parts = (input, *input.values()) if isinstance(input, dict) else ()
    if images := [each for each in parts if _file_of(each) and not each.get("text")]:
        raise _no_text([each.get("path", "file") for each in images], "${input.file}")
    return _each_folder(input, _as_texts)


def as_files(input: Any) -> Any:
    """Every row has a `text`, which may be empty, and a `file`, which may be null."""
    if isinstance(input, PdfText):
        return input.row | {"text": str(input)}
    if isinstance(input := _with_text(input), dict):
        input = {name: _with_text(each) for name, each in input.items()}
    return _each_folder(input, _as_files)


def for_sending(input: Any, *, with_files: bool = False) -> Any:
    """As a message or an attachment. It also carries its files if it has no text at all."""
    try:
        texts = as_files(input) if with_files else as_texts(input)
    except Invalid:
        texts = as_files(input)
    has_files = any(map(_file_of, texts if isinstance(texts, InputRows) else [texts]))
    if not has_files:
        return texts
    inline = with_texts(texts, lambda text: text.as_url() if isinstance(text, Handle) else text)
    return InputRows(inline, texts.omissions) if isinstance(texts, InputRows) else inline


def _each_folder(input: Any, change: Callable[[InputRows], InputRows]) -> Any:
    def changed(rows: Any) -> Any:
        if not isinstance(rows, InputRows):
            return rows
        failed = (row.source for row in rows.omissions.failed)
        has_files = any(map(_file_of, rows)) or any(map(_file_of, failed))
        return change(rows) if has_files or isinstance(rows, FolderRows) else rows

    return {k: changed(v) for k, v in input.items()} if isinstance(input, dict) else changed(input)


def _file_of(row: Any) -> Handle | None:
    file = row.get("file") if isinstance(row, dict) else None
    return file if isinstance(file, Handle) else None


def _with_text(row: Any) -> Any:
    return {"text": ""} | row if _file_of(row) else row


def _as_texts(rows: InputRows) -> InputRows:
    def plain(row: Any) -> Any:
        if isinstance(row, FailedRow):
            return replace(row, source=plain(row.source))
        return {k: v for k, v in row.items() if k != "file"} if _file_of(row) else row

    def is_image(row: Any) -> bool:
        return bool(_file_of(row)) and "text" not in row

    kept = (plain(row) for row in in_place(rows, rows.omissions.failed) if not is_image(row))
    texts, images = _renumbered(kept, rows), [row["path"] for row in rows if is_image(row)]
    if not texts:
        raise _no_text([*images, *(row.message for row in rows.omissions.failed)], "${item.file}")
    left_out = texts.omissions.left_out | ({"images": images} if images else {})
    texts.omissions = replace(texts.omissions, left_out=left_out)
    return texts


def _as_files(rows: InputRows) -> InputRows:
    def seen() -> Iterator[Any]:
        for row in in_place(rows, rows.omissions.failed):
            if not isinstance(row, FailedRow):
                yield row | {"text": row.get("text", ""), "file": row.get("file")}
            elif not (file := _file_of(row.source)):
                yield row
            elif "pages" not in row.source:  # Otherwise the file has a row already.
                yield {"path": row.source["path"], "text": "", "file": file}

    return _renumbered(seen(), rows)


def _renumbered(mixed: Iterable[Any], before: InputRows) -> InputRows:
    rows, failed = [], []
    for index, row in enumerate(mixed):
        if isinstance(row, FailedRow):
            failed.append(replace(row, index=index))
        else:
            rows.append(row)
    return InputRows(rows, replace(before.omissions, failed=failed))


def _no_text(names: list[str], example: str) -> Invalid:
    message = f'has no text ({listed(names)}); send images and scans with files: ["{example}"]'
    return Invalid(Problem("file_empty", "input", message))
