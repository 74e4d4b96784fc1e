"""`mcp.json`: the MCP servers that agents may use."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field

from fanfold.errors import Problem
from fanfold.specialists.catalog import McpServer
from fanfold.specialists.folder.environment import Unset, absent, substitute
from fanfold.specialists.folder.keys import Keys, Text
from fanfold.specialists.folder.report import Report
from fanfold.specialists.folder.source import Source

_Transport = Annotated[
    Literal["http", "streamable-http", "stdio", "local", ""],
    BeforeValidator(lambda written: str(written).strip().lower()),
]


class _AuthKeys(Keys):
    type: Literal["azure_identity"] = "azure_identity"
    scope: Text
    client_id: str | None = None


class _ServerKeys(Keys):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    type: _Transport = ""
    description: str = ""
    url: str | None = None
    headers: dict[str, str] = Field(default_factory=dict)
    auth: _AuthKeys | None = None
    command: Text | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = Field(default_factory=dict)
    tools: tuple[Text, ...] = ("*",)
    # The Azure runtime's samples set these, though it no longer reads them.
    load_prompts: bool = False
    load_tools: bool = True


class _FileKeys(Keys):
    servers: dict[str, Any] = Field(default_factory=dict)
    inputs: Any = None
    """VS Code prompts for these. Fanfold cannot."""


@dataclass(frozen=True, slots=True)
class ServerEntry:
    server: McpServer
    lacks: tuple[Problem, ...] = ()


def load_servers(report: Report, env: Mapping[str, str]) -> dict[str, ServerEntry] | None:
    """None if the file is too broken to say which servers it names."""
    if not (report.is_app and (path := report.find(report.root, "mcp.json"))):
        return {}
    source = Source(report, path)
    source.data.pop("$schema", None)
    unset = substitute(source, env, may_hold_keys=True)
    keys = source.check(_FileKeys)
    if not keys or (source.damaged and not keys.servers):
        return None
    return {name: _entry(source, name, unset) for name in keys.servers}


def _entry(source: Source, name: str, unset: Unset) -> ServerEntry:
    at = ("servers", name)
    reported = len(source.report.problems)
    keys = source.check(_ServerKeys, at)
    if not keys or len(source.report.problems) > reported:
        return ServerEntry(McpServer(name))
    # An unset client id means the default identity. A shell script or a URL's escapes may well
    # hold something that only looks like a placeholder.
    client_id = None if (*at, "auth", "client_id") in unset else keys.auth and keys.auth.client_id
    needed = {
        place: variable
        for place, variable in unset.items()
        if place[2:3] not in (("args",), ("description",))
        and place[-1] != "client_id"
        and not re.fullmatch(r"[0-9A-Fa-f]{2}", variable)
    }
    lacks = absent(source, needed, *at)
    remote = keys.url is not None
    misplaced = {"args", "env"} if remote else {"headers", "auth"}
    if remote == (keys.command is not None):
        source.error("value_invalid", at, "give either `url`, for HTTP, or `command`, for stdio")
    elif keys.type and remote != keys.type.endswith("http"):
        source.error("value_invalid", (*at, "type"), f"should be {'http' if remote else 'stdio'}")
    elif stray := sorted(key for key in misplaced if getattr(keys, key)):
        source.error("value_invalid", (*at, stray[0]), f"needs `{'command' if remote else 'url'}`")
    elif keys.url is not None and (*at, "url") not in needed:
        # Never quote the URL: it may hold a key.
        if not keys.url.strip():
            lacks.append(source.problem("setting_absent", (*at, "url"), "the URL is empty"))
        elif not re.fullmatch(r"https?://[^\s/]\S*", keys.url.strip(), re.IGNORECASE):
            source.error("value_invalid", (*at, "url"), "expected an http:// or https:// URL")
    if keys.load_prompts:
        source.notice("key_ignored", (*at, "load_prompts"), "only a server's tools are offered")
    for key in ("url", "headers", "env", "args"):
        if re.search(r"\$\{(env|input):", str(getattr(keys, key))):
            message = "${env:...} and ${input:...} are VS Code's; write $NAME and set NAME"
            lacks.append(source.problem("setting_absent", (*at, key), message))
    tools = keys.tools if keys.load_tools else ()
    server = McpServer(
        name,
        url=keys.url and keys.url.strip(),
        headers=keys.headers,
        scope=keys.auth.scope if keys.auth else None,
        client_id=client_id or None,
        command=keys.command,
        args=keys.args,
        env=keys.env,
        tools=None if "*" in tools else tools,
    )
    return ServerEntry(server, tuple(lacks))
