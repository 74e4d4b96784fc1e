"""Handles: the texts that stand in a row for an image or a PDF. None is a path.

A handle that was just read also knows where its bytes are, so that a run can store them.
"""

import re
from base64 import b64decode, b64encode
from collections.abc import Callable
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Any, NamedTuple, Self

from fanfold import limits
from fanfold.errors import Invalid, Problem

IMAGES = (".png", ".jpg", ".jpeg", ".webp", ".gif", ".tif", ".tiff", ".bmp")

_HANDLE = re.compile(r"((?:image|pdf):[0-9a-f]{32})(?:#([1-9]\d{0,6})-([1-9]\d{0,6}))?")
_DATA_URL = re.compile(r"data:(?:(image)/[\w.+-]+|application/(pdf));base64,")


class Handle(str):
    origin: Path | bytes

    @classmethod
    def of(cls, kind: str, origin: Path | bytes) -> Self:
        if isinstance(origin, bytes):
            hashed = sha256(origin)
        else:
            with origin.open("rb") as file:
                hashed = file_digest(file, sha256)
        handle = cls(f"{kind}:{hashed.hexdigest()[:32]}")
        handle.origin = origin
        return handle

    def read(self) -> bytes:
        """Raises Invalid if the file is too large, or is no longer what it was."""
        place, content = "input", self.origin
        if isinstance(content, Path):
            place = str(content)
            try:
                with content.open("rb") as file:
                    content = file.read(limits.INPUT_BYTES + 1)
            except OSError as error:
                raise Invalid(Problem("file_unreadable", place, str(error.strerror))) from None
        if len(content) > limits.INPUT_BYTES:
            message = f"the limit is {limits.INPUT_BYTES // limits.MB} MB"
            raise Invalid(Problem("file_too_large", place, message))
        if Handle.of(self.partition(":")[0], content) != self:
            raise Invalid(Problem("file_unreadable", place, "has changed; read it again"))
        return content

    def as_url(self) -> str:
        """The form in which a file travels inside JSON."""
        kind = "application/pdf" if self.startswith("pdf") else "image/unknown"
        return f"data:{kind};base64,{b64encode(self.read()).decode()}"


class Pages(NamedTuple):
    """What a handle names: a file, or some of its pages."""

    file: str
    first: int = 1
    last: int | None = None

    @classmethod
    def named_by(cls, value: Any) -> Self | None:
        if not (isinstance(value, str) and (found := _HANDLE.fullmatch(value))):
            return None
        return cls(found[1], int(found[2]), int(found[3])) if found[2] else cls(found[1])

    def __str__(self) -> str:
        return f"{self.file}#{self.first}-{self.last}" if self.last else self.file


def with_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {name: with_texts(each, change) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [with_texts(each, change) for each in value]
    return change(value) if isinstance(value, str) else value


def take_handles(value: Any) -> tuple[Any, set[Handle]]:
    """A copy with a handle in place of each `data:` URL, and all the handles in that."""
    found: set[Handle] = set()

    def taken(text: str) -> str:
        if url := _DATA_URL.match(text):
            try:
                text = Handle.of(url[1] or url[2], b64decode(text[url.end() :]))
            except ValueError:
                message = f"{text[:60]!r} is not valid base64"
                raise Invalid(Problem("input_invalid", "input", message)) from None
        if isinstance(text, Handle):
            found.add(text)
        return text

    return with_texts(value, taken), found


def files_named(value: Any) -> set[str]:
    """The files whose handles stand anywhere in a stored value."""
    texts: set[str] = set()

    def seen(text: str) -> str:
        texts.add(text)
        return text

    with_texts(value, seen)
    return {pages.file for pages in map(Pages.named_by, texts) if pages}
