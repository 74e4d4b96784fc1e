"""What it costs to label Banking77, by a provider that bills as the hosted ones document.

It prints Markdown tables, and draws the README's chart. `messages.py` says which file it needs.
"""

from collections import defaultdict
from statistics import median

from benchmarks import chart
from benchmarks.alternatives.installing import installed
from benchmarks.bill import messages
from benchmarks.bill.contenders.job import ONE_LINE, RUBRIC
from benchmarks.bill.running import run
from tests.support import ROOT

OLD = "Fanfold 0.2.0"
BILLED = (
    (OLD,),
    ("Fanfold",),
    ("Fanfold", "economy"),
    ("Fanfold", "pack"),
    ("Fanfold", "pack", "economy"),
    ("Fanfold", "pack", "economy", "batch"),
    ("DocETL",),
    ("DocETL", "flex"),
    ("DocETL", "flex", "marked"),
    ("LangGraph",),
    ("Curator",),
    ("fenic",),
)
"""Each is a contender and its settings."""
CHARTED = {
    "Fanfold, by default": ("Fanfold",),
    "Fanfold, packs at half price": ("Fanfold", "pack", "economy"),
    "DocETL, packs": ("DocETL",),
    "DocETL, tuned by hand": ("DocETL", "flex", "marked"),
    "LangGraph, tuned by hand": ("LangGraph",),
    "Curator, in a batch": ("Curator",),
}
PACKED, LANGGRAPH = ("Fanfold", "pack"), ("LangGraph",)
LIMITED = {"seconds": 0.25, "a_second": 30}
PACES = (
    ("An instant model", {}, 5, (PACKED, ("Fanfold",), (OLD,), LANGGRAPH)),
    ("30 calls a second, of 0.25 s", LIMITED, 1, (PACKED, LANGGRAPH)),
    ("The same, and 5 ms a token", LIMITED | {"token_seconds": 0.005}, 1, (PACKED, LANGGRAPH)),
)
"""Each is a label, the provider's pace, the number of rounds, and who runs."""
LARGE = 100_000


def line(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def head(*cells):
    print()
    line(*cells)
    print("|---" * len(cells) + "|")


def costs(environments):
    rows, cents = messages.load(), defaultdict(dict)
    for label, prompt in (("With the rubric", RUBRIC), ("With one line", ONE_LINE)):
        tokens = "Prompt tokens", "Read from the cache", "Written to it", "Reply tokens"
        head(label, "Cents", "Times less than 0.2.0", "Reported over billed", "Calls", *tokens)
        old = None
        for name, *settings in BILLED:
            result = run(environments[name], settings, prompt, rows, first_seconds=1)
            dollars, requests = result.bill.dollars, result.bill.requests
            old, cents[label][name, *settings] = old or dollars, dollars * 100
            reported = "" if result.reported is None else f"{result.reported / dollars:.4f}"
            counts = (f"{n:,}" for n in (len(requests), *map(sum, zip(*requests, strict=True))))
            figures = f"{dollars * 100:.2f}", f"{old / dollars:.1f}", reported, *counts
            line(", ".join([name, *settings]), *figures)
    draw(cents)


def draw(cents):
    panels = {
        label: {name: figures[contender] for name, contender in CHARTED.items()}
        for label, figures in cents.items()
    }
    title = "Cents to label 3,080 messages, on a scripted provider (shorter is better)"
    (ROOT / "docs/images/bill.svg").write_text(chart.draw(title, panels))


def times(environments):
    rows = messages.load()
    for label, pace, rounds, contenders in PACES:
        seconds = {contender: [] for contender in contenders}
        for _ in range(rounds):
            for (name, *settings), taken in seconds.items():
                taken.append(run(environments[name], settings, RUBRIC, rows, **pace).seconds)
        head(label, "Seconds", "Least", "Most", "Times as fast as LangGraph")
        for contender, taken in seconds.items():
            ratio = median(seconds[LANGGRAPH]) / median(taken)
            figures = median(taken), min(taken), max(taken), ratio
            line(", ".join(contender), *(f"{figure:.2f}" for figure in figures))


def at_size(environments):
    result = run(environments["Fanfold"], ["pack"], RUBRIC, messages.load(LARGE))
    print(f"\n{LARGE:,} rows, packed: {result.seconds:.1f} s and {result.megabytes} MB")


def the_bill():
    if messages.is_missing("The bill"):
        return
    with installed({name for name, *_ in BILLED}) as environments:
        for measure in (costs, times, at_size):
            measure(environments)


BENCHMARKS = (the_bill,)
