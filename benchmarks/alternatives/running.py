"""Installs a contender, runs it as a whole process, and checks what it wrote."""

import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from benchmarks.alternatives.contenders import with_fanfold
from benchmarks.alternatives.provider import Provider, refund
from benchmarks.harness import ROOT, megabytes_of

SCRIPTS = Path(__file__).parent / "contenders"
WORDS = ("parcel", "late", "broken", "charged", "twice", "order", "never", "came", "wrong", "size")
TIMEOUT = 120
OFFLINE = {
    "TELEMETRY_ENABLED": "false",  # Curator
    "HF_HUB_OFFLINE": "1",  # Curator's datasets
    "OPENAI_AGENTS_DISABLE_TRACING": "1",  # DocETL's agents
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",  # DocETL's and Curator's prices
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
}


def install(name, environments):
    """A fresh environment with bytecode, whose folder is returned."""
    environment = environments / name

    def uv(*words):
        subprocess.run(["uv", "-q", *words], cwd=environments, check=True)

    if name == "Fanfold":
        uv("build", "--wheel", ROOT, "--out-dir", ".")
        wanted = environments.glob("*.whl")
    else:
        wanted = "-r", script(name)
    uv("venv", "--python", sys.executable, environment)
    uv("pip", "install", "--python", environment, "--compile-bytecode", *wanted)
    return environment


def script(name):
    return SCRIPTS / f"with_{name.lower()}.py"


@dataclass
class Outcome:
    seconds: float
    megabytes: int
    exit: int


class Job:
    """One contender's folder and tickets. Its caches start empty, and last from run to run."""

    def __init__(self, environment, root, provider, size, arguments):
        self.root, self.provider, self.tools = root, provider, "tools" in arguments
        self.draw = random.Random(0)
        self.texts = [self.text() for _ in range(size)]
        self.costs = [self.draw.randrange(1, 10_000) * self.tools for _ in range(size)]
        # tiktoken would download its vocabularies, but LiteLLM comes with them.
        (vocabularies,) = environment.parent.glob("DocETL/lib/*/*/litellm/*_utils/tokenizers")
        self.env = OFFLINE | {
            "PATH": str(environment / "bin"),
            "HOME": str(root),
            "PYTHONPATH": str(SCRIPTS),
            "TIKTOKEN_CACHE_DIR": str(vocabularies),
            "OPENAI_BASE_URL": provider.url,
            "OPENAI_API_KEY": provider.env["OPENAI_API_KEY"],
        }
        self.command = ["python", script(environment.name), *arguments]
        if environment.name == "Fanfold":
            self.command = with_fanfold.COMMAND
            self.env |= {"AZURE_OPENAI_ENDPOINT": provider.url, "AZURE_OPENAI_API_KEY": "scripted"}
            self.write(with_fanfold.files(self.tools))

    def text(self):
        return " ".join(self.draw.choices(WORDS, k=60))

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(exist_ok=True)
            (self.root / name).write_text(text)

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
        with (self.root / "output.txt").open("w") as output:
            how = {"cwd": self.root, "env": self.env, "stdout": output, "stderr": output}
            began, peak = time.perf_counter(), 0
            process = subprocess.Popen(self.command, start_new_session=True, **how)
        try:
            for tick in count():
                seconds = time.perf_counter() - began
                stop = seconds > TIMEOUT or self.provider.replies >= kill_after
                if stop or process.poll() is not None:
                    break
                # The model shares this process, and would be slowed by a sample at every tick.
                if tick % 5 == 0:
                    peak = max(peak, megabytes_of(process))
                time.sleep(0.01)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
        if process.wait() == 0:
            total = sum(row["cents"] for row in self.read("refunds.json"))
            assert self.read("total.json") == {"cents": total}, "The total is wrong."
        return Outcome(seconds, peak, process.returncode)

    def read(self, name):
        return json.loads((self.root / name).read_text())

    def mistakes(self):
        """How many tickets have a wrong refund or none."""
        given = {row["id"]: row.get("cents") for row in self.read("refunds.json")}
        right = map(refund, self.texts, self.costs)
        return sum(given.get(id) != cents for id, cents in enumerate(right))

    def run_right(self):
        outcome = self.run()
        assert not outcome.exit and not self.mistakes(), f"{self.command} failed.\n{self.output()}"
        return outcome

    def output(self):
        return (self.root / "output.txt").read_text()[-3000:]


@contextmanager
def job(environment, size, *arguments, **limits):
    with tempfile.TemporaryDirectory() as root, Provider(**limits) as provider:
        yield Job(environment, Path(root), provider, size, arguments)
