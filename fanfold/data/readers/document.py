"""A document's text, and what the text cannot stand for."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

from fanfold import limits
from fanfold.codes import Code
from fanfold.data.readers.reading import Unreadable, too_large
from fanfold.data.splitting import PAGE_BREAK
from fanfold.inputs import FailedRow
from fanfold.wording import listed


class Page(NamedTuple):
    text: str
    missing: str | None = None
    """Why the text is not all that a person sees there, as words that follow "it has"."""
    mostly_read: bool = False


class Document(Struct):
    text: str
    gaps: list[str] = []
    """What is missing, and why."""
    missing_pages: list[int] = []

    def failed_rows(self, path: str, index: int) -> list[FailedRow]:
        if not self.gaps:
            return []
        source = {"path": path} | ({"pages": self.missing_pages} if self.missing_pages else {})
        return [FailedRow(index, source, Code.FILE_UNREADABLE, f"{path}: {'; '.join(self.gaps)}")]


def of_pages(pages: Iterable[Page]) -> Document:
    texts, size, readable = [], 0, False
    missing: defaultdict[str, list[int]] = defaultdict(list)
    for number, page in enumerate(pages, 1):
        text = page.text.replace(PAGE_BREAK, " ").strip()
        readable |= bool(text) and (page.mostly_read or not page.missing)
        if page.missing:
            missing[page.missing].append(number)
            # The text names the gap too, since a model sees no notes.
            text = f"[Text is missing on page {number}: it has {page.missing}.]\n{text}".strip()
        texts.append(text or f"[Page {number} is blank.]")
        if (size := size + len(text)) > limits.INPUT_BYTES:
            raise too_large()
    if not readable:
        why = f"it has {', and '.join(missing) or 'no text'}"
        way_out = "run OCR on it first, or send it to the model with `files`"
        raise Unreadable(f"no page can be read: {why}; {way_out}", "file_empty")
    gaps = [
        f"page {numbers[0]} has {why}"
        if len(numbers) == 1
        else f"pages {listed(numbers, 50)} have {why}"
        for why, numbers in missing.items()
    ]
    numbers = sorted(number for each in missing.values() for number in each)
    # The blank line makes a split prefer to cut between pages.
    return Document(f"{PAGE_BREAK}\n\n".join(texts), gaps, numbers)


def of_text(text: str) -> Document:
    if not (text := text.replace(PAGE_BREAK, " ").strip()):
        raise Unreadable("it has no text, and pictures and scripts are not read", "file_empty")
    if len(text) > limits.INPUT_BYTES:
        raise too_large()
    return Document(text)
