import json
import subprocess
import sys

import pytest

from fanfold.policy.schemas import mismatches
from tests.faults.oversized import CASES
from tests.support import ROOT


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_whatever_is_past_a_limit_is_refused_under_a_cap_on_memory_and_time():
    command = [sys.executable, "-m", "tests.faults.oversized"]
    ended = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=180)
    refusals = {name: code for name, code, _ in map(json.loads, ended.stdout.splitlines())}
    assert refusals == {name: code for name, (code, _) in CASES.items()}, ended.stderr


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"pattern": r"\d{2}$"}, "no. 42", "42\n"),
        ({"pattern": "^(?!x)"}, "a", "x"),
        ({"uniqueItems": True}, [1, True, [0], [False]], [{"a": 1, "b": 2}, {"b": 2, "a": 1.0}]),
        ({"items": {"type": "integer", "minimum": 0}}, [0] * 40_000, [0, -1]),
    ],
)
def test_a_bounded_check_keeps_its_meaning(schema, good, bad):
    assert not mismatches(good, schema, "code", "value")
    assert mismatches(bad, schema, "code", "value")
