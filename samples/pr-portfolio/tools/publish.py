"""The report: rendered from data, so that no model writes HTML, and written over the last one."""

from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import jinja2
from _news import News, news_since
from _reasons import reason_for
from _reports import read_report, write_report
from _request import Request
from pydantic import BaseModel, Field

from fanfold import current_workflow_task_context, workflow_tool

# In the order of the page: what needs action comes first.
GROUPS = {
    "failing": "Failing checks",
    "conflicts": "Merge conflicts",
    "changes_requested": "Changes requested",
    "needs_review": "Waiting for review",
    "unknown": "Checks or conflicts unknown",
    "ready": "Ready to merge",
    "running": "Checks running",
    "draft": "Drafts",
    "closed": "Closed",
}
AT_REST = ("running", "draft", "closed")

_pages = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
)


class Source(BaseModel):
    index: int
    ref: str


class Report(BaseModel):
    request: Request
    pull_requests: list[dict[str, Any]]
    reviews: list[dict[str, Any]] = Field(description="The whole result of the analysts' map.")
    sources: list[Source] = Field(description="Of that map: SELECT index, source.ref")
    digest: dict[str, Any]


@workflow_tool
async def publish_report(args: Report) -> dict[str, Any]:
    """Write the HTML report to the request's destination, replacing what is there."""
    # A plan may sort or filter the list before it is reviewed, so reviews are matched by ref.
    answers = {each.ref: args.reviews[each.index]["result"]["data"] for each in args.sources}
    codes = _failure_codes(args)
    reviewed, missing = [], []
    for pull in args.pull_requests:
        if pull["ref"] in answers:
            reviewed.append(answers[pull["ref"]] | pull | {"idle_days": _idle_days(pull)})
        else:
            code = codes.get(pull["ref"], "not_reviewed")
            missing.append(pull | {"code": code, "reason": reason_for(code)})
    name = args.request.destination
    news = await news_since(await read_report(name))
    location = await write_report(name, _render(args, reviewed, missing, news).encode())
    return {"location": location, "reviewed": len(reviewed), "not_reviewed": len(missing)}


def _failure_codes(report: Report) -> dict[str, str]:
    """A query sees no failed item, so its ref is known only if the list was reviewed in order."""
    refs = [pull["ref"] for pull in report.pull_requests]
    if len(refs) != len(report.reviews) or any(refs[s.index] != s.ref for s in report.sources):
        return {}
    return {
        ref: (entry["result"] or {}).get("error_code", "skipped")
        for ref, entry in zip(refs, report.reviews, strict=True)
        if entry["status"] != "completed"
    }


def _idle_days(pull: dict[str, Any]) -> int | None:
    """The days are unknown if GitHub refused the pull request when the list was made."""
    return pull["updated"] and (datetime.now(UTC) - datetime.fromisoformat(pull["updated"])).days


def _render(
    report: Report, reviewed: list[dict[str, Any]], missing: list[dict[str, Any]], news: News | None
) -> str:
    by_status: dict[str, list[dict[str, Any]]] = {status: [] for status in GROUPS}
    for pull in sorted(reviewed, key=lambda pull: -(pull["idle_days"] or 0)):
        by_status[pull["status"]].append(pull)
    by_ref = {pull["ref"]: pull for pull in reviewed}
    chosen = [each for each in report.digest["priorities"] if each["ref"] in by_ref]
    actionable = [pull for pull in reviewed if pull["status"] not in AT_REST]
    return _pages.get_template("report.html").render(
        title=report.request.title,
        total=len(report.pull_requests),
        actionable=len(actionable),
        summary=report.digest["summary"],
        priorities=[by_ref[each["ref"]] | {"why": each["why"]} for each in chosen],
        owners=Counter(pull["owner"] for pull in actionable if pull["owner"]).most_common(),
        groups={status: pulls for status, pulls in by_status.items() if pulls},
        labels=GROUPS,
        missing=missing,
        news=news,
        written=datetime.now(UTC),
        run=current_workflow_task_context(),
    )
