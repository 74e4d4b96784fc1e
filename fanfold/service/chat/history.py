"""A chat's messages: what a person is shown of them, and what a model is given."""

from typing import Any, NotRequired

from typing_extensions import TypedDict

from fanfold.orchestration.records import Message
from fanfold.service.app import BaseApp
from fanfold.service.chat.attachments import Attachment
from fanfold.service.notify import notifications


class History(TypedDict):
    messages: list[dict[str, Any]]
    truncated: bool
    pending: NotRequired[list[dict[str, Any]]]
    """The messages whose turns have not ended, each with its `reply` so far."""
    attachment: NotRequired[dict[str, str | None]]
    """The `id` and the `file` of the attachment that the next message will use."""
    active_runs: NotRequired[list[str]]


async def read(
    app: BaseApp, slug: str, session: str, limit: int, latest: Attachment | None
) -> History:
    # The stored messages are read last, so that a turn that ends meanwhile is not missed.
    pending = await _pending(app, slug, session)
    messages = await app.store.chats.last(slug, session, limit + 1)
    for message in messages:
        pending.pop(message.key or message.notification, None)
    history: History = {
        "messages": [_shown(message) for message in messages[-limit:]],
        "truncated": len(messages) > limit,
    }
    if pending:
        history["pending"] = list(pending.values())
    if latest:
        history["attachment"] = {"id": latest.id, "file": latest.file}
    if active := await app.store.runs.find(agent=slug, session=session, active=True):
        history["active_runs"] = [run.id for run in reversed(active)]
    return history


async def _pending(app: BaseApp, slug: str, session: str) -> dict[object, dict[str, Any]]:
    pending: dict[object, dict[str, Any]] = {}
    for run in reversed(await app.store.runs.find(agent=slug, session=session, owed=True)):
        delivery = notifications.delivery_of(run)
        if run.in_chat and "session" not in delivery.told:
            asked = notifications.message(run)
            pending[asked.notification] = _shown(asked, error=delivery.error)
    for turn in app.turns.open(slug, session):
        name = turn.asked.key or turn.asked.notification or id(turn)
        entry = pending.setdefault(name, {})
        # A message that was sent again waits behind its first turn, which has the reply.
        if "reply" not in entry:
            entry |= _shown(turn.asked, tool=turn.tool, runs=turn.runs) | {"reply": turn.reply}
    return pending


def _shown(message: Message, **more: Any) -> dict[str, Any]:
    optional = {
        "notification": bool(message.notification),
        "key": message.key,
        "file": message.file,
        "attachment": message.file and message.attachment,
        "runs": list(message.runs),
        **more,
    }
    present = {name: value for name, value in optional.items() if value}
    return {"role": message.role, "text": message.text, **present}


def window(messages: list[Message], room: int, attached: Message | None) -> list[tuple[str, str]]:
    """The newest whole turns that fit in `room` bytes, and always the one being asked.

    If the `attached` message is left out, its note stays, since `${input}` still stands for it.
    """
    note = f"{attached.note}\n\n" if attached else ""
    room -= len(note.encode())
    kept: list[Message] = []
    for message in reversed(messages):
        room -= len((message.text if message is attached else _text(message)).encode())
        if kept and room < 0:
            break
        kept.append(message)
    while kept[-1].role != "user":
        kept.pop()
    first, *rest = reversed(kept)
    opening = _text(first) if attached in kept else note + _text(first)
    return [("user", opening), *((each.role, _text(each)) for each in rest)]


def _text(message: Message) -> str:
    return f"{message.text}\n\n{message.note}" if message.note else message.text
