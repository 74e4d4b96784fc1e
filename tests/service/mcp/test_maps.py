from tests.service.mcp.conftest import refused, said
from tests.support import ask


async def test_a_named_workflow_is_tried_before_it_is_paid_for(site, model):
    schema = {"type": "object", "properties": {"rows": {"type": "array"}}}
    each = ask("a", "${item}", "explainer", for_each="${input.rows}")
    site.workflow("label", each, input_schema=schema)
    rows = {"rows": [f"row {n}" for n in range(40)]}
    site.env["FANFOLD_REUSE"] = "true"
    async with site.session() as client:
        trial = await said(client, "label", rows | {"trial_items": 4})
        assert (trial["status"], trial["trial"]["projection"]["calls"]) == ("trial", 40)
        assert (len(trial["result"]), trial["usage"]["bought_replies"]) == (4, 4)
        assert (len(await said(client, "label", rows)), model.count) == (40, 40)
        assert "minimum" in (await refused(client, "label", rows | {"trial_items": 0}))["message"]


async def test_each_answer_of_a_map_comes_once_beside_the_start_of_its_row(site, model):
    schema = {"type": "object", "properties": {"rows": {"type": "array"}}}
    label = {"type": "object", "properties": {"label": {"type": "string"}}}
    each = ask("a", "${item.id}", "explainer", for_each="${input.rows}", response_schema=label)
    site.workflow("label", each, input_schema=schema)
    model.script = lambda request: {"label": "billing"}
    async with site.session() as client:
        [row] = await said(client, "label", {"rows": [{"id": "T-1", "text": "long " * 999}]})
    assert len(row["source"].pop("text")) < 400
    assert row == {
        "index": 0,
        "source": {"id": "T-1"},
        "status": "completed",
        "result": {"label": "billing"},
    }
