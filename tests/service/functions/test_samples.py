import base64
import json
import runpy
import shutil
from importlib.metadata import version

import pytest
from azure.storage.blob.aio import ContainerClient
from azure.storage.queue.aio import QueueClient

from fanfold.service.triggers import queues
from tests.support import ROOT

SAMPLES = ROOT / "samples"


@pytest.mark.parametrize("sample", sorted(each.name for each in SAMPLES.iterdir() if each.is_dir()))
async def test_a_sample_carries_what_it_needs_to_deploy(deploy, sample):
    root = SAMPLES / sample
    host = await deploy(root)
    assert {"fanfold_run", "fanfold_execute", "fanfold-runs"} <= host.bindings.keys()
    # By its bare name, pip would fetch whatever someone else has put on PyPI.
    wanted = [
        line for line in (root / "requirements.txt").read_text().splitlines() if line[0] != "#"
    ]
    assert wanted == [f"./wheels/fanfold-{version('fanfold')}-py3-none-any.whl[azure]"]
    assert {".env", "local.settings.json"} <= set((root / ".funcignore").read_text().split())


@pytest.mark.slow
async def test_a_queue_message_becomes_one_report_in_a_blob(deploy, azurite, model, hub, tmp_path):
    root = shutil.copytree(SAMPLES / "pr-portfolio", tmp_path / "app")
    model.script = runpy.run_path(root / "demo/model.py")["script"]
    request = json.loads((root / "request.json").read_text())
    request["destination"] = f"{tmp_path.name}/portfolio.html"

    async with (
        QueueClient.from_connection_string(azurite, "pr-portfolio") as queue,
        ContainerClient.from_connection_string(azurite, "reports") as reports,
    ):

        async def report():
            """Send the request and deliver it twice, as after a crash before its deletion."""
            sent = await queues.send(host.app, "pr-portfolio", json.dumps(request).encode())
            message = await queue.receive_message()
            assert message.id == sent
            await host.deliver("main", base64.b64decode(message.content), message.id)
            newest = (await host.app.runs())[0]["workflow_id"]
            status = await host.app.wait(newest, 60)
            assert (status["runtime_status"], status["partial"]) == ("Completed", False)

            calls = len(model.requests)
            await host.deliver("main", base64.b64decode(message.content), message.id, 2)
            await queue.delete_message(message)
            assert len(model.requests) == calls
            [name] = [
                name async for name in reports.list_blob_names(name_starts_with=tmp_path.name)
            ]
            return newest, (await (await reports.download_blob(name)).readall()).decode()

        with runpy.run_path(root / "demo/github.py")["FakeGitHub"](8) as github:
            host = await deploy(root, GITHUB_API_URL=github.url)
            (first, page), (second, newer_page) = await report(), await report()

    assert all(f"#{number}" in page for number in github.pulls)
    assert first in page and second in newer_page and first != second
    assert len(await host.app.runs()) == 2
    analysts = [each for each in model.requests if "get_pull_request" in each.tools]
    assert len([each for each in analysts if not each.tool_results]) == 2 * 8
    assert "storefront#" not in str(hub.histories)
