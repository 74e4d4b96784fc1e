"""The app's settings. `fanfold status` reads them, so pydantic and YAML stay out of this file."""

import io
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from dotenv.parser import parse_stream
from dotenv.variables import parse_variables

from fanfold import limits
from fanfold.data.json_text import parse_json, without_comments
from fanfold.data.syntax import Malformed
from fanfold.data.text import read_text
from fanfold.errors import Invalid, Problem
from fanfold.specialists.folder.report import Report

if TYPE_CHECKING:
    from fanfold.specialists.folder.source import Source

_exported: dict[str, str] = {}


def read_settings(report: Report, real: Mapping[str, str]) -> dict[str, str]:
    """The real environment over `.env` over `local.settings.json`."""
    settings = _local_settings(report)
    return settings | _dotenv(report, settings, real) | dict(real)


def real_environment() -> dict[str, str]:
    """`os.environ` without what `export` added, which would outrank the next app's settings."""
    return {name: value for name, value in os.environ.items() if _exported.get(name) != value}


def export(settings: Mapping[str, str], real: Mapping[str, str]) -> None:
    """Add the settings to `os.environ`, which users' tools and Azure's libraries read."""
    for name in settings.keys() - real.keys():
        os.environ[name] = _exported[name] = settings[name]


def _usable(name: str, value: str) -> bool:
    return bool(name) and "=" not in name and "\0" not in name + value


def _local_settings(report: Report) -> dict[str, str]:
    if not (path := report.find(report.root, "local.settings.json")):
        return {}
    try:
        data = parse_json(without_comments(read_text(path, path.name, limits.APP_FILE_BYTES)))
    except (Invalid, Malformed):
        data = []
    if not isinstance(data, dict):
        data = _source(report, path).data
    sections = {key.lower(): key for key in data}
    if data.get(key := sections.get("isencrypted", "")) is True:
        message = "run `func settings decrypt` first"
        _source(report, path).error("settings_encrypted", (key,), message)
        return {}
    values = data.get(key := sections.get("values", "")) or {}
    if not isinstance(values, dict):
        _source(report, path).error("value_invalid", (key,), "expected names and their values")
        return {}
    settings = {}
    for name, value in values.items():
        text = value if isinstance(value, str) else json.dumps(value)
        if isinstance(value, dict | list) or not _usable(name, text):
            message = "expected a name and its text"
            _source(report, path).error("value_invalid", (key, name), message)
        elif value is not None:
            settings[name] = text
    return settings


def _source(report: Report, path: Path) -> "Source":
    """Reports a file that cannot be parsed, and knows the line of a key."""
    from fanfold.specialists.folder.source import Source

    return Source(report, path)


def _dotenv(report: Report, below: Mapping[str, str], real: Mapping[str, str]) -> dict[str, str]:
    # `dotenv_values` would pass over a bad line, and fill ${NAME} from os.environ, not from `real`.
    settings: dict[str, str] = {}
    if not (path := report.root / ".env").is_file():  # A folder of that name is a virtualenv.
        return settings
    try:
        text = read_text(path, ".env", limits.APP_FILE_BYTES)
    except Invalid as error:
        report.problems.extend(error.problems)
        return settings
    for name, value, (written, line), broken in parse_stream(io.StringIO(text)):
        if broken or (name and not _usable(name, value or "")):
            line += written.removesuffix(written.lstrip()).count("\n")
            report.problems.append(Problem("file_malformed", f".env:{line}", "write NAME=value"))
        elif name and value is not None:
            known = {**below, **settings, **real}
            settings[name] = "".join(part.resolve(known) for part in parse_variables(value))
    return settings
