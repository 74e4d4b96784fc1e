import asyncio
import json
import os
import re
import shutil
import time

import pytest
import yaml

from fanfold import App
from fanfold.service.triggers.firing import fire
from fanfold.testing import Call, Error
from tests.samples.portfolio import DEMO, REQUEST, SAMPLE, stand_in, two_days

TOKEN = "synthetic-github-token"


class GitHub(DEMO["FakeGitHub"]):
    """Records requests, and gives `answers` (a path's end to a list) before its own."""

    def __init__(self, size):
        super().__init__(size)
        self.seen, self.answers = [], {}

    def answer(self, request):
        self.seen.append((request.path, request.headers["Authorization"], time.time()))
        path = request.path.partition("?")[0]
        queued = next((each for end, each in self.answers.items() if path.endswith(end)), None)
        return queued.pop(0) if queued else super().answer(request)


@pytest.fixture
def github(monkeypatch):
    for name in [name for name in os.environ if name.lower().startswith("azurewebjobsstorage")]:
        monkeypatch.delenv(name)
    with GitHub(4) as server:
        monkeypatch.setenv("GITHUB_API_URL", server.url)
        monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
        yield server


@pytest.fixture
async def app(tmp_path, model, github):
    model.script = stand_in
    root = shutil.copytree(SAMPLE, tmp_path / "app")
    # The fake GitHub counts requests, not seconds, so the pauses for `mergeable` can be short.
    tool = root / "tools" / "pull_requests.py"
    tool.write_text(tool.read_text().replace("sleep(seconds)", "sleep(seconds / 100)"))
    async with App(root, env=model.env) as app:
        yield app


async def report(app, **request):
    (run_id,) = await fire(app, "main", {"body_json": REQUEST | request}, key=None)
    return await app.wait(run_id)


async def find(app, **request):
    task = {"id": "find", "tool": "find_pull_requests", "args": {"request": REQUEST | request}}
    return await app.run({"tasks": [task]})


def section(app, name):
    page = (app.root / "reports" / "r.html").read_text(encoding="utf-8")
    return page.partition(f'<section id="{name}">')[2].partition("</section>")[0]


async def test_everyone_who_has_a_move_is_named(app, github):
    failing = github.pulls[101] | {"failed": ["unit"], "draft": False}
    github.pulls = {101 + n: failing | {"author": f"person-{n}"} for n in range(10)}
    await report(app)
    assert sorted(re.findall(r"person-(\d)", section(app, "owners"))) == list("0123456789")


async def test_each_pull_request_is_filed_by_what_github_says_of_it(app, github):
    github.pulls[104]["statuses"] = [{"context": "legacy-ci", "state": "error"}]
    verdicts = "CHANGES_REQUESTED", "APPROVED", "COMMENTED"
    reviews = [{"user": None, "state": state, "body": ""} for state in verdicts]
    github.answers["/103/reviews"] = [(200, {}, reviews)]
    await report(app)

    assert "payments#101" in section(app, "failing")
    assert "legacy-ci" in section(app, "failing")
    assert "storefront#102" in section(app, "conflicts")
    assert "payments#103" in section(app, "ready")
    assert ">16 d<" in section(app, "conflicts")


def saved_plan():
    tasks = yaml.safe_load((SAMPLE / "workflows" / "report.yaml").read_text())["tasks"]
    return {task["id"]: task for task in tasks}


@pytest.mark.parametrize("choice", ["ORDER BY ref DESC", "WHERE ref NOT LIKE '%#103'"])
async def test_a_plan_that_sorts_or_filters_the_list_mixes_up_no_reviews(app, github, choice):
    github.answers["/pulls/103"] = [DEMO["NOT_FOUND"]]
    tasks = saved_plan()
    tasks["review"]["for_each"] = "${chosen.result}"
    chosen = {"id": "chosen", "type": "query", "from": {"p": "${find.result}"}}
    await app.run({"tasks": [*tasks.values(), chosen | {"sql": f"FROM p {choice}"}]}, REQUEST)

    filed = {"failing": "101", "conflicts": "102", "missing": "103", "needs_review": "104"}
    for status, number in filed.items():
        assert re.findall(r"/pull/(\d+)", section(app, status)) == [number]
    assert "The plan left it out, or its review failed." in section(app, "missing")


async def test_a_coordinator_that_leaves_out_the_sources_is_told_before_any_review(app, model):
    tasks = saved_plan()
    del tasks["publish"]["args"]["sources"]

    def script(request):
        if "start_workflow" not in request.tools or len(request.tool_results) > 1:
            return stand_in(request)
        chosen = saved_plan() if request.tool_results else tasks
        return Call("start_workflow", tasks=list(chosen.values()))

    model.script = script
    assert (await report(app))["output"]["results"]["publish"]["reviewed"] == 4
    assert "sources" in model.requests[1].tool_results[0]
    assert len(await app.runs()) == 1


async def test_the_saved_plan_asks_no_coordinator_and_makes_the_same_requests(app, model):
    await report(app)
    planned = [each.prompt for each in model.requests if "start_workflow" not in each.tools]
    before = model.count
    (run_id,) = await fire(app, "routine", {"body_json": REQUEST}, key=None)
    assert (await app.wait(run_id))["output"]["results"]["publish"]["reviewed"] == 4
    assert sorted(each.prompt for each in model.requests[before:]) == sorted(planned)


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["routine", "main"])
async def test_the_next_days_report_has_every_change_for_a_tenth_of_the_cost(tmp_path, agent):
    first, second, changes = await two_days(tmp_path, agent)

    assert (len(first.statuses), len(changes)) == (298, 15)  # GitHub fails on two.
    assert second.statuses == first.statuses | changes
    older = {number: days + 1 for number, days in first.idle_days.items()}
    assert second.idle_days == older | dict.fromkeys(changes, 0)
    assert second.prompt_tokens < first.prompt_tokens / 10
    assert second.cost < first.cost / 10


async def test_a_report_says_what_is_new_since_the_one_that_it_replaces(app, github):
    await report(app)
    assert section(app, "news") == ""
    github.pulls[105] = github.pulls.pop(104)
    github.pulls[103]["statuses"] = [{"context": "legacy-ci", "state": "error"}]
    github.answers["/pulls/102"] = [(404, {}, {})]
    run_id = (await report(app))["workflow_id"]
    for _ in range(2):
        news = " ".join(re.sub(r"<bdi class.*?</bdi>|<.*?>", "", section(app, "news")).split())
        assert re.search(r"#103 went from [\w ]+ to Failing checks\.", news)
        assert "#105 is new: " in news and "#104 is no longer listed" in news
        assert "#101" not in news and "#102" not in news
        if (await app.status(run_id))["partial"]:
            await app.resume(run_id)
            await app.wait(run_id)


def asked(github, number):
    return sum(path.endswith(f"/pulls/{number}") for path, _, _ in github.seen)


def pending(github, number, **fields):
    """GitHub's answer while `mergeable` is not worked out."""
    pull = github.pulls[number]
    return 200, {}, DEMO["_pull"](number, pull) | {"mergeable": None} | fields


async def test_github_is_asked_again_until_it_knows_of_conflicts(app, github):
    github.answers["/pulls/101"] = [pending(github, 101, state="closed", merged=True)]
    await report(app)
    assert "storefront#102" in section(app, "conflicts")
    assert "payments#101" in section(app, "closed")
    assert [asked(github, number) for number in (101, 102, 103)] == [1, 2, 1]


async def test_a_pull_request_whose_conflicts_stay_unknown_is_not_ready(app, github):
    github.answers["/pulls/102"] = [pending(github, 102)] * 9
    assert not (await report(app))["partial"]
    assert "storefront#102" in section(app, "unknown")
    assert "not said whether it has conflicts" in section(app, "unknown")
    assert (section(app, "ready"), asked(github, 102)) == ("", 5)


@pytest.mark.parametrize(
    ("end", "hidden"), [("/check-runs", "check runs"), ("/status", "commit statuses")]
)
async def test_checks_that_the_token_may_not_read_are_unknown(app, github, end, hidden):
    github.pulls[102]["conflicts"] = False
    github.pulls[101]["statuses"] = [{"context": "legacy-ci", "state": "error"}]
    github.answers[end] = [DEMO["FORBIDDEN"]] * 4
    assert not (await report(app))["partial"]
    assert "storefront#102" in section(app, "unknown")
    assert "payments#101" in section(app, "failing")
    assert "Refunds still round per order" in section(app, "changes_requested")
    assert f"may not read {hidden}" in section(app, "changes_requested")
    assert not section(app, "ready")


async def test_a_rate_limit_on_checks_is_not_taken_for_a_missing_permission(app, github):
    github.answers["101/check-runs"] = [(403, {"retry-after": "0"}, {"message": "rate limit"})] * 10
    assert (await report(app))["partial"]
    assert "rate limit was used up" in section(app, "missing")


async def test_the_report_says_when_it_was_the_model_that_failed(app, model):
    model.script = lambda r: Error(400, "private") if r.prompt.endswith("#103") else stand_in(r)
    await report(app)
    assert "provider answered with an error" in section(app, "missing")
    assert "private" not in section(app, "missing")


async def test_what_cannot_be_read_is_named_and_a_resume_completes_the_report(app, github):
    github.answers["/pulls/102"] = [(404, {}, {"message": "Not Found"})]
    status = await report(app)
    assert status["partial"]
    assert "storefront#102" in section(app, "missing")
    assert "It does not exist, or the GitHub token cannot see it." in section(app, "missing")

    await app.resume(status["workflow_id"])
    await app.wait(status["workflow_id"])
    assert not section(app, "missing")
    assert "storefront#102" in section(app, "conflicts")
    assert [each.name for each in (app.root / "reports").iterdir()] == ["r.html"]


async def test_text_from_pull_requests_and_models_stays_text(app, github):
    markup = "<img src=x> {{ 7 * 7 }} ${input}"
    github.pulls[103] |= {"title": markup, "changes": {"dev-05": markup}}
    await report(app, title=markup)

    page = (app.root / "reports" / "r.html").read_text(encoding="utf-8")
    assert "<img" not in page
    assert section(app, "changes_requested").count("&lt;img src=x&gt; {{ 7 * 7 }} ${input}") == 2


async def test_an_empty_portfolio_gets_a_report_that_says_so(app, github):
    github.pulls.clear()
    assert (await report(app))["runtime_status"] == "Completed"
    assert "0 of 0" in (app.root / "reports" / "r.html").read_text(encoding="utf-8")


async def test_every_page_is_listed_and_no_pull_request_twice(app, github):
    github.pulls = dict.fromkeys(range(1, 251), github.pulls[101])
    named = ["Example/Payments#7", "https://127.0.0.1/example/payments/pull/8/files"]
    found = (await find(app, pull_requests=named))["output"]["results"]["find"]
    assert [each["ref"] for each in found] == [f"example/payments#{n}" for n in range(1, 251)]


@pytest.mark.parametrize("status", [403, 429])
async def test_a_short_rate_limit_is_waited_out(app, github, status):
    github.answers["/pulls"] = [(status, {"retry-after": "1"}, {"message": "secondary rate limit"})]
    assert (await find(app))["runtime_status"] == "Completed"
    assert github.seen[1][2] - github.seen[0][2] >= 0.99


async def test_nothing_more_is_sent_during_a_long_rate_limit(app, github):
    spent = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(int(time.time()) + 1800)}
    github.answers["/pulls"] = [(403, spent, {"message": "API rate limit exceeded"})]
    codes = [(await find(app))["error"]["code"] for _ in range(2)]
    assert (codes, len(github.seen)) == (["github_rate_limited"] * 2, 1)


@pytest.mark.parametrize(
    ("status", "code"),
    [(401, "unauthorized"), (403, "forbidden"), (422, "refused"), (503, "unavailable")],
)
async def test_githubs_errors_have_codes(app, github, status, code):
    github.answers["/pulls"] = [(status, {}, {"message": "No."})]
    assert (await find(app))["error"]["code"] == f"github_{code}"


async def test_the_token_follows_a_rename_but_goes_to_no_other_server(app, github):
    github.answers["/old/pulls"] = [(301, {"Location": "/repos/example/payments/pulls"}, {})]
    renamed = await find(app, repositories=["example/old"])
    assert len(renamed["output"]["results"]["find"]) == 2
    assert {header for _, header, _ in github.seen} == {f"Bearer {TOKEN}"}

    with GitHub(4) as other:
        url = f"{other.url}/repos/example/payments/pulls"
        for answer in (302, {"Location": url}, {}), (200, {"Link": f'<{url}>; rel="next"'}, []):
            github.answers["/pulls"] = [answer]
            status = await find(app)
            assert status["error"]["code"] == "github_refused"
    assert not other.seen
    assert TOKEN not in json.dumps([entry async for entry in app.logs(status["workflow_id"])])


async def test_a_bad_request_is_refused_before_github_is_asked(app, github):
    for wrong in (
        {"destination": "../main.html"},
        {"destination": f"{app.root}/r.html"},
        {"destination": "publish.py"},
        {"repositories": ["example/.."]},
        {"repositories": []},
        {"pull_requests": ["https://elsewhere.invalid/example/payments/pull/101"]},
    ):
        task = {"id": "find", "tool": "find_pull_requests", "args": {"request": "${input}"}}
        status = await app.run({"tasks": [task]}, REQUEST | wrong)
        assert status["error"]["code"] == "workflow_task_arguments_invalid"
    assert not github.seen


async def test_a_link_does_not_lead_the_report_out_of_its_folder(app, tmp_path):
    (app.root / "reports").mkdir()
    (app.root / "reports" / "out").symlink_to(tmp_path)
    assert (await report(app, destination="out/r.html"))["error"]["code"] == "destination_outside"
    assert not (tmp_path / "r.html").exists()


async def test_publishing_twice_leaves_one_blob_with_the_later_report(app, azurite, monkeypatch):
    from azure.storage.blob import ContainerClient

    monkeypatch.setenv("AzureWebJobsStorage", azurite)
    for title in ("Earlier", "Later"):
        status = await report(app, title=title, destination="twice/r.html")
    assert status["output"]["results"]["publish"]["location"].endswith("/reports/twice/r.html")

    def read():
        with ContainerClient.from_connection_string(azurite, "reports") as container:
            (blob,) = container.list_blobs("twice/")
            return blob.content_settings.content_type, container.download_blob(blob.name).readall()

    kind, page = await asyncio.to_thread(read)
    assert (kind, b"<h1>Later</h1>" in page) == ("text/html; charset=utf-8", True)
    assert not (app.root / "reports").exists()
