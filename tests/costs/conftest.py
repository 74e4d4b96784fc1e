import json
from contextlib import AsyncExitStack

import pytest

from fanfold import App
from tests.costs.jobs import LABEL, MODELS, RUBRIC, label
from tests.support import write_app
from tests.vendor import Vendor


@pytest.fixture
def vendor():
    with Vendor(label) as running:
        yield running


@pytest.fixture
def write(vendor, tmp_path):
    """Writes an app whose analyst labels by a long rubric, and returns its folder and settings."""

    def write(provider="azure_openai", *, keys="", entry=None, rubric=RUBRIC, files=None, **limits):
        entry = {"provider": provider, "model": MODELS[provider], **(entry or {})}
        keys = f"tools: false\n{keys}" if "tools:" not in keys else keys
        keys = f"response_schema: {json.dumps(LABEL)}\n{keys}" if "schema" not in keys else keys
        own = {
            "agents.config.yaml": json.dumps({"model": "m", "models": {"m": entry}}),
            "analyst.agent.md": f"---\nname: analyst\n{keys}\n---\n{rubric}",
        }
        return write_app(tmp_path, own | (files or {}), **limits), vendor.env_for(provider)

    return write


@pytest.fixture
async def open_app(write):
    async with AsyncExitStack() as stack:

        async def open_app(*provider, env=None, **how):
            root, settings = write(*provider, **how)
            return await stack.enter_async_context(App(root, env=settings | (env or {})))

        yield open_app
