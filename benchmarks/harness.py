"""What the benchmarks share: the model's process, an app folder, and a way to report."""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.support import ask, plan, write_app

ROOT = Path(__file__).parent.parent
FANFOLD = [sys.executable, "-m", "fanfold"]
EACH = ask("each", "Review ${item}", for_each="${input}")
MAP_REDUCE = plan(EACH, ask("all", "Sum up:\n${items}", "writer", reduce="${each.result}"))


@contextmanager
def model(*options):
    """The environment that points at a fresh scripted model. It turns reuse off."""
    command = [sys.executable, "-m", "benchmarks.model", *map(str, options)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=ROOT, **pipes) as process:
        yield os.environ | json.loads(process.stdout.readline())


def stats(env):
    with urllib.request.urlopen(env["OPENAI_BASE_URL"] + "/stats") as reply:
        return json.load(reply)


@contextmanager
def folder(files=None, **settings):
    with tempfile.TemporaryDirectory() as root:
        yield write_app(Path(root), files, **{"max_nodes": 10**6, "max_tokens": 10**9, **settings})


def latencies(count, seed):
    """Log-normal, with a median of 1 s and a sigma of 0.8."""
    draw = random.Random(seed).lognormvariate
    return [round(draw(0, 0.8), 3) for _ in range(count)]


def timed(command, **how):
    began = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, **how)
    return time.perf_counter() - began


def megabytes_of(process):
    """The memory that a process and its children hold now."""
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(process.pid)
        # A child that has not yet started its own program shows its parent's memory.
        children = [each for each in parent.children(True) if each.cmdline() != parent.cmdline()]
        return sum(each.memory_info().rss for each in (parent, *children)) >> 20
    return 0


def contend(name, env, items, in_flight):
    """Run one file of contenders/ in a new process. A peer gets an environment of its own."""
    script = Path(__file__).parent / "contenders" / f"on_{name}.py"
    own = script.read_text().startswith("# /// script")
    python = (
        ["uv", "run", "-q", "--python", sys.executable, "--script"] if own else [sys.executable]
    )
    job = json.dumps({"items": items, "in_flight": in_flight, "plan": MAP_REDUCE})
    with folder(max_parallelism=in_flight) as root:
        done = subprocess.run(
            [*python, script], input=job, env=env, cwd=root, text=True, capture_output=True
        )
    if done.returncode:
        raise RuntimeError(f"{name} failed:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def show(label, **figures):
    cells = (
        f"{name.replace('_', ' ')} {f'{value:.3g}' if isinstance(value, float) else value}"
        for name, value in figures.items()
    )
    print(f"{label}: {', '.join(cells)}", flush=True)
