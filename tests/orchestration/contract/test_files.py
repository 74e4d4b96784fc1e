"""Images and pages that go to a model, on every engine and store."""

import io
import warnings
from base64 import b64encode

import pytest
from PIL import Image

from fanfold import Invalid, read_data
from fanfold.testing import Error
from tests.data.documents import SCAN, pdf, picture
from tests.data.test_folders import write
from tests.scripts import CONTINUE, results
from tests.support import ask, plan, query, specialist

LOOK = ask("look", "Look.", for_each="${input}", files=["${item.file}"], execution=CONTINUE)


@pytest.fixture
def env(env):
    return env | {"FANFOLD_REUSE": "true"}


@pytest.fixture
def folder(tmp_path):
    def folder(files):
        write(tmp_path / "in", files)
        with warnings.catch_warnings(action="ignore"):
            return read_data(tmp_path / "in")

    return folder


def seeing(request):
    """The size of each picture, and whether its corner is light."""
    images = [Image.open(io.BytesIO(each)) for each in request.images]
    return str([(*each.size, each.convert("L").getpixel((0, 0)) > 200) for each in images])


def answers(status, task="look"):
    return [
        each["result"].get("text") or each["result"]["error_code"] for each in results(status)[task]
    ]


@pytest.mark.durability
async def test_each_item_sees_its_own_file_upright_and_scaled(app, model, folder):
    model.script = seeing
    rows = folder(
        {
            "a.PNG": picture((3136, 1000), "black"),
            "b.jpg": picture((40, 20), "black", "JPEG", turned=True),
            "c.png": picture((8, 8), (0, 0, 0, 0)),
            "d.pdf": pdf(SCAN, "Two"),
            "e.pdf": pdf(SCAN),
            "f.txt": "Plain.",
            "g.png": b"not a picture",
        }
    )
    *images, mixed, scan, text, broken = answers(await app.run(plan(LOOK), rows))
    assert images == ["[(1568, 500, False)]", "[(20, 40, False)]", "[(8, 8, True)]"]
    assert (mixed.count("1568"), scan.count("1568"), text, broken) == (2, 1, "[]", "file_not_sent")


async def test_a_piece_sends_its_own_pages_and_none_is_missing(app, model, folder):
    model.script = lambda request: f"{request.prompt} {len(request.images)}"
    parts = {"id": "parts", "type": "split", "from": "${input}", "tokens": 20}
    look = LOOK | {"for_each": "${parts.result}", "task": "${item.page}"}
    rows = folder({"a.pdf": pdf("word " * 14, SCAN, "One.", "Two.")})
    status = await app.run(plan(parts, look), rows)
    pages = [tuple(map(int, each.split())) for each in answers(status)]
    assert {n for first, count in pages for n in range(first, first + count)} == {1, 2, 3, 4}
    assert (pages[0], status["partial"]) == ((1, 1), False)


async def test_a_plan_without_files_sees_only_texts(app, model, folder):
    rows = folder({"a.png": picture(), "b.pdf": pdf("Hi", SCAN)})
    status = await app.run(plan(LOOK | {"files": None, "task": "${item}"}), rows)
    assert answers(status)[1:] == ["file_unreadable"]
    assert ('"file"' in model.requests[0].prompt, model.requests[0].images) == (False, [])
    with pytest.raises(Invalid, match="send images and scans with files"):
        await app.run(plan(ask("one", "${input}")), read_data(app.root / "in" / "a.png"))


async def test_only_the_same_image_is_reused_or_shared_and_none_is_packed(open_app, model, folder):
    model.script, packer = seeing, specialist("analyst", "tools: false\npack: 4\n")
    app, job = await open_app({"analyst.agent.md": packer}), plan(LOOK | {"distinct": True})
    files = {"a.png": picture((1, 1)), "b.png": picture((2, 2)), "c.png": picture((1, 1))}
    assert (len(set(answers(await app.run(job, folder(files))))), model.count) == (2, 2)
    again = await app.run(job, folder({"b.png": picture((3, 3))}))
    assert (answers(again)[1], model.count) == ("[(3, 3, True)]", 3)


async def test_a_data_url_is_a_file_and_a_path_or_another_runs_handle_is_not(app, model, folder):
    model.script, [row] = seeing, folder({"a.png": picture((5, 5))})
    await app.run(plan(LOOK), [row])
    url = f"data:image/png;base64,{b64encode(picture((4, 4))).decode()}"
    files = url, str(app.root / "in" / "a.png"), str(row["file"])
    status = await app.run(plan(LOOK), [{"file": each} for each in files])
    assert answers(status) == ["[(4, 4, True)]", "file_not_sent", "file_not_sent"]
    assert b"base64" not in await app.input(await app.find(status["workflow_id"]))


async def test_a_file_that_has_changed_starts_nothing(app, folder):
    rows = folder({"a.png": picture((1, 1))})
    folder({"a.png": picture((2, 2))})
    with pytest.raises(Invalid, match="has changed"):
        await app.run(plan(LOOK), rows)


async def test_a_model_that_cannot_see_stops_the_run(app, model, folder):
    model.script = lambda request: Error(500, "image input is not supported")
    status = await app.run(plan(LOOK), folder({"a.png": picture()}))
    assert "cannot see images" in status["error"]["message"]


async def test_a_folder_that_happens_to_have_no_image_still_suits_a_plan_with_files(
    app, model, folder
):
    model.script = seeing
    assert answers(await app.run(plan(LOOK), folder({"a.txt": "Plain."}))) == ["[]"]


@pytest.fixture
async def looked(app, model, folder):
    """A reference to the result of a run that was shown two images."""
    model.script = seeing
    rows = folder({"a.png": picture((1, 1)), "b.png": picture((2, 2), "black")})
    return f"${{runs.{(await app.run(plan(LOOK), rows))['workflow_id']}.look.result}}"


async def test_a_follow_up_sends_an_earlier_runs_images_even_after_pruning(app, looked):
    again = ask("look", "Look again.", for_each=looked, files=["${item.source.file}"])
    gate = {"id": "gate", "type": "approval", "prompt": "Go on?"}
    run = await app.start(plan(gate, again | {"depends_on": ["gate"]}))
    await app.settle(run, asked=True)
    assert await app.prune(0) == 1
    [question] = await app.pending(run)
    await app.respond(run, question.request_id, {"approved": True})
    assert answers(await app.wait(run)) == ["[(1, 1, True)]", "[(2, 2, False)]"]


async def test_images_reach_a_follow_up_through_one_that_sent_none(app, looked):
    dark = query("dark", "SELECT source.file FROM r WHERE result.text LIKE '%False%'", r=looked)
    chosen = f"${{runs.{(await app.run(plan(dark)))['workflow_id']}.dark.result}}"
    again = plan(LOOK | {"task": "Look again.", "for_each": chosen})
    assert answers(await app.run(again)) == ["[(2, 2, False)]"]
