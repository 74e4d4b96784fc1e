"""What was filled in, ticked or typed on a PDF's page, put beside its label."""

import ctypes
import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import pypdfium2 as pdfium

raw = pdfium.raw
_UNSEEN = raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW
_BOXES = (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON)
_CHOICES = (raw.FPDF_FORMFIELD_COMBOBOX, raw.FPDF_FORMFIELD_LISTBOX)
_PASSWORD = 1 << 13


class Box(NamedTuple):
    left: float
    bottom: float
    right: float
    top: float

    def upright(self, rotation: int) -> "Box":
        left, right = sorted((self.left, self.right))
        bottom, top = sorted((self.bottom, self.top))
        for _ in range(rotation // 90):
            left, bottom, right, top = bottom, -right, top, -left
        return Box(left, bottom, right, top)

    def across(self, other: "Box") -> float:
        return max(0, self.left - other.right, other.left - self.right)

    def distance(self, other: "Box") -> float:
        down = max(0, self.bottom - other.top, other.bottom - self.top)
        return math.hypot(self.across(other), down)

    def shares_line(self, other: "Box") -> bool:
        shared = min(self.top, other.top) - max(self.bottom, other.bottom)
        return shared >= min(self.top - self.bottom, other.top - other.bottom) / 2


class Entry(NamedTuple):
    box: Box
    text: str
    name: str
    is_tick: bool


class _Phrase(NamedTuple):
    box: Box
    first: int
    last: int


def take_entries(document: Any, page: Any) -> tuple[list[Entry], bool, bool]:
    """The entries, whether there is handwriting, and whether other annotations may show text.

    An entry's annotation is hidden, so that flattening the page does not repeat it.
    """
    entries, has_ink, has_others = [], False, False
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        kind = raw.FPDFAnnot_GetSubtype(annotation)
        if raw.FPDFAnnot_GetFlags(annotation) & _UNSEEN:
            raw.FPDFAnnot_SetFlags(annotation, raw.FPDF_ANNOT_FLAG_HIDDEN)
        elif entry := _entry(document.formenv, annotation, kind):
            entries.append(entry)
            raw.FPDFAnnot_SetFlags(annotation, raw.FPDF_ANNOT_FLAG_HIDDEN)
        else:
            has_ink |= kind == raw.FPDF_ANNOT_INK
            has_others |= kind != raw.FPDF_ANNOT_LINK
        raw.FPDFPage_CloseAnnot(annotation)
    return entries, has_ink, has_others


def _entry(form: Any, annotation: Any, kind: int) -> Entry | None:
    def own(key: bytes) -> str:
        return _string(raw.FPDFAnnot_GetStringValue, annotation, key)

    def field(getter: Callable[..., int], *more: int) -> str:
        return _string(getter, form, annotation, *more) if form else ""

    raw.FPDFAnnot_GetRect(annotation, rect := raw.FS_RECTF())
    box = Box(rect.left, rect.bottom, rect.right, rect.top)
    if kind == raw.FPDF_ANNOT_FREETEXT and (typed := own(b"Contents").strip()):
        return Entry(box, typed, "", False)
    if kind != raw.FPDF_ANNOT_WIDGET or not (box.right - box.left and box.top - box.bottom):
        return None
    sort = raw.FPDFAnnot_GetFormFieldType(form, annotation) if form else -1
    name = field(raw.FPDFAnnot_GetFormFieldAlternateName) or field(raw.FPDFAnnot_GetFormFieldName)
    # Pages that were merged into another file keep their fields, but often lose their form.
    if sort in _BOXES or (sort < 0 and own(b"AS")):
        state = own(b"AS") or ("On" if raw.FPDFAnnot_IsChecked(form, annotation) else "Off")
        return Entry(box, "[ ]" if state == "Off" else "[x]", name, True)
    value = own(b"V") if sort < 0 else ""
    if sort in _CHOICES:
        options = range(raw.FPDFAnnot_GetOptionCount(form, annotation))
        chosen = (
            each for each in options if raw.FPDFAnnot_IsOptionSelected(form, annotation, each)
        )
        value = ", ".join(field(raw.FPDFAnnot_GetOptionLabel, each) for each in chosen)
    if sort in (raw.FPDF_FORMFIELD_TEXTFIELD, *_CHOICES):
        if raw.FPDFAnnot_GetFormFieldFlags(form, annotation) & _PASSWORD:
            return None
        value = value or field(raw.FPDFAnnot_GetFormFieldValue)
    return Entry(box, value.strip(), name, False) if value.strip() else None


def _string(getter: Callable[..., int], *arguments: Any) -> str:
    buffer = ctypes.create_string_buffer(size := getter(*arguments, None, 0))
    getter(*arguments, ctypes.cast(buffer, ctypes.POINTER(raw.FPDF_WCHAR)), size)
    return buffer.raw[:-2].decode("utf-16-le", "replace")


def insert(entries: list[Entry], characters: list[str], layer: Any, rotation: int) -> None:
    """Each entry goes where a person reads it: in its line, or else after the nearest words."""
    if not entries:
        return
    upright = [entry._replace(box=entry.box.upright(rotation)) for entry in entries]
    phrases = _phrases(characters, layer, rotation, [entry.box for entry in upright])
    for entry in sorted(upright, key=lambda entry: (-round(entry.box.top / 4), entry.box.left)):
        box, named = entry.box, f"{entry.name}: {entry.text}" if entry.name else entry.text
        if not phrases:
            characters.append(f"\n{named}")
            continue
        line = [each for each in phrases if box.shares_line(each.box)]
        before = [each for each in line if each.box.left < box.left]
        # A box may stand on either side of its label, but a value nearly always follows it.
        if beside := line if entry.is_tick else before:
            label = min(beside, key=lambda each: (round(box.across(each.box)), -each.box.top))
            if label in before:
                characters[label.last] += f" {entry.text}"
            else:
                first = characters[label.first]
                characters[label.first] = f"{first[:-1]}{entry.text} {first[-1:]}"
        else:
            label = min(phrases, key=lambda each: box.distance(each.box) * _doubt(box, each.box))
            # The field's name is given too, because its label is less certain here.
            characters[label.last] += f" [{named}]" if entry.name else f" {named}"


def _doubt(entry: Box, label: Box) -> int:
    """A label is more often above its field than below it."""
    return 3 if label.top < entry.top else 1


def _phrases(characters: list[str], layer: Any, rotation: int, gaps: list[Box]) -> list[_Phrase]:
    """Runs of words in one line, with no wide space and no entry between them."""
    phrases: list[_Phrase] = []
    for word in re.finditer(r"[^\s_]+|_+", "".join(each or " " for each in characters)):
        first, last = word.start(), word.end() - 1
        start, end = (
            Box(*layer.get_charbox(each, loose=True)).upright(rotation) for each in (first, last)
        )
        box = Box(min(start.left, end.left), start.bottom, max(start.right, end.right), start.top)
        if phrases and _continues(earlier := phrases[-1].box, box, gaps):
            box = box._replace(
                left=min(earlier.left, box.left), right=max(earlier.right, box.right)
            )
            first = phrases.pop().first
        phrases.append(_Phrase(box, first, last))
    return phrases


def _continues(phrase: Box, word: Box, gaps: list[Box]) -> bool:
    if not phrase.shares_line(word) or phrase.across(word) > word.top - word.bottom:
        return False
    middle = (word.left + word.right) / 2
    return not any(phrase.left < each.left < middle and each.shares_line(word) for each in gaps)
