"""What a plan means, with no store and no concurrency. It shares no code with Fanfold.

Tasks run in the order in which they are written. A new feature of plans gets its meaning here.
"""

import json
import operator
import re
from collections import Counter
from dataclasses import dataclass, field

from tests.plans import world

UPSTREAM = "workflow_upstream_failed"
OPERATORS = {"equals": operator.eq, "not_equals": operator.ne, "at_least": operator.ge}
_REFERENCE = re.compile(r"\$\{([^}]+)\}")


class RunFails(Exception):
    pass


@dataclass
class Row:
    source: object
    status: str = "completed"
    result: object = None
    error: str | None = None
    partial: bool = False


@dataclass
class Outcome:
    """A task's. It has `rows` if it is a map, and is otherwise its `own` row."""

    own: Row = field(default_factory=lambda: Row(None))
    rows: list[Row] | None = None
    grouped: bool = False
    unread: list[Row] = field(default_factory=list)
    """The input's failed rows, which go with the input and with its pieces."""
    tainted: bool = False
    """Whether something failed on the way, other than its own rows."""

    @property
    def lacks(self):
        parts = [self.own, *(self.rows or ()), *self.unread]
        return self.tainted or any(row.status == "failed" for row in parts)

    @property
    def value(self):
        if self.rows is None:
            return _result(self.own)
        return [
            {"index": index, "status": row.status, "result": _result(row)}
            | (row.source if self.grouped else {})
            for index, row in enumerate(self.rows)
        ]


def _result(row):
    return {"failed": True, "error_code": row.error} if row.status == "failed" else row.result


def text(value):
    if isinstance(value, str):
        return value
    return json.dumps(value, sort_keys=True, ensure_ascii=False)


class Interpreter:
    def __init__(self, rows: list[Row], tasks):
        """`rows` are the input's, with those that could not be read."""
        self.tasks = tasks
        self.sends_files = any("files" in task for task in tasks)
        self.widths = {world.handle(r.source): r.source["width"] for r in rows if _is_image(r)}
        self.rows = [row for row in rows if not _is_image(row)]
        if self.sends_files:
            self.rows = [_with_file(row) if row.status == "completed" else row for row in rows]
        usable = Row(None, result=[row.source for row in self.rows if row.status == "completed"])
        self.done = {"input": Outcome(usable, unread=[r for r in rows if r.status == "failed"])}
        self.shown = {}
        self.refused = {}
        """Each approval that was refused, and the tasks that it stops."""
        self.calls = Counter()
        self.effects = Counter()
        self.asked = set()

    def run(self):
        for task in self.tasks:
            waits_for = {*task.get("depends_on", ()), *_roots(task)}
            stopped_by = [
                stops for name, stops in self.refused.items() if waits_for & {name, *stops}
            ]
            for stops in stopped_by:
                stops.append(task["id"])
            if not stopped_by:
                self.done[task["id"]] = self.shown[task["id"]] = self._task(task)

    def _loop(self, loop):
        """Each round's outcomes are kept under the names that a status has for them."""
        values = []
        for number in range(1, loop["max_rounds"] + 1):
            self.done["rounds"] = Outcome(Row(None, result=list(values)))
            for task in loop["tasks"]:
                self.asked.clear()
                self.done[task["id"]] = self.shown[f"{task['id']}-round-{number}"] = self._task(
                    task
                )
            values.append(self.done[loop["tasks"][-1]["id"]].value)
            if self._holds({"when": loop["until"]}):
                break
        return Outcome(Row(None, result=values))

    def _task(self, task):
        per_item = "${item" in task.get("when", {}).get("ref", "")
        if "for_each" in task and (per_item or self._is_map(task["for_each"])):
            return self._map(task)
        if not self._holds(task):
            skipped = Outcome(Row(None, "skipped"), tainted=self._lacks(task))
            skipped.rows = [] if "for_each" in task or "group_by" in task else None
            if "for_each" in task:
                before = self.done[self._reads(task["for_each"])[0]]
                skipped.tainted = before.tainted or self._lacks(task, but="for_each")
            return skipped
        if "for_each" in task:
            return self._map(task)
        if "reduce" in task:
            return self._reduce(task)
        if task["type"] == "repeat":
            return self._loop(task)
        outcome = Outcome(self._single(task), tainted=self._lacks(task))
        outcome.own.partial = outcome.tainted
        if task["type"] == "split":
            outcome.unread, outcome.tainted = self.done["input"].unread, False
        return outcome

    def _single(self, task):
        match task["type"]:
            case "query":
                table = self._items(task["from"]["t"])
                rows = [row.source for row in table if row.status == "completed"]
                return Row(None, result=world.QUERIES[task["sql"]](rows))
            case "split":
                pieces = {"part": 1, "parts": 1, "line": 1}
                return Row(None, result=[row | pieces for row in self._fill(task["from"])])
            case "approval":
                if task["prompt"] == "Yes?":
                    return Row(None, result={"approved": True})
                self.refused[task["id"]] = []
                return Row(None, "failed", error="workflow_approval_refused")
        # A prompt that holds a map's whole result shows the map's own failures by itself.
        quoted = [self.done[name] for name in self._reads(task.get("task"))]
        told = any(each.tainted if each.rows is not None else each.lacks for each in quoted)
        return self._call(task, Row(None), told)

    def _map(self, task):
        before = self.done[self._reads(task["for_each"])[0]]
        follows, rows = before.rows is not None, []
        shared = self._lacks(task, but="for_each")
        for item in self._items(task["for_each"]):
            row = Row(item.source, item.status, partial=item.partial or shared)
            seen = {"source": item.source, "result": item.result} if follows else item.source
            if item.status == "failed":
                row.error = UPSTREAM if follows else item.error
            elif item.status == "completed" and not self._holds(task, item=seen):
                row.status = "skipped"
            elif item.status == "completed":
                self._call(task, row, told=False, item=seen)
            rows.append(row)
        _judge(rows, inherited=sum(i.status == "failed" for i in self._items(task["for_each"])))
        return Outcome(rows=rows, tainted=before.tainted or shared)

    def _reduce(self, task):
        before = self.done[self._reads(task["reduce"])[0]]
        by, groups = task.get("group_by"), {} if "group_by" in task else {None: []}
        knows_groups = (
            by and ".result" not in by and before.rows is not None
        ) or by == "${item.path}"
        for item in self._items(task["reduce"]):
            seen = item.source
            if before.rows is not None:
                seen = {"source": item.source, "result": item.result}
            if item.status == "completed" or (item.status == "failed" and knows_groups):
                line = self._fill(task["each"], item=seen) if item.status == "completed" else item
                groups.setdefault(by and self._fill(by, item=seen), []).append(line)
        rows = []
        for group, lines in groups.items():
            good = [line for line in lines if not isinstance(line, Row)]
            partial = (before.tainted or len(good) < len(lines)) if knows_groups else before.lacks
            rows.append(row := Row({"group": group}, partial=partial))
            if lines and not good:
                row.status, row.error = "failed", UPSTREAM
            else:
                items = ",\n".join(json.dumps(line, ensure_ascii=False) for line in good)
                self._call(task, row, told=partial, items=f"[\n{items}\n]", group=group)
        if not by:
            return Outcome(rows[0], tainted=before.lacks)
        _judge(rows, inherited=0)
        return Outcome(rows=rows, grouped=True, tainted=before.lacks)

    def _call(self, task, row, told, **given):
        if task["type"] == "tool":
            self.calls[task["id"]] += 1
            if task["tool"] == "echo":
                return Row(None, result=task["args"]["value"])
            value = self._fill(task["args"]["value"], **given)
            self.effects[task["id"], text(value)] += 1
            row.result = {"sent": value, "failed": False}
            return row
        agent, body = task["agent"], self._fill(task["task"], **given).removesuffix("|")
        files = (self._fill(each, **given) for each in task.get("files", ()))
        body += world.seen(self.widths[file] for file in files if file)
        is_new = not (task.get("distinct") and body in self.asked)
        self.asked.add(body)
        said, calls = world.answer(agent, body, told=told), task.get("votes", 1) // 2 + 1
        more, error = {"votes": {"for": calls, "asked": calls}} if "votes" in task else {}, None
        if said is None:
            error = world.REFUSED
        elif review := task.get("review"):
            more["rounds"] = 1 if world.passes(said) else 2
            calls, said = (
                2 * min(more["rounds"], review["max_rounds"]),
                said + " again" * (more["rounds"] - 1),
            )
            error = more["rounds"] > review["max_rounds"] and "subagent_review_failed"
        self.calls[task["id"]] += is_new * calls
        if error:
            if not task.get("execution", {}).get("continue_on_error"):
                raise RunFails
            row.status, row.error = "failed", error
            return row
        if agent == "clerk" and is_new:
            self.effects[task["id"], body] += 1
        row.result = {"agent": agent, "text": text(said), **more}
        row.result |= {} if isinstance(said, str) else {"data": said}
        return row

    def _is_map(self, reference):
        return self.done[self._reads(reference)[0]].rows is not None

    def _items(self, reference):
        if reference == "${input}":
            return self.rows
        before = self.done[self._reads(reference)[0]]
        if before.rows is not None:
            return before.rows
        return [Row(each, partial=before.tainted) for each in before.value or ()] + before.unread

    def _holds(self, task, **given):
        if not (when := task.get("when")):
            return True
        if any(self.done[name].own.status == "skipped" for name in self._reads(when["ref"])):
            return False
        return OPERATORS[when["operator"]](self._fill(when["ref"], **given), when["value"])

    def _reads(self, fields):
        return [root for root in _roots(fields) if root in self.done]

    def _lacks(self, task, but=None):
        fields = [value for name, value in task.items() if name not in ("when", but)]
        return any(self.done[name].lacks for name in self._reads(fields))

    def _fill(self, template, **given):
        def value(reference):
            root, *path = reference.split(".")
            found = given[root] if root in given else {"result": self.done[root].value}
            for step in ["result", *path] if root in ("input", "rounds") else path:
                found = found and found[int(step) if step.isdigit() else step]
            return found

        if whole := _REFERENCE.fullmatch(template):
            return value(whole[1])
        return _REFERENCE.sub(lambda found: text(value(found[1])), template)


def _roots(fields):
    return [each.split(".")[0] for each in _REFERENCE.findall(json.dumps(fields))]


def _is_image(row):
    return "width" in row.source


def _with_file(row):
    file = world.handle(row.source) if _is_image(row) else None
    return Row({"path": row.source["path"], "text": row.source.get("text", ""), "file": file})


def _judge(rows, inherited):
    """A map fails if all the items that it tried have, and not only before they reached it."""
    failed = sum(row.status == "failed" for row in rows)
    if failed > inherited and all(row.status != "completed" for row in rows):
        raise RunFails
