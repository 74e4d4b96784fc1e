"""A queue in Azure Storage, read and written as the Functions host does."""

import base64
import math
from contextlib import suppress

from azure.core.exceptions import ResourceExistsError, ResourceNotFoundError
from azure.storage.queue.aio import QueueClient

from fanfold.errors import Invalid, Problem
from fanfold.orchestration.stores.azure.account import Account
from fanfold.orchestration.stores.protocols import Held, Queue
from fanfold.values import admit_bytes

MESSAGE_BYTES = 64 * 1024
"""Azure's limit, on the message as encoded."""
NEVER_EXPIRES = -1


class AzureQueue:
    lease = 30.0
    poll = 1.0
    where = "Azure Storage"

    def __init__(self, account: Account, local: Queue, *, in_base64: bool) -> None:
        """`local` keeps a copy of what is set aside, with the cause, for the operator's lists."""
        self.name = local.name
        self._local = local
        self._base64 = in_base64
        self._account = account
        self._queue = self._account.queue(self.name)
        self._poison = self._account.queue(f"{self.name}-poison")

    async def send(self, body: bytes) -> str:
        admit_bytes(body, "message", MESSAGE_BYTES * 3 // 4 if self._base64 else MESSAGE_BYTES)
        try:
            text = (base64.b64encode(body) if self._base64 else body).decode("utf-8-sig")
        except UnicodeDecodeError:
            message = "is not UTF-8 text, which messageEncoding none in host.json requires"
            raise Invalid(Problem("message_invalid", "message", message)) from None
        return await self._put(self._queue, text)

    async def _put(self, queue: QueueClient, text: str) -> str:
        with self._account.errors():
            try:
                sent = await queue.send_message(text, time_to_live=NEVER_EXPIRES)
            except ResourceNotFoundError:
                with suppress(ResourceExistsError):
                    await queue.create_queue()
                sent = await queue.send_message(text, time_to_live=NEVER_EXPIRES)
        return sent.id

    async def receive(self, most: int) -> list[Held]:
        held: list[Held] = []
        # Whoever sends first creates the queue.
        with self._account.errors(), suppress(ResourceNotFoundError):
            pages = self._queue.receive_messages(
                messages_per_page=most, visibility_timeout=math.ceil(self.lease)
            ).by_page()
            async for page in pages:
                async for each in page:
                    text = each.content or ""
                    sent = each.inserted_on.timestamp() if each.inserted_on else 0
                    body, count = self._decode(text), each.dequeue_count or 1
                    held.append(Held(each.id, body, count, sent, text, each.pop_receipt))
                break
        return held

    def _decode(self, text: str) -> bytes:
        if self._base64:
            # Azure's SDKs send plain text by default. No JSON object or array is valid Base64.
            with suppress(ValueError):
                return base64.b64decode(text, validate=True)
        return text.encode()

    async def postpone(self, message: Held, delay: float) -> None:
        with self._account.errors():
            hidden = await self._queue.update_message(
                message.id, message.receipt, visibility_timeout=math.ceil(delay)
            )
        message.receipt = hidden.pop_receipt

    async def acknowledge(self, message: Held) -> None:
        with self._account.errors(), suppress(ResourceNotFoundError):
            await self._queue.delete_message(message.id, message.receipt)

    async def set_aside(self, message: Held, code: str, reason: str) -> None:
        await self._local.set_aside(message, code, reason)
        await self._put(self._poison, message.text)
        await self.acknowledge(message)

    async def aclose(self) -> None:
        await self._account.close()
