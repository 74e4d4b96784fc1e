from tests.faults.kills import kill


def test_kills_at_random_moments_lose_nothing_and_buy_nothing_twice():
    figures = kill(15)
    assert figures["kills"] == 15
    assert figures["kills after a call"], "every life was spent on imports"
    assert figures["results lost"] == figures["results bought twice"] == 0
    assert figures["messages sent under two keys"] == 0
    assert figures["runs that ended wrongly"] == 0
