"""Request bodies. Routes read them by hand, so that nothing is read from a caller without a key."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from fastapi import HTTPException, Request
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError
from starlette.types import Message

from fanfold import limits
from fanfold.data.files import UNDECLARED, read_content
from fanfold.data.readers import binary
from fanfold.data.readers.reading import Layout, Reading

Model = TypeVar("Model", bound=BaseModel)

PARSED_IN_PLACE = 64 * 1024

# A pool of their own bounds the memory that uploads take, and leaves the shared one to tools.
_readers = ThreadPoolExecutor(limits.READERS, "fanfold-reader")


def limited(request: Request, most: int) -> Request:
    """The request, refusing a body of over `most` bytes whether or not it states its length."""
    too_large = HTTPException(413, f"the body is over the limit of {most // limits.MB} MB")
    if int(request.headers.get("content-length") or 0) > most:
        raise too_large
    received = 0

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        received += len(message.get("body", b""))
        if received > most:
            raise too_large
        return message

    return Request(request.scope, receive)


async def upload(name: str, content: bytes, layout: Layout = UNDECLARED) -> Reading:
    """What may take long is read on a thread, so that other callers are answered meanwhile."""
    if name.lower().endswith(binary.SUFFIXES):
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(_readers, read_content, name, content, layout)
    if len(content) <= PARSED_IN_PLACE:
        return read_content(name, content, layout)
    return await asyncio.to_thread(read_content, name, content, layout)


async def parse(name: str, content: bytes) -> Any:
    return (await upload(name, content)).value


async def read(request: Request, model: type[Model], most: int = limits.MB) -> Model:
    content = await limited(request, most).body()
    return checked(model, await parse("body", content or b"{}"))


def checked(model: type[Model], value: Any) -> Model:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        errors = [{**each, "loc": ("body", *each["loc"])} for each in error.errors()[:20]]
        raise RequestValidationError(errors) from None


def described(model: type[BaseModel], **other_types: Any) -> dict[str, Any]:
    """For `openapi_extra`: the body that the route will `read`."""
    schema = model.model_json_schema()
    content = {"application/json": {"schema": schema}, **other_types}
    return {"requestBody": {"required": bool(schema.get("required")), "content": content}}
