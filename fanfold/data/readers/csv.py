"""CSV and TSV as an array of row objects. Values stay text, so that 007 and 1.10 survive."""

import csv
import re
from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import islice, pairwise

from fanfold import limits
from fanfold.data.readers.reading import Reading
from fanfold.data.readers.table import HEAD_ROWS, BadRow, read_table, starts_with_names
from fanfold.data.syntax import FENCED, Malformed, is_fenced
from fanfold.wording import listed

# Of two separators that fit equally well, the one that is rarer in prose comes first.
_SEPARATORS = "\t;,|"
_DECLARED = re.compile(r'"?sep=(?P<separator>[^"\n])"?[\t;,]*\n', re.I)
_QUOTED = re.compile(r'(?<![^\n\t;,| ])"(?:[^"]|"")*+"')
_STRAY_QUOTE = re.compile(r'(?<![^\t\n]) *"(?!(?:[^"\t\n]|"")*+"(?:\t|$))', re.M)
_GAP = re.compile(r"\n *\n")
_SAMPLE = limits.MB


def _lines(text: str) -> Iterator[str]:
    # `StringIO` would hold the whole text again, at four bytes a character.
    return (line[0] for line in re.finditer(r".*\n|.+", text))


def _separator(text: str, usual: str) -> str | None:
    """The separator that first cuts two lines in a row alike, which a title's commas seldom do."""
    unquoted = _QUOTED.sub("x", text[:_SAMPLE])
    head = list(islice(filter(str.strip, _lines(unquoted)), HEAD_ROWS)) or [""]
    plain = [each for each in _SEPARATORS if each in head[0]]
    if usual == "\t":
        plain = [each for each in plain if each == "\t" or _tight(each, head[0])]
    # One column may have any separator in its values but the usual one, which would be quoted.
    below_title = [
        each
        for each in _SEPARATORS
        if 2 * sum(each in line for line in head) >= len(head) > 2
        and (each == usual or _has_title_above(each, unquoted, head))
    ]
    for line, following in pairwise(head):
        fitting = [
            each
            for each in _SEPARATORS
            if line.count(each) == following.count(each) > 0
            and (each in plain or (each in below_title and _tight(each, line)))
        ]
        if fitting:
            return max(fitting, key=partial(_likelihood, line, plain))
    return max(plain, key=head[0].count, default=None)


def _has_title_above(separator: str, text: str, head: list[str]) -> bool:
    """Whether the separator's first line starts a table: it has names, or follows a blank line."""
    if starts_with_names(line.split(separator) for line in head if separator in line):
        return True
    above, _, below = text.partition(separator)
    return bool(_GAP.search(above.lstrip())) and not _GAP.match(below, below.find("\n"))


def _likelihood(line: str, plain: list[str], separator: str) -> tuple[int, ...]:
    # A bar often divides a list within one cell.
    tight = _tight(separator, line)
    return separator == "\t", separator in plain, tight > 0 and separator != "|", tight


def _tight(separator: str, line: str) -> int:
    """How often no space follows the separator. One with a space is likely prose: "Doe, Jane"."""
    return line.count(separator) - line.count(f"{separator} ")


def _shared_separator(rows: list[dict[str, str]]) -> str | None:
    values = [value for row in rows[:HEAD_ROWS] for value in row.values()]
    shared = (each for each in _SEPARATORS if all(_tight(each, value) for value in values))
    return next(shared, None) if len(values) > 1 else None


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


def read_csv(text: str, usual: str = ",") -> Reading:
    # In a single column, the fence would pass for the header.
    if is_fenced(text):
        raise Malformed(1, FENCED)
    declared = _DECLARED.match(text)
    body = text[declared.end() :] if declared else text
    separator = declared["separator"] if declared else _separator(body, usual)
    csv.field_size_limit(max(csv.field_size_limit(), limits.INPUT_BYTES))
    parse = partial(
        csv.reader,
        delimiter=separator or usual,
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
            for number, cells in enumerate(reader, 1):
                if reader.line_num > line + 1 and _swallows_rows(cells, separator or usual):
                    swallowing.append(number)
                line = reader.line_num
                yield cells
        except csv.Error as error:
            raise BadRow(number + 1, f"not valid CSV: {error}; check this row's quotes") from None

    try:
        table = read_table(rows(), may_have_title=separator is not None)
    except BadRow as error:
        # A cell may have many lines, so a row's line is found by reading up to it again.
        reader = parse(_lines(body))
        deque(islice(reader, error.number - 1), maxlen=0)
        raise Malformed(reader.line_num + 1 + bool(declared), str(error)) from None
    if not separator and (shared := _shared_separator(table.value)):
        way_out = "if the first line is a title, put a blank line below it"
        table.notes.append(f"read as one column, though each value holds {shared!r}; {way_out}")
    if swallowing:
        table.notes.append(
            f"quotes take in what look like further rows, in row {listed(swallowing)}"
        )
    return table


def read_tsv(text: str) -> Reading:
    return read_csv(text, "\t")
