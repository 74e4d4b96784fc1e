"""A PDF's text."""

from pathlib import Path

import pypdfium2 as pdfium

from fanfold import limits
from fanfold.data.readers.reading import Layout, Reading, Unreadable, too_large
from fanfold.wording import counted, listed


def read(path: Path, layout: Layout) -> Reading:
    try:
        document = pdfium.PdfDocument(path)
    except pdfium.PdfiumError as error:
        if error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY):
            raise Unreadable("this PDF is encrypted; save a copy without a password") from None
        raise
    pages, textless, size = [], [], 0
    with document:
        document.init_forms()
        for number in range(1, len(document) + 1):
            if not (text := _text(document, number - 1)):
                textless.append(number)
            # The text names the gap too, since a model sees no notes.
            pages.append(text or f"[Page {number} has no text. It may be a picture or a scan.]")
            if (size := size + len(text)) > limits.INPUT_BYTES:
                raise too_large()
    if len(textless) == len(pages):
        raise Unreadable("no page has text; if this is a scan, run OCR on it first", "file_empty")
    gaps = f"no text on {counted(len(textless), 'page')} of {len(pages):,}: {listed(textless, 50)}"
    return Reading("\n\n".join(pages), [gaps] if textless else [])


def _text(document: pdfium.PdfDocument, index: int) -> str:
    page = document[index]
    # What was typed into a form is not part of the page until it is flattened and loaded again.
    if document.formenv and page.flatten() == pdfium.raw.FLATTEN_SUCCESS:
        page.close()
        page = document[index]
    text: str = page.get_textpage().get_text_range(errors="replace")
    page.close()
    # PDFium writes U+FFFE for a hyphen at the end of a line.
    return text.replace("\r\n", "\n").replace("\ufffe", "-").strip()
