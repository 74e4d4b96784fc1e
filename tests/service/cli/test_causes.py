"""What the logs tell of a wrong answer, and of failures that share a code."""

from fanfold.testing import Call, Error, Reply
from tests.scripts import CONTINUE
from tests.support import ask, plan, write_app

LOOK = """
    import os, structlog
    from fanfold import tool

    @tool
    def look(city: str) -> str:
        "Look."
        structlog.get_logger().info("by structlog")
        return f"rain, says {os.environ['OPENAI_API_KEY']}" + "." * 50_000
"""


def test_a_nodes_log_has_its_tool_calls_bounded_and_redacted(fanfold, model):
    write_app(fanfold.folder, {"tools/look.py": LOOK})
    model.script = lambda r: "sun" if r.tool_results else Reply(calls=[Call("look", city="Oslo")])
    run = fanfold("run", fanfold.save("p.json", plan(ask("one", "Weather?")))).json["workflow_id"]
    log = fanfold("logs", run, "--node", "one").out
    assert all(words in log for words in ("Oslo", "rain, says [redacted]", "by structlog"))
    assert len(log) < 4_000


def test_a_summary_keeps_different_provider_errors_apart(fanfold, model):
    errors = [Error(400, "Bad image."), *(Error(422, f"No seed, req_{n}.") for n in range(3))]
    errors.append(Error(400, "Bad role."))
    model.script = lambda request: dict(enumerate(errors)).get(int(request.prompt), "ok")
    each = ask("each", "${item}", for_each="${input}", execution=CONTINUE)
    saved = fanfold.save("p.json", plan(each)), "--input", fanfold.save("i.json", list(range(6)))
    summary = fanfold("logs", fanfold("run", *saved).json["workflow_id"], "--summary").out
    assert "5 failed at the provider" in summary
    assert [summary.count(words) for words in ("Bad image", "No seed", "Bad role")] == [1, 1, 1]
    assert summary.count("(HTTP 400)") == 2
