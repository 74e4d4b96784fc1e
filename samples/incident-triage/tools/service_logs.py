"""Reads `logs/SERVICE.log`. To use your own log store, replace `list_services` and `_lines`."""

import re
from collections import defaultdict
from datetime import datetime
from pathlib import Path

from pydantic import BaseModel, Field

from fanfold import WorkflowTerminalError, tool, workflow_tool

LOGS = Path(__file__).parent.parent / "logs"
PAGE = 200
TIME = r"\d{4}-\d\d-\d\dT[\d:.,]+(?:Z|[+-][\d:]+)"
LINE = re.compile(rf"(?P<time>{TIME}) +(?P<level>[A-Z]+) +req=(?P<request_id>\S+) (?P<message>.*)")


class Finding(BaseModel):
    service: str = Field(description="In a query of the analysts' map, this is `source`.")
    finding: str
    request_ids: list[str]


class Findings(BaseModel):
    services: list[str]
    findings: list[Finding]


@workflow_tool(read_only=True)
def list_services(_: dict) -> list[str]:
    """The names of the services that have a log."""
    return sorted(path.stem for path in LOGS.glob("*.log"))


def _lines(service: str) -> list[str]:
    # The name comes from a model, so it is looked up, never made into a path.
    paths = {path.stem: path for path in LOGS.glob("*.log")}
    if service not in paths:
        raise WorkflowTerminalError("service_unknown", f"there is no log for {service!r}")
    return paths[service].read_text(encoding="utf-8-sig", errors="replace").splitlines()


@tool(read_only=True)
def read_log(service: str, start: int = 0) -> dict:
    """A page of a service's log, from line `start`. `next` is where the following page starts."""
    lines, stop = _lines(service), start + PAGE
    return {"lines": lines[start:stop], "next": stop if stop < len(lines) else None}


@workflow_tool(read_only=True)
def correlate(given: Findings) -> dict:
    """Follow the requests that the analysts picked out through every service's log."""
    findings = {each.service: each.finding for each in given.findings}
    suspects = {id for each in given.findings for id in each.request_ids}
    not_analyzed = [service for service in given.services if service not in findings]

    # The events come from the logs themselves, so no model retypes a time or a message.
    events = []
    for service in findings:
        unread = 0
        for line in _lines(service):
            if match := LINE.fullmatch(line):
                if match["request_id"] in suspects:
                    events.append({"service": service, **match.groupdict()})
            elif suspects.intersection(re.findall(r"[\w-]+", line)):
                unread += 1
        if unread:
            not_analyzed.append(f"{service}: lines in another format ({unread})")

    requests = defaultdict(list)
    for event in sorted(events, key=_time):
        requests[event.pop("request_id")].append(event)
    return {
        "findings": findings,
        "not_analyzed": not_analyzed,
        "requests": [{"request_id": id, "events": each} for id, each in requests.items()],
    }


def _time(event: dict) -> datetime:
    """Times do not sort as text, because services log in different zones and precisions."""
    return datetime.fromisoformat(event["time"])
