import asyncio
import datetime
from dataclasses import dataclass

import pandas
import polars
import pytest
from pydantic import BaseModel, field_validator

import fanfold
from fanfold import App, Specialist
from fanfold.testing import Call, Error
from tests.scripts import CONTINUE, holding, prompts, refusing
from tests.support import MAIN, ask, plan, query, until, write_app


class Verdict(BaseModel):
    team: str

    @field_validator("team")
    @classmethod
    def known(cls, team):
        assert team != "nobody", "name a team"
        return team


@dataclass
class Ticket:
    text: str
    day: datetime.date = datetime.date(2027, 1, 2)


TRIAGE = Specialist("triage", instructions="Route it.", output=Verdict)
WRITER = Specialist("writer")
REUSE = {"FANFOLD_REUSE": "true"}


def routing(request):
    if "Route" not in request.instructions:
        return request.prompt
    return Error(400) if request.prompt == "bad" else {"team": request.prompt[0]}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch, model):
    monkeypatch.chdir(tmp_path)
    model.script = routing


@pytest.fixture
async def app(model):
    async with App(specialists=[TRIAGE, WRITER], env=model.env) as app:
        yield app


async def test_rows_are_typed_and_keep_the_items_that_were_given(app):
    tickets = [Ticket("billing"), Ticket("bad")]
    good, bad = await app.map(TRIAGE, iter(tickets), task="${item.text}")
    assert (good.source is tickets[0], good.result, good.error) == (True, Verdict(team="b"), None)
    assert (bad.index, bad.result, bad.error) == (1, None, "workflow_subagent_execution_failed")
    assert [(run["title"], run["partial"]) for run in await app.runs()] == [("map triage", True)]


@pytest.mark.slow
async def test_rows_come_as_they_end(app, model):
    model.script, order = holding(held := {"first"}), []
    async for row in app.map(WRITER, ["first", *map(str, range(1200))]):
        order.append(row.index)
        if len(order) == 1200:
            held.clear()
    assert (order[-1], sorted(order)) == (0, list(range(1201)))


async def test_an_item_that_will_be_tried_again_is_given_once(app, model):
    replies = iter([asyncio.Event().wait, lambda: asyncio.sleep(0, "late")])
    model.script = lambda request: next(replies)()
    execution = {"timeout": "PT1S", "retry": {"max_attempts": 2, "backoff": {"initial": "PT0.3S"}}}
    assert [row.result for row in await app.map(WRITER, ["a"], execution=execution)] == ["late"]


async def test_a_model_mends_what_the_types_own_validator_refuses(app, model):
    model.script = lambda r: {"team": "access" if "name a team" in str(r.body) else "nobody"}
    assert (await app.map(TRIAGE, ["x"])).one() == Verdict(team="access")


async def test_a_function_is_a_tool_of_its_own_specialist_alone(model, tmp_path):
    def plan_of(customer: str) -> str:
        """Look a customer's plan up."""
        return f"{customer}: gold"

    (tmp_path / "tools").mkdir()
    (tmp_path / "tools" / "deploy.py").write_text("raise SystemExit('another project')")
    model.script = lambda r: (
        str(r.tools)
        if r.prompt == "?"
        else (r.tool_results or [Call("plan_of", customer="ann")])[0]
    )
    clerk = Specialist("clerk", tools=[plan_of])
    async with App(specialists=[clerk, WRITER], env=model.env) as app:
        assert (await app.map(clerk, ["go"])).one() == "ann: gold"
        assert "plan_of" not in (await app.map(WRITER, ["?"])).one()


@pytest.mark.parametrize("team", ["${item.result.team}", "${item.result.data.team}"])
async def test_a_reduce_groups_rows_and_is_told_of_those_that_failed(app, team):
    rows = app.map(TRIAGE, ["apple", "bad", "cherry", "avocado"])
    groups = await app.reduce(
        WRITER, rows, "${group} $${x} ${items}", group_by=team, each="${item.source}"
    )
    assert [row.group for row in groups] == ["a", "c"]
    assert groups[0].result == (
        'a ${x} [\n"apple",\n"avocado"\n]\n\n'
        "1 of 4 items failed in input, and may be missing above. Say so.\n"
        """- input[1] (workflow_subagent_execution_failed): '{"source":"bad"}'"""
    )


async def test_a_reduce_takes_any_values(app):
    answer = await app.reduce(WRITER, [Ticket("a"), Verdict(team="b"), 3])
    assert answer.one() == '[\n{"day": "2027-01-02", "text": "a"},\n{"team": "b"},\n3\n]'


async def test_leaving_early_stops_the_spending_and_the_same_rows_go_on(app, model):
    model.script = holding(held := set(map(str, range(3, 100))))
    rows = app.map(WRITER, map(str, range(100)), max_parallelism=4, fresh=True)
    async for _ in rows:
        break

    async def suspended():
        return (await app.status(rows.run_id))["runtime_status"] == "Suspended"

    await until(suspended)
    done, asked = (await app.status(rows.run_id))["counts"]["completed"], model.count
    held.clear()
    every = await rows
    assert (len(every), every.run_id, len(await app.runs())) == (100, rows.run_id, 1)
    assert asked < 10 and model.count - asked <= 100 - done + 4


async def test_a_loop_that_was_left_does_not_stop_the_next_one(app):
    rows = app.map(WRITER, range(20), max_parallelism=1)
    async for _ in rows:
        break
    assert len(await rows) == 20


def test_a_list_counts_what_ended_while_a_run_was_being_stopped(model):
    with App(specialists=[WRITER], env=model.env) as app:
        for _ in (rows := app.map(WRITER, range(300))):
            break
    with app:
        assert app.sync(app.runs())[0]["counts"] == app.sync(app.progress(rows.run_id))["counts"]


def test_a_new_call_has_none_of_an_unfinished_runs_old_answers(model):
    def state() -> str:
        """Look the state up."""
        return now

    model.script = lambda r: (r.tool_results or [Call("state")])[0]
    clerk, now = Specialist("clerk", tools=[state]), "open"
    with App(specialists=[clerk], env=model.env | REUSE) as app:
        for _ in app.map(clerk, range(30), max_parallelism=1):
            break
        now = "merged"
        assert {row.result for row in app.map(clerk, range(30))} == {"merged"}


async def test_a_limit_is_named_as_a_program_writes_it_and_holds_for_one_call(app):
    with pytest.raises(fanfold.RunStopped, match=r": max_tokens=1 .* a higher max_tokens=\.$"):
        await app.map(WRITER, ["a", "b"], max_tokens=1)
    assert len(await app.map(WRITER, ["a", "b"])) == 2


async def test_a_map_whose_items_all_fail_says_why(app):
    with pytest.raises(fanfold.RunStopped, match=r"1 failed at the provider: .*400"):
        await app.map(TRIAGE, ["bad"])


async def test_a_row_that_failed_or_was_skipped_stays_so_in_the_next_map(app, model):
    when = {"ref": "${item}", "operator": "not_equals", "value": "no"}
    first = app.map(TRIAGE, pandas.Series(["bad", "no", "ok"], index=[7, 8, 9]), when=when)
    rows = await app.map(WRITER, first, "${index} ${item.source} ${item.result.team}")
    assert [(row.source, row.status, row.result) for row in rows] == [
        ("bad", "failed", None),
        ("no", "skipped", None),
        ("ok", "completed", "2 ok o"),
    ]
    assert (rows[0].error, model.count) == ("workflow_subagent_execution_failed", 3)
    assert rows.to_pandas()["answer"][9] == "2 ok o"
    assert (await app.map(WRITER, rows))[2].result == "2 ok o"


async def test_each_group_hears_of_its_own_failures_and_none_is_dropped(app):
    items = [("lost", "bad"), ("some", "bad"), ("whole", "w"), ("some", "s")]
    rows = await app.map(TRIAGE, items, "${item.1}")
    how = {"group_by": "${item.source.0}", "each": "${item.result.team}"}
    groups = await app.reduce(WRITER, rows, "${group}${items}", **how)
    note = (
        "\n\n1 of this group's items failed and are missing above. Say so.\n"
        """- input[1] (workflow_subagent_execution_failed): '{"source.0":"some"}'"""
    )
    assert [(row.group, row.result, row.partial, row.error) for row in groups] == [
        ("lost", None, True, "workflow_upstream_failed"),
        ("some", f'some[\n"s"\n]{note}', True, None),
        ("whole", 'whole[\n"w"\n]', False, None),
    ]
    lacking = await app.reduce(WRITER, groups[1:])
    assert lacking.partial and "Something failed on the way" in lacking.one(partial=True)
    with pytest.raises(ValueError, match="lacks rows that failed"):
        lacking.one()
    assert not (await app.reduce(WRITER, groups[2:])).partial


async def test_a_stored_result_is_partial_if_anything_that_went_into_it_failed(model, tmp_path):
    tasks = plan(
        ask("each", "${item.1}", for_each="${input}", execution=CONTINUE),
        ask("all", "${items}", reduce="${each.result}"),
        ask("teams", "${items}", reduce="${each.result}", group_by="${item.source.0}"),
        ask("again", "${item.result.text}", for_each="${each.result}"),
        ask("titles", "${item.result.text}", for_each="${teams.result}"),
        query("count", "SELECT count(*) FROM r", r="${each.result}"),
    )
    model.script = refusing({"bad"})
    async with App(write_app(tmp_path), env=model.env) as app:
        run = await app.start(tasks, [["a", "bad"], ["a", "x"], ["b", "y"]])
        names = [task["id"] for task in tasks["tasks"]]
        partial = [[row.partial for row in await app.results(run, name)] for name in names]
    assert partial == [[False] * 3, [True], [True, False], [False] * 3, [True, False], [True]]


@pytest.mark.parametrize("library", [pandas, polars])
async def test_joined_lists_of_rows_keep_their_own_sources(app, library):
    def table(rows):
        frame = getattr(rows, f"to_{library.__name__}")()
        return list(zip(frame["name"], frame["answer"], strict=True))

    async def echoed(items):
        return await app.map(WRITER, items, "${item.name}")

    rows = await echoed(library.DataFrame({"name": ["a", "b"]}))
    rows += await echoed(library.DataFrame({"name": ["x", "y"]}))
    assert table(rows) == table(await app.map(WRITER, rows)) == [(each, each) for each in "abxy"]
    assert table(rows + await echoed([{"name": "z"}])) == [(each, each) for each in "abxyz"]
    assert (await app.reduce(WRITER, rows)).one() == '[\n"a",\n"b",\n"x",\n"y"\n]'
    rows.reverse()
    assert table(rows) == [(each, each) for each in "yxba"]


async def test_a_folders_unreadable_file_is_a_failed_row(app, tmp_path):
    (folder := tmp_path / "in").mkdir()
    for name, content in {"a.txt": b"one", "b.txt": b"\xe9", "c.txt": b"three"}.items():
        (folder / name).write_bytes(content)
    with pytest.warns(UserWarning, match="could not read b.txt"):
        files = fanfold.read_data(folder)
    rows = await app.map(WRITER, files, "${index} ${item.text}")
    assert [(row.source["path"], row.result, row.error) for row in rows] == [
        ("a.txt", "0 one", None),
        ("b.txt", None, "file_unreadable"),
        ("c.txt", "2 three", None),
    ]
    assert (await app.reduce(WRITER, files)).partial
    twice = await app.map(WRITER, files + files, "${item.text}")
    assert [row.index for row in twice if row.error] == [1, 4]


async def test_a_group_that_fails_is_a_row(app, model):
    model.script = lambda request: Error(400) if "a" in request.prompt else "fine"
    groups = await app.reduce(WRITER, ["a", "b"], group_by="${item}")
    assert [(row.group, row.status) for row in groups] == [("a", "failed"), ("b", "completed")]


async def test_a_generator_may_fill_one_dict_again_and_again(app):
    def items(item):
        for item["n"] in range(3):
            yield item

    rows = await app.map(WRITER, items({}), "n${item.n}")
    assert [(row.source["n"], row.result) for row in rows] == [(0, "n0"), (1, "n1"), (2, "n2")]


async def test_a_frame_keeps_its_index_and_types(app):
    ids = pandas.array([2**60 + 1, None, 3], dtype="Int64")
    frame = pandas.DataFrame({"id": ids, 0: ["x", "y", "z"]}, index=[5, 5, 1])
    rows = await app.map(WRITER, frame, "${item.0}")
    pandas.testing.assert_frame_equal(rows.to_pandas()[["id", 0]], frame)
    assert rows.to_pandas()["answer"][1] == "z"
    assert rows.to_polars()["0"].to_list() == ["x", "y", "z"]
    assert (await app.map(WRITER, [2**60 + 1, None])).to_pandas()["item"][0] == 2**60 + 1
    small = polars.DataFrame({"status": polars.Series([1], dtype=polars.Int8)})
    assert (await app.map(WRITER, small)).to_polars().schema["source_status"] == polars.Int8
    for empty in (frame[:0], small[:0]):
        rows = await app.map(WRITER, empty)
        assert len(rows.to_pandas()) == len(rows.to_polars()) == 0


async def test_any_runs_results_are_rows_and_code_mixes_with_a_folder(model, tmp_path):
    write_app(tmp_path, {"main.agent.md": MAIN.format(workflows="    - agent: triage\n", keys="")})
    async with App(tmp_path, specialists=[TRIAGE], env=model.env) as app:
        each = ask("each", "${item}", "triage", for_each="${input}")
        teams = query("teams", "SELECT result.data.team FROM r", r="${each.result}")
        none = query("none", "FROM r LIMIT 0", r="${teams.result}")
        run = await app.start(plan(each, teams, none), ["x", "y"])
        empty = await app.results(run, "none")
        assert list(empty.to_pandas()) == empty.to_polars().columns == ["team", "status", "error"]
        assert [row.result.team async for row in app.results(run, "teams", Verdict)] == ["x", "y"]
        assert [row.source for row in await app.results(run, "each")] == ["x", "y"]
        assert (await app.map("outsider", ["hi"])).one() == "hi"
        with pytest.raises(fanfold.Invalid, match="not an agent"):
            await app.start(plan(ask("a", "x", "outsider")), agent="(program)")


@pytest.mark.parametrize("library", [pandas, polars])
def test_a_frame_goes_in_and_comes_back_with_its_answers(model, library):
    day = datetime.datetime(2027, 1, 2)
    frame = library.DataFrame({"text": ["ab", "bad"], "team": [1.5, None], "at": [day, None]})
    with App(specialists=[TRIAGE, WRITER], env=model.env) as app:
        table = getattr(app.map(TRIAGE, frame, "${item.text}"), f"to_{library.__name__}")()
        app.map(WRITER, frame).all()
    assert list(table.columns) == ["text", "team", "at", "data_team", "status", "error"]
    assert (table["data_team"][0], table["at"][0], table["status"][1]) == ("a", day, "failed")
    assert '{"at": null, "team": null, "text": "bad"}' in prompts(model)


async def test_mistakes_name_their_place(app):
    with pytest.raises(fanfold.Invalid, match=r"Specialist\('a'\): timeout: "):
        App(specialists=[Specialist("a", timeout="soon")])
    with pytest.raises(fanfold.Invalid, match=r"items\[1\]"):
        await app.map(WRITER, [1, object()])
    with pytest.raises(fanfold.Invalid, match="did you mean 'text'"):
        await app.map(WRITER, [Ticket("a")], "${item.txet}")
    with pytest.raises(fanfold.Invalid, match=r"output: .* response_schema"):
        Specialist("a", output={"type": "object"})
    with pytest.raises(fanfold.Invalid, match=r"group_by: .*\$\{item.team\}"):
        await app.reduce(WRITER, [{"team": 1}], group_by="team")
    with pytest.raises(fanfold.Invalid, match="did you mean 'text'"):
        rows = await app.map(TRIAGE, [Ticket("a"), Ticket("bad")], "${item.text}")
        await app.reduce(WRITER, rows, group_by="${item.source.txet}")


@pytest.mark.parametrize(
    ("items", "options", "message"),
    [
        ([1], {"task": "Classify {item}"}, "task: is the same for every item"),
        ([1], {"max_cost": 0}, "max_cost: "),
        ([1], {"max_parallelism": 0}, "max_parallelism: "),
        (polars.LazyFrame({"a": [1]}), {}, "collect"),
        (["a", "\ud800"], {}, r"items\[1\]"),
        (3, {}, "put it in a list"),
    ],
)
async def test_a_bad_call_is_refused(app, items, options, message):
    with pytest.raises(fanfold.Invalid, match=message):
        await app.map(WRITER, items, **options)


def test_each_public_name_has_a_docstring_and_a_place_in_the_manual():
    from tests.test_manual import PAGES

    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    assert [name for name in fanfold.__all__ if name not in manual] == []
    assert [name for name in fanfold.__all__ if not getattr(fanfold, name).__doc__] == []
