"""Lengths of time, written alike for every format."""

from decimal import Decimal


def duration(seconds: Decimal) -> str:
    """Hours, minutes and seconds, as a spreadsheet shows them: 30:00:00."""
    minutes, rest = divmod(abs(seconds), 60)
    fraction = f"{rest % 1:f}".rstrip("0")[1:].rstrip(".")
    return f"{'-' * (seconds < 0)}{minutes // 60}:{minutes % 60:02}:{int(rest):02}{fraction}"
