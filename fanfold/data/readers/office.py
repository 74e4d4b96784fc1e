"""Word files, decks and workbooks as Markdown."""

import io
import re
from zipfile import ZipFile

import anydoc

from fanfold import limits
from fanfold.data.readers.document import Document, Page, of_pages, of_text
from fanfold.data.readers.reading import Unreadable
from fanfold.wording import counted

_SLIDE = re.compile(rb"<(?:\w+:)?sldId\s[^>]*?\w+:id=[^>]*?(?=/?>)")
_TARGET = re.compile(rb"""(?<=:id=)(["']).*?\1""")
_HIDDEN = re.compile(rb'(<(?:row|col)\b[^<>]*?) hidden="(?:1|true)"')
_NO_RESULT = re.compile(
    rb'<c (?![^<>]*t="str")[^<>]*><f\b[^<>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)
_DIVIDER = "divider6f1c0b7e94d24a35"
_SCHEMAS = "http://schemas.openxmlformats.org"
_DIVIDER_SLIDE = (
    f'<sld xmlns="{_SCHEMAS}/presentationml/2006/main" xmlns:a="{_SCHEMAS}/drawingml/2006/main">'
    f"<cSld><spTree><sp><txBody><a:p><a:r><a:t>{_DIVIDER}</a:t></a:r></a:p></txBody></sp>"
    "</spTree></cSld></sld>"
)
_DIVIDER_LINK = (
    f'<Relationship Id="{_DIVIDER}" Target="slides/{_DIVIDER}.xml" '
    f'Type="{_SCHEMAS}/officeDocument/2006/relationships/slide"/></Relationships>'
)


def read_document(content: bytes) -> Document:
    return of_text(_markdown(content))


def read_workbook(content: bytes) -> Document:
    if not content.startswith(b"PK"):
        return read_document(content)
    parts, unknown = _unpacked(content), 0
    for name in parts:
        if name.startswith("xl/worksheets/") and name.endswith(".xml"):
            # The library leaves out hidden rows, and a filter hides most of a table.
            parts[name] = _HIDDEN.sub(rb"\1", parts[name])
            unknown += len(_NO_RESULT.findall(parts[name]))
    text = read_document(_packed(parts)).text
    if not unknown:
        return Document(text)
    gap = f"no result is stored for {counted(unknown, 'formula')}"
    return Document(f"[Cells are missing: {gap}.]\n\n{text}", [f"{gap}; save it again in Excel"])


def read_deck(content: bytes) -> Document:
    if not content.startswith(b"PK"):
        _markdown(content)  # This tells an encrypted deck from a damaged one.
    _, *slides = _markdown(_with_dividers(content)).split(_DIVIDER)
    return of_pages(Page(text, None if text.strip() else "no text") for text in slides)


def _markdown(content: bytes) -> str:
    # The library also reads PDFs, but without our checks of their pages.
    if (kind := anydoc.format_from_bytes(content)) == "pdf":
        raise Unreadable("this is a PDF; end its name with .pdf")
    try:
        return anydoc.to_markdown_bytes(content, kind or "docx", ocr="reject")
    except anydoc.EncryptedError:
        raise Unreadable("this file is encrypted; save a copy without a password") from None
    except anydoc.ResourceLimitError:
        raise Unreadable("it is too large or too deeply nested; save it in parts") from None


def _with_dividers(deck: bytes) -> bytes:
    """The library does not say where a slide begins, so a slide of ours goes before each."""

    def divided(slide: re.Match[bytes]) -> bytes:
        return _TARGET.sub(f'"{_DIVIDER}"'.encode(), slide[0]) + b"/>" + slide[0]

    parts = _unpacked(deck)
    main, links = "ppt/presentation.xml", "ppt/_rels/presentation.xml.rels"
    parts[main] = _SLIDE.sub(divided, parts[main])
    parts[links] = parts[links].replace(b"</Relationships>", _DIVIDER_LINK.encode())
    return _packed(parts | {f"ppt/slides/{_DIVIDER}.xml": _DIVIDER_SLIDE.encode()})


def _unpacked(content: bytes) -> dict[str, bytes]:
    with ZipFile(io.BytesIO(content)) as archive:
        # Pictures and films may be most of a file, and hold no text.
        parts = [each for each in archive.infolist() if "/media/" not in each.filename]
        if sum(each.file_size for each in parts) > limits.UNPACKED_BYTES:
            raise Unreadable("it is too large once unpacked; save it in parts")
        return {part.filename: archive.read(part) for part in parts}


def _packed(parts: dict[str, bytes]) -> bytes:
    with ZipFile(file := io.BytesIO(), "w") as archive:
        for name, body in parts.items():
            archive.writestr(name, body)
    return file.getvalue()
