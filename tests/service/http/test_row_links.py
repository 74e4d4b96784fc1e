"""The rows behind a group, a count or an id. Where that is not certain, there is no link."""

import json
import re

import pytest

from fanfold.testing import Error
from tests.support import ask, call, plan, query

SCHEMA = {"type": "object", "properties": {"team": {"enum": ["billing", "sales"]}}}
TICKETS = [
    {"id": f"T-{n}", "size": n % 5, "vip": n % 3 == 0, "zone": [None, "eu", "us"][n % 3]}
    | {"tags": ["a", "b"][:: 1 if n % 2 else -1], "next": f"T-{n + 19}"}
    for n in range(20)
]
TOLERANT = {"execution": {"continue_on_error": True}}
LABEL = ask("label", "${item.id}", for_each="${input}", response_schema=SCHEMA, **TOLERANT)
IDS = "count(*) AS n, list(source.id) AS ids"
PLAIN = [
    f"SELECT result.data.team, {IDS} FROM r GROUP BY 1 HAVING n > 1 LIMIT 1",
    f"SELECT x.source.zone AS z, source.vip, {IDS} FROM r AS x WHERE source.size > 1 GROUP BY ALL",
    f"SELECT source.size s, {IDS} FROM r WHERE source.zone <> 'eu' AND NOT source.vip GROUP BY s",
    f"SELECT count(*) FILTER (source.vip) AS vips, {IDS} FROM r WHERE source.size <= 2.5",
    "SELECT source.zone, list(source.id) AS ids FROM r GROUP BY 1",
    "SELECT zone, count(*) AS n, list(id) AS ids FROM i WHERE zone IS NOT NULL GROUP BY zone",
]
UNCERTAIN = [
    "SELECT source.vip, count(*) FROM r GROUP BY source.vip, source.zone",
    "SELECT source.vip, upper(source.zone), sum(source.size) FROM r GROUP BY ALL LIMIT 1",
    "SELECT zone AS vip, sum(size) FROM i GROUP BY vip, zone LIMIT 1",
    "SELECT source.vip, sum(source.size) FROM r WHERE source.id LIKE '%1' GROUP BY 1",
    "SELECT source.size, count(*) FROM r WHERE source.ZONE IS NULL GROUP BY 1",
    "SELECT source.ZONE, sum(source.size) FROM r GROUP BY 1 ORDER BY 1 NULLS FIRST LIMIT 1",
    "SELECT source.vip, sum(source.size) FROM r WHERE source.size <> '3' GROUP BY 1",
    "SELECT source.zone, sum(source.size) FROM r GROUP BY ROLLUP (source.zone)",
    "SELECT source.tags, sum(source.size) FROM r GROUP BY 1",
    "WITH i AS (FROM i LIMIT 5) SELECT vip, sum(size) FROM i GROUP BY 1",
    "SELECT vip, (SELECT max(size) FROM i) FROM i",
]


def labelling(request):
    if not request.prompt.startswith("T-"):
        return request.prompt
    number = int(request.prompt[2:])
    return Error(400) if number == 7 else {"team": "billing" if number % 4 else "sales"}


async def run_of(site, model, statements):
    model.script = labelling
    tables = {"r": "${label.result}", "i": "${input}"}
    queries = (query(f"q{n}", sql, **tables) for n, sql in enumerate(statements))
    return await site.run(plan(LABEL, *queries), TICKETS)


async def groups_of(site, run, task):
    assert await site.app.result(run, task)
    return (await site.get(f"/runs/{run}/table/{task}/groups"))["groups"]


async def ids_behind(site, run, groups, row, more=()):
    keys = [[theirs, "is", row[own.split(".")[1]]] for own, theirs in groups["keys"].items()]
    view = {"where": json.dumps([*groups["where"], *keys, *more])}
    view |= {"status": groups["status"]} if groups["status"] else {}
    page = await site.get(f"/runs/{run}/table/{groups['table']}", **view)
    return [each["source"]["id"] for each in page["rows"]]


async def test_a_querys_group_leads_to_the_rows_that_it_was_made_from(site, model):
    run = await run_of(site, model, PLAIN)
    for task in (f"q{n}" for n in range(len(PLAIN))):
        groups = await groups_of(site, run, task)
        for row in await site.app.result(run, task):
            assert await ids_behind(site, run, groups, row) == row["ids"]
            for name in row.keys() & {"n", "vips"}:
                more = groups["counts"][f"source.{name}"]
                assert len(await ids_behind(site, run, groups, row, more)) == row[name]


@pytest.mark.slow
async def test_a_group_whose_rows_no_filter_gives_leads_nowhere(site, model):
    run = await run_of(site, model, UNCERTAIN)
    found = {sql: await groups_of(site, run, f"q{n}") for n, sql in enumerate(UNCERTAIN)}
    assert found == dict.fromkeys(UNCERTAIN)


async def test_a_reduces_group_and_a_follow_ups_lead_to_their_rows(site, model):
    model.script = labelling
    own = {"reduce": "${label.result}", "each": "<${item.source.id}>"}
    zones = ask("zones", "Of ${items}", group_by="${item.source.zone}", **own)
    run = await site.run(plan(LABEL, zones), TICKETS)
    groups = await groups_of(site, run, "zones")
    for row in (await site.get(f"/runs/{run}/table/zones"))["rows"]:
        given = re.findall(r"<(T-\d+)>", row["answer"])
        assert await ids_behind(site, run, groups, row["source"]) == given

    earlier = query("q", PLAIN[0], r=f"${{runs.{run}.label.result}}")
    later = await site.run(plan(earlier, ask("a", f"${{runs.{run}.zones.result}}")))
    [row] = await site.app.result(later, "q")
    assert await ids_behind(site, later, await groups_of(site, later, "q"), row) == row["ids"]
    copies = (await site.get(f"/runs/{later}/progress"))["tasks"]
    [copy] = (task["id"] for task in copies if task["grouped"])
    assert await groups_of(site, later, copy) is None


async def test_a_word_leads_to_a_row_only_if_it_names_that_one_alone(site):
    run = await site.run(plan(call("m", "echo", for_each="${input}")), TICKETS)
    words = ["T-3", "t-3", "T-19", "T-99", "eu", "m[19]", "m[20]", "other[0]"]
    reply = await site.user.post(f"/runs/{run}/mentions", json={"words": words})
    assert reply.json()["mentions"] == {
        "T-3": {"table": "m", "where": [["source.id", "is", "T-3"]]},
        "m[19]": {"table": "m", "where": [["index", "is", 19]]},
    }
