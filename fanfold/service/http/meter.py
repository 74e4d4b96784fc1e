"""A bound on the rate of requests that start or change work."""

import time

from fastapi import HTTPException, Request

from fanfold import limits


class Meter:
    """A leaky bucket: each request adds to it, and it drains at the allowed rate."""

    def __init__(self) -> None:
        self._empty_at = 0.0

    def count(self, request: Request) -> None:
        # A request may be admitted more than once: for its route, and for its plan's owner.
        if request.method == "GET" or request.scope.setdefault("state", {}).get("metered"):
            return
        request.state.metered, now = True, time.monotonic()
        empty_at = max(self._empty_at, now) + 1 / limits.REQUESTS_PER_SECOND
        if round((empty_at - now) * limits.REQUESTS_PER_SECOND) > limits.REQUEST_BURST:
            message = f"over {limits.REQUESTS_PER_SECOND} requests a second; send them more slowly"
            raise HTTPException(429, message, {"retry-after": "1"})
        self._empty_at = empty_at
