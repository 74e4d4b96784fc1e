"""The report: rendered from data, so that no model writes HTML, and written over the last one."""

import asyncio
import os
import uuid
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import jinja2
from _reasons import reason_for
from _request import Request
from pydantic import BaseModel, Field

from fanfold import WorkflowTerminalError, current_workflow_task_context, workflow_tool

REPORTS = Path(__file__).resolve().parent.parent / "reports"
CONTAINER = "reports"
STORAGE_SETTINGS = ("", "__accountName", "__blobServiceUri")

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
def publish_report(args: Report) -> dict[str, Any]:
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
    page = _render(args, reviewed, missing).encode()
    name = args.request.destination
    location = asyncio.run(_to_blob(name, page)) if _has_storage() else _to_file(name, page)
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


def _render(report: Report, reviewed: list[dict[str, Any]], missing: list[dict[str, Any]]) -> str:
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
        owners=Counter(pull["owner"] for pull in actionable if pull["owner"]).most_common(8),
        groups={status: pulls for status, pulls in by_status.items() if pulls},
        labels=GROUPS,
        missing=missing,
        written=datetime.now(UTC),
        run=current_workflow_task_context(),
    )


def _to_file(name: str, page: bytes) -> str:
    path = (REPORTS / name).resolve()
    if not path.is_relative_to(REPORTS.resolve()):
        raise WorkflowTerminalError("destination_outside", f"{name} is a link out of {REPORTS}")
    path.parent.mkdir(parents=True, exist_ok=True)
    # A reader sees the old report or the new one, never half of either.
    draft = path.with_name(f".{uuid.uuid4().hex}")
    draft.write_bytes(page)
    draft.replace(path)
    return str(path)


def _storage(suffix: str = "") -> str:
    """A setting of the app's storage account. The Functions host ignores the case of its name."""
    wanted = f"AzureWebJobsStorage{suffix}".lower()
    return next((value.strip() for name, value in os.environ.items() if name.lower() == wanted), "")


def _has_storage() -> bool:
    """`UseDevelopmentStorage=true` keeps the queue local, so it keeps the report local too."""
    given = (_storage(suffix).rstrip(";").lower() for suffix in STORAGE_SETTINGS)
    return any(value and value != "usedevelopmentstorage=true" for value in given)


async def _to_blob(name: str, page: bytes) -> str:
    from azure.core.exceptions import AzureError, ResourceExistsError
    from azure.storage.blob import ContentSettings

    html = ContentSettings(content_type="text/html; charset=utf-8")
    try:
        async with _container() as container:
            with suppress(ResourceExistsError):
                await container.create_container()
            blob = await container.upload_blob(name, page, overwrite=True, content_settings=html)
    except (AzureError, ValueError) as error:
        # The SDK's own message may quote a key or a signed address.
        cause = getattr(error, "error_code", None) or type(error).__name__
        raise WorkflowTerminalError("report_not_stored", f"Azure Storage: {cause}") from None
    return blob.url.partition("?")[0]  # The query may hold a SAS token.


@asynccontextmanager
async def _container() -> AsyncIterator[Any]:
    from azure.identity.aio import DefaultAzureCredential
    from azure.storage.blob.aio import ContainerClient

    if connection_string := _storage():
        async with ContainerClient.from_connection_string(connection_string, CONTAINER) as client:
            yield client
        return
    address = f"https://{_storage('__accountName')}.blob.core.windows.net"
    client_id = _storage("__clientId") or os.environ.get("AZURE_CLIENT_ID")
    async with (
        DefaultAzureCredential(managed_identity_client_id=client_id) as identity,
        ContainerClient(_storage("__blobServiceUri") or address, CONTAINER, identity) as client,
    ):
        yield client
