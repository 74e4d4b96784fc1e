"""The substitution of the app's settings into its files."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from fanfold.data.syntax import Location
from fanfold.errors import Problem
from fanfold.logs import conceal
from fanfold.specialists.folder.source import Source
from fanfold.specialists.models.providers import KEY_VARIABLES

KEYS = (
    *KEY_VARIABLES,
    "AZURE_CLIENT_SECRET",
    "FANFOLD_KEY",
    "FANFOLD_ADMIN_KEY",
    "AzureWebJobsStorage",
    "DURABLE_TASK_SCHEDULER_CONNECTION_STRING",
)

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_PLACEHOLDER = re.compile(rf"\$(\${_NAME})|%(%{_NAME}%)%|\$({_NAME})|%({_NAME})%")
_SECRET_NAME = re.compile(
    r"(^|_)(TOKEN|SECRET|PASSWORD|PASSWD|PAT|(API|ACCESS|PRIVATE|SECRET)_?KEY)$", re.IGNORECASE
)
_INNER_KEY = re.compile(
    r"(?:\b(?:AccountKey|SharedAccessKey|sig|Password)=|://[^\s/:@]*:(?=[^\s/@]+@))([^;&@\s]+)",
    re.IGNORECASE,
)
"""The key in a connection string, or the password in a URL."""
_READ_BY_MODELS = ("description", "response_example", "response_schema", "subagents", "workflows")

Unset = dict[Location, str]
"""Where a placeholder stayed as written, and the variable that it names."""


def conceal_keys(env: Mapping[str, str], more: Collection[str]) -> None:
    """Redact secrets, and the key inside each connection string: an error may quote it alone."""
    for name, value in env.items():
        if name in KEYS or name in more or _SECRET_NAME.search(name):
            conceal(value)
        for secret in _INNER_KEY.findall(value):
            conceal(secret)


def _fill(text: str, env: Mapping[str, str]) -> str:
    """Substitute in one pass, so that a value is never scanned for placeholders of its own."""
    return _PLACEHOLDER.sub(lambda m: m[1] or m[2] or env.get(m[3] or m[4], m[0]), text)


def _named(text: str) -> list[tuple[int, str]]:
    return [(m.start(), name) for m in _PLACEHOLDER.finditer(text) if (name := m[3] or m[4])]


def _leak(name: str, source: Source, env: Mapping[str, str], *, to_model: bool) -> str | None:
    """Why a variable must not be filled in. Our own keys are refused even where no model reads."""
    value, way_out = env.get(name, ""), f"remove it, or write $${name} for its name"
    for key in (*KEYS, *source.report.key_variables):
        secret = env.get(key, "")
        # Short stand-ins for a key, which local servers accept, occur in ordinary values.
        if name == key or (len(secret) >= 12 and secret in value):
            what = "is a key" if name == key else f"holds {key}"
            return f"{name} {what}, which no model may see; {way_out}"
    if to_model and value and (_SECRET_NAME.search(name) or _INNER_KEY.search(value)):
        return f"{name} looks like a secret, and a model would see it; {way_out}"
    return None


def substitute(source: Source, env: Mapping[str, str], *, may_hold_keys: bool = False) -> Unset:
    """Fill `$NAME` and `%NAME%` in a file's string values, and in its body outside code fences."""
    unset: Unset = {}

    def walk(value: Any, at: Location) -> Any:
        if isinstance(value, dict):
            return {key: walk(each, (*at, key)) for key, each in value.items()}
        if isinstance(value, list):
            return [walk(each, (*at, index)) for index, each in enumerate(value)]
        if not isinstance(value, str):
            return value
        for _, name in _named(value):
            to_model = at[0] in _READ_BY_MODELS
            if not may_hold_keys and (leak := _leak(name, source, env, to_model=to_model)):
                source.error("key_exposed", at, leak)
                return value  # Later messages may quote it.
            if may_hold_keys and re.search(r"KEY|TOKEN|SECRET|PASSWORD", name.upper()):
                conceal(env.get(name, ""))
            if name not in env:
                unset.setdefault(at, name)
        return _fill(value, env)

    source.data = walk(source.data, ())
    parts, line = source.body.split("```"), source.body_line
    for index, part in enumerate(parts):
        if index % 2 == 0:
            for offset, name in _named(part):
                place = "{}:{}".format(source.name, line + part.count("\n", 0, offset))
                if leak := _leak(name, source, env, to_model=True):
                    source.refuse(Problem("key_exposed", place, leak))
                elif name not in env and name.isupper() and len(name) > 2:
                    message = f"{name} is not set, so the instructions keep the placeholder"
                    source.report.notices.append(Problem("setting_absent", place, message))
            parts[index] = _fill(part, env)
        line += part.count("\n")
    source.body = "```".join(parts)
    return unset


def absent(source: Source, unset: Unset, *under: str) -> list[Problem]:
    """The settings that the values under a key need, and this machine lacks."""
    return [
        source.problem("setting_absent", at, f"set {name} in the environment or in .env")
        for at, name in unset.items()
        if at[: len(under)] == under
    ]
