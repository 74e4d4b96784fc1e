import pytest

from fanfold.service.visibility import HTTP_SESSION, MCP_SESSION, OPERATOR, Viewer
from tests.orchestration.stores.conftest import a_run

RUNS = [
    a_run("queued"),
    a_run("mine", session="s"),
    a_run("other-agent", session="s", agent="other"),
    a_run("theirs", session="t", workflow="flow"),
    a_run("by-tool", session="mcp:1", workflow="flow"),
    a_run("by-route", session="http:1", workflow="flow"),
    a_run("hidden", session="mcp:2", workflow="secret"),
]


@pytest.mark.parametrize(
    ("viewer", "seen"),
    [
        (Viewer(), []),
        (OPERATOR, [run.id for run in RUNS]),
        (Viewer(operator=True, agent="other"), ["other-agent"]),
        (Viewer(session="s"), ["mine", "other-agent"]),
        (Viewer(session="s", agent="main"), ["mine"]),
        (Viewer(by_id=(MCP_SESSION,), workflows={"flow"}), ["by-tool"]),
        (Viewer(session="t", by_id=(HTTP_SESSION,), workflows={"flow"}), ["theirs", "by-route"]),
    ],
)
def test_a_viewer_sees_only_what_it_is_given(viewer, seen):
    assert [run.id for run in RUNS if viewer.sees(run)] == seen
