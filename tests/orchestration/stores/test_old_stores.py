"""What users stored with any release opens whole, and its work goes on."""

import json
import time

import pytest

from fanfold import App, limits
from fanfold.orchestration.activities.empty_results import read_columns
from fanfold.orchestration.stores.sql.migrations import MIGRATIONS
from fanfold.service import jobs
from fanfold.service.chat.coordinator import Coordinator
from fanfold.testing import Call, Error
from tests.hub import DurableApp
from tests.orchestration.stores.fixtures import replies, work
from tests.orchestration.stores.fixtures.work import FIXTURES, contents
from tests.scripts import prompts, published, results
from tests.support import ask, call, plan, write_app

QUEUE = "trigger: {type: queue_trigger, args: {queue_name: jobs}}\n"


def within(old, new):
    """A later version may add fields."""
    if isinstance(old, dict):
        return {key: within(value, new[key]) for key, value in old.items()}
    if isinstance(old, list):
        return [within(*pair) for pair in zip(old, new, strict=True)]
    return new


async def test_a_queued_message_and_a_chain_of_maps_from_the_first_release_go_on(tmp_path, model):
    work.restore_sqlite(tmp_path, {}, FIXTURES / "1.db")
    held = json.loads((FIXTURES / "1.json").read_text())
    async with App(write_app(tmp_path, keys=QUEUE), env=model.env) as app:
        assert within(held, await contents(app)) == held
        [message] = await app.store.queues.open("jobs").receive(5)
        assert message.body == b'{"kept": true}'

        # Digests are part of the format: if they changed, finished work would be bought again.
        await app.resume(run := app.run_id("partial", "main"))
        assert (await app.wait(run))["counts"]["completed"] == 8
        assert (prompts(model)[:2], model.count) == (["bad", "then re: bad"], 3)
        # The new calls have a price and the old ones had none, so the total must stay unknown.
        assert (await app.status(run))["usage"]["cost"] is None


@pytest.mark.parametrize(
    ("name", "version"),
    [
        (name, version)
        for name, first in {"sqlite.db": 1, "azure.gz": 1, "postgres.gz": 2}.items()
        for version in range(first, len(MIGRATIONS) + 1)
    ],
)
async def test_unfinished_work_goes_on_with_nothing_bought_or_sent_again(
    name, version, tmp_path, model, request
):
    file, env, kind, restore = FIXTURES / f"{version}-{name}", model.env, App, work.restore_sqlite
    if name == "azure.gz":
        env |= request.getfixturevalue("azure_env") | request.getfixturevalue("hub").env
        kind, restore = DurableApp, work.restore_azure
    if name == "postgres.gz":
        env, restore = env | request.getfixturevalue("postgres_env"), work.restore_postgres
    restore(tmp_path, env, file)
    held = json.loads(file.with_suffix(".json").read_text())
    async with kind(work.folder(tmp_path), env=env) as app:
        assert within(held, await contents(app)) == held

        await app.resume(partial := app.run_id("partial", "main"))
        assert (await app.wait(partial))["counts"]["completed"] == 8
        assert (prompts(model)[0], model.count) == ("bad", 2)

        gated = app.run_id("gated", "main")
        await app.respond(
            gated, held["runs"][gated]["status"]["pending"][0]["request_id"], {"approved": True}
        )
        assert (await app.wait(gated))["runtime_status"] == "Completed"
        assert [each["text"] for each in published(app)] == ["re: bad", "draft"]

        (tmp_path / "address").write_text("you")
        await app.resume(flow := app.run_id("flow", "(python)"))
        assert results(await app.wait(flow)) == {"flow": "on cats to you"}
        assert (model.count, (tmp_path / "written").exists()) == (2, False)

        echo = Call("start_workflow", plan(call("a", "echo", {"value": "${input}"})))
        model.script = lambda request: request.tool_results[0] if request.tool_results else echo
        answer = await Coordinator(app).chat("main", "session", "Again.")
        status = await app.wait(json.loads(answer["response"])["workflow_id"])
        assert results(status) == {"a": work.ATTACHED}

        if version >= 3:
            [job] = (run for run, each in held["runs"].items() if "none" in results(each["status"]))
            assert await read_columns(app.store, job, "none") == ["n"]
            await app.resume(job)
            missing = [each["node_id"] for each in (await app.wait(job))["missing"]]
            assert (missing, (await app.find(job)).series.id) == (["greet[1]", "end"], job)
            await judged_work_goes_on(app, model)


async def judged_work_goes_on(app, model):
    model.script, before = lambda request: len(request.images), model.count
    partial, seen = app.run_id("partial", "main"), app.run_id("seen", "main")
    score = await app.score(partial, "each")
    assert (score["checked"], score["right"]) == (2, 1)
    assert "good" in str(await app.transcript(partial, "each[0]"))
    follow_up = await app.status(app.run_id("follow-up", "main"))
    assert results(follow_up)["kept"] == [{"source": "good"}, {"source": "fine"}]
    assert (await jobs.find(app, follow_up["title"], "main")).plan == work.GATED

    await app.resume(seen)
    assert (results(await app.wait(seen))["look"]["text"], model.count - before) == ("1", 1)

    whole = await app.wait(await jobs.start_whole(app, await app.find(app.run_id("trial", "main"))))
    assert whole["counts"]["completed"] == 3


@pytest.mark.parametrize("version", range(2, len(MIGRATIONS) + 1))
async def test_stored_replies_are_found(version, tmp_path, model, monkeypatch):
    work.restore_sqlite(tmp_path, {}, FIXTURES / f"{version}-replies.db")
    monkeypatch.setattr(limits, "REUSE_SECONDS", time.time())
    for name, value in replies.proxied(model).items():
        monkeypatch.setenv(name, value)
    status = await replies.run(tmp_path)
    assert (results(status)["all"]["text"], model.count) == ("Both are a.", 0)
    assert status["usage"]["reused_replies"] == 5


async def test_a_reduce_begun_on_the_first_releases_default_model_keeps_its_digest(tmp_path, model):
    async def attempt(**env):
        async with App(write_app(tmp_path), env=model.env | env) as app:
            run = await app.start(plan(ask("all", "${items}", reduce="${input}")), [1], key="k")
            await app.wait(run)
            await app.resume(run)
            await app.wait(run)
            return (await app.store.nodes.get(run, "all.1", 0)).digest

    model.script = lambda request: Error(400)
    assert await attempt(FANFOLD_MODEL="gpt-4o-mini") == await attempt()
    assert await attempt() != await attempt(FANFOLD_MODEL="another")


@pytest.mark.parametrize("earlier", [None, "1.db"])
async def test_pruning_gives_the_disk_back_and_leaves_no_text(tmp_path, earlier):
    def stored():
        return b"".join(file.read_bytes() for file in tmp_path.glob(".fanfold/fanfold.db*"))

    if earlier:
        work.restore_sqlite(tmp_path, {}, FIXTURES / earlier)
    async with App(write_app(tmp_path)) as app:
        await app.run(
            plan(call("a", "echo", {"value": "${item}"}, for_each="${input}")),
            ["secret " * 500] * 300,
        )
        before = len(stored())
        await app.prune(0)
        assert len(stored()) < before / 10 and b"secret" not in stored()
