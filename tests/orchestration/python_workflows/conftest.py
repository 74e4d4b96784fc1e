from contextlib import AsyncExitStack

import pytest

from fanfold import App
from tests.support import write_app


@pytest.fixture
async def open_app(model, tmp_path):
    async with AsyncExitStack() as stack:

        async def open_app(files, **settings):
            root = write_app(tmp_path, files, **settings)
            return await stack.enter_async_context(App(root, env=model.env))

        yield open_app
