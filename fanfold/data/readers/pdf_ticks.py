"""Boxes that are only drawn, as in a form that was printed to a PDF, and whether each is ticked."""

from collections import defaultdict
from typing import Any

import pypdfium2 as pdfium

from fanfold.data.readers.pdf_forms import Box, Entry

_SMALLEST, _LARGEST = 6, 24
"""A box's side, in points."""
_MOST_SHAPES = 500
"""A page with more small shapes than this is a chart or a map."""


def drawn_boxes(page: Any) -> list[Entry]:
    """An icon is a shape within a shape too, so a mark counts only as a tick, or beside a twin."""
    paths = page.get_objects([pdfium.raw.FPDF_PAGEOBJ_PATH])
    shapes = [(box, each) for each in paths if _side(box := _bounds(each)) <= _LARGEST]
    if len(shapes) > _MOST_SHAPES:
        return []
    squares = [box for box, each in shapes if _is_square(box) and not _is_tick(each)]
    by_size = defaultdict[int, dict[tuple[int, int], tuple[Box, list[Any]]]](dict)
    for box in squares:
        # A border and its filling are two shapes, and a mark may itself be square.
        if not any(_holds(other, box) and _side(other) > _side(box) for other in squares):
            marks = [each for inner, each in shapes if _is_mark(each, inner, box)]
            by_size[round(_side(box))][round(box.left), round(box.top)] = box, marks
    return [
        Entry(box, "[x]" if marks else "[ ]", "", True)
        for alike in by_size.values()
        if len({bool(marks) for _, marks in alike.values()}) == 2
        or any(_is_tick(mark) for _, marks in alike.values() for mark in marks)
        for box, marks in alike.values()
    ]


def _bounds(path: Any) -> Box:
    bounds = path.get_bounds()
    while path := path.container:
        bounds = path.get_matrix().on_rect(*bounds)
    return Box(*bounds)


def _side(box: Box) -> float:
    return max(box.right - box.left, box.top - box.bottom)


def _is_square(box: Box) -> bool:
    shorter = min(box.right - box.left, box.top - box.bottom)
    return shorter >= max(_SMALLEST, 0.9 * _side(box))


def _holds(outer: Box, inner: Box) -> bool:
    margins = inner.left - outer.left, inner.bottom - outer.bottom
    return min(*margins, outer.right - inner.right, outer.top - inner.top) > -0.5


def _is_mark(path: Any, inner: Box, box: Box) -> bool:
    x, y = (inner.left + inner.right) / 2, (inner.bottom + inner.top) / 2
    # PDFium's bounds allow generously for the width of a stroke.
    largest = 1.5 if _is_tick(path) else 0.8
    return _holds(box, Box(x, y, x, y)) and 0.3 < _side(inner) / _side(box) < largest


def _is_tick(path: Any) -> bool:
    """It is two strokes, through three points."""
    return bool(pdfium.raw.FPDFPath_CountSegments(path) == 3)
