"""Approvals that were stored when an answer did not have to say yes.

In `2-approvals.db`, each run has an approval `gate`, and a tool that only depends on it. Its schema
is a closed object with a `decision` of `send` or `do_not_send`, except in the run `text`.
"""

import pytest

from fanfold import App, Invalid
from tests.orchestration.stores.fixtures import work
from tests.scripts import published, results
from tests.support import until

YES = {"approved": True, "decision": "send"}


@pytest.fixture
async def app(tmp_path, model):
    work.restore_sqlite(tmp_path, {}, work.FIXTURES / "2-approvals.db")
    async with App(work.folder(tmp_path), env=model.env) as app:
        yield app


async def asked_for_a_yes(app, run):
    async def question():
        await app.settle(run, 0.05)
        asked = await app.pending(run)
        return asked and "approved" in asked[0].response_schema.get("required", ()) and asked[0]

    return await until(question)


async def test_a_waiting_approval_keeps_its_id_and_needs_a_yes(app):
    [stored] = await app.pending(run := app.run_id("waiting", "main"))
    with pytest.raises(Invalid, match='"approved": true'):
        await app.respond(run, stored.request_id, {"decision": "do_not_send"})
    assert (await asked_for_a_yes(app, run)).request_id == stored.request_id
    await app.respond(run, stored.request_id, YES)
    assert results(await app.wait(run)) == {"gate": YES, "out": "published"}


async def test_a_stored_answer_that_says_neither_yes_nor_no_is_asked_for_again(app):
    question = await asked_for_a_yes(app, run := app.run_id("answered", "main"))
    assert published(app) == []
    await app.respond(run, question.request_id, YES)
    assert results(await app.wait(run)) == {"gate": YES, "out": "published"}


async def test_a_waiting_approval_of_a_text_takes_it_beside_the_yes(app):
    question = await asked_for_a_yes(app, run := app.run_id("text", "main"))
    assert question.response_schema["required"] == ["approved", "value"]
    await app.respond(run, question.request_id, {"approved": True, "value": "to Ann"})
    assert results(await app.wait(run)) == {"gate": "to Ann", "out": "published"}


async def test_a_completed_approval_stays_completed(app):
    await app.resume(run := app.run_id("completed", "main"))
    assert results(await app.wait(run)) == {"gate": {"decision": "send"}, "out": "published"}
