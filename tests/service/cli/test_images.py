"""Each front takes an image."""

import json

import pytest

from fanfold import App, read_data
from fanfold.service.background.loops import background
from fanfold.testing import Call
from tests.costs.jobs import MODELS
from tests.data.documents import SCAN, pdf, picture
from tests.data.test_folders import write
from tests.service.triggers.test_saved_plans import QUEUE, files
from tests.support import ask, plan, until, write_app
from tests.vendor import Vendor

EACH = plan(ask("each", "Look. " * 900, for_each="${input}", files=["${item.file}"]))
ONE = plan(ask("one", "Look.", files=["${input.file}"]))


def counting(request):
    if "start_workflow" in request.tools:
        is_asked = "a.png" in request.prompt and not request.tool_results
        return Call("start_workflow", ONE) if is_asked else "Done."
    return f"{len(request.images)} seen"


@pytest.fixture
def images(fanfold, model):
    model.script = counting
    write(fanfold.folder / "in", {"a.png": picture((1, 1)), "b.png": picture((2, 2))})
    return fanfold.folder / "in"


def test_the_command_line_checks_tries_and_runs_a_folder(fanfold, images):
    words = fanfold.save("p.json", EACH), "--input", "in"
    checked = fanfold("check", *words)
    assert "2 calls" in checked.out and "note:" not in checked.err
    assert fanfold("run", *words, "--sample", "1").code == 0
    assert fanfold("run", *words, "--output", "out/").code == 0
    assert (fanfold.folder / "out" / "b.png.md").read_text() == "1 seen\n"
    assert "cannot be tuned" in fanfold("tune", *words).err


@pytest.mark.parametrize("pages", [(SCAN, SCAN), ("One.", SCAN)], ids=["a scan", "half a scan"])
def test_a_lone_pdf_is_seen_whole_or_in_pieces(fanfold, images, pages):
    write(images, {"c.pdf": pdf(*pages)})
    pieces = {"id": "pieces", "type": "split", "from": "${input}"}
    each = ask("each", "${item.text}", for_each="${pieces.result}", files=["${item.file}"])
    job = fanfold.save("p.json", plan(*ONE["tasks"], pieces, each))
    ended = fanfold("run", job, "--input", "in/c.pdf")
    results = ended.json["output"]["results"]
    assert (ended.code, results["one"]["text"]) == (0, "2 seen")
    assert "note:" not in ended.err
    assert [entry["result"]["text"] for entry in results["each"]] == ["2 seen"]


def test_an_attached_image_reaches_a_specialist_and_not_the_coordinator(fanfold, images, model):
    assert fanfold("chat", "What is it?", "--attach", "in/a.png").code == 0
    assert [len(each.images) for each in model.requests].count(1) == 1
    assert "base64" not in model.requests[0].prompt


@pytest.mark.parametrize(
    ("saved", "path", "seen"),
    [(ONE, "in/a.png", [1]), (EACH, "in/*.png", [1, 1]), (EACH, "in", [0, 1, 1, 2])],
    ids=["an image", "only images", "images among documents"],
)
async def test_what_is_sent_to_a_queue_is_seen(fanfold, images, model, saved, path, seen):
    write(images, {"c.txt": "Plain.", "d.pdf": pdf("One.", SCAN)})
    write_app(fanfold.folder, files(QUEUE, saved))
    assert fanfold("send", "jobs", path).code == 0
    async with App(fanfold.folder, env=model.env) as app, background(app):
        [run] = await until(app.runs)
        assert not (await app.wait(run["workflow_id"]))["counts"]["failed"]
    assert sorted(len(each.images) for each in model.requests) == seen


@pytest.mark.filterwarnings("ignore:.*only a plan with")
def test_a_program_maps_images_and_then_its_rows(fanfold, images, model):
    with App(fanfold.folder, env=model.env) as app:
        rows = app.map("analyst", read_data(images), "Look.", files=["${item.file}"])
        again = app.map("analyst", rows, "Is ${item.result} right?", files=["${item.source.file}"])
        assert [row.result for row in (*rows, *again)] == ["1 seen"] * 4


@pytest.mark.filterwarnings("ignore:.*only a plan with")
@pytest.mark.parametrize("provider", ["azure_openai", "anthropic"])
async def test_a_mark_for_the_providers_cache_keeps_the_image(tmp_path, images, provider):
    task = EACH["tasks"][0] | {"task": "Look. " * 4000 + "${item.path}"}
    model = MODELS[provider]
    with Vendor(lambda request: "Seen.") as vendor:
        config = f"model: {model}\nmodels: {{{model}: {{provider: {provider}}}}}"
        root = write_app(tmp_path, {"agents.config.yaml": config})
        async with App(root, env=vendor.env_for(provider)) as app:
            assert (await app.run(plan(task), read_data(images)))["runtime_status"] == "Completed"
    sent = [json.dumps(body) for body in vendor.bodies]
    assert [("image/jpeg" in each, "cache_" in each) for each in sent] == [(True, True)] * 2


def test_an_attached_folder_of_images_is_never_taken_for_empty_texts(fanfold, images, model):
    blind = plan(ask("each", "Read ${item.text}", for_each="${input}"))
    for job, told in ((blind, "has no text (a.png, b.png)"), (EACH, "workflow_id")):
        model.requests.clear()
        model.script = lambda r, job=job: (
            Call("start_workflow", job)
            if r.prompt.startswith("Go") and not r.tool_results
            else "Done."
        )
        assert fanfold("chat", "Go", "--attach", "in").code == 0
        assert any(told in str(each.tool_results) for each in model.requests)
    assert [len(each.images) for each in model.requests].count(1) == 2
