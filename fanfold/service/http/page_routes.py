"""The page and its files. They hold no data, so they need no key."""

from html import escape
from pathlib import Path

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from fanfold import limits
from fanfold.data.files import SUFFIXES
from fanfold.specialists.catalog import Catalog

FOLDER = Path(__file__).with_name("page")
_TYPES = {
    ".js": "text/javascript",
    ".mjs": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}


def pages(catalog: Catalog, base: str) -> APIRouter:
    router = APIRouter(include_in_schema=False)
    files = {
        path.relative_to(FOLDER).as_posix(): path
        for path in FOLDER.rglob("*")
        if path.suffix in _TYPES
    }

    def serve_page(path: str, agent: str) -> None:
        async def page() -> Response:
            html = (FOLDER / "index.html").read_text(encoding="utf-8")
            html = html.replace("{root}", escape(base)).replace("{agent}", escape(agent))
            html = html.replace("{suffixes}", ",".join(SUFFIXES))
            return HTMLResponse(html.replace("{input-bytes}", str(limits.INPUT_BYTES)))

        router.add_api_route(path, page)
        router.add_api_route(f"{path}/", page)

    serve_page(f"{base}/console", "")
    for slug, agent in catalog.agents.items():
        if agent.endpoints.chat_ui:
            serve_page(f"{base}/agents/{slug}", slug)

    @router.get(f"{base}/console/{{name:path}}")
    async def file(name: str) -> Response:
        if not (path := files.get(name)):
            raise HTTPException(404)
        return Response(path.read_bytes(), media_type=_TYPES[path.suffix])

    @router.get("/")
    @router.get(base or "/")
    async def home() -> Response:
        return RedirectResponse(f"{base}/console/")

    return router
