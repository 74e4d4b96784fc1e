"""What a random sample says of the whole. Every bound is built from exact tail probabilities."""

from bisect import bisect_left
from collections.abc import Iterable
from functools import lru_cache
from math import ceil, exp, floor, hypot, lgamma, sqrt
from typing import NamedTuple

RISK = 0.025
"""The chance that the truth is beyond one bound, so that the two make a 95% interval."""
ENDLESS = 10**9
"""A population so large that drawing from it does not change it."""


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float


class Stratum(NamedTuple):
    """A part of the population, of which `drawn` were looked at."""

    size: int
    drawn: int
    hits: int


def share(hits: int, drawn: int, risk: float = RISK) -> Interval:
    """The interval of Clopper and Pearson."""
    low, high = _bounds(Stratum(ENDLESS, drawn, hits), risk)
    return Interval(hits / drawn, low / ENDLESS, high / ENDLESS)


def total(strata: Iterable[Stratum], otherwise: float) -> Interval:
    """The hits in all the strata. One from which none was drawn is taken to have `otherwise`.

    The strata's exact margins add as independent errors do (Zou and Donner's MOVER).
    """
    parts = [
        Interval(
            each.size * (each.hits / each.drawn if each.drawn else otherwise), *_bounds(each, RISK)
        )
        for each in strata
    ]
    estimate = sum(each.estimate for each in parts)
    below = hypot(*(each.estimate - each.low for each in parts))
    above = hypot(*(each.high - each.estimate for each in parts))
    return Interval(estimate, floor(round(estimate - below, 6)), ceil(round(estimate + above, 6)))


def gain(better: int, worse: int, drawn: int, risk: float = RISK) -> Interval:
    """How much more often one of two is right on the same rows, by Newcombe's method."""
    up, down = share(better, drawn, risk), share(worse, drawn, risk)
    # A row cannot be both better and worse, and that widens the difference.
    correlation = sqrt(better * worse / (((drawn - better) * (drawn - worse)) or 1))

    def margin(one: float, other: float) -> float:
        return sqrt(one**2 + other**2 + 2 * correlation * one * other)

    estimate = up.estimate - down.estimate
    return Interval(
        estimate,
        estimate - margin(up.estimate - up.low, down.high - down.estimate),
        estimate + margin(up.high - up.estimate, down.estimate - down.low),
    )


def chance_of_split(better: int, worse: int) -> float:
    """How often chance alone would split the rows that differ so unevenly (McNemar's test)."""
    return min(1, 2 * _at_least(max(better, worse), better + worse, ENDLESS // 2, ENDLESS))


def chance_of_span(span: int, drawn: int, population: int) -> float:
    """A bound on how often so many random rows would all lie within `span` neighbouring ones."""
    return min(1, drawn * (span / population) ** (drawn - 1))


@lru_cache(maxsize=4096)
def _bounds(stratum: Stratum, risk: float) -> tuple[int, int]:
    size, drawn, hits = stratum

    def fewest(seen: int) -> int:
        possible = range(seen, size - (drawn - seen) + 1)
        return seen + bisect_left(possible, risk, key=lambda n: _at_least(seen, drawn, n, size))

    return fewest(hits), size - fewest(drawn - hits)


def _at_least(hits: int, drawn: int, among: int, size: int) -> float:
    """The chance of so many hits or more, if `among` of the `size` are hits."""
    misses = size - among
    if hits <= max(0, drawn - misses):
        return 1
    if hits > min(drawn, among):
        return 0
    if hits * size <= drawn * among:  # Terms fall away from the mean, so only that way sums fast.
        return 1 - _at_least(drawn - hits + 1, drawn, misses, size)
    term = exp(_ways(among, hits) + _ways(misses, drawn - hits) - _ways(size, drawn))
    tail = 0.0
    while term > tail * 1e-12:
        tail += term
        term *= (among - hits) * (drawn - hits) / ((hits + 1) * (misses - drawn + hits + 1))
        hits += 1
    return tail


def _ways(size: int, chosen: int) -> float:
    """The logarithm of a binomial coefficient."""
    return lgamma(size + 1) - lgamma(chosen + 1) - lgamma(size - chosen + 1)
