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
