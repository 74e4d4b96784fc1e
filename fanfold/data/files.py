"""Users' plans and inputs, as JSON values."""

from collections.abc import Callable
from pathlib import Path, PurePath
from typing import Any

from fanfold import limits
from fanfold.data.csv_text import parse_csv
from fanfold.data.json_text import parse_json, parse_json_lines
from fanfold.data.syntax import Malformed
from fanfold.data.text import decode_text, read_bytes
from fanfold.data.yaml_text import parse_yaml
from fanfold.errors import Invalid, Problem
from fanfold.values import encode

_FORMATS: dict[str, tuple[Callable[[str], Any], int]] = {
    ".json": (parse_json, limits.INPUT_BYTES),
    ".jsonl": (parse_json_lines, limits.INPUT_BYTES),
    ".ndjson": (parse_json_lines, limits.INPUT_BYTES),
    ".csv": (parse_csv, limits.INPUT_BYTES),
    ".tsv": (parse_csv, limits.INPUT_BYTES),
    ".yaml": (parse_yaml, limits.YAML_BYTES),
    ".yml": (parse_yaml, limits.YAML_BYTES),
}


def read_data(path: Path | str) -> Any:
    """A plan or an input, in the format that the file's suffix names. Raises `Invalid`."""
    _, limit = _format(str(path))
    return parse_data(str(path), read_bytes(Path(path), str(path), limit))


def read_message(path: Path) -> bytes:
    """A queue's reader knows only JSON and text, so the other formats become JSON."""
    if path.suffix.lower() in _FORMATS.keys() - {".json"}:
        return encode(read_data(path))
    return read_bytes(path, str(path), limits.MESSAGE_BYTES)


def parse_data(name: str, content: bytes) -> Any:
    """As `read_data`, for an uploaded file."""
    parse, limit = _format(name)
    text = decode_text(name, content, limit)
    if not text.strip():
        raise Invalid(Problem("file_empty", name, "the file is empty"))
    try:
        return parse(text)
    except Malformed as error:
        raise Invalid(error.problem(name, text)) from None


def _format(name: str) -> tuple[Callable[[str], Any], int]:
    # A pipe, such as /dev/stdin, has no suffix.
    suffix = PurePath(name).suffix.lower() or ".json"
    if suffix not in _FORMATS:
        message = f"cannot read a {suffix} file; save it as one of {', '.join(_FORMATS)}"
        raise Invalid(Problem("file_type_unknown", name, message))
    return _FORMATS[suffix]
