from tests.support import ask, plan, query, write_app

ROWS = [{"team": n % 3, "text": "One. Two. " * (n == 0) + "x"} for n in range(9)]
PLAN = plan(
    query("rows", "FROM r WHERE team < 2", r="${input}"),
    {"id": "parts", "type": "split", "from": "${rows.result}", "tokens": 2},
    ask("a", "x", for_each="${parts.result}"),
    ask(
        "b",
        "x",
        for_each="${a.result}",
        when={"ref": "${item.result.text}", "operator": "equals", "value": "y"},
    ),
    ask(
        "c",
        "x",
        for_each="${a.result}",
        when={"ref": "${item.source.team}", "operator": "at_least", "value": 1},
    ),
    ask("teams", "${items}", reduce="${a.result}", group_by="${item.source.team}"),
)


def test_check_counts_the_calls_and_refuses_a_map_above_max_nodes(fanfold, model):
    words = "check", fanfold.save("plan.json", PLAN), "--input", fanfold.save("rows.json", ROWS)
    calls = {task["id"]: task["calls"] for task in fanfold(*words, "--json").json["plan"]}
    assert [tuple(calls[name].values()) for name in ("a", "b", "c", "teams")] == [
        (7, 7),
        (0, 7),
        (3, 3),
        (2, None),
    ]
    assert "12 or more calls" in fanfold(*words).out

    write_app(fanfold.folder, max_nodes=20)
    refused = fanfold(*words)
    assert (refused.code, "workflows.max_nodes (20)" in refused.err, model.count) == (2, True, 0)
