"""Passes on the words of a stream. Once a person has seen some, the request is not sent again."""

from collections.abc import Callable
from dataclasses import replace

from fanfold.errors import Failure
from fanfold.specialists.models.provider_errors import Retryable
from fanfold.specialists.models.request import Reply, Request, Send
from fanfold.specialists.models.wrappers.answers import THINKING_TAGS, without_thinking
from fanfold.specialists.turn import Turn


async def spoken_once(send: Send, request: Request, turn: Turn) -> Reply:
    if not request.on_text:
        return await send(request, turn)
    speech = _Speech(request.on_text)
    try:
        return await send(replace(request, on_text=speech.hear), turn)
    except Retryable as error:
        if speech.begun:
            raise Failure(error.code, str(error), error.severity) from None
        raise


class _Speech:
    """It holds back the thinking that may open a stream."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self.begun = False
        self._say = say
        self._held = ""

    def hear(self, words: str) -> None:
        if not self.begun:
            self._held += words
            words = without_thinking(self._held)
            self.begun = not any(tag.startswith(words.lstrip()) for tag in THINKING_TAGS)
        if self.begun and words:
            self._say(words)
