"""Which attachment is a message's `${input}`.

That is settled and stored when the message arrives. A turn may fail, be stopped or die with its
server, and neither the next message nor a retry may then run on another file.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from msgspec import Struct
from msgspec.json import Decoder

from fanfold import limits
from fanfold.errors import Invalid, Problem
from fanfold.folder_rows import for_sending
from fanfold.handles import take_handles
from fanfold.inputs import Omissions, omissions_of, with_omissions
from fanfold.orchestration.records import Message
from fanfold.orchestration.stores.protocols import ChatStore
from fanfold.service.chat import preview
from fanfold.specialists.catalog import Agent
from fanfold.values import admit, decode, digest, encode
from fanfold.wording import counted

NONE = "none"
"""The id by which a message asks for no attachment."""
READING_NOTE = "\n\n(The attachment: "
"""This begins each note that is added to a message, on how its file was read."""
_LATEST = "latest"
_WITHOUT = "This message has no attachment, and so no ${input}."
_PICTURE = 'It has no text. A task shows it to a specialist with "files": ["${input.file}"].'


class Attachment(Struct, frozen=True, omit_defaults=True):
    id: str
    file: str | None = None
    omissions: Omissions | None = None

    @classmethod
    def of(cls, message: Message | None) -> Self | None:
        if not (message and message.attachment):
            return None
        return cls(message.attachment, message.file, message.omissions)


_attachment: Callable[[bytes], Attachment | None] = Decoder(Attachment | None).decode


def _is_picture(value: Any) -> bool:
    """An image or a scan has this shape, alone or as a folder's row."""
    return (
        isinstance(value, dict) and value.keys() == {"path", "file", "text"} and not value["text"]
    )


def _as_read(picture: Any) -> Any:
    """With a handle and no text, it is refused by a plan that would not show it to a model."""
    return {"path": picture["path"], "file": take_handles(picture["file"])[0]}


@dataclass(frozen=True, slots=True)
class Attachments:
    """Those of one chat."""

    chats: ChatStore
    agent: Agent
    session: str

    async def add(self, asked: Message, input: Any, file: str | None) -> tuple[Message, Attachment]:
        """Make `input` the chat's latest attachment, and give the message that brings it."""
        omissions = omissions_of(input := for_sending(input))
        if not self.agent.policy and take_handles(input)[1]:
            message = "is an image or a scan, which only an agent with workflows enabled can use"
            raise Invalid(Problem("input_invalid", "input", message))
        most = limits.INPUT_BYTES if self.agent.policy else limits.PROMPT_BYTES
        body = admit(input, "input", most)
        attachment = Attachment(digest(body), file, None if omissions == Omissions() else omissions)
        asked = self._bringing(asked, attachment, decode(body))
        # A message that has its reply is only given that again, or refused.
        if not await self._is_answered(asked):
            await self._put(attachment.id, body)
            await self._put(_LATEST, encode(attachment))
        return asked, attachment

    async def earlier(self, asked: Message, id: str | None) -> Attachment | None:
        """For a message that brings none: the one with this id, or else the latest.

        A message that is sent again with its key keeps the one that it was first given.
        """
        latest = await self.latest()
        if not await self._get(_LATEST):  # This spares `latest` its search from now on.
            await self._put(_LATEST, encode(latest))
        if id:
            return latest if latest and latest.id == id else await self._find(id)
        if asked.key:
            if kept := await self._get(name := f"key-{digest(asked.key)}"):
                return _attachment(kept)
            await self._put(name, encode(latest))
        return latest

    async def latest(self) -> Attachment | None:
        if kept := await self._get(_LATEST):
            return _attachment(kept)
        # A chat that an earlier release stored has its attachments only on its messages.
        past = await self._messages(limits.HISTORY_MESSAGES)
        return Attachment.of(await self.last_announced(past))

    async def last_announced(self, past: list[Message]) -> Message | None:
        """The last message that told the model of an attachment, even one before the `past`."""
        if len(past) >= limits.HISTORY_MESSAGES and not any(each.attachment for each in past):
            past = await self._messages(sys.maxsize)
        return next((each for each in reversed(past) if each.attachment), None)

    async def announce(
        self, asked: Message, attachment: Attachment | None, announced: Message | None
    ) -> Message:
        """The message, with a note if the model would take it to be about another attachment."""
        if asked.attachment or attachment == Attachment.of(announced):
            return asked
        if not attachment:
            return asked.but(note=_WITHOUT)
        value = await self.read(attachment)
        if attachment == await self.latest():
            return self._bringing(asked, attachment, value)
        return asked.but(note=self._note(attachment, value, "for this message alone"))

    async def read(self, attachment: Attachment | None) -> Any:
        if not (attachment and (body := await self._get(attachment.id))):
            return None
        value, omissions = decode(body), attachment.omissions
        if attachment.file and _is_picture(value):
            return _as_read(value)
        if attachment.file and isinstance(value, list) and value and all(map(_is_picture, value)):
            return with_omissions(map(_as_read, value), omissions or Omissions())
        return with_omissions(value, omissions) if value and omissions else value

    def _bringing(self, asked: Message, attachment: Attachment, value: Any) -> Message:
        return asked.but(
            note=self._note(attachment, value, "from now on"),
            attachment=attachment.id,
            file=attachment.file,
            omissions=attachment.omissions,
        )

    def _note(self, attachment: Attachment, value: Any, how_long: str) -> str:
        name = f" as {encode(attachment.file[:200]).decode()}" if attachment.file else ""
        lacking = ""
        if failed := attachment.omissions and attachment.omissions.failed:
            lacking = f"\n{counted(len(failed), 'more file')} could not be read. Say so."
        if not self.agent.policy:  # It has no plan to refer to the input, so it must read it all.
            return f"Attached{name}:\n{preview.fenced(value)}{lacking}"
        value, files = take_handles(value)
        shown = preview.describe(value, value)
        if files and _is_picture(value):
            shown += f"\n{_PICTURE}"
        return f"Attached{name}, and {how_long} ${{input}}:\n{shown}{lacking}"

    async def _find(self, id: str) -> Attachment | None:
        if id == NONE:
            return None
        for message in reversed(await self._messages(sys.maxsize)):
            if (found := Attachment.of(message)) and found.id == id:
                return found
        why = "is not in this chat, or has been pruned; attach the file again"
        raise Invalid(Problem("input_invalid", "attachment", why))

    async def _is_answered(self, asked: Message) -> bool:
        past = await self._messages(limits.HISTORY_MESSAGES) if asked.key else []
        return any(message.key == asked.key for message in past)

    async def _messages(self, limit: int) -> list[Message]:
        return await self.chats.last(self.agent.slug, self.session, limit)

    async def _get(self, name: str) -> bytes | None:
        return await self.chats.attachment(self.agent.slug, self.session, name)

    async def _put(self, name: str, body: bytes) -> None:
        await self.chats.attach(self.agent.slug, self.session, name, body)
