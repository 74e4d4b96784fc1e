import json
from io import BytesIO

import msgspec
import polars
import pytest
from openpyxl import load_workbook

from fanfold.data.writers import FORMATS
from fanfold.errors import NotFound
from fanfold.orchestration.records import Vertex
from fanfold.service.chat.coordinator import Coordinator
from fanfold.service.results import rows, table
from fanfold.service.results.candidates import candidates
from fanfold.service.results.export import write
from fanfold.service.results.status_json import status_json
from fanfold.service.results.view import View
from fanfold.testing import Call, Error
from tests.support import ask, call, plan, query, specialist

GO_ON = {"execution": {"continue_on_error": True}}
SORTER = {"analyst.agent.md": specialist("analyst", "response_schema: {type: object}\n")}


@pytest.fixture
def export(tmp_path):
    async def export(app, status, task, format="jsonl"):
        run = await app.find(status["workflow_id"])
        await write(app, run, task, format, path := tmp_path / "out")
        if format == "jsonl":
            return list(map(json.loads, path.read_bytes().splitlines()))
        return path.read_bytes()

    return export


async def test_every_input_row_keeps_its_place_down_a_chain(open_app, model, export, monkeypatch):
    monkeypatch.setattr(rows, "PAGE", 2)
    app = await open_app(SORTER)
    model.script = lambda r: Error(400) if r.prompt == "bad" else {"text": r.prompt.upper()}
    when = {"ref": "${item.text}", "operator": "not_equals", "value": "spam"}
    tasks = plan(
        ask("sort", "${item.text}", for_each="${input}", when=when, **GO_ON),
        call(
            "then",
            "echo",
            {"value": "${item.result.data.text}"},
            for_each="${sort.result}",
            **GO_ON,
        ),
    )
    status = await app.run(tasks, [{"text": t, "status": "open"} for t in ("bad", "spam", "hi")])

    sorted_, then = await export(app, status, "sort"), await export(app, status, "then")
    assert list(sorted_[0]) == ["text", "source_status", "data_text", "status", "error"]
    assert [list(row.values()) for row in sorted_] == [
        ["bad", "open", None, "failed", status["missing"][0]["code"]],
        ["spam", "open", None, "skipped", None],
        ["hi", "open", "HI", "completed", None],
    ]
    assert [(row["text"], row["answer"], row["status"]) for row in then] == [
        ("bad", None, "failed"),
        ("spam", None, "skipped"),
        ("hi", "HI", "completed"),
    ]


async def test_a_failed_run_gives_what_it_has_and_the_rest_is_pending(open_app, model, export):
    app = await open_app(max_parallelism=1)
    model.script = lambda r: Error(400) if r.prompt == "b" else "fine"
    tasks = plan(
        ask("m", "${item}", for_each="${input}"), ask("r", "${items}", reduce="${m.result}")
    )
    status = await app.run(tasks, list("abcd"))
    found = [(row["item"], row["answer"], row["status"]) for row in await export(app, status, "m")]
    assert found[:2] == [("a", "fine", "completed"), ("b", None, "failed")]
    assert found[3] == ("d", None, "pending")
    with pytest.raises(NotFound, match="'r' has no result"):
        await export(app, status, "r")


@pytest.mark.parametrize(
    ("value", "format", "expected"),
    [
        ([{"a": 1}, {"b": "x"}], "csv", b"\xef\xbb\xbfa,b\r\n1,\r\n,x\r\n"),
        (["x", 2], "jsonl", [{"value": "x"}, {"value": 2}]),
        ({"a": [1]}, "jsonl", [{"a": [1]}]),
        ({"a": 1}, "json", b'{\n  "a": 1\n}\n'),
        ("# *Hi*", "md", b"# *Hi*\n"),
        ("# *Hi*", "jsonl", [{"answer": "# *Hi*"}]),
    ],
)
async def test_a_task_that_is_not_a_map_exports_too(open_app, export, value, format, expected):
    app = await open_app()
    status = await app.run(plan(call("a", "echo", {"value": "${input}"})), value)
    assert await export(app, status, "a", format) == expected


async def test_an_empty_map_is_an_empty_table_in_every_format(open_app, export):
    app = await open_app()
    status = await app.run(plan(ask("m", "${item}", for_each="${input}")), [])
    written = {format: await export(app, status, "m", format) for format in FORMATS}
    assert written["csv"].endswith(b"answer,status,error\r\n")
    assert (written["jsonl"], json.loads(written["json"]), written["txt"]) == ([], [], b"")
    assert (written["parquet"][:4], written["xlsx"][:2]) == (b"PAR1", b"PK")


@pytest.mark.parametrize("input", [[{"id": 1, "text": "a"}], []])
async def test_an_empty_query_keeps_its_columns(open_app, export, input):
    app = await open_app()
    tasks = plan(
        call("rows", "echo", {"value": "${input}"}),
        query("none", "SELECT id, text AS words FROM r WHERE id = 0", r="${rows.result}"),
        query("again", "SELECT * FROM r", r="${none.result}"),
    )
    status = await app.run(tasks, input)
    for task in ("none", "again"):
        assert await export(app, status, task, "csv") == b"\xef\xbb\xbfid,words\r\n"
    assert await export(app, status, "none", "md") == b"| id | words |\n| --- | --- |\n"
    sheet = load_workbook(BytesIO(await export(app, status, "none", "xlsx"))).active
    assert list(sheet.values) == [("id", "words")]
    parquet = polars.read_parquet(await export(app, status, "none", "parquet"))
    assert (parquet.columns, len(parquet)) == (["id", "words"], 0)
    run = await app.find(status["workflow_id"])
    page = await table.page(app, run, "none", 0, 10, View())
    assert page == {"rows": [], "total": 0, "matched": 0, "next": None, "columns": ["id", "words"]}


async def test_the_json_in_pieces_is_the_status(open_app, monkeypatch):
    monkeypatch.setattr(rows, "PAGE", 2)
    app = await open_app()
    maps = [ask(name, "${item}", for_each=f"${{input.{name}}}") for name in ("some", "none")]
    tasks = plan(*maps, call("one", "echo", {"value": {"a": [{}], "b": "x\ny"}}))
    status = await app.run(tasks, {"some": list("abcde"), "none": []})
    text = b"".join([piece async for piece in status_json(app, status["workflow_id"])]).decode()
    assert text == msgspec.json.format(msgspec.json.encode(status)).decode() + "\n"


def task(id, *needs, type="sub_agent", shape="single", **more):
    return Vertex(id, type, shape, needs=needs, **more)


REVIEW = task("review", shape="map")
COUNTS = task("counts", "review", type="query")
DIGEST = task("digest", "review", shape="tree")
GROUPS = task("groups", "review", shape="map", grouped=True)


@pytest.mark.parametrize(
    ("graph", "table", "document"),
    [
        ([REVIEW, COUNTS, DIGEST], "review", "digest"),
        ([REVIEW, COUNTS], "review counts", "review counts"),
        ([task("fetch", type="tool", shape="map"), task("q", "fetch", type="query")], "q", "q"),
        ([REVIEW, GROUPS], "review", "groups"),
        ([REVIEW, GROUPS, task("all", "groups", shape="tree")], "review", "all"),
        ([REVIEW, DIGEST, task("send", "digest", type="tool")], "review", "digest"),
        ([REVIEW, task("post", type="tool", shape="map", source="review")], "review", "review"),
        ([REVIEW, task("reply", shape="map", source="review")], "reply", "reply"),
        ([task("rubric"), task("grade", "rubric", shape="map")], "grade", "grade"),
        ([REVIEW, task("other", shape="map")], "review other", "review other"),
        ([task("a", type="tool"), task("b", "a", type="tool")], "b", "b"),
    ],
)
def test_a_file_is_for_the_task_that_is_plainly_meant(graph, table, document):
    assert candidates(graph, "csv") == table.split()
    assert candidates(graph, "md") == document.split()


@pytest.mark.parametrize(
    ("over_http", "how"),
    [(True, "(/api/agents/main/runs/{}/export/TASK"), (False, "fanfold export {} FILE.csv")],
)
async def test_the_coordinator_is_told_how_its_person_gets_a_file(open_app, model, over_http, how):
    app = await open_app(keys="builtin_endpoints: true\n")
    tasks = plan(call("m", "echo", for_each="${input}"), call("end", "echo", depends_on=["m"]))
    run_id = (await app.run(tasks, [1], session="s"))["workflow_id"]
    asks = Call("get_workflow_status", workflow_id=run_id)
    model.script = lambda request: request.tool_results[-1] if request.tool_results else asks
    answer = await Coordinator(app, over_http=over_http).chat("main", "s", "Where is it?")
    assert how.format(run_id) in json.loads(answer["response"])["download"]


async def test_groups_are_sections_of_a_document_and_a_querys_rows_a_table(open_app, model, export):
    app = await open_app()
    model.script = lambda r: Error(400) if r.prompt.startswith("On b") else "**Fine**"
    by_kind = {"reduce": "${input}", "group_by": "${item.kind}"}
    sql = "SELECT kind, count(*) AS n FROM t GROUP BY 1 ORDER BY 1"
    counts = {"id": "counts", "type": "query", "from": {"t": "${input}"}, "sql": sql}
    tasks = plan(ask("themes", "On ${group}: ${items}", **by_kind, **GO_ON), counts)
    status = await app.run(tasks, [{"kind": kind} for kind in ("<a>", "b", "<a>")])

    code = status["missing"][0]["code"]
    document = f"## \\<a\\>\n\n**Fine**\n\n## b\n\n(failed: {code})\n"
    assert await export(app, status, "themes", "md") == document.encode()
    assert await export(app, status, "themes") == [
        {"group": "<a>", "answer": "**Fine**", "status": "completed", "error": None},
        {"group": "b", "answer": None, "status": "failed", "error": code},
    ]
    assert await export(app, status, "counts") == [{"kind": "<a>", "n": 2}, {"kind": "b", "n": 1}]


async def test_reviewed_groups_are_sections_too(open_app, model, export):
    app, review = await open_app(), {"agent": "writer", "task": "Good?"}
    model.script = lambda r: {"ok": True, "feedback": ""} if "Good?" in r.prompt else "Fine"
    themes = ask("themes", "${items}", reduce="${input}", group_by="${item}", review=review)
    status = await app.run(plan(themes), ["a", "b"])
    assert await export(app, status, "themes", "md") == b"## a\n\nFine\n\n## b\n\nFine\n"


@pytest.mark.parametrize("more", [{}, {"for_each": "${input.rows}"}])
async def test_a_skipped_task_has_no_answer(open_app, export, more):
    app, when = await open_app(), {"ref": "${input.go}", "operator": "equals", "value": True}
    status = await app.run(plan(ask("a", "Hi", when=when, **more)), {"go": False, "rows": []})
    assert await export(app, status, "a") == []
