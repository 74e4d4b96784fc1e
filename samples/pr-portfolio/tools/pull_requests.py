"""Reading pull requests: the list for the plan, and one in depth for an analyst."""

import time
from typing import Any

from _github import github
from _request import Ref, Request
from pydantic import BaseModel, Field

from fanfold import WorkflowTerminalError, tool, workflow_tool

EXCERPT = 1_000
PASSED = ("success", "neutral", "skipped")
VERDICTS = ("APPROVED", "CHANGES_REQUESTED", "DISMISSED")
MERGEABLE_WAITS = (0.5, 1, 2, 4)
"""Seconds between requests while GitHub works out whether a pull request has conflicts."""


class Search(BaseModel):
    request: Request


class Lookup(BaseModel):
    ref: Ref = Field(description="OWNER/REPO#NUMBER")


@workflow_tool(read_only=True)
def find_pull_requests(args: Search) -> list[dict[str, Any]]:
    """List the request's pull requests, each as {ref, title, author, url, updated}."""
    found = {}
    for repository in args.request.repositories:
        for pull in github().each(f"/repos/{repository}/pulls"):
            ref = f"{repository}#{pull['number']}"
            found[ref.lower()] = _outline(ref, pull)
    for ref in args.request.pull_requests:
        if ref.lower() not in found:
            try:
                found[ref.lower()] = _outline(ref, github().get(_path(ref)))
            except WorkflowTerminalError:
                # Its analyst meets the same refusal, and the report names it as not reviewed.
                found[ref.lower()] = {"ref": ref, "updated": None}
    return list(found.values())


@tool(read_only=True)
def get_pull_request(args: Lookup) -> dict[str, Any]:
    """Read one pull request, with its standing reviews and its checks."""
    pull = _with_mergeable(args.ref)
    commit = f"/repos/{args.ref.partition('#')[0]}/commits/{pull['head']['sha']}"
    asked = [_login(user) for user in pull.get("requested_reviewers") or ()]
    asked += [team["slug"] for team in pull.get("requested_teams") or ()]
    # Nothing here changes with time alone, so the review of an unchanged pull request is reused.
    return {
        "title": pull["title"],
        "author": _login(pull["user"]),
        "description": (pull["body"] or "")[:EXCERPT],
        "state": "merged" if pull["merged"] else pull["state"],
        "draft": pull.get("draft", False),
        "mergeable": "unknown" if pull["mergeable"] is None else pull["mergeable"],
        "changed_lines": pull["additions"] + pull["deletions"],
        "requested_reviewers": asked,
        "reviews": _standing_reviews(args.ref),
        "checks": _checks(commit),
    }


def _with_mergeable(ref: str) -> dict[str, Any]:
    """The first request may only start the job that fills `mergeable` in, so this asks again."""
    pull: dict[str, Any] = github().get(_path(ref))
    for seconds in MERGEABLE_WAITS:
        if pull["mergeable"] is not None or pull["state"] != "open":
            break
        time.sleep(seconds)
        pull = github().get(_path(ref))
    return pull


def _path(ref: str) -> str:
    repository, _, number = ref.partition("#")
    return f"/repos/{repository}/pulls/{number}"


def _login(user: dict[str, Any] | None) -> str:
    return user["login"] if user else "ghost"


def _outline(ref: str, pull: dict[str, Any]) -> dict[str, Any]:
    return {
        "ref": ref,
        "title": pull["title"],
        "author": _login(pull["user"]),
        "url": pull["html_url"],
        "updated": pull["updated_at"],
    }


def _standing_reviews(ref: str) -> list[dict[str, str]]:
    """Each reviewer's last verdict. Reviews come oldest first, and a comment changes none."""
    reviews = github().each(f"{_path(ref)}/reviews")
    last = {_login(each["user"]): each for each in reviews if each["state"] in VERDICTS}
    return [
        {"reviewer": login, "state": each["state"], "comment": (each["body"] or "")[:EXCERPT]}
        for login, each in last.items()
        if each["state"] != "DISMISSED"
    ]


def _checks(commit: str) -> dict[str, Any]:
    """CI reports through check runs or through commit statuses, so both are read."""
    runs = _if_allowed(f"{commit}/check-runs", "check_runs")
    statuses = _if_allowed(f"{commit}/status", "statuses")
    results = [(run["name"], run["conclusion"] or "pending") for run in runs or ()]
    results += [(status["context"], status["state"]) for status in statuses or ()]
    sources = {"check runs": runs, "commit statuses": statuses}
    return {
        "failed": [name for name, result in results if result not in (*PASSED, "pending")],
        "running": [name for name, result in results if result == "pending"],
        "passed": sum(result in PASSED for _, result in results),
        "unknown": [name for name, found in sources.items() if found is None],
    }


def _if_allowed(path: str, key: str) -> list[dict[str, Any]] | None:
    """None if the token may not read the checks. A fine-grained token has no such permission."""
    try:
        return list(github().each(path, key))
    except WorkflowTerminalError as error:
        if error.error_code != "github_forbidden":
            raise
        return None
