"""A PDF's pages as text, each with the reason if the text cannot stand for it."""

import re
import unicodedata
from functools import cache
from itertools import groupby, repeat
from typing import Any

import pypdfium2 as pdfium

from fanfold.data.readers import pdf_forms, pdf_ticks
from fanfold.data.readers.document import Document, Page, of_pages
from fanfold.data.readers.reading import Unreadable
from fanfold.values import well_formed

_UNKNOWN = "\ufffd"
_UNKNOWN_WORD = re.compile(f"{_UNKNOWN}{{4}}")
"""Fewer in a row are usually bullets or the symbols of a formula."""
_UNKNOWN_PASSAGE = re.compile(rf"{_UNKNOWN}(?:\s*{_UNKNOWN}){{3,}}")
_UNKNOWN_SHARE = 0.1
_STAMP_CHARACTERS = 300
"""A stamped number, a court's header or a scanner's footer has fewer than this."""
_SCAN_SHARE = 0.4
_OUTLINES = 500
"""Letters that were turned into drawings take at least this many paths."""
_ARABIC = re.compile("[\u0621-\u065f\u0670-\u06d3]{2,}")
# PDFium writes U+0002 or U+FFFE for a hyphen at the end of a line.
_PLAIN = str.maketrans({"\x02": "-", "\ufffe": "-", "\0": None})


def read_document(content: bytes) -> Document:
    try:
        document = pdfium.PdfDocument(content)
    except pdfium.PdfiumError as error:
        if error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY):
            raise Unreadable("this PDF is encrypted; save a copy without a password") from None
        raise
    with document:
        if document.get_formtype() == pdfium.raw.FORMTYPE_XFA_FULL:
            message = "this is a dynamic XFA form, whose pages are only a placeholder"
            raise Unreadable(f"{message}; print it to a PDF from Adobe Reader")
        document.init_forms()
        return of_pages(_page(document, index) for index in range(len(document)))


def _page(document: Any, index: int) -> Page:
    page = document[index]
    entries, has_ink, has_others = pdf_forms.take_entries(document, page)
    # A stamp or a signature is not part of the page until it is flattened and loaded again.
    if has_others and pdfium.raw.FPDFPage_Flatten(page, 0) == pdfium.raw.FLATTEN_SUCCESS:
        page.close()
        page = document[index]
    layer = page.get_textpage()
    characters = _characters(layer)
    missing, mostly_read = _why_missing(page, "".join(characters), bool(entries))
    if has_ink and not missing:
        missing, mostly_read = "handwriting", True
    boxes = [] if missing else pdf_ticks.drawn_boxes(page)
    pdf_forms.insert(entries + boxes, characters, layer, page.get_rotation())
    page.close()
    text = well_formed("".join(characters)).replace("\r\n", "\n").replace("\r", "\n")
    return Page(_UNKNOWN_PASSAGE.sub(_UNKNOWN * 3, text), missing, mostly_read or bool(entries))


def _characters(layer: Any) -> list[str]:
    """One string for each of PDFium's positions, so that a position still gives its box."""
    positions, handle = range(layer.count_chars()), layer.raw
    codes = map(pdfium.raw.FPDFText_GetUnicode, repeat(handle), positions)
    unmapped = map(pdfium.raw.FPDFText_HasUnicodeMapError, repeat(handle), positions)
    found = "".join(
        _UNKNOWN if wrong == 1 or code > 0x10FFFF else chr(code)
        for code, wrong in zip(codes, unmapped, strict=True)
    )
    characters = list(map(_plain, found))
    for word in _ARABIC.finditer(found):
        for _, group in groupby(range(*word.span()), layer.get_charbox):
            glyph = list(group)
            span = slice(glyph[0], glyph[-1] + 1)
            # PDFium reverses a line letter by letter, and so a glyph's letters too. It leaves
            # them in order only if it has itself expanded one of Unicode's ligatures.
            if found[span] not in _ligatures():
                characters[span] = found[span][::-1]
    return characters


@cache
def _plain(character: str) -> str:
    return character.translate(_PLAIN)


@cache
def _ligatures() -> set[str]:
    forms = map(chr, (*range(0xFC00, 0xFDFC), *range(0xFEF5, 0xFEFD)))
    return {unicodedata.normalize("NFKC", form) for form in forms}


def _why_missing(page: Any, text: str, has_entries: bool) -> tuple[str | None, bool]:
    """The reason, if there is one, and whether most of the page was read all the same."""
    printed, unknown = len("".join(text.split())), text.count(_UNKNOWN)
    if _UNKNOWN_WORD.search(text) or unknown > _UNKNOWN_SHARE * printed:
        return "a font whose letters are unknown", 2 * unknown < printed
    return (_pictured(page, printed, has_entries) if printed < _STAMP_CHARACTERS else None), False


def _pictured(page: Any, printed: int, has_entries: bool) -> str | None:
    covered, paths, pictures = 0.0, 0, 0
    for each in page.get_objects():
        if each.type == pdfium.raw.FPDF_PAGEOBJ_IMAGE:
            pictures, covered = pictures + 1, covered + _area(each)
        elif each.type == pdfium.raw.FPDF_PAGEOBJ_PATH:
            paths += 1
        elif printed and _is_invisible_text(each):
            return None  # OCR has put the scan's own words behind it.
    width, height = page.get_size()
    if covered > _SCAN_SHARE * width * height or (pictures and not printed):
        return "a scan or a picture in place of text"
    if paths > _OUTLINES or (paths and not printed and not has_entries):
        return "drawings in place of text"
    return None


def _area(picture: Any) -> float:
    """A picture is a unit square, scaled by its own matrix and by those of its containers."""
    matrix = picture.get_matrix()
    scale: float = abs(matrix.a * matrix.d - matrix.b * matrix.c)
    return scale * _area(picture.container) if picture.container else scale


def _is_invisible_text(part: Any) -> bool:
    mode = pdfium.raw.FPDFTextObj_GetTextRenderMode(part)
    return bool(mode == pdfium.raw.FPDF_TEXTRENDERMODE_INVISIBLE)
