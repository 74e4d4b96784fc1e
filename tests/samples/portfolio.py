"""The pull request sample on two days in a row, for its test and for the benchmark of reruns."""

import os
import re
import runpy
import shutil
from typing import NamedTuple
from unittest.mock import patch

from fanfold import App
from fanfold.service.triggers.firing import fire
from fanfold.testing import ScriptedModel
from tests.support import ROOT

SAMPLE = ROOT / "samples" / "pr-portfolio"
DEMO = runpy.run_path(str(SAMPLE / "demo" / "github.py"))
stand_in = runpy.run_path(str(SAMPLE / "demo" / "model.py"))["answer"]

REQUEST = {"repositories": ["example/storefront", "example/payments"], "destination": "r.html"}
CHANGES = {
    "draft": {"draft": True},
    "conflicts": {"conflicts": True},
    "failing": {"failed": ["unit"]},
    "changes_requested": {"changes": {"dev-09": "This needs a test."}},
    "ready": {"approved": ["dev-09"]},
}
"""What may happen to a pull request that waits for a review, by the status that it then has."""


class Day(NamedTuple):
    calls: int
    prompt_tokens: int
    """Like `calls`, it includes the coordinator's requests."""
    cost: float
    """Of the run alone."""
    statuses: dict[int, str]
    idle_days: dict[int, int]


def prompt_tokens(requests):
    """What the scripted model bills: a token for every four bytes of a request."""
    return sum(int(request.headers["Content-Length"]) // 4 for request in requests)


async def two_days(folder, agent):
    """Both days' figures, and the new status of each of the 15 in 300 that changed overnight."""
    root = shutil.copytree(SAMPLE, folder / "app")
    with (
        ScriptedModel(stand_in) as model,
        DEMO["FakeGitHub"](300) as github,
        # The tools read the process's environment, where a real token or storage account may be.
        patch.dict(os.environ, {"GITHUB_API_URL": github.url}, clear=True),
    ):
        first = await _report(root, model, agent)
        for pull in github.pulls.values():
            pull["idle"] += 1
        waiting = sorted(n for n, status in first.statuses.items() if status == "needs_review")
        changes = dict(zip(waiting[::6], [*CHANGES] * 3, strict=False))
        for number, status in changes.items():
            github.pulls[number] |= CHANGES[status] | {"idle": 0}
        return first, await _report(root, model, agent), changes


async def _report(root, model, agent):
    model.requests.clear()
    async with App(root, env=model.env | {"FANFOLD_REUSE": "true"}) as app:
        (run_id,) = await fire(app, agent, {"body_json": REQUEST}, key=None)
        cost = (await app.wait(run_id))["usage"]["cost"]
    page = (root / "reports" / "r.html").read_text(encoding="utf-8")
    statuses, idle_days = {}, {}
    for status, section in re.findall(r'<section id="(\w+)">(.*?)</section>', page, re.DOTALL):
        for number, days in re.findall(r"/pull/(\d+).*?>(\d+) d</td>", section, re.DOTALL):
            statuses[int(number)], idle_days[int(number)] = status, int(days)
    return Day(len(model.requests), prompt_tokens(model.requests), cost, statuses, idle_days)
