import tempfile

from fanfold.data.writers import FORMATS
from tests.service.http.conftest import KEY
from tests.support import call, plan, until

GO_ON = {"execution": {"continue_on_error": True}}
ECHO = plan(
    call("m", "echo", {"value": "${item.n}"}, for_each="${input}"), call("no", "fail", **GO_ON)
)


async def test_a_task_downloads_in_every_format_and_leaves_no_file(site, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    run = await site.run(ECHO, [{"n": -5}])
    path, name = f"/runs/{run}/export/m", f"m-no-m-{run[:8]}"
    for format, kind in FORMATS.items():
        reply = await site.user.get(path, params={"format": format})
        assert reply.headers["content-type"].startswith(kind.media_type)
        assert reply.headers["content-disposition"] == f'attachment; filename="{name}.{format}"'
        assert reply.headers["x-run-status"] == "partial"
    reply = await site.user.get(f"/agents/main{path}")
    assert reply.content.decode("utf-8-sig") == "n,answer,status,error\r\n-5,-5,completed,\r\n"
    await until(lambda: not list(scratch.iterdir()))


async def test_only_those_who_see_a_run_can_download_from_it(site):
    path = f"/runs/{await site.run(ECHO, [{'n': 1}])}/export"
    callers = (site.admin, site.client(KEY, "session-b"), site.client(None, "session-a"))
    assert [(await each.get(f"{path}/m")).status_code for each in callers] == [200, 404, 401]
    wrong = [await site.user.get(f"{path}/{rest}") for rest in ("m?format=xls", "mm", "no")]
    assert [reply.status_code for reply in wrong] == [400, 404, 404]
    assert "did you mean 'xlsx'?" in wrong[0].json()["error"]
