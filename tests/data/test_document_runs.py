"""Documents through whole runs: their pages, and what they lack."""

import csv
import re

import pytest

from fanfold import App, Invalid, read_data
from tests.data.documents import SCAN, docx, pdf, picture, pptx
from tests.data.test_folders import write
from tests.service.cli.shell import Shell
from tests.support import ROOT, ask, plan, write_app


def find_rent(request):
    rents = re.finditer(r"Rent is (\d+)", request.prompt)
    return {"found": [{"field": "rent", "value": each[1], "quote": each[0]} for each in rents]}


@pytest.fixture
def extract(tmp_path, model):
    """The manual's recipe, run on some files."""
    recipes = (ROOT / "docs/recipes.md").read_text(encoding="utf-8")
    command, tasks = re.search(
        r"`fanfold (run fields.*?)`.*?yaml\n(.*?)```", recipes, re.S
    ).groups()
    model.script = find_rent
    with Shell(tmp_path, model.env) as fanfold:
        fanfold("init", ".")
        (tmp_path / "fields.yaml").write_text(tasks)

        def extract(files):
            write(tmp_path / "contracts", files)
            ended = fanfold(*command.split())
            assert ended.code in (0, 3), ended.err
            with (tmp_path / "fields.csv").open(encoding="utf-8-sig", newline="") as file:
                return ended, [(r["path"], r["value"], r["page"]) for r in csv.DictReader(file)]

        yield extract


def test_the_recipe_does_not_find_a_number_inside_another(extract):
    _, rows = extract({"a.pdf": pdf("Rent is 950", "Rent is 95")})
    assert rows == [("a.pdf", "950", "1"), ("a.pdf", "95", "2")]


def test_the_recipe_gives_each_field_its_page_and_names_a_scanned_one(extract):
    terms = "The terms of this lease go on for a while.\n" * 40
    ended, rows = extract(
        {
            "a.pdf": pdf("Rent is 1", SCAN, *[terms] * 20, "Rent is 2"),
            "b.pptx": pptx("Title", "Offer\nRent is 3"),
            "c.docx": docx("Lease", "Rent is 4"),
            "d.pdf": pdf("Rent is 5"),
        }
    )
    assert rows == [
        ("a.pdf", "1", "1"),
        ("a.pdf", "2", "23"),
        ("b.pptx", "3", "2"),
        ("c.docx", "4", ""),
        ("d.pdf", "5", "1"),
    ]
    assert ended.code == 3
    assert re.search(r"file_unreadable.*a\.pdf", ended.err)


def test_the_recipe_needs_no_document_with_pages(extract):
    ended, rows = extract({"a.html": "<p>Rent is 1"})
    assert (ended.code, rows) == (0, [("a.html", "1", "")])


def test_a_reducer_is_told_which_pages_are_missing(tmp_path, model):
    tasks = plan(ask("all", "${items}", reduce="${input}", each="${item.path}"))
    write(write_app(tmp_path), {"in/a.pdf": pdf("One", SCAN, SCAN)})
    with Shell(tmp_path, model.env) as fanfold:
        assert fanfold("run", fanfold.save("plan.json", tasks), "--input", "in").code == 3
    assert re.search(r"file_unreadable.*a\.pdf.*2,3", model.requests[0].prompt)


@pytest.mark.parametrize("input", ["a.pdf", "lease=a.pdf"])
def test_a_lone_pdf_with_a_scanned_page_makes_its_run_partial(tmp_path, model, input):
    write(write_app(tmp_path), {"a.pdf": pdf("One", SCAN)})
    with Shell(tmp_path, model.env) as fanfold:
        ended = fanfold("run", fanfold.save("p.json", plan(ask("a", "${input}"))), "--input", input)
    assert ended.code == 3
    assert re.search(r"file_unreadable.*a\.pdf", ended.err)
    assert "[Text is missing on page 2" in model.requests[0].prompt


@pytest.mark.parametrize(("pages", "code"), [(["One"], 0), (["One", SCAN], 3)])
def test_the_pieces_of_a_lone_pdf_know_their_page(tmp_path, model, pages, code):
    tasks = plan(
        {"id": "parts", "type": "split", "from": "${input}"},
        ask("each", "Page ${item.page}", for_each="${parts.result}"),
    )
    write(write_app(tmp_path), {"a.pdf": pdf(*pages)})
    with Shell(tmp_path, model.env) as fanfold:
        assert fanfold("run", fanfold.save("p.json", tasks), "--input", "a.pdf").code == code
    assert model.requests[0].prompt.startswith("Page 1")


async def test_one_row_of_a_folder_is_an_input_for_a_plan_without_files(tmp_path, model):
    write(tmp_path / "in", {"a.pdf": pdf("Rent is 1")})
    [row] = read_data(tmp_path / "in")
    async with App(write_app(tmp_path), env=model.env) as app:
        await app.run(plan(ask("one", "${input.text}")), row)
        await app.run(plan(ask("one", "${input.lease.text}")), {"lease": row})
        with pytest.raises(Invalid, match="has no text"):
            await app.run(plan(ask("one", "${input}")), {"file": row["file"]})
    assert [request.prompt for request in model.requests] == ["Rent is 1"] * 2


async def test_a_named_image_has_an_empty_text_as_a_lone_one_has(tmp_path, model):
    write(tmp_path / "in", {"a.png": picture()})
    job = plan(ask("one", "Look.${input.photo.text}", files=["${input.photo.file}"]))
    async with App(write_app(tmp_path), env=model.env) as app:
        await app.run(job, {"photo": read_data(tmp_path / "in/a.png")})
    assert [(request.prompt, len(request.images)) for request in model.requests] == [("Look.", 1)]
