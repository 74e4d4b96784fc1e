"""An image, or a PDF's pages, as pictures of a size that a model can use. It runs in a sandbox."""

import asyncio
import io
from base64 import b64encode
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from fanfold import limits
from fanfold.codes import Code
from fanfold.data.sandbox import Crashed, Exhausted, Sandbox, serve
from fanfold.errors import Failure
from fanfold.handles import IMAGES, Pages
from fanfold.values import decode, encode

if TYPE_CHECKING:
    from PIL.Image import Image

_DAMAGED = "it is damaged, far too large, or not an image or a PDF"


class Renderer:
    """Enter it while waiting to render. Starting a child costs more than a picture does, so its
    children are kept until the last caller has left."""

    def __init__(self) -> None:
        self._idle: list[Sandbox] = []
        self._callers = 0

    def __enter__(self) -> None:
        self._callers += 1

    def __exit__(self, *_: object) -> None:
        self._callers -= 1
        while self._idle and not self._callers:
            self._idle.pop().close()

    async def render(self, content: bytes, pages: Pages) -> list[str]:
        """A `data:` URL for each picture. Raises Failure."""
        sandbox = self._idle.pop() if self._idle else Sandbox(__name__)
        try:
            answer = await asyncio.to_thread(_ask, sandbox, content, pages)
        except BaseException:
            sandbox.close()
            raise
        if isinstance(answer, str):
            sandbox.close()  # A damaged file may have harmed it.
            raise Failure(Code.FILE_NOT_SENT, f"The file cannot be sent: {answer}.")
        self._idle.append(sandbox)
        return answer


def _ask(sandbox: Sandbox, content: bytes, pages: Pages) -> list[str] | str:
    with TemporaryDirectory(prefix="fanfold-", ignore_cleanup_errors=True) as folder:
        (path := Path(folder, "file")).write_bytes(content)
        sandbox.send(encode([str(path), *pages]))
        try:
            answer: list[str] | str = decode(sandbox.reply(limits.SANDBOX_SECONDS))
        except (Exhausted, Crashed):
            return _DAMAGED
    return answer


class _TooMany(Exception):
    pass


def _answer(request: deque[bytes]) -> bytes:
    path, *pages = decode(request.pop())
    try:
        return encode([_url(picture) for picture in _pictures(path, Pages(*pages))])
    except _TooMany as count:
        return encode(f"it has {count} pages, over {limits.IMAGES}; split it first")
    except Exception:  # Each library has errors of its own, and their text names our paths.
        return encode(_DAMAGED)


def _pictures(path: str, pages: Pages) -> Iterator["Image"]:
    from PIL import Image, ImageOps

    if pages.file.startswith("pdf"):
        import pypdfium2

        (document := pypdfium2.PdfDocument(path)).init_forms()
        for index in _indexes(pages, len(document)):
            page = document[index]
            yield page.render(scale=limits.IMAGE_PIXELS / max(page.get_size())).to_pil()
        return
    formats = {Image.registered_extensions()[suffix] for suffix in IMAGES}
    image = Image.open(path, formats=tuple(formats))
    image.draft(None, (limits.IMAGE_PIXELS,) * 2)
    # A TIFF's frames are pages, as of a fax. Those of other formats are an animation.
    for index in _indexes(pages, getattr(image, "n_frames", 1) if image.format == "TIFF" else 1):
        image.seek(index)
        yield ImageOps.exif_transpose(image)


def _indexes(pages: Pages, count: int) -> range:
    if len(indexes := range(pages.first - 1, pages.last or count)) > limits.IMAGES:
        raise _TooMany(len(indexes))
    if not 0 <= indexes.start < indexes.stop <= count:
        raise IndexError(pages)
    return indexes


def _url(picture: "Image") -> str:
    from PIL import Image

    if picture.mode.startswith("I"):  # Converting 16-bit greys would clip them to white.
        picture = picture.convert("I").point(lambda grey: grey / 256)
    picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    picture.thumbnail((limits.IMAGE_PIXELS,) * 2)
    # JPEG has no transparency, and would put black words on black.
    flat = Image.new("RGB", picture.size, "white")
    flat.paste(picture, mask=picture if picture.has_transparency_data else None)
    flat.save(file := io.BytesIO(), "JPEG", quality=85)
    return f"data:image/jpeg;base64,{b64encode(file.getvalue()).decode()}"


if __name__ == "__main__":
    serve(_answer)
