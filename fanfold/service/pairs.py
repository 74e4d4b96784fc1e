"""`FIELD=COLUMN` and `FIELD=VALUE`, as a command or a query has them."""

from collections.abc import Iterable

from fanfold.errors import Invalid, Problem


def pairs(option: str, words: Iterable[str] | None) -> dict[str, str]:
    found = {}
    for word in words or ():
        name, _, value = map(str.strip, word.partition("="))
        if not (name and value):
            message = f"{word[:100]!r} needs an answer's field, then =, and what goes with it"
            raise Invalid(Problem("value_invalid", option, message))
        if name in found:
            raise Invalid(Problem("value_invalid", option, f"names {name[:100]!r} twice"))
        found[name] = value
    return found
