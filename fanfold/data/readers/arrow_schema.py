"""The durations in a Parquet file, which has them as bare integers and their unit in a schema.

That schema is Arrow's, in FlatBuffers. Arrow's own library is far too large to add for one field.
"""

from collections.abc import Callable
from decimal import Decimal
from struct import unpack_from
from typing import Any, NamedTuple

from fanfold.data.readers.durations import duration

Reader = Callable[[Any], Any]

# These are the numbers of types and of fields in Arrow's Message.fbs and Schema.fbs.
_DURATION, _STRUCT, _LISTS = 18, 13, (12, 16, 21)
_MESSAGE_HEADER, _SCHEMA_FIELDS, _DURATION_UNIT = 2, 1, 0
_NAME, _TYPE_NUMBER, _TYPE, _CHILDREN = 0, 2, 3, 5
_MILLISECONDS = 1


class _Table(NamedTuple):
    buffer: bytes
    start: int

    def number(self, field: int, form: str, default: int) -> int:
        return self._read(form, at) if (at := self._place(field)) else default

    def table(self, field: int) -> "_Table":
        return _Table(self.buffer, self.follow(self._place(field)))

    def text(self, field: int) -> str:
        at = self.follow(self._place(field))
        return self.buffer[at + 4 : at + 4 + self._read("<I", at)].decode()

    def tables(self, field: int) -> list["_Table"]:
        if not (at := self._place(field)):
            return []
        at = self.follow(at)
        places = range(at + 4, at + 4 + 4 * self._read("<I", at), 4)
        return [_Table(self.buffer, self.follow(place)) for place in places]

    def follow(self, at: int) -> int:
        return at + self._read("<I", at)

    def _place(self, field: int) -> int:
        """Where the field is, or 0 if it is absent."""
        offsets, entry = self.start - self._read("<i", self.start), 4 + 2 * field
        offset = self._read("<H", offsets + entry) if entry < self._read("<H", offsets) else 0
        return offset and self.start + offset

    def _read(self, form: str, at: int) -> int:
        return int(unpack_from(form, self.buffer, at)[0])


def duration_readers(schema: bytes) -> dict[str, Reader]:
    """For each column with durations in it, a function that writes them as text."""
    buffer = schema.removeprefix(b"\xff" * 4)[4:]
    message = _Table(buffer, _Table(buffer, 0).follow(0))
    return _readers(message.table(_MESSAGE_HEADER).tables(_SCHEMA_FIELDS))


def _readers(fields: list[_Table]) -> dict[str, Reader]:
    return {field.text(_NAME): read for field in fields if (read := _reader(field))}


def _reader(field: _Table) -> Reader | None:
    kind = field.number(_TYPE_NUMBER, "<B", 0)
    if kind == _DURATION:
        digits = 3 * field.table(_TYPE).number(_DURATION_UNIT, "<h", _MILLISECONDS)
        return lambda n: duration(Decimal(n).scaleb(-digits)) if isinstance(n, int) else n
    inner = _readers(field.tables(_CHILDREN))
    if inner and kind == _STRUCT:
        return lambda row: row and row | {name: read(row[name]) for name, read in inner.items()}
    if inner and kind in _LISTS:
        [read] = inner.values()
        return lambda items: items and list(map(read, items))
    return None
