"""Counts, lists and amounts as they stand in a message."""

from collections.abc import Sequence


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[object], most: int = 12) -> str:
    shown = ", ".join(" ".join(str(name)[:120].split()) for name in names[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")


def dollars(amount: float) -> str:
    return f"${amount:,.{2 if amount >= 1 or not amount else 4 if amount >= 1e-4 else 6}f}"


def one_line(text: str, most: int = 200) -> str:
    line = " ".join(text.split(maxsplit=most)[:most])
    return line if len(line) <= most else f"{line[: most - 3]}..."


def percent(share: float) -> str:
    return f"{share * 100:.1f}%"
