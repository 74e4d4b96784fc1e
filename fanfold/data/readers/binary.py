"""The formats whose parsers are native code, and so run in a sandbox."""

from collections import deque
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import convert

from fanfold import limits
from fanfold.data.readers.reading import Layout, Reading, Unreadable
from fanfold.data.sandbox import Crashed, Exhausted, Sandbox, serve
from fanfold.values import decode, encode

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
DOCUMENTS = (".pdf",)
"""Each of these gives one text."""
SUFFIXES = (*DOCUMENTS, *WORKBOOKS, ".parquet")


class BinaryReader(ExitStack):
    """One child serves all the PDFs of a folder, since starting it costs more than reading one."""

    _sandbox: Sandbox | None = None

    def read(self, suffix: str, content: bytes, layout: Layout) -> Reading:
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
        return Reading(**answer)


def _answer(request: deque[bytes]) -> bytes:
    file, layout = decode(request.pop())
    path = Path(file)
    reader = import_module(f"{__package__}{'.xlsx' if path.suffix in WORKBOOKS else path.suffix}")
    try:
        return encode(reader.read(path, convert(layout, Layout)))
    except Unreadable as refusal:
        return encode({"code": refusal.code, "message": str(refusal)})
    except MemoryError:
        raise
    except Exception:
        # Each library has errors of its own for a damaged file, and their text names our paths.
        message = f"this is not a {path.suffix} file, or it is damaged; save or export it again"
        return encode({"code": "file_malformed", "message": message})


if __name__ == "__main__":
    serve(_answer)
