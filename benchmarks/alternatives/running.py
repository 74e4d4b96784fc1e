"""Gives a contender its tickets, and checks what it wrote."""

import json
import random
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from benchmarks.alternatives.contenders import with_fanfold
from benchmarks.alternatives.installing import SCRIPTS, script
from benchmarks.alternatives.process import Home
from benchmarks.alternatives.provider import Provider, refund

WORDS = ("parcel", "late", "broken", "charged", "twice", "order", "never", "came", "wrong", "size")


class Job(Home):
    def __init__(self, environment, root, provider, size, arguments):
        super().__init__(environment, root, provider, SCRIPTS)
        self.tools = "tools" in arguments
        self.draw = random.Random(0)
        self.texts = [self.text() for _ in range(size)]
        self.costs = [self.draw.randrange(1, 10_000) * self.tools for _ in range(size)]
        self.command = ["python", script(environment.name), *arguments]
        if environment.name == "Fanfold":
            self.command = with_fanfold.COMMAND
            self.env |= {"AZURE_OPENAI_ENDPOINT": provider.url, "AZURE_OPENAI_API_KEY": "scripted"}
            self.write(with_fanfold.files(self.tools))

    def text(self):
        return " ".join(self.draw.choices(WORDS, k=60))

    def change(self):
        """Changes 5% of the orders in a job with tools, and otherwise 5% of the tickets."""
        for id in self.draw.sample(range(len(self.texts)), len(self.texts) // 20):
            if self.tools:
                self.costs[id] += 1
            else:
                self.texts[id] = self.text()

    def run(self, kill_after=sys.maxsize):
        """It is killed once the model has answered `kill_after` calls, or at the timeout."""
        tickets = [{"id": id, "text": text} for id, text in enumerate(self.texts)]
        self.write({"tickets.json": json.dumps(tickets), "orders.json": json.dumps(self.costs)})
        self.write({"refunds.json": "[]", "total.json": "{}"})
        self.provider.reset()
        outcome = self.launch(self.command, until=lambda: self.provider.replies >= kill_after)
        if outcome.exit == 0:
            total = sum(row["cents"] for row in self.read("refunds.json"))
            assert self.read("total.json") == {"cents": total}, "The total is wrong."
        return outcome

    def mistakes(self):
        """How many tickets have a wrong refund or none."""
        given = {row["id"]: row.get("cents") for row in self.read("refunds.json")}
        right = map(refund, self.texts, self.costs)
        return sum(given.get(id) != cents for id, cents in enumerate(right))

    def run_right(self):
        outcome = self.run()
        assert not outcome.exit and not self.mistakes(), f"{self.command} failed.\n{self.output()}"
        return outcome


@contextmanager
def job(environment, size, *arguments, **limits):
    with tempfile.TemporaryDirectory() as root, Provider(**limits) as provider:
        yield Job(environment, Path(root), provider, size, arguments)
