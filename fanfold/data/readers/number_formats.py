"""What a cell's number format says about its number: a unit, or zeros in front."""

import re
import unicodedata
from decimal import Decimal
from typing import NamedTuple

_TOKEN = re.compile(r'"([^"]*)"|\\(.)|\[\$([^-\]]*)[^\]]*\]|\[[^\]]*\]|[_*].|General|.', re.I)


class NumberFormat(NamedTuple):
    before: str = ""
    after: str = ""
    is_percent: bool = False
    digits: int = 0

    def show(self, number: float) -> str:
        """Every digit is kept, even where the sheet shows the number rounded."""
        exact = Decimal(f"{abs(number):.15g}" if isinstance(number, float) else abs(number))
        text = f"{(exact * 100 if self.is_percent else exact).normalize():f}".zfill(self.digits)
        return f"{'-' * (number < 0)}{self.before}{text}{self.after}"


def parse_format(code: str) -> NumberFormat | None:
    """None if the format changes only how the number looks."""
    if re.fullmatch("00+", code):
        return NumberFormat(digits=len(code))
    sections: list[list[re.Match[str]]] = [[]]
    for token in _TOKEN.finditer(code):
        if token[0] == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    positive, *negative = (_section(each) for each in sections[:2])
    # Words that depend on the sign, as in "up "0;"down "0, are no unit.
    if positive and negative and _words(positive) != _words(negative[0]):
        return NumberFormat(after="%", is_percent=True) if positive.is_percent else None
    return positive


def _words(found: NumberFormat | None) -> list[str]:
    return list(filter(str.isalpha, found.before + found.after)) if found else []


def _section(tokens: list[re.Match[str]]) -> NumberFormat | None:
    before, after, pattern = "", "", ""
    for token in tokens:
        text = token[token.lastindex] if token.lastindex else token[0]
        if token.lastindex or text in " %" or _is_currency(text):
            before, after = (before, after + text) if pattern else (before + text, after)
            pattern += "%" * (token[0] == "%")
        elif text in "0#?.," or text.lower() == "general":
            if after.strip() and text != ",":
                return None  # Text between digits makes a pattern, as of a phone number.
            pattern += text
    # In a format for thousands, such as 0,"K", the word does not hold for the stored number.
    if pattern.endswith(",") or any(re.match(r"\[[<>=]", token[0]) for token in tokens):
        before, after = ("".join(filter(_is_currency, side)) for side in (before, after))
        after += "%" * ("%" in pattern)
    if pattern and any(c.isalpha() or c == "%" or _is_currency(c) for c in before + after):
        return NumberFormat(before.lstrip(), after.rstrip(), "%" in pattern)
    return None


def _is_currency(text: str) -> bool:
    return len(text) == 1 and unicodedata.category(text) == "Sc"
