"""Fanfold, its durable peers and the same calls with no durability, in turn on the same jobs."""

from statistics import median

from benchmarks.harness import contend, latencies, model, show

GENERAL = ("bare", "fanfold", "langgraph", "dbos")


def compare(label, contenders, items_of, in_flight, rounds):
    results = {name: [] for name in contenders}
    with model() as env:
        for round in range(rounds):
            for name in contenders:
                results[name].append(contend(name, env, items_of(round), in_flight))
    # Other work on the machine disturbs CPU time far less than it does the time on the wall.
    for figure in ("seconds", "cpu_seconds"):
        medians = {name: median(each[figure] for each in runs) for name, runs in results.items()}
        ours, limit = medians["fanfold"], medians["bare"]
        peer = min(time for name, time in medians.items() if name not in ("bare", "fanfold"))
        ratios = {"fastest_peer_over_fanfold": peer / ours, "fanfold_over_bare": ours / limit}
        show(f"{label}, {figure}", **medians, **ratios)


def instant(count):
    return lambda _: [f"item {index}" for index in range(count)]


def thousand():
    compare("1,000 items, instant model", GENERAL, instant(1_000), 64, rounds=5)


def ten_thousand():
    compare("10,000 items, instant model", GENERAL, instant(10_000), 64, rounds=3)


def latency():
    def items(seed):
        return [f"sleep={seconds}" for seconds in latencies(48, seed)]

    compare("48 items, log-normal latency", (*GENERAL, "azure_runtime"), items, 10, rounds=3)


BENCHMARKS = (thousand, ten_thousand, latency)
