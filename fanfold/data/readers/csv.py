"""CSV and TSV as an array of row objects. Values stay text, so that 007 and 1.10 survive."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterator
from functools import partial
from itertools import islice

from fanfold import limits
from fanfold.data.readers.reading import Layout, Reading
from fanfold.data.readers.rows import BadRow
from fanfold.data.readers.table import HEAD_ROWS, read_table
from fanfold.data.syntax import FENCED, Malformed, is_fenced
from fanfold.wording import listed

# Of two separators that fit equally well, the one that is rarer in prose comes first.
_SEPARATORS = "\t;,|"
_DECLARED = re.compile(r'"?sep=(?P<separator>[^"\n])"?[\t;,]*\n', re.I)
_QUOTED = re.compile(r'(?<![^\n\t;,| ])"(?:[^"]|"")*+"')
_STRAY_QUOTE = re.compile(r'(?<![^\t\n]) *"(?!(?:[^"\t\n]|"")*+"(?:\t|$))', re.M)
_SAMPLE = limits.MB


def _lines(text: str) -> Iterator[str]:
    # `StringIO` would hold the whole text again, at four bytes a character.
    return map(re.Match.group, re.finditer(r".*\n|.+", text))


def _separator(text: str, usual: str, layout: Layout) -> str:
    """The separator that is in the most lines, and cuts the most of them alike."""
    first = layout.header_row[0] - 1 if layout.header_row else 0
    lines = islice(_lines(_QUOTED.sub("x", text[:_SAMPLE])), first, layout.last_row)
    head = list(islice(filter(str.strip, lines), HEAD_ROWS)) or [""]
    scores = {}
    for each in _SEPARATORS:
        # A separator with a space after it is likely prose: "Doe, Jane".
        tight = [line.count(each) - line.count(f"{each} ") for line in head]
        counts = tight if usual == "\t" != each else [line.count(each) for line in head]
        found = Counter(filter(None, counts))
        cut = sum(
            n > 0 and each in line.rstrip(f"{each} \n")
            for n, line in zip(counts, head, strict=True)
        )
        below_title = not layout.header_row and 2 * cut >= len(head) > 2
        if counts[0] or below_title:
            scores[each] = found.total() + max(found.values()), each == "\t" or any(tight)
    return max(scores, key=scores.__getitem__, default=usual)


def _quotes_are_text(text: str) -> bool:
    """Databases write TSV with no quoting, where a lone quote must not swallow the next rows."""
    if not _STRAY_QUOTE.search(text):
        return False
    from_header = text[text.rfind("\n", 0, max(text.find("\t"), 0)) + 1 :]
    tabs = {line.count("\t") for line in _lines(from_header) if line.strip()}
    return len(tabs) == 1 and tabs != {0}


def _swallows_rows(cells: list[str], separator: str) -> bool:
    """Whether a numbered row's later lines are numbered rows too, as after a stray quote."""
    first, *later = (line.split(separator) for line in separator.join(cells).split("\n"))
    return (
        len(cells) > 1
        and first[0].isdigit()
        and all(len(line) >= len(cells) and line[0].isdigit() for line in later)
    )


def read_csv(text: str, layout: Layout, usual: str) -> Reading:
    # In a single column, the fence would pass for the header.
    if is_fenced(text):
        raise Malformed(1, FENCED)
    if "\0" in text[:4]:
        message = "this has zero bytes, as UTF-16 has; name its encoding: --encoding utf-16-le"
        raise Malformed(1, message)
    declared = _DECLARED.match(text)
    body = text[declared.end() :] if declared else text
    separator = layout.separator or (
        declared["separator"] if declared else _separator(body, usual, layout)
    )
    csv.field_size_limit(max(csv.field_size_limit(), limits.INPUT_BYTES))
    parse = partial(
        csv.reader,
        delimiter=separator,
        quoting=csv.QUOTE_NONE
        if separator == "\t" and _quotes_are_text(body)
        else csv.QUOTE_MINIMAL,
        skipinitialspace=separator != " ",
        strict=True,
    )
    swallowing = []

    def rows() -> Iterator[list[str]]:
        reader, number, line = parse(_lines(body)), 0, 0
        try:
            for number, cells in enumerate(islice(reader, layout.last_row), 1):
                if reader.line_num > line + 1 and _swallows_rows(cells, separator):
                    swallowing.append(number)
                line = reader.line_num
                yield cells
        except csv.Error as error:
            raise BadRow(number + 1, f"not valid CSV: {error}; check this row's quotes") from None

    try:
        table = read_table(rows(), layout)
    except BadRow as error:
        # A cell may have many lines, so a row's line is found by reading up to it again.
        reader = parse(_lines(body))
        deque(islice(reader, error.number - 1), maxlen=0)
        raise Malformed(reader.line_num + 1 + bool(declared), str(error)) from None
    if swallowing:
        table.notes.append(
            f"quotes take in what look like further rows, in row {listed(swallowing)}"
        )
    return table
