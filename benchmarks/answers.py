"""Scores, diffs, tuning and transcripts, on Banking77 and the answers that real models gave to it.

`bill/messages.py` says which file it needs.
"""

import asyncio
import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from random import Random
from statistics import fmean

from benchmarks.bill import messages
from benchmarks.bill.contenders.job import MODEL, RUBRIC, SCHEMA
from fanfold import App
from fanfold.service.results.answers import read_answers
from fanfold.service.results.score import score
from fanfold.service.results.statistics import share
from fanfold.specialists import packs
from fanfold.testing import Call, ScriptedModel
from tests.support import ROOT, ask, plan, write_app
from tests.vendor import Vendor

JOB = plan(ask("label", "${item.text}", for_each="${input}", execution={"continue_on_error": True}))
EXPECT = {"label": "human"}
SAMPLES, SAMPLE, SEEDS = 1_000, 200, 20


@contextmanager
def folder(keys="", schema=SCHEMA):
    head = f"name: analyst\nmodel: {MODEL}\ntools: false\nresponse_schema: {json.dumps(schema)}"
    files = {"analyst.agent.md": f"---\n{head}\n{keys}\n---\n{RUBRIC}"}
    with tempfile.TemporaryDirectory() as root:
        yield write_app(Path(root), files, max_nodes=200_000, max_tokens=10**9)


def recorded(rows, column):
    """A blank was no label, so that row fails."""
    answers = {row["text"]: row[column] for row in rows}
    return lambda request: {"label": answers[request.body["messages"][1]["content"]]}


async def coverage(column):
    # One text comes twice, and the models did not always answer it alike.
    rows = [row | {"text": f"{n} {row['text']}"} for n, row in enumerate(messages.table())]
    with ScriptedModel(recorded(rows, column), record=False) as model, folder() as root:
        async with App(root, env=model.env) as app:
            id = (await app.run(JOB, rows))["workflow_id"]
            whole = await app.score(id, expect=EXPECT)
            answers, found = await read_answers(app, await app.find(id), None), []
            blank = [replace(row, source={"human": ""}) for row in answers.rows]
            for seed in range(SAMPLES):
                some, drawn = blank.copy(), Random(seed).sample(range(len(rows)), SAMPLE)
                for at in drawn:
                    some[at] = answers.rows[at]
                scored = await score(app.store, replace(answers, rows=some), EXPECT)
                found.append((scored, Counter(rows[at]["human"] for at in drawn)))
    truly, covered, widths, plain = Counter(row["human"] for row in rows), Counter(), [], []
    for scored, seen in found:
        for each in scored["counts"]:
            covered[each["label"]] += each["low"] <= truly[each["label"]] <= each["high"]
            widths.append(each["high"] - each["low"])
            _, low, high = share(seen[each["label"]], SAMPLE)
            plain.append((high - low) * len(rows))
    accuracy = fmean(each["low"] <= whole["accuracy"] <= each["high"] for each, _ in found)
    print(
        f"{column}: {whole['right']:,} of {whole['checked']:,} right, {whole['failed']} failed. "
        f"Intervals cover the accuracy in {accuracy:.1%}, and the counts in "
        f"{covered.total() / len(widths):.1%} ({min(covered.values()) / SAMPLES:.1%} for the worst "
        f"label), at {sum(widths) / sum(plain):.2f} of the width from the sample alone."
    )


def strained(rows, limit, seed):
    """It answers as gpt_a, and a tenth of the time as gpt_c. Past the limit it loses 4 points."""
    by_text, random = {row["text"]: row for row in rows}, Random(seed).random

    def answer(text, is_strained):
        column = (
            "gpt_b" if is_strained and random() < 0.5 else "gpt_c" if random() < 0.1 else "gpt_a"
        )
        return {"label": by_text[text][column] or by_text[text]["gpt_a"]}

    def script(request):
        if packs.RULES not in request.instructions:
            return answer(request.prompt, False)
        tasks = packs.tasks(request.prompt)
        return {
            "answers": [
                {"id": n, "answer": answer(t, len(tasks) > limit)} for n, t in tasks.items()
            ]
        }

    return script


async def tuning(expect):
    choices, shares = Counter(), []
    for seed in range(SEEDS):
        rows = [row | {"seed": seed} for row in messages.table(20_000, seed)]
        vendor = Vendor(strained(rows, 10, seed), record=False, unpack=False)
        with vendor, folder() as root:
            async with App(root, env=vendor.env_for("azure_openai")) as app:
                found = await app.tune(JOB, rows, expect=expect)
                choices[found["choice"]["pack"]] += 1
                spent, projected = vendor.bill.dollars, found["tried"][0]["cost"]
                if not seed:
                    usage = (await app.run(JOB, rows, fresh=True))["usage"]
                    print(
                        f"  The whole run costs {usage['cost'] / projected:.3f} of the projection."
                    )
                shares.append(spent / usage["cost"])
    print(
        f"Tuning {'with' if expect else 'without'} the truth, where packs over 10 lose 4 points, "
        f"chose the packs {dict(choices)} for {fmean(shares):.1%} of the whole run's cost, and "
        f"{max(shares):.1%} at most."
    )


def at_size(size):
    rows = messages.table(size)
    with ScriptedModel(None, record=False) as model, folder("pack: 50") as root:

        def timed(*words):
            began, command = (
                time.perf_counter(),
                [sys.executable, "-m", "fanfold", *words, "--json"],
            )
            done = subprocess.run(
                command, cwd=root, env=os.environ | model.env, capture_output=True
            )
            return json.loads(done.stdout), time.perf_counter() - began

        (root / "plan.json").write_text(json.dumps(JOB))
        (root / "rows.json").write_text(json.dumps(rows))
        ids = []
        for column in ("gpt_a", "gpt_b"):
            model.script = recorded(
                [row | {"it": row[column] or row["human"]} for row in rows], "it"
            )
            ids.append(timed("run", "plan.json", "--input", "rows.json")[0]["workflow_id"])
        scored, scoring = timed("score", ids[0], "--expect", "label=human")
        diff, diffing = timed("diff", *ids, "--expect", "label=human")
        steps, reading = timed("logs", ids[0], "--node", "label[7]", "--transcript")
    assert scored["checked"] == diff["same"] + diff["changed"] == size and steps["steps"]
    print(f"{size:,} rows: score {scoring:.1f} s, diff {diffing:.1f} s, transcript {reading:.1f} s")


async def room(label, rows, script, keys="", files=None):
    with ScriptedModel(script, record=False) as model, folder(keys, {"type": "object"}) as root:
        for name, text in (files or {}).items():
            (root / name).write_text(text)
        async with App(root, env=model.env | {"FANFOLD_REUSE": "true"}) as app:
            assert (await app.run(JOB, rows))["counts"]["completed"] == len(rows)
        sizes = []
        with closing(sqlite3.connect(root / ".fanfold/fanfold.db", isolation_level=None)) as store:
            for dropped in ("", "transcript%"):
                store.execute("DELETE FROM logs WHERE event LIKE ?", [dropped])
                store.execute("VACUUM")
                sizes += store.execute("PRAGMA page_count").fetchone()
    print(f"Transcripts of {label} add {sizes[0] / sizes[1] - 1:.0%} to the store.")


async def rooms():
    rows, answer = messages.table(), lambda _: {"label": "card_arrival"}
    await room("short messages", rows, answer)
    await room("the same in packs", rows, answer, "pack: 25")
    files = [{"text": file.read_text()} for file in sorted(ROOT.glob("fanfold/**/*.py"))]
    await room("source files", files, answer)
    for size in (10, 200):
        texts = [row["text"] for row in rows]
        look = f"import random\ndef look():\n    'Look.'\n    return random.sample({texts}, {size})"
        files = {"tools/look.py": look, "analyst.agent.md": "---\nname: analyst\n---\nLook first."}
        script = lambda request: "Seen." if request.tool_results else Call("look")  # noqa: E731
        await room(f"a tool that returns {size} messages", rows[:500], script, files=files)


def judged_answers():
    if messages.is_missing("Judging answers"):
        return
    for column in ("gpt_a", "gpt_b", "gpt_c"):
        asyncio.run(coverage(column))
    for expect in (EXPECT, None):
        asyncio.run(tuning(expect))
    for size in (1_000, 100_000):
        at_size(size)
    asyncio.run(rooms())


BENCHMARKS = (judged_answers,)
