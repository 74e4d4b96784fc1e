"""A user's file as text, within a limit."""

import codecs
from pathlib import Path

from fanfold import limits
from fanfold.errors import Invalid, Problem


def read_text(path: Path, name: str, limit: int) -> str:
    return decode_text(name, read_bytes(path, name, limit), limit)


def read_bytes(path: Path, name: str, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(limit + 1)
    except OSError as error:
        raise Invalid(Problem("file_unreadable", name, error.strerror or str(error))) from None


def check_size(name: str, content: bytes, limit: int) -> None:
    if len(content) > limit:
        raise Invalid(Problem("file_too_large", name, f"the limit is {limit // limits.MB} MB"))


def decode_text(name: str, content: bytes, limit: int, encoding: str | None = None) -> str:
    """Text is UTF-8, unless its user or its byte order mark says otherwise."""
    check_size(name, content, limit)
    is_marked = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    encoding = encoding or ("UTF-16" if is_marked else "UTF-8")
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        message = f"this is not {encoding} text; save the file as UTF-8"
        if name.lower().endswith(".csv"):
            message += ' (in Excel, as "CSV UTF-8")'
        raise Invalid(Problem("file_not_utf8", f"{name}:{line}", message)) from None
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
