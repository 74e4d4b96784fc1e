"""A query's rows as JSON. What JSON has no exact value for becomes text.

DuckDB's Python client would round nanoseconds, take a month for 30 days and give an infinite date
as the year 9999. So values of such types are fetched as DuckDB's own text.
"""

import json
import math
import re
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from itertools import count
from typing import Any, NamedTuple

from duckdb import DuckDBPyConnection

from fanfold import limits
from fanfold.data.json_text import fraction
from fanfold.data.queries.columns import DOUBLE_BITS, quoted
from fanfold.data.queries.messages import Refusal, Refused
from fanfold.values import as_text, encode, too_deep

CELLS_AT_ONCE = 20_000
INTEGER_DIGITS = 4_000
"""Python reads no integer of over 4,300 digits."""

_LISTS = ("list", "array")
_CLOCK = re.compile(r"(?:(\d{4}-\d\d-\d\d) )?(\d\d:\d\d:\d\d)(\.\d+)?([-+]\d\d(?::\d\d)*)?")
_INTERVAL = re.compile(
    r"(?:(\S+) years? ?)?(?:(\S+) months? ?)?(?:(\S+) days? ?)?(?:(-?)(\d+):(\d+):(\S+))?"
)


class _Fetch(NamedTuple):
    sql: str
    read: Callable[[Any], Any] | None = None
    """From what is fetched, unless that is NULL, to a JSON value."""

    def __call__(self, value: Any) -> Any:
        return value if value is None or not self.read else self.read(value)


def unique(names: Sequence[str]) -> list[str]:
    """A second `id` is `id_1`, as it is in a subquery."""
    taken, found = {name.lower() for name in names}, dict[str, None]()
    for name in names:
        if name in found:
            name = next(new for n in count(1) if (new := f"{name}_{n}").lower() not in taken)
            taken.add(name.lower())
        found[name] = None
    return list(found)


def rows(database: DuckDBPyConnection, sql: str, columns: dict[str, Any]) -> bytearray:
    """`columns` has the name and the type of each of the SQL's own."""
    fetches = [_fetch(f"#{n}", type) for n, type in enumerate(columns.values(), 1)]
    read = _reader(dict(zip(columns, fetches, strict=True)))
    database.execute(f"SELECT {', '.join(each.sql for each in fetches)} FROM query(?)", [sql])
    body = bytearray()
    while chunk := database.fetchmany(CELLS_AT_ONCE // len(columns) + 1):
        for cells in chunk:
            body += b"," + encode(read(dict(zip(columns, cells, strict=True))))
        if len(body) > limits.TABLE_BYTES:
            message = f"the query's rows are over {limits.TABLE_BYTES // limits.MB} MB"
            raise Refused(Refusal("size", message))
    body[:1] = b"["
    body += b"]"
    return body


def _fetch(value: str, type: Any) -> _Fetch:
    """How to fetch a `value`, which is an expression of this type."""
    if str(type) == "JSON" or type.id == "variant":
        return _Fetch(f"{value}::JSON", _json)
    if type.id in ("varchar", "boolean", "blob", "null") or _is_integer(type):
        return _Fetch(value)
    if type.id in ("float", "double"):
        return _Fetch(value, _float)
    if type.id in _LISTS:
        return _list(value, type.children[0][1])
    if type.id in ("struct", "tuple"):
        return _struct(value, type)
    if type.id == "map":
        return _map(value, type)
    if type.id == "union":
        return _union(value, type)
    return _Fetch(f"{value}::VARCHAR", _iso if type.id.startswith("time") else _TEXTS.get(type.id))


def _list(value: str, element: Any) -> _Fetch:
    fetch = _fetch("x", element)
    sql = value if fetch.sql == "x" else f"list_transform({value}, lambda x: {fetch.sql})"
    return _Fetch(sql, (lambda values: [fetch(each) for each in values]) if fetch.read else None)


def _struct(value: str, type: Any) -> _Fetch:
    """A struct without names is an array."""
    names = [name for name, _ in type.children]
    parts = [f"struct_extract_at({value}, {n})" for n in range(1, len(names) + 1)]
    fetches = [_fetch(each, child) for each, (_, child) in zip(parts, type.children, strict=True)]
    is_unchanged = [each.sql for each in fetches] == parts
    if type.id == "tuple":
        sql = value if is_unchanged else _row(value, fetches)
        return _Fetch(sql, lambda cells: [f(each) for f, each in zip(fetches, cells, strict=True)])
    fields = dict(zip(names, fetches, strict=True))
    pairs = ", ".join(f"{quoted(name)} := {each.sql}" for name, each in fields.items())
    sql = value if is_unchanged else f"CASE WHEN {value} IS NOT NULL THEN struct_pack({pairs}) END"
    return _Fetch(sql, _reader(fields) if any(each.read for each in fetches) else None)


def _reader(fields: dict[str, _Fetch]) -> Callable[[dict[str, Any]], dict[str, Any]]:
    """It changes only the fields that need it, since most are JSON values as they are."""
    readers = [(name, fetch.read) for name, fetch in fields.items() if fetch.read]

    def read(values: dict[str, Any]) -> dict[str, Any]:
        for name, read_field in readers:
            if values[name] is not None:
                values[name] = read_field(values[name])
        return values

    return read


def _map(value: str, type: Any) -> _Fetch:
    """An object, unless two keys could have the same text, as 1 and '1' do in a variant."""
    (_, keys), (_, values) = type.children
    key, item = _fetch("(x).key", keys), _fetch("(x).value", values)
    sql = f"list_transform(map_entries({value}), lambda x: row({key.sql}, {item.sql}))"
    if keys.id in ("variant", "union") or str(keys) == "JSON":
        return _Fetch(sql, lambda pairs: [{"key": key(k), "value": item(v)} for k, v in pairs])
    return _Fetch(sql, lambda pairs: {as_text(key(k)): item(v) for k, v in pairs})


def _union(value: str, type: Any) -> _Fetch:
    """The value of whichever member it has. The first child of its type is the tag."""
    members = [(name.replace("'", "''"), child) for name, child in type.children[1:]]
    fetches = [_fetch(f"union_extract({value}, '{name}')", child) for name, child in members]

    def read(values: Any) -> Any:
        pairs = zip(fetches, values, strict=True)
        return next((fetch(each) for fetch, each in pairs if each is not None), None)

    return _Fetch(_row(value, fetches), read)


def _row(value: str, fetches: list[_Fetch]) -> str:
    return f"CASE WHEN {value} IS NOT NULL THEN row({', '.join(each.sql for each in fetches)}) END"


def _float(number: float) -> float | str:
    return number if math.isfinite(number) else json.dumps(number)


def _integer(digits: str) -> int | str:
    return int(digits) if len(digits) <= INTEGER_DIGITS else digits


def _decimal(digits: str) -> int | float | str:
    whole, point, places = digits.partition(".")
    if not point or (not places.strip("0") and abs(float(digits)) >= 2**DOUBLE_BITS):
        return int(whole)
    return fraction(digits)


def _json(text: str) -> Any:
    value = _decoder.decode(text)
    if isinstance(value, dict | list) and too_deep(value):
        raise RecursionError
    return value


def _iso(text: str) -> str:
    """What ISO 8601 cannot say, such as `infinity`, stays as DuckDB writes it."""
    if not (match := _CLOCK.fullmatch(text)):
        return text
    day, time, places, zone = match.groups("")
    zone = "Z" if zone == "+00" else zone and zone.ljust(4, ":").ljust(6, "0")
    return (day and f"{day}T") + time + (places and places.ljust(7, "0")) + zone


def _duration(text: str) -> str:
    """ISO 8601. A month is no number of days, and each part has a sign of its own."""
    match = _INTERVAL.fullmatch(text)
    assert match
    years, months, days, minus, hours, minutes, rest = match.groups("0")
    seconds = (int(hours) * 3600 + int(minutes) * 60 + Decimal(rest)) * (-1 if minus == "-" else 1)
    parts = [Decimal(years), Decimal(months), Decimal(days), seconds]
    sign = -1 if min(parts) < 0 and max(parts) <= 0 else 1
    forms = ("{:f}Y", "{:f}M", "{:f}D", "T{:f}S")
    written = (form.format(sign * part) for form, part in zip(forms, parts, strict=True) if part)
    return ("-P" if sign < 0 else "P") + ("".join(written) or "0D")


_TEXTS: dict[str, Callable[[str], Any]] = {
    "bignum": _integer,
    "decimal": _decimal,
    "interval": _duration,
}
_decoder = json.JSONDecoder(parse_float=fraction, parse_int=_integer, parse_constant=str)


def schema(fields: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """The JSON Schema of an object whose fields have these types."""
    return {"properties": {name: _schema(type) for name, type in fields}}


def _schema(type: Any) -> dict[str, Any]:
    if type.id == "struct":
        return schema(type.children)
    if type.id in _LISTS:
        return {"items": _schema(type.children[0][1])}
    if _is_integer(type) or type.id == "bignum":
        return {"type": "integer"}
    if type.id in ("float", "double", "decimal"):
        return {"type": "number"}
    if type.id == "boolean":
        return {"type": "boolean"}
    is_text = type.id.startswith(("varchar", "date", "time")) and str(type) != "JSON"
    return {"type": "string"} if is_text else {}


def _is_integer(type: Any) -> bool:
    return bool(type.id.endswith(("int", "integer")))
