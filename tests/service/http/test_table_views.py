"""A table's filter and sort, and the files that follow them."""

import json

from tests.support import call, plan

ECHO = plan(call("m", "echo", {"value": {"said": "${item.v}"}}, for_each="${input}"))
VALUES = [10, "9", None, "billing", 2**70 + 1, "Billing desk", 9.0, True, "", 2**70, ["a"], "-1.5"]
NUMBERS = ["-1.5", "9", 9.0, 10, 2**70, 2**70 + 1]
ROWS = [{"v": value} for value in VALUES]


def where(*conditions):
    return {"where": json.dumps(conditions)}


async def test_a_filter_and_a_sort_go_by_the_values_and_their_types(site):
    run = await site.run(ECHO, ROWS)
    for query, wanted in (
        (where(["source.v", "is", "billing"]), ["billing"]),
        (where(["source.v", "is", 9]), [9.0]),
        (where(["source.v", "is", "9"]), ["9"]),
        (where(["source.v", "is", 1]), []),
        (where(["source.v", "is", 2**70]), [2**70]),
        (where(["source.v", "is", None]), [None]),
        (where(["source.v", "contains", "BILL"]), ["billing", "Billing desk"]),
        (where(["source.v", "contains", "bill"], ["index", "is not", 3]), ["Billing desk"]),
        (where(["source.v", "at least", "9"], ["source.v", "at most", 10]), [10, "9", 9.0]),
        ({"sort": "source.v"}, [*NUMBERS, ["a"], "billing", "Billing desk", True, None, ""]),
        ({"sort": "-source.v", "search": "1"}, [2**70 + 1, 2**70, 10, "-1.5"]),
    ):
        for name in ("m", "input"):
            page = await site.get(f"/runs/{run}/table/{name}", **query)
            assert [row["source"]["v"] for row in page["rows"]] == wanted
            assert (page["matched"], page["total"]) == (len(wanted), len(VALUES))
            for format in ("json", "jsonl"):
                file = await site.user.get(
                    f"/runs/{run}/export/{name}", params=query | {"format": format}
                )
                rows = file.json() if format == "json" else map(json.loads, file.iter_lines())
                assert [row["v"] for row in rows] == wanted


async def test_the_pages_of_a_view_have_each_of_its_rows_once(site):
    run = await site.run(ECHO, [{"v": number % 3} for number in range(10)])
    for sort, wanted in (("", [1, 2, 4, 5, 7, 8]), ("-answer.said", [2, 5, 8, 1, 4, 7])):
        query, found, start = where(["answer.said", "is not", 0]), [], 0
        while start is not None:
            page = await site.get(f"/runs/{run}/table/m", start=start, limit=4, sort=sort, **query)
            found, start = found + [row["index"] for row in page["rows"]], page["next"]
        assert found == wanted


async def test_a_columns_values_are_counted_among_the_rows_of_the_view(site):
    run = await site.run(ECHO, [{"v": v} for v in (7, "7", 7.0, "x" * 300, 8)])
    query = where(["answer.said", "is not", 8])
    assert await site.get(f"/runs/{run}/table/m/values", column="answer.said", **query) == {
        "values": [{"value": 7, "count": 2}, {"value": "7", "count": 1}],
        "others": 1,
    }


async def test_a_view_that_cannot_be_read_is_refused(site):
    run = await site.run(ECHO, ROWS)
    broken = [{"where": "[["}, {"where": "[" * 5000}, {"sort": "v"}, where(["source.v", "like", 1])]
    for query in (*broken, where(["v", "is", 1]), where(*[["index", "is", 1]] * 21)):
        for route in ("table", "export"):
            assert (await site.user.get(f"/runs/{run}/{route}/m", params=query)).status_code == 400


async def test_a_file_is_named_for_its_run_in_characters_that_are_safe(site):
    run = await site.app.start(ECHO, ROWS, title='../Q3 "sales"\r\n: a/b')
    await site.app.settle(run, 30)
    for query, ending in (({"sort": "index"}, ""), ({"search": "nothing"}, "-filtered")):
        reply = await site.admin.get(f"/runs/{run}/export/m", params=query)
        name = f"Q3-sales-a-b-m-{run[:8]}{ending}.csv"
        assert reply.headers["content-disposition"] == f'attachment; filename="{name}"'
    assert reply.content.decode("utf-8-sig") == "v,said,status,error\r\n"
