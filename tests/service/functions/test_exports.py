from tests.data.test_writers import read_sheets
from tests.support import call, plan


async def test_a_workbook_comes_through_the_host_whole(open_host, tmp_path):
    host = await open_host()
    tasks = plan(call("m", "echo", {"value": "${item}"}, for_each="${input}"))
    run_id = (await host.request("POST", "runs", {"plan": tasks, "input": ["文字"]})).json()[
        "workflow_id"
    ]
    await host.app.wait(run_id, 30)
    path = f"runs/{run_id}/export/m?format=xlsx"
    (file := tmp_path / "m.xlsx").write_bytes((await host.request("GET", path)).content)
    assert read_sheets(file)[0][1] == ["文字", "文字", "completed", None]
    assert (await host.request("GET", path, session="another")).status_code == 404
