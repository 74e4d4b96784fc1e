"""A form with a file, and the fields that say how to read it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from fastapi import HTTPException, Request
from starlette.datastructures import UploadFile

from fanfold import limits
from fanfold.data.files import first_row
from fanfold.data.readers.layout import parse_layout
from fanfold.service.http import bodies

MULTIPART = "multipart/form-data"
_TABLE_FIELDS = {
    "sheet": {"type": "string", "description": "A workbook's sheet."},
    "header_row": {"type": "string", "description": "N, or N,M: the rows with the names."},
    "no_header": {"type": "boolean", "description": "The table has no row of column names."},
    "last_row": {"type": "integer", "minimum": 1, "description": "Where the table ends."},
    "separator": {"type": "string", "description": "A character, or tab."},
    "encoding": {"type": "string", "description": "Of text that is not UTF-8, such as cp1252."},
}
_FILE = {"type": "string", "format": "binary", "description": "Becomes ${input}."}


class Upload(NamedTuple):
    name: str
    value: Any
    notes: list[str]
    """How it was read, and what was left out."""


def described(own: Mapping[str, Any], required: str) -> dict[str, Any]:
    """For OpenAPI: the content of a form that has its `own` fields too."""
    fields = {**own, "file": _FILE, **_TABLE_FIELDS}
    form = {"required": [required], "additionalProperties": False, "properties": fields}
    return {MULTIPART: {"schema": {"type": "object", **form}}}


def is_form(request: Request) -> bool:
    return request.headers.get("content-type", "").lower().startswith(MULTIPART)


async def read_form(request: Request, *own: str) -> tuple[dict[str, Any], Upload | None]:
    """Those of its `own` fields that the form has, and its file."""
    most = len(own) + len(_TABLE_FIELDS) + 1
    async with bodies.limited(request, limits.BODY_BYTES).form(
        max_files=1, max_fields=most
    ) as form:
        fields, files, options = dict[str, Any](), [], dict[str, Any]()
        for name, value in form.items():
            if name in own:
                fields[name] = value
            elif isinstance(value, UploadFile):
                files.append(value)
            elif name not in _TABLE_FIELDS:
                raise HTTPException(400, f"{name[:100]!r} is not a file; send it with a file name")
            elif value:  # A browser sends a field that was left empty, too.
                options[name] = value
        if not files:
            if options:
                raise HTTPException(400, f"there is no file for {', '.join(options)} to apply to")
            return fields, None
        name = files[0].filename or "file"
        reading = await bodies.upload(name, await files[0].read(), parse_layout(**options))
    notes = [f"its first row has {row}"] if (row := first_row(reading)) else []
    return fields, Upload(name, reading.value, notes + reading.notes)
