"""A run's files: stored once with it, and turned into pictures for the calls that name them."""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from fanfold import limits
from fanfold.codes import Code
from fanfold.errors import Failure
from fanfold.handles import Handle, Pages, files_named
from fanfold.orchestration.activities.context import RunContext
from fanfold.orchestration.stores.protocols import Store
from fanfold.specialists.prompt import Prompt


async def put_files(store: Store, run_id: str, handles: Iterable[Handle]) -> None:
    for handle in handles:
        await store.documents.put(run_id, _document(handle), await asyncio.to_thread(handle.read))


async def copy_files(store: Store, value: Any, holders: Sequence[str], run_id: str) -> None:
    """Give a run the files that a value names, each from the first of the runs that holds it."""
    for file in files_named(value):
        for holder in holders:
            if (content := await store.documents.get(holder, _document(file))) is not None:
                await store.documents.put(run_id, _document(file), content)
                break


async def with_images(context: RunContext, prompt: Prompt) -> Prompt:
    images: list[str] = []
    for pages in prompt.files:
        # The slot comes first, so that waiting items hold no file in memory.
        with context.renderer:
            async with context.query_slots:
                images += await context.renderer.render(await _content(context, pages), pages)
        if len(images) > limits.IMAGES:
            raise Failure(Code.FILE_NOT_SENT, f"A call takes at most {limits.IMAGES} images.")
    return replace(prompt, images=tuple(images)) if images else prompt


async def _content(context: RunContext, pages: Pages) -> bytes:
    content = await context.store.documents.get(context.run.id, _document(pages.file))
    if content is None:
        raise Failure(Code.FILE_NOT_SENT, f"The run's input did not bring the file {pages.file}.")
    return content


def _document(handle: str) -> str:
    return f"files/{handle}"
