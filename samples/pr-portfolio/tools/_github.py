"""A small client for GitHub's REST API: paging, redirects, rate limits and errors."""

import os
import threading
import time
from collections.abc import Iterator
from functools import cache
from typing import Any

import httpx2

from fanfold import WorkflowRetryableError, WorkflowTerminalError

LONGEST_WAIT = 90
"""Seconds. A longer rate limit fails the item, and `fanfold resume` takes it up later."""
TRIES = 5
AT_ONCE = 4
"""Many requests at once set off GitHub's secondary rate limits."""
REFUSALS = {401: "github_unauthorized", 403: "github_forbidden", 404: "github_not_found"}


class GitHub:
    def __init__(self, url: str, token: str) -> None:
        headers = {
            "Accept": "application/vnd.github+json",
            "X-GitHub-Api-Version": "2022-11-28",
            "User-Agent": "fanfold-pr-portfolio",
        }
        if token:
            headers["Authorization"] = f"Bearer {token}"
        self._http = httpx2.Client(base_url=url, headers=headers, timeout=30)
        self._slots = threading.Semaphore(AT_ONCE)
        self._quiet_until = 0.0

    @property
    def site(self) -> str:
        """The host of the pages that go with this API."""
        return self._http.base_url.host.removeprefix("api.")

    def get(self, path: str) -> Any:
        return self._fetch(path).json()

    def each(self, path: str, key: str | None = None) -> Iterator[Any]:
        """The items of every page. `key` names the array, where a page is an object."""
        url: str | None = f"{path}?per_page=100"
        while url:
            response = self._fetch(url)
            yield from response.json()[key] if key else response.json()
            url = response.links.get("next", {}).get("url")

    def _fetch(self, url: str) -> httpx2.Response:
        request = self._http.build_request("GET", url)
        for _ in range(TRIES):
            response = self._send(request)
            if response.is_success:
                return response
            if response.next_request:
                request = response.next_request
            elif (seconds := _rate_limit(response)) is not None:
                self._quiet_until = max(self._quiet_until, time.time() + seconds)
            else:
                break
        message = f"GitHub answered {response.status_code} for {url}: {response.text}"
        if _rate_limit(response) is not None:
            raise WorkflowRetryableError("github_rate_limited", message)
        if response.is_server_error:
            raise WorkflowRetryableError("github_unavailable", message)
        raise WorkflowTerminalError(REFUSALS.get(response.status_code, "github_refused"), message)

    def _send(self, request: httpx2.Request) -> httpx2.Response:
        # Redirects and links to the next page come from outside, and the request holds the token.
        url, api = request.url, self._http.base_url
        if (url.scheme, url.netloc) != (api.scheme, api.netloc):
            raise WorkflowTerminalError("github_refused", f"GitHub pointed to {url.host}")
        with self._slots:
            wait = self._quiet_until - time.time()
            if wait > LONGEST_WAIT:
                message = f"GitHub's rate limit ends in {wait / 60:.0f} min; is GITHUB_TOKEN set?"
                raise WorkflowRetryableError("github_rate_limited", message)
            time.sleep(max(wait, 0))
            try:
                return self._http.send(request)
            except httpx2.TransportError as error:
                # The error's own text may quote a header.
                raise WorkflowRetryableError("github_unavailable", type(error).__name__) from None


def _rate_limit(response: httpx2.Response) -> float | None:
    """Seconds to wait, if this is a rate limit. A 403 may also be a plain refusal."""
    headers = response.headers
    if response.status_code not in (403, 429):
        return None
    if "retry-after" in headers:
        return float(headers["retry-after"])
    if headers.get("x-ratelimit-remaining") == "0":
        return max(float(headers["x-ratelimit-reset"]) - time.time(), 1)
    return 60 if response.status_code == 429 or "rate limit" in response.text.lower() else None


@cache
def github() -> GitHub:
    """The process has one client, so that all analysts share its connections and rate limit."""
    url = os.environ.get("GITHUB_API_URL") or "https://api.github.com"
    return GitHub(url, os.environ.get("GITHUB_TOKEN", "").strip())
