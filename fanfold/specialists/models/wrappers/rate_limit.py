"""Sends a request when the model's limiter allows it, and tells the limiter how that went."""

from fanfold.specialists.catalog import Model
from fanfold.specialists.models.limiter import Limiter, Permit
from fanfold.specialists.models.provider_errors import Throttled
from fanfold.specialists.models.request import Reply, Request, Send
from fanfold.specialists.turn import Turn


class RateLimit:
    def __init__(self, limiter: Limiter, model: Model) -> None:
        self._limiter = limiter
        self._counts_tokens = bool(model.tokens_per_minute)

    async def __call__(self, send: Send, request: Request, turn: Turn) -> Reply:
        limiter, permit = self._limiter, Permit(_tokens(request) if self._counts_tokens else 0)
        if not limiter.try_acquire(permit):
            async with turn.throttled("concurrency" if limiter.is_full else "rate_limit"):
                await limiter.acquire(permit, turn.requester)
        try:
            reply = await send(request, turn)
            limiter.succeeded(permit, reply.usage.total_tokens)
            return reply
        except Throttled as error:
            limiter.refused(permit, error.retry_after)
            raise
        finally:
            limiter.release()


def _tokens(request: Request) -> int:
    # A budget's cap is far above the usual reply, and would fill the minute by itself.
    cap = None if request.budget_cap else request.configuration.max_output_tokens
    return request.tokens + (cap or 0)
