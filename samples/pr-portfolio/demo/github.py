"""A stand-in for GitHub's REST API on loopback, serving synthetic pull requests."""

import json
import re
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self
from urllib.parse import parse_qs, urlsplit

Answer = tuple[int, dict[str, str], Any]

BUNDLED = json.loads(Path(__file__).with_name("pull_requests.json").read_text(encoding="utf-8"))
FIRST_NUMBER = 101
BROKEN_EVERY = 150
"""Some pull requests cannot be read, so that a large demo shows a partial run."""
NOT_FOUND: Answer = (404, {}, {"message": "Not Found"})
FORBIDDEN: Answer = (403, {}, {"message": "Resource not accessible by personal access token"})
ROUTE = re.compile(r"/repos/example/([\w-]+)/(?:pulls|commits)(?:/(\d+))?(?:/([\w-]+))?")


def portfolio(size: int) -> dict[int, dict[str, Any]]:
    """The bundled pull requests by number, repeated with variations to make up `size`."""
    pulls = {}
    for index in range(size):
        lap, position = divmod(index, len(BUNDLED))
        pull = dict(BUNDLED[position], broken=(index + 1) % BROKEN_EVERY == 0)
        if lap:
            pull["title"] += f" (part {lap + 1})"
            pull["idle"] = (pull["idle"] + index * 7) % 23
        pulls[FIRST_NUMBER + index] = pull
    return pulls


class FakeGitHub(ThreadingHTTPServer):
    def __init__(self, size: int) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.pulls = portfolio(size)
        self._asked: set[int] = set()

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def answer(self, request: BaseHTTPRequestHandler) -> Answer:
        if not (route := ROUTE.fullmatch(urlsplit(request.path).path)):
            return NOT_FOUND
        repo, number, part = route[1], int(route[2] or 0), route[3]
        if not number and any(pull["repo"] == repo for pull in BUNDLED):
            listed = [_pull(n, pull) for n, pull in self.pulls.items() if pull["repo"] == repo]
            return self._page(request.path, listed)
        if not (pull := self.pulls.get(number)) or pull["repo"] != repo:
            return NOT_FOUND
        if pull["broken"]:
            return 502, {}, {"message": "Server Error"}
        match part:
            case None:
                return 200, {}, _pull(number, pull) | {"mergeable": self._mergeable(number)}
            case "reviews":
                return self._page(request.path, _reviews(pull))
            case "check-runs" if pull.get("checks_forbidden"):
                return FORBIDDEN
            case "check-runs":
                return self._page(request.path, _check_runs(pull), "check_runs")
            case "status":
                return self._page(request.path, pull.get("statuses", []), "statuses")
        return NOT_FOUND

    def _mergeable(self, number: int) -> bool | None:
        """Once the base has moved, GitHub answers null while it works the answer out."""
        pull, first = self.pulls[number], number not in self._asked
        self._asked.add(number)
        return None if first and pull.get("base_moved") else not pull.get("conflicts")

    def _page(self, target: str, items: list[Any], key: str | None = None) -> Answer:
        url = urlsplit(target)
        query = {name: int(values[0]) for name, values in parse_qs(url.query).items()}
        size, page = min(query.get("per_page", 30), 100), query.get("page", 1)
        following = f'<{self.url}{url.path}?per_page={size}&page={page + 1}>; rel="next"'
        headers = {"Link": following} if page * size < len(items) else {}
        shown = items[(page - 1) * size : page * size]
        return 200, headers, {"total_count": len(items), key: shown} if key else shown


class _Handler(BaseHTTPRequestHandler):
    server: FakeGitHub
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        status, headers, value = self.server.answer(self)
        body = json.dumps(value).encode()
        self.send_response(status)
        headers = headers | {"Content-Type": "application/json", "Content-Length": str(len(body))}
        for name, text in headers.items():
            self.send_header(name, text)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing, because the terminal shows the run's progress."""


def _pull(number: int, pull: dict[str, Any]) -> dict[str, Any]:
    updated = datetime.now(UTC) - timedelta(days=pull["idle"], hours=1)
    return {
        "number": number,
        "html_url": f"https://github.example/example/{pull['repo']}/pull/{number}",
        "title": pull["title"],
        "body": None,
        "user": {"login": pull["author"]},
        "state": "open",
        "draft": pull.get("draft", False),
        "merged": False,
        "updated_at": f"{updated:%Y-%m-%dT%H:%M:%SZ}",
        "additions": number * 37 % 400,
        "deletions": number * 11 % 90,
        "requested_reviewers": [{"login": login} for login in pull.get("asked", ())],
        "head": {"sha": f"{number:040}"},
    }


def _reviews(pull: dict[str, Any]) -> list[dict[str, Any]]:
    given = [(login, "CHANGES_REQUESTED", text) for login, text in pull.get("changes", {}).items()]
    given += [(login, "APPROVED", "") for login in pull.get("approved", ())]
    return [{"user": {"login": who}, "state": state, "body": text} for who, state, text in given]


def _check_runs(pull: dict[str, Any]) -> list[dict[str, Any]]:
    ends: dict[str, str | None] = dict.fromkeys(("unit", "types", "integration"), "success")
    ends |= dict.fromkeys(pull.get("failed", ()), "failure")
    ends |= dict.fromkeys(pull.get("running", ()))
    return [
        {"name": name, "status": "completed" if end else "in_progress", "conclusion": end}
        for name, end in ends.items()
    ]
