"""What every reader gives back, and how it refuses a file."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from fanfold import limits
from fanfold.values import decode, encode


class Layout(Struct, frozen=True, omit_defaults=True):
    """What a file cannot show by itself, as its user has declared it."""

    sheet: str | None = None
    header_row: tuple[int, int] | None = None
    """The header's first and last row, which are the same if it has only one."""
    no_header: bool = False
    last_row: int | None = None
    separator: str | None = None
    encoding: str | None = None
    parts: bool = False
    """Whether the files of a folder or a glob are the parts of one table."""


class Reading(Struct):
    value: Any
    notes: list[str] = []
    """What the file or the folder holds and the value does not, or holds in another form."""
    is_table: bool = False
    unless_sent: list[str] = []
    """The notes that do not hold for a plan that sends `files`."""


class Unreadable(Exception):
    """A reader does not know its file's name, so its caller makes the `Problem`."""

    def __init__(self, message: str, code: str = "file_malformed") -> None:
        super().__init__(message)
        self.code = code


def too_large() -> Unreadable:
    message = f"too large once it is JSON; the limit is {limits.INPUT_BYTES // limits.MB} MB"
    return Unreadable(f"{message}, so run it in parts", "file_too_large")


def collect(items: Iterable[Any]) -> list[Any]:
    """The items, held as JSON until all are known to fit: objects take ten times the memory."""
    body = bytearray(b"[")
    for item in items:
        body += encode(item)
        body += b","
        if len(body) > limits.INPUT_BYTES:
            raise too_large()
    collected: list[Any] = decode(body.removesuffix(b",") + b"]")
    return collected
