"""Whole jobs through the command line: a file in, a query, groups, and a table out."""

import csv
import json
import subprocess
import time

from benchmarks.harness import FANFOLD, folder, megabytes_of, model, show
from tests.support import ask, plan, query

SCHEMA = {"type": "object", "properties": {"verdict": {"type": "string"}}, "required": ["verdict"]}
COUNT = "SELECT source.team, result.data.verdict, count(*) AS n FROM r GROUP BY ALL"
TABLE = plan(
    ask("each", "${item.text}", for_each="${input}", response_schema=SCHEMA),
    query("counts", COUNT, r="${each.result}"),
    ask(
        "teams",
        "Sum up ${group}: ${items}",
        "writer",
        reduce="${each.result}",
        group_by="${item.source.team}",
        each="${item.source.id}: ${item.result.data.verdict}",
    ),
)
DOCUMENT = plan(
    {"id": "parts", "type": "split", "from": "${input}", "tokens": 1000},
    ask("each", "${item.text}", for_each="${parts.result}"),
    ask("all", "${items}", "writer", reduce="${each.result}"),
)


def measured(root, env, *words):
    """The exit status, the seconds, and the peak megabytes of the command with its children."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    began, peak = time.perf_counter(), 0
    process = subprocess.Popen([*FANFOLD, *words], cwd=root, env=env, **quiet)
    while process.poll() is None:
        peak = max(peak, megabytes_of(process))
        time.sleep(0.02)
    return process.returncode, time.perf_counter() - began, peak


def tables():
    for rows in (10_000, 100_000):
        with model() as env, folder({"plan.json": json.dumps(TABLE)}) as root:
            with (root / "in.csv").open("w", newline="") as file:
                text = "The export stops at the second page, and the support form is down too."
                table = (
                    (f"T-{n}", f"team {n % (rows // 100)}", f"{text} {n}") for n in range(rows)
                )
                csv.writer(file).writerows([("id", "team", "text"), *table])
            words = "run", "plan.json", "--input", "in.csv", "--output", "out.csv"
            code, seconds, megabytes = measured(root, env, *words)
            with (root / "out.csv").open(encoding="utf-8-sig", newline="") as file:
                fine = sum(row["verdict"] == "fine" for row in csv.DictReader(file))
            assert (code, fine) == (0, rows)
            stored = sum(file.stat().st_size for file in root.glob(".fanfold/fanfold.db*"))
        label = f"{rows:,} rows through a map, a query, {rows // 100:,} groups and a CSV export"
        each = {"ms_a_row": seconds / rows * 1e3, "stored_bytes_a_row": stored // rows}
        show(label, seconds=seconds, megabytes=megabytes, **each)


def documents():
    for size in (2, 20):
        with model() as env, folder({"plan.json": json.dumps(DOCUMENT)}) as root:
            (root / "in.txt").write_text(("Words of a contract. " * 23 + "\n\n") * 2_160 * size)
            code, seconds, megabytes = measured(root, env, "run", "plan.json", "--input", "in.txt")
        assert code == 0
        show(
            f"A text of {size} MB, split, mapped and reduced", seconds=seconds, megabytes=megabytes
        )


def greedy_queries():
    for sql in ("SELECT repeat('x', 4000000000)", "SELECT list(i) FROM range(10000000000) AS t(i)"):
        with folder({"plan.json": json.dumps(plan(query("q", sql)))}) as root:
            code, seconds, megabytes = measured(root, None, "run", "plan.json")
        show(sql, exit_status=code, seconds=seconds, megabytes=megabytes)


BENCHMARKS = (tables, documents, greedy_queries)
