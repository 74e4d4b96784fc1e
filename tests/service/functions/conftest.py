import os
import secrets
import sys
from contextlib import AsyncExitStack
from unittest.mock import patch

import pytest

from tests.support import write_app

FUNCTION_APP = "from fanfold import create_function_app\napp = create_function_app()\n"


@pytest.fixture
def hub():
    if sys.version_info < (3, 13):
        pytest.skip("azure-functions-durable 2.x needs Python 3.13")
    from tests.hub import Hub

    with Hub() as hub:
        yield hub


@pytest.fixture
async def deploy(hub, azurite, model):
    """Have the worker index a folder, with these app settings, and dispatch the hub's work."""
    from tests.service.functions.host import Host

    site = f"site-{secrets.token_hex(4)}"
    async with AsyncExitStack() as stack:
        # Emptied, so that no real provider or account of the developer's is chosen.
        stack.enter_context(patch.dict(os.environ, {"PATH": os.environ["PATH"]}, clear=True))

        async def deploy(root, **settings):
            standard = {"AzureWebJobsStorage": azurite, "WEBSITE_SITE_NAME": site}
            os.environ.update(model.env | standard | settings, AzureWebJobsScriptRoot=str(root))
            host, address = Host(), f"127.0.0.1:{hub.port}"
            await host.index(root, {"rpcBaseUrl": f"http://{address}", "taskHubName": "tests"})
            stack.push_async_callback(host.app.close)
            await stack.enter_async_context(host.dispatching(address))
            return host

        yield deploy


@pytest.fixture
def open_host(deploy, tmp_path):
    async def open_host(files=None, *, keys="", **settings):
        files = {"function_app.py": FUNCTION_APP} | (files or {})
        return await deploy(write_app(tmp_path, files, keys=keys), **settings)

    return open_host
