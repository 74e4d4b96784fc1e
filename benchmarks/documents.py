"""Folders of mixed documents and long PDFs, read, split and asked through the command line."""

import json

from benchmarks.harness import folder, model, show
from benchmarks.tables import measured
from tests.data.documents import docx, eml, pdf, pptx, xlsx
from tests.support import ask, plan

PLAN = plan(
    {"id": "parts", "type": "split", "from": "${input}", "tokens": 1000},
    ask("each", "${item.page}: ${item.text}", for_each="${parts.result}"),
)
LINE = "The tenant pays the rent on the first day of each month, by transfer."
PAGE = "\n".join([LINE] * 45)
TABLE = [("Month", "Rent"), *((f"Month {month}", "1,250") for month in range(12))]


def _show(label, files, input, count, unit):
    with model() as env, folder({"plan.json": json.dumps(PLAN)}) as root:
        (root / "in").mkdir()
        for name, content in files:
            (root / "in" / name).write_bytes(content)
        for command in ("check", "run"):
            code, seconds, megabytes = measured(root, env, command, "plan.json", "--input", input)
            assert code == 0
            each = {f"ms_a_{unit}": seconds / count * 1e3}
            show(f"{label}, {command}", seconds=seconds, megabytes=megabytes, **each)


def mixed_folders():
    html = "<h1>Lease</h1>" + f"<p>{LINE}</p>" * 45
    kinds = [
        ("pdf", pdf(PAGE)),
        ("docx", docx("Lease", *[LINE] * 40, table=TABLE)),
        ("pptx", pptx(PAGE)),
        ("xlsx", xlsx(TABLE)),
        ("html", html.encode()),
        ("eml", eml("Lease", PAGE, html)),
        ("txt", PAGE.encode()),
    ]
    for count in (500, 5_000):
        files = (
            (f"{n}.{kinds[n % len(kinds)][0]}", kinds[n % len(kinds)][1]) for n in range(count)
        )
        _show(f"{count:,} mixed files of one page", files, "in", count, "file")


def long_pdfs():
    for count in (100, 1_000):
        files = [("a.pdf", pdf(*[PAGE] * count))]
        _show(f"A PDF of {count:,} pages", files, "in/a.pdf", count, "page")


BENCHMARKS = (mixed_folders, long_pdfs)
