"""A stand-in for a model: fixed rules, applied to what the prompts and the tools give it."""

import asyncio
import json
import random
import re
from typing import Any

from fanfold.testing import Call, Request

STUCK = re.compile(r"(\S+) \(idle since (\S+)\) (.*)", re.DOTALL)


async def script(request: Request) -> Any:
    await asyncio.sleep(random.uniform(0.02, 0.15))  # The pause lets a person watch the run.
    return answer(request)


def answer(request: Request) -> Any:
    if "get_pull_request" in request.tools:
        return _analyse(request)
    if "brief a team lead" in request.instructions:
        return _brief(request.prompt)
    return _coordinate(request)


def _coordinate(request: Request) -> Any:
    """Submits the plan that main.agent.md suggests."""
    if "start_workflow" not in request.tools:
        return "The run has stopped. Its status says where the report is."
    if request.tool_results:
        return f"start_workflow answered {request.tool_results[-1]}"
    plan = request.instructions.partition("```json")[2].partition("```")[0]
    return Call("start_workflow", plan)


def _analyse(request: Request) -> Any:
    if not request.tool_results:
        return Call("get_pull_request", ref=re.findall(r"\S+#\d+", request.prompt)[0])
    pull = json.loads(request.tool_results[-1])
    if "error" in pull:
        return "I could not read the pull request."
    status, finding, step, owner = _judge(pull)
    finding = " ".join([finding, *_unknowns(pull)])
    return {"status": status, "finding": finding, "next_step": step, "owner": owner}


def _unknowns(pull: dict[str, Any]) -> list[str]:
    unknowns = []
    if pull["mergeable"] == "unknown":
        unknowns.append("GitHub has not said whether it has conflicts.")
    if hidden := " or ".join(pull["checks"]["unknown"]):
        unknowns.append(f"Its checks are unknown: the token may not read {hidden}.")
    return unknowns if pull["state"] == "open" else []


def _judge(pull: dict[str, Any]) -> tuple[str, str, str, str | None]:
    author, checks, asked = pull["author"], pull["checks"], pull["requested_reviewers"]
    approvers = [each["reviewer"] for each in pull["reviews"] if each["state"] == "APPROVED"]
    objections = [each for each in pull["reviews"] if each["state"] == "CHANGES_REQUESTED"]
    approved = f"Approved by {' and '.join(approvers)}" if approvers else "Not approved yet"
    size = f"{pull['changed_lines']} changed lines"
    if pull["state"] != "open":
        return "closed", f"Already {pull['state']}.", "Nothing to do.", None
    if pull["draft"]:
        return "draft", f"A draft of {size}.", "Finish it or close it.", author
    if pull["mergeable"] is False:
        finding = f"{approved}, but it conflicts with its base."
        return "conflicts", finding, "Rebase it.", author
    if failed := " and ".join(checks["failed"]):
        return "failing", f"{approved}; {failed} failed.", f"Get {failed} to pass.", author
    if objections:
        reviewer, comment = objections[0]["reviewer"], objections[0]["comment"]
        step = f"Answer {reviewer}'s review."
        return "changes_requested", f"{reviewer}: “{comment}”", step, author
    if not approvers and asked:
        return "needs_review", f"{size} wait for {' and '.join(asked)}.", "Review it.", asked[0]
    if not approvers:
        return "needs_review", f"{size}, and no reviewer.", "Ask for a review.", author
    if running := " and ".join(checks["running"]):
        return "running", f"{approved}; {running} is running.", "Merge once it passes.", author
    if _unknowns(pull):
        return "unknown", f"{approved}.", "Look at it on GitHub before merging.", author
    return "ready", f"{approved}; {checks['passed']} checks passed.", "Merge it.", author


def _brief(prompt: str) -> dict[str, Any]:
    """Ranks reviews, or the priorities of earlier briefings, by how long they have been stuck."""
    items, end = json.JSONDecoder().raw_decode(prompt, prompt.index("[\n"))
    stuck = []
    for item in items:
        if isinstance(item, dict):
            stuck += item["priorities"]
        else:
            ref, since, finding = STUCK.findall(item)[0]
            stuck.append({"ref": ref, "why": f"Idle since {since}. {finding}"})
    first = sorted(stuck, key=lambda priority: priority["why"])[:3]
    summary = "Nothing is stuck."
    if first:
        summary = (
            f"The longest stuck is {first[0]['ref']}. "
            "Clear the ones below first, then merge what is ready."
        )
    if missing := re.search(r"([\d,]+) of [\d,]+ items failed", prompt[end:]):
        summary += f" {missing[1]} could not be reviewed."
    return {"summary": summary, "priorities": first}
