"""Draws a plan and an input from a seed. A new feature of plans joins `_Plan.KINDS`."""

from random import Random

from tests.plans import world
from tests.plans.interpreter import Row
from tests.support import ask, call, query

TEXTS = ["one", "one", "two", "bad", "", "${input}", 'a "b"\nc', "Привет"]
AMOUNTS = [[10, 100, None], [2.5, 100, 51.5], [9, "#N/A", 100, 2.5], [2**70, 9, 100]]


def draw(seed):
    """The input's rows and the plan's tasks.

    Some inputs are folders, whose rows have a `path`, and a `width` if they are images.
    """
    random = Random(seed)
    is_folder, amounts = random.random() < 0.25, random.choice(AMOUNTS)

    def row(number):
        text = random.choice(TEXTS)
        if not is_folder:
            team, amount = random.choice(["red", "blue"]), random.choice(amounts)
            return Row({"team": team, "text": text, "amount": amount})
        if number and random.random() < 0.3:
            return Row({"path": f"{number}.txt"}, "failed", error="file_unreadable")
        if number and random.random() < 0.4:
            return Row({"path": f"{number}.png", "width": random.choice([1, 2])})
        return Row({"path": f"{number}.txt", "text": text})

    rows = [row(number) for number in range(random.randint(1, 7))]
    plan = _Plan(random, "path" if is_folder else "team")
    for _ in range(random.randint(2, 6)):
        random.choice(plan.KINDS)(plan)
    return rows, plan.tasks


class _Plan:
    def __init__(self, random, group):
        self.random = random
        self.group = group
        self.tasks = []
        self.arrays = ["${input}"]
        """References to arrays of rows with a `text`."""
        self.maps = []
        """Each map's task, and the field of its items' sources that names a group."""
        self.verdicts = []
        """The single tasks that answer with data."""
        self.quotable = []

    def add(self, task, when=None):
        task["id"] = f"t{len(self.tasks)}"
        if task["type"] == "sub_agent":
            task["task"] = f"{task['id']} {task['task']}|"
            if ("for_each" in task or "group_by" in task) and self.chance(0.9):
                task["execution"] = {"continue_on_error": True}
            if "for_each" in task and self.chance(0.3):
                task["distinct"] = True
            if "for_each" in task and self.chance(0.2):
                task["execution"] = task.get("execution", {}) | {"max_parallelism": 1}
            self.deliberate(task)
        if when := when or (self.chance(0.25) and task["type"] != "approval" and self.condition()):
            task["when"] = when
        approvals = [each["id"] for each in self.tasks if each["type"] == "approval"]
        if gates := [name for name in approvals if self.chance(0.3)]:
            task.setdefault("depends_on", gates)
        self.tasks.append(task)
        return task

    def deliberate(self, task):
        if task["agent"] == "analyst" and self.chance(0.3):
            task["votes"] = self.pick(2, 3, 5)
        if task["agent"] == "analyst" and self.chance(0.2):
            names = call(f"{task['id']}n", "echo", {"value": ["x", "y"]})
            self.tasks.append(names)
            found = {"label": {"enum": f"${{{names['id']}.result}}"}}
            task["response_schema"] = world.VERDICT | {
                "properties": world.VERDICT["properties"] | found
            }
        if task["agent"] == "writer" and self.chance(0.4):
            question = f"{task['id']} Good?"
            task["review"] = {"agent": "critic", "task": question, "max_rounds": self.pick(1, 2, 2)}

    def chance(self, share):
        return self.random.random() < share

    def pick(self, *choices):
        return self.random.choice(choices)

    def condition(self):
        ref, value = self.pick(
            ("${input.0.text}", "one"),
            *((f"${{{name}.result.data.label}}", "x") for name in self.verdicts * 2),
            *((each, None) for each in self.arrays[1:]),
        )
        return {"ref": ref, "operator": self.pick("equals", "not_equals"), "value": value}

    def caller(self, about, **more):
        if (who := self.pick("analyst", "analyst", "writer", "clerk", "send")) == "send":
            return call("", "send", {"value": about}, **more)
        return ask("", about, who, **more)

    def maybe_show(self, task, file):
        if task["type"] == "sub_agent" and self.group == "path" and self.chance(0.6):
            task["files"] = [file]

    def shared(self):
        return f" {self.pick(*self.quotable)}" if self.quotable and self.chance(0.3) else ""

    def first_map(self):
        task = self.caller("${item.text}" + self.shared(), for_each=self.pick(*self.arrays))
        self.maybe_show(task, "${item.file}")
        when = {"ref": "${item.text}", "operator": "not_equals", "value": "two"}
        self.maps.append((self.add(task, self.chance(0.3) and when), self.group))

    def next_map(self):
        if not self.maps:
            return self.first_map()
        before, group = self.pick(*self.maps)
        about = f"${{item.source.{group}}} {_answer_of(before)}"
        task = self.caller(about + self.shared(), for_each=f"${{{before['id']}.result}}")
        if group != "group":
            self.maybe_show(task, "${item.source.file}")
        when = {"ref": "${item.result.data.score}", "operator": "at_least", "value": 4}
        judged = before.get("agent") == "analyst" and self.chance(0.5)
        return self.maps.append((self.add(task, judged and when), group))

    def reduce(self):
        over, each, keys = self.pick(*self.arrays), "${item.text}", [f"${{item.{self.group}}}"]
        if self.maps and self.chance(0.85):
            before, group = self.pick(*self.maps)
            over, each = f"${{{before['id']}.result}}", _answer_of(before)
            keys = [f"${{item.source.{group}}}"]
            keys += ["${item.result.data.label}"] * (before.get("agent") == "analyst")
        task = ask("", "${items}", self.pick("writer", "writer", "clerk"), reduce=over, each=each)
        if self.chance(0.5):
            task |= {"group_by": self.pick(*keys), "task": "${group} ${items}"}
            self.maps.append((self.add(task | {"execution": {"continue_on_error": True}}), "group"))
        else:
            self.quotable.append(f"${{{self.add(task)['id']}.result.text}}")

    def single(self):
        task = self.add(self.caller(self.pick("go", "on", *self.quotable)))
        if task.get("agent") == "analyst":
            self.verdicts.append(task["id"])
            self.quotable.append(f"${{{task['id']}.result.data.score}}")

    def verdict(self):
        task = self.add(ask("", self.pick("go", "on", "up")), self.chance(0.7) and self.condition())
        self.verdicts.append(task["id"])

    def table(self):
        count, *filters = world.QUERIES
        if self.chance(0.3):
            task = self.add({"type": "split", "from": "${input}"})
        elif self.group == "team" and self.chance(0.6):
            task = self.add(query("", self.pick(*filters), t="${input}"))
        else:
            over = self.pick(*self.arrays, *(f"${{{t['id']}.result}}" for t, _ in self.maps))
            return self.quotable.append(f"${{{self.add(query('', count, t=over))['id']}.result}}")
        return self.arrays.append(f"${{{task['id']}.result}}")

    def approval(self):
        task = self.add({"type": "approval", "prompt": self.pick(*world.ANSWERS, "Yes?", "No?")})
        if task["prompt"] == "Which?":
            task["response_schema"] = {"properties": {"choice": {"enum": ["send", "do_not_send"]}}}
        self.add(call("", "send", {"value": "guarded"}, depends_on=[task["id"]]))

    def loop(self):
        name = f"t{len(self.tasks)}"
        each = self.caller(f"{name}a ${{item.text}} ${{rounds}}|", for_each="${input}")
        tasks = [
            each | {"id": f"{name}a", "execution": {"continue_on_error": True}},
            ask(f"{name}b", f"{name}b ${{rounds}}|"),
            ask(f"{name}c", f"{name}c ${{{name}b.result.data.score}}|", "writer"),
        ]
        until = {"ref": f"${{{name}b.result.data.label}}", "operator": "equals", "value": "x"}
        self.add(
            {"type": "repeat", "max_rounds": 3, "until": until, "tasks": tasks[self.pick(0, 1) :]}
        )
        self.quotable.append(f"${{{name}.result.0.text}}")

    KINDS = (
        *[first_map, next_map, reduce] * 3,
        *[single, verdict, table, loop, approval] * 2,
    )


def _answer_of(task):
    if task["type"] == "tool":
        return "${item.result.sent}"
    return "${item.result.data.score}" if task["agent"] == "analyst" else "${item.result.text}"
