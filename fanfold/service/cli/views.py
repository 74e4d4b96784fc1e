"""A run as lines for a person to read."""

import textwrap
from collections.abc import Iterator
from datetime import datetime
from typing import Any, Final

from msgspec.json import format as indented

from fanfold.budgets import room_for
from fanfold.codes import PLAN_AT_FAULT, Code, remedy_for
from fanfold.envelopes import answer_of
from fanfold.service.cli.terminal import Part, Styled, Terminal, columns
from fanfold.service.status.types import (
    Bill,
    Pending,
    Progress,
    Status,
    Summary,
    TaskStatus,
    Usage,
)
from fanfold.values import as_text, encode
from fanfold.wording import counted, dollars, listed, one_line

Lines = Iterator[list[Part]]

SHOWN_BYTES = 64 * 1024
MISSING_SHOWN = 10
ITEMS_SHOWN = 5
_NOT_COMPLETED: Final = ("running", "skipped", "failed")
COLOURS = {
    "completed": "green",
    "running": "blue",
    "waiting": "yellow",
    "partial": "yellow",
    "suspended": "yellow",
    "failed": "red",
}


def coloured(state: str) -> Styled:
    return Styled(state, COLOURS.get(state.lower(), "dim"))


def state_of_run(status: Summary) -> Styled:
    if status["trial"] and status["runtime_status"] == "Completed":
        return Styled("Trial only", COLOURS["partial"])
    partial = Styled("Completed in part", COLOURS["partial"])
    return partial if status["partial"] else coloured(status["runtime_status"])


def state_of_task(task: TaskStatus) -> Styled:
    return coloured("partial" if task["partial"] else task["state"])


def quoted(text: str) -> str:
    """Each line is marked, so that none can pass for one of ours."""
    return textwrap.indent(text.rstrip(), "    | ", lambda _: True)


def local_time(timestamp: str) -> str:
    return f"{datetime.fromisoformat(timestamp).astimezone():%Y-%m-%d %H:%M:%S}"


def spending(usage: Usage) -> str:
    cost = "" if usage["cost"] is None else f", cost {dollars(usage['cost'])}"
    if models := ", ".join(usage["unpriced_models"]):
        cost = f", cost unknown (no price for {one_line(models)})"
    parts = {"cached": usage["cached_tokens"], "thinking": usage["reasoning_tokens"]}
    of_which = ", ".join(f"{tokens:,} {kind}" for kind, tokens in parts.items() if tokens)
    return f"{usage['total_tokens']:,} tokens{of_which and f' ({of_which})'}{cost}{_saving(usage)}"


def spending_of_run(run: Summary) -> str:
    if run["owner_kind"] != "python_workflow":
        return spending(run["usage"])
    # A workflow in Python may also call a model in a way that nothing counts.
    if not run["usage"]["total_tokens"]:
        return "usage unknown (no model request was seen)"
    return f"{spending(run['usage'])}, through chat clients"


def _saving(usage: Usage) -> str:
    if not (reused := usage["reused_replies"]):
        return ""
    money = f" and {dollars(usage['saved_cost'])}" if usage["saved_cost"] else ""
    replies = f"{reused:,} of {reused + usage['bought_replies']:,} replies"
    return f"; reused {replies}, saving {usage['saved_tokens']:,} tokens{money}"


def role(shape: str, grouped: bool, target: str) -> str:
    return ("reduce " if grouped or shape == "tree" else "map " if shape == "map" else "") + target


def does(task: TaskStatus) -> str:
    return role(task["shape"], task["grouped"], task["target"] or task["type"])


def tally(task: TaskStatus) -> str:
    if rounds := task["rounds"]:
        ending = ", and its condition never held" if rounds["ran_out"] else ""
        return f"{rounds['begun']} of at most {counted(rounds['max_rounds'], 'round')}{ending}"
    if task["items"] is None:
        return ""
    counts = task["counts"]
    more = (f"{counts[state]:,} {state}" for state in _NOT_COMPLETED if counts[state])
    cost, left = task["projected_cost"], task["seconds_left"]
    ahead = [f"about {duration(left)} left"] if left else []
    ahead += [f"{dollars(cost)} in all"] if cost else []
    return ", ".join((f"{counts['completed']:,}/{counts['total']:,}", *more, *ahead))


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def trial(status: Status) -> Lines:
    if not (tried := status["trial"]):
        return
    stopped = f", and stopped before {', '.join(tried['untried'])}" if tried["untried"] else ""
    said = f"This was a trial on at most {tried['items']:,} items of each map{stopped}."
    yield [Styled(f"{said} Its counts and summaries cover only those.", "yellow")]
    if not (whole := tried.get("projection")):
        return
    time = "" if whole["seconds"] is None else f", {duration(whole['seconds'])}"
    subject = "Up to there, the whole run" if tried["untried"] else "The whole run"
    yield [f"{subject} would take about {_bill(whole)}{time}."]
    if whole["guessed"]:
        most = whole["at_most"]
        bound = f"At the largest: {_bill(most)}" if most else "The most that it can be is unknown"
        yield [f"That rests on a guess at the size of {', '.join(whole['guessed'])}. {bound}."]
    yield ["It can reuse the answers for the items that were tried, but not summaries of them."]
    if "max_nodes" in whole["over"]:
        over = f"{whole['nodes']:,} nodes are over workflows.max_nodes ({whole['max_nodes']:,})"
        yield [Styled(f"Its {over}, so it would not finish.", "yellow")]
    budgets = {
        "max_tokens": f"{status['max_tokens']:,}",
        "max_cost": dollars(status["max_cost"] or 0),
    }
    for name in (name for name in whole["over"] if name in budgets):
        over = f"That is over workflows.{name} ({budgets[name]})"
        yield [Styled(f"{over}, so it would be suspended on the way.", "yellow")]


def _bill(bill: Bill) -> str:
    cost = "an unknown cost" if bill["cost"] is None else dollars(bill["cost"])
    return f"{bill['calls']:,} calls, {bill['tokens']:,} tokens, {cost}"


def tasks(run: Progress) -> Lines:
    rows: list[list[Part]] = [
        [task["id"], does(task), state_of_task(task), tally(task)] for task in run["tasks"]
    ]
    return columns(rows, "  ")


def batches(run: Progress) -> Lines:
    for batch in run["batches"]:
        name = f"the batch {one_line(batch['id'])}" if batch["id"] else "a batch"
        done = f"{batch['done']:,} of {batch['requests']:,} requests done"
        sent = f"sent to {batch['model']} at {local_time(batch['sent_time'])}"
        is_given_up = run["runtime_status"] in ("Canceled", "Terminated") or not run["economy"]
        verb = "has yet to cancel" if is_given_up else "waits for"
        line: list[Part] = [Styled(f"{batch['task']} {verb} {name}", "yellow"), f", {sent}: {done}"]
        if batch["held_back"] and not is_given_up:
            line.append(
                f". The budget holds back up to {counted(batch['held_back'], 'item')} for later "
                "batches; a higher one, or a low max_output_tokens, sends more at once"
            )
        yield line


def headline(status: Summary) -> list[Part]:
    counts = status["counts"]
    done = f"{counts['completed'] + counts['skipped']:,} of {counts['total']:,} nodes done"
    coordinator = status["coordinator_usage"]
    return [
        f"Run {status['workflow_id']}: ",
        state_of_run(status),
        f", {done}, {spending_of_run(status)}",
        f"; {counted(repairs, 'repair')}" if (repairs := status["usage"]["repairs"]) else "",
        f"; its coordinator used {spending(coordinator)}" if coordinator else "",
    ]


def question(terminal: Terminal, run_id: str, asked: Pending) -> Lines:
    yield [Styled(f"{asked['node_id']} waits for an answer:", "yellow")]
    yield [textwrap.indent(asked["prompt"], "  | ")]
    schema = asked["response_schema"]
    if "to_refuse" in asked or schema.get("required") != ["approved"]:
        yield ["  The answer's schema: ", as_text(schema)]
    answers = _answers_to(schema) | ({"refuse": "false"} if "to_refuse" in asked else {})
    for act, answer in answers.items():
        yield [f"  To {act}:"]
        yield ["    ", terminal.command("respond", run_id, asked["request_id"], answer)]


def _answers_to(schema: dict[str, Any]) -> dict[str, str]:
    """What is left to fill in is not JSON, so that nobody sends it as it is."""
    match schema:
        case {"properties": {"approved": {"type": "boolean"}}}:
            others = (name for name in schema.get("required", ()) if name != "approved")
            blanks = "".join(f", {encode(name).decode()}: ..." for name in others)
            return {
                "approve": f'{{"approved": true{blanks}}}',
                "refuse": f'{{"approved": false{blanks}}}',
            }
    return {"answer": "JSON"}


def trouble(terminal: Terminal, status: Status) -> Lines:
    """What is wrong or missing, and the command that says why."""
    run_id, error, missing = status["workflow_id"], status["error"], status["missing"]
    for task in (each for each in status["tasks"] if each["rounds"] and each["rounds"]["ran_out"]):
        yield [Styled(f"{task['id']} ended at max_rounds, before its condition held.", "yellow")]
    if error:
        place = f" at {error['node_id']}" if error["node_id"] else ""
        yield [Styled(error["code"], "red"), f"{place}: {error['message']}"]
    for each in (each for each in status["not_approved"] if each["stops"]):
        stops = f"{each['node_id']} was not approved, which stops {listed(each['stops'])}."
        yield [Styled(stops, "yellow")]
    if reason := status["reason"]:
        yield [f"Reason: {one_line(reason)}"]
    if others := [each for each in missing if not error or each["node_id"] != error["node_id"]]:
        shown = others[:MISSING_SHOWN]
        yield ["Missing:"]
        rows: list[list[Part]] = [
            [m["node_id"], Styled(m["code"], "red"), one_line(m["item"] or "", 50)] for m in shown
        ]
        yield from columns(rows, "  ")
        if more := status["counts"]["failed"] - len(shown) - (len(missing) - len(others)):
            yield [f"  and {more:,} more"]
    if missing or (error and error["node_id"]):
        node = ("--node", error["node_id"]) if error and error["node_id"] else ()
        yield ["See why:  ", terminal.command("logs", run_id, *node)]


def way_on(terminal: Terminal, status: Status) -> Lines:
    run_id, error = status["workflow_id"], status["error"]
    if error and error["code"] in PLAN_AT_FAULT:
        yield ["A run keeps the plan that it began with. Correct the plan, and start a new run."]
    elif not error and _lacks_only_files(status):
        yield [remedy_for(Code.FILE_UNREADABLE)]
    elif status["partial"] or status["runtime_status"] in ("Failed", "Suspended", "Canceled"):
        yield ["Continue: ", terminal.command("resume", run_id, *_higher_budget(status))]


def _higher_budget(status: Status) -> list[str]:
    """The request that did not fit may be larger than the whole budget."""
    usage, error = status["usage"], status["error"]
    if error and error["code"] == Code.TOO_MANY_NODES and "needed" in error:
        room = room_for(int(error["needed"]), status["max_tokens"])
        return [
            word for name, n in room.items() for word in (f"--{name.replace('_', '-')}", f"{n}")
        ]
    if error and error["code"] == Code.OUT_OF_TOKENS:
        tokens = max(status["max_tokens"], usage["total_tokens"], error.get("needed", 0))
        return ["--max-tokens", f"{2 * tokens:.0f}"]
    if error and error["code"] == Code.OUT_OF_MONEY:
        cost = max(status["max_cost"] or 0, usage["cost"] or 0, error.get("needed", 0))
        return ["--max-cost", f"{float(f'{2 * cost:.2g}'):g}"]
    return []


def _lacks_only_files(status: Status) -> bool:
    """A run keeps its input, so a resume would not read them again."""
    codes = {each["code"] for each in status["missing"]} - {Code.UPSTREAM_FAILED}
    return status["partial"] and codes == {Code.FILE_UNREADABLE}


def results(terminal: Terminal, status: Status) -> Lines:
    """A tool's result may have any fields, so only its task tells if it failed or was left out."""
    found = status["output"]["results"]
    for task in (task for task in status["tasks"] if task["id"] in found):
        # A failed map still has its items, and `trouble` tells of any other failure.
        if task["state"] == "failed" and task["items"] is None:
            continue
        yield []
        yield [Styled(task["id"], "bold")]
        result, whole = (
            found[task["id"]],
            terminal.command("status", status["workflow_id"], "--json"),
        )
        if task.get("omitted"):
            yield [f"{task['bytes']:,} bytes; to read them: ", whole]
        elif task["shape"] == "map" and not task["grouped"] and len(result or ()) > ITEMS_SHOWN:
            yield [_pretty(result[:ITEMS_SHOWN])]
            yield [f"and {len(result) - ITEMS_SHOWN:,} more; to read them: ", whole]
        else:
            yield from _result(task, result)


def _result(task: TaskStatus, result: Any) -> Lines:
    groups = result if task["grouped"] else ()
    texts = [answer_of(task["type"], entry["result"]) for entry in groups or ()]
    if texts and all(isinstance(text, str) for text in texts):
        for entry, text in zip(groups, texts, strict=True):
            yield [Styled(one_line(as_text(entry["group"])), "cyan")]
            yield [textwrap.indent(text, "  ")]
    else:
        answer = answer_of(task["type"], result)
        yield [answer if isinstance(answer, str) else _pretty(answer)]


def _pretty(value: Any) -> str:
    return indented(encode(value)).decode()
