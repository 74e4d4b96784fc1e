"""Corners of the rules that random plans seldom reach. The scheduler's tests drive the rest."""

from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from fanfold.codes import Code
from fanfold.errors import Failure
from fanfold.orchestration import validity
from fanfold.orchestration.records import Vertex
from tests.orchestration.stores.conftest import a_node, a_run

CHAIN = (Vertex("a", "tool"), Vertex("b", "tool", needs=("a",)), Vertex("c", "tool", needs=("b",)))


def test_a_failure_that_comes_back_is_a_new_version_and_one_that_stays_is_not():
    stored, versions = None, []
    for epoch, code in enumerate([Code.REFUSED, Code.REFUSED, Code.OUTPUT_EMPTY, Code.REFUSED], 1):
        stored = validity.failed(a_run(epoch=epoch), stored, a_node(), Failure(code, ""), "map")
        versions.append(validity.result_version("d", stored.fault, 0))
    assert versions[0] == versions[1]
    assert len(set(versions)) == 3


def test_a_doubt_that_a_resume_never_got_to_outlasts_the_next_resume():
    once = validity.resumed(a_run(), CHAIN, unfinished=["a"], unstarted=[])
    twice = validity.resumed(once, CHAIN, unfinished=["b", "c"], unstarted=["b", "c"])
    assert once.possibly_stale_tasks == twice.possibly_stale_tasks == {"b", "c"}
    assert validity.state_of(twice, a_node(task="b")) == "pending"


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.dictionaries(st.integers(0, 9), st.sampled_from("abcd")), st.text("abcde", max_size=12))
def test_each_earlier_call_serves_one_item_that_is_given_the_same(earlier, now):
    origins = validity.match_origins(earlier, now)
    served = Counter(each for each, at in zip(now, origins, strict=True) if earlier.get(at) == each)
    assert len(set(origins)) == len(now)
    assert served == Counter(now) & Counter(earlier.values())
