"""The bounds agree with their definitions, and cover the truth."""

from collections import Counter
from math import comb
from random import Random

import pytest

from fanfold.service.results.statistics import Stratum, chance_of_split, gain, share, total


@pytest.mark.parametrize(
    ("hits", "drawn", "low", "high"),
    [(0, 10, 0, 0.3085), (5, 10, 0.1871, 0.8129), (10, 10, 0.6915, 1), (81, 263, 0.2527, 0.3676)],
)
def test_a_share_has_the_published_exact_interval(hits, drawn, low, high):
    assert share(hits, drawn)[1:] == pytest.approx((low, high), abs=1e-4)


@pytest.mark.parametrize("drawn", [0, 1, 7, 29, 30])
def test_one_stratum_allows_every_count_that_its_sample_does_not_rule_out(drawn):
    def chance(among, seen):
        ways = (comb(among, k) * comb(30 - among, drawn - k) for k in seen)
        return sum(ways) / comb(30, drawn)

    for hits in range(drawn + 1):
        tails = range(hits + 1), range(hits, drawn + 1)
        allowed = [n for n in range(31) if all(chance(n, tail) >= 0.025 for tail in tails)]
        assert total([Stratum(30, drawn, hits)], 0.5)[1:] == (allowed[0], allowed[-1])


@pytest.mark.parametrize(
    ("right", "given", "missed"), [(1100, 2579, 96), (30, 40, 10), (0, 0, 12), (3, 3, 0)]
)
def test_a_counts_interval_covers_the_truth(right, given, missed):
    rows = ["right"] * right + ["wrong"] * (given - right) + ["missed"] * missed
    rows += ["other"] * (10_000 - len(rows))
    covered, draw = 0, Random(0).sample
    for _ in range(300):
        seen = Counter(draw(rows, 200))
        own = Stratum(given, seen["right"] + seen["wrong"], seen["right"])
        found = total([own, Stratum(10_000 - given, 200 - own.drawn, seen["missed"])], 0.8)
        covered += found.low <= right + missed <= found.high
    assert covered >= 0.94 * 300


@pytest.mark.parametrize(("up", "down"), [(0, 0.03), (0.01, 0.04), (0.08, 0.11)])
def test_a_gains_lower_bound_is_rarely_too_high(up, down):
    def chance(better, worse):
        ways = comb(400, better) * comb(400 - better, worse)
        return ways * up**better * down**worse * (1 - up - down) ** (400 - better - worse)

    splits = ((better, worse) for better in range(70) for worse in range(70))
    assert sum(chance(*each) for each in splits if gain(*each, 400, 0.05).low > -0.03) <= 0.05


def test_a_split_is_judged_as_tosses_of_a_coin():
    assert chance_of_split(9, 1) == pytest.approx(22 / 1024, rel=1e-4)
    assert [chance_of_split(0, 0), chance_of_split(5, 5)] == [1, 1]
