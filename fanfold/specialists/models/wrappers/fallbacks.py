"""Sends a request again without a feature that its server refuses, and remembers that."""

from dataclasses import replace

from fanfold.specialists.models.provider_errors import Unsupported
from fanfold.specialists.models.request import Reply, Request, Send
from fanfold.specialists.turn import Turn


class Fallbacks:
    def __init__(self) -> None:
        self._refused = frozenset[str]()
        """The features that requests have succeeded without, after the server refused them."""

    async def __call__(self, send: Send, request: Request, turn: Turn) -> Reply:
        if not self._refused <= request.without:
            request = replace(request, without=request.without | self._refused)
        try:
            reply = await send(request, turn)
        except Unsupported as refusal:
            if not refusal.used_as:
                raise
            without = request.without | {refusal.used_as}
            return await self(send, replace(request, without=without), turn)
        self._refused |= request.without
        return reply
