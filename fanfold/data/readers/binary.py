"""The formats whose parsers are native code, and so run in a sandbox."""

from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory
from typing import Any

from msgspec import convert

from fanfold import limits
from fanfold.data.readers.document import Document
from fanfold.data.readers.reading import Layout, Reading, Unreadable
from fanfold.data.sandbox import Crashed, Exhausted, Sandbox, serve
from fanfold.data.splitting import PAGE_BREAK, PAGED
from fanfold.inputs import Omissions, with_omissions
from fanfold.values import decode, digest, encode

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
WEB_PAGES = (".html", ".htm")
DOCUMENTS = (".pdf", ".docx", ".pptx", *WEB_PAGES, ".eml")
"""Each of these gives one text."""
SUFFIXES = (*DOCUMENTS, *WORKBOOKS, ".parquet")


class BinaryReader(ExitStack):
    """One child serves all the files of a folder, since starting it costs more than reading one."""

    _sandbox: Sandbox | None = None

    def read(self, suffix: str, content: bytes, layout: Layout) -> Reading:
        return Reading(**self._ask(suffix, content, layout))

    def read_alone(self, name: str, content: bytes) -> Reading:
        """A document that is a whole input, as a text that knows what it lacks."""
        document = self.document(suffix := PurePath(name).suffix.lower(), content)
        text = document.text
        single = (digest(text),) if suffix in PAGED and PAGE_BREAK not in text else ()
        failed = document.failed_rows(PurePath(name).name, 1)
        if failed or single:
            omissions = Omissions(failed, single_pages=single)
            return Reading(with_omissions(text, omissions), document.gaps)
        return Reading(text)

    def document(self, suffix: str, content: bytes) -> Document:
        """A document's text, or a workbook's."""
        return Document(**self._ask(suffix, content, None))

    def _ask(self, suffix: str, content: bytes, layout: Layout | None) -> Any:
        if not (self._sandbox and self._sandbox.alive):
            self._sandbox = Sandbox(__name__)
            self.callback(self._sandbox.close)
        with TemporaryDirectory(prefix="fanfold-", ignore_cleanup_errors=True) as folder:
            (path := Path(folder, f"input{suffix}")).write_bytes(content)
            self._sandbox.send(encode([str(path), layout]))
            try:
                answer = decode(self._sandbox.reply(limits.SANDBOX_SECONDS))
            except Exhausted as limit:
                message = f"it takes too much to read; the limit is {limit}, so run it in parts"
                raise Unreadable(message, "file_too_large") from None
            except Crashed:
                message = f"the reader crashed; this {suffix} file is damaged or far too large"
                raise Unreadable(message) from None
        if "code" in answer:
            raise Unreadable(**answer)
        return answer


def _answer(request: deque[bytes]) -> bytes:
    file, layout = decode(request.pop())
    suffix = (path := Path(file)).suffix
    try:
        if layout is None:
            return encode(_document(suffix, path.read_bytes()))
        reader = import_module(f"{__package__}{'.xlsx' if suffix in WORKBOOKS else suffix}")
        with _explained(suffix):
            return encode(reader.read(path, convert(layout, Layout)))
    except Unreadable as refusal:
        return encode({"code": refusal.code, "message": str(refusal)})


def _document(suffix: str, content: bytes) -> Document:
    from fanfold.data.readers import mail, office, pdf, web_page

    with _explained(suffix):
        if suffix == ".pdf":
            return pdf.read_document(content)
        if suffix == ".pptx":
            return office.read_deck(content)
        if suffix in WORKBOOKS:
            return office.read_workbook(content)
        if suffix == ".docx":
            return office.read_document(content)
        if suffix in WEB_PAGES:
            return web_page.read_document(content)
        if suffix == ".eml":
            return mail.read_document(content, _document)
    raise Unreadable("files of its kind are not read")


@contextmanager
def _explained(suffix: str) -> Iterator[None]:
    try:
        yield
    except (Unreadable, MemoryError):
        raise
    except Exception:
        # Each library has errors of its own for a damaged file, and their text names our paths.
        message = f"this is not a {suffix} file, or it is damaged; save or export it again"
        raise Unreadable(message) from None


if __name__ == "__main__":
    serve(_answer)
