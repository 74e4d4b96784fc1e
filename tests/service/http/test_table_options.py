"""A table's options, as the fields of an attachment's form."""

from tests.data.documents import xlsx

MAIN = "/agents/main"


async def test_fields_settle_a_table_and_the_chat_shows_its_first_row(site):
    def send(**fields):
        files = {"file": ("a.xlsx", xlsx(June=[[1, "jam"], [2, "fire"]]))}
        return site.user.post(f"{MAIN}/chat", data={"prompt": "go", **fields}, files=files)

    for fields, words in (({}, "--no-header"), ({"separator": ";"}, "does not apply")):
        refused = await send(**fields)
        assert refused.status_code == 400 and words in refused.text
    assert (await send(no_header="true", sheet="June", last_row="")).status_code == 200
    asked, _ = (await site.user.get(f"{MAIN}/history")).json()["messages"]
    row = 'column_A = 1, column_B = "jam"'
    assert asked["text"] == f"go\n\n(The attachment: its first row has {row})"
