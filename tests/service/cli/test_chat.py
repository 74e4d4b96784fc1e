from fanfold.testing import Call, Error
from tests.support import ask, plan


def test_a_run_that_a_chat_starts_is_driven_to_its_notification(fanfold, model):
    def script(request):
        if "<workflow-notification>" in request.prompt:
            return "It has \x1b[2Jfinished."
        if "start_workflow" not in request.tools:
            return "read"
        written = plan(ask("a", "${item.name}", for_each="${input}"))
        return "Started." if request.tool_results else Call("start_workflow", written)

    model.script = script
    (fanfold.folder / "rows.csv").write_text("name\nx\ny\n")
    ended = fanfold("chat", "Read these", "--attach", "rows.csv")

    assert (ended.code, ended.out) == (0, "Started.\nIt has \\u001b[2Jfinished.\n")
    assert "a: completed 2/2" in ended.err


def test_a_session_survives_a_failed_turn_and_a_new_process(fanfold, model):
    model.script = lambda r: Error(400) if r.prompt == "bad" else f"re: {r.prompt}"
    ended = fanfold("chat", "--session", "s", typed="one\n\nbad\ntwo\n")
    assert (ended.code, ended.out) == (0, "re: one\nre: two\n")
    assert "workflow_subagent_execution_failed" in ended.err

    assert fanfold("chat", "three", "--session", "s", "--json").json["response"] == "re: three"
    said = [m["content"] for m in model.requests[-1].body["messages"] if m["role"] == "user"]
    assert said == ["one", "two", "three"]


def test_a_file_outlasts_its_failed_turn_and_its_process_and_is_named(fanfold, model):
    def script(request):
        if request.prompt.startswith("bad"):
            return Error(400)
        starts = request.prompt.startswith("go") and not request.tool_results
        return Call("start_workflow", plan(ask("a", "${input}"))) if starts else "Fine."

    model.script = script
    for day, prompt in (("monday", "hello"), ("tuesday", "bad")):
        (fanfold.folder / f"{day}.txt").write_text(day)
        fanfold("chat", prompt, "--session", "s", "--attach", f"{day}.txt")
    ended = fanfold("chat", "go", "--session", "s", "--json")
    assert "Using tuesday.txt" in ended.err
    assert ended.json["workflows"][0]["input_file"] == "tuesday.txt"
    assert "tuesday" in [request.prompt for request in model.requests]
