"""A score and a diff as lines for a person to read."""

import difflib
from itertools import islice
from typing import Any

from fanfold.service.cli.terminal import Part, Styled, Terminal, columns
from fanfold.service.cli.views import Lines, quoted, spending
from fanfold.service.results.diff import Change, Diff, Difference, Gain
from fanfold.service.results.score import Count, Score
from fanfold.values import as_text, encode
from fanfold.wording import counted, one_line, percent

SHOWN = 20
_CHANGES = {"changed": "yellow", "added": "green", "removed": "red"}


def _short(value: Any, most: int = 60) -> str:
    return one_line(as_text(value), most)


def of_accuracy(terminal: Terminal, run_id: str, found: Score, *, by_marks: bool) -> Lines:
    accuracy, low, high = found["accuracy"], found["low"], found["high"]
    if accuracy is None or low is None or high is None:
        yield [f"None of the {counted(found['rows'], 'row')} of {found['task']} is checked."]
        if by_marks:
            yield ["Name a column with --expect, or check some: ", terminal.command("mark", run_id)]
        return
    yield [
        Styled(f"{found['task']} is {percent(accuracy)} right", "bold"),
        f" (95% interval {percent(low)} to {percent(high)}): {found['right']:,} of ",
        f"{found['checked']:,} checked, among {counted(found['rows'], 'row')}.",
    ]
    if failed := found["failed"]:
        yield [Styled(f"Of the checked rows, {failed:,} failed, and count as wrong.", "yellow")]
    if unanswered := found["unanswered"]:
        yield [
            Styled(f"Left out as skipped or unfinished: {counted(unanswered, 'row')}.", "yellow")
        ]
    if found["random"] is None:
        said = "This holds for the other rows only if the checked ones were picked at random."
        yield [Styled(said, "yellow")]
    elif not found["random"]:
        said = "The checked rows are not a random sample, so this may not hold for the others."
        yield [Styled(said, "yellow")]
    if part := found["random_part"]:
        yield [
            f"The {counted(part['checked'], 'row')} that came up at random: ",
            f"{percent(part['accuracy'])} ({percent(part['low'])} to {percent(part['high'])}).",
        ]
    if found["trial"]:
        yield [Styled("This was a trial, so its counts are only those of its sample.", "yellow")]


def of_score(terminal: Terminal, run_id: str, found: Score, *, by_marks: bool) -> Lines:
    yield from of_accuracy(terminal, run_id, found, by_marks=by_marks)
    has_several = len({each["field"] for each in (*found["counts"], *found["confusions"])}) > 1

    def label(field: str, value: Any) -> str:
        return f"{field}={_short(value)}" if has_several else _short(value)

    if found["confusions"]:
        yield [Styled("\nCommonest mistakes", "bold")]
    for each in found["confusions"]:
        answered = "failed" if each["failed"] else f"was answered {_short(each['answered'])}"
        yield [f"  {each['count']:,} x {label(each['field'], each['expected'])} {answered}"]
        for example in each["examples"][:1]:
            yield [Styled(f"      [{example['index']}] {one_line(example['source'], 90)}", "dim")]
    if not (found["checked"] and found["counts"]):
        return
    yield [Styled("\nCounts", "bold")]
    table: list[list[Part]] = [[Styled(name, "dim") for name in ("label", "answered", "truly")]]
    table += (
        [label(c["field"], c["label"]), f"{c['answered']:,}", _true(c)] for c in found["counts"]
    )
    yield from columns(table, "  ")
    if not found["sample"]:
        yield ["True counts need a random sample, with the right value of every wrong answer."]
    elif found["sample"] < found["checked"]:
        yield [f"They rest on the {counted(found['sample'], 'row')} that came up at random."]


def _true(count: Count) -> str:
    if count["estimate"] is None or count["low"] == count["high"]:
        return "unknown" if count["estimate"] is None else f"{count['estimate']:,}"
    return f"about {count['estimate']:,} ({count['low']:,} to {count['high']:,})"


def of_diff(found: Diff) -> Lines:
    counts = f"{found['changed']:,} changed, {found['added']:,} added, {found['removed']:,} removed"
    yield [Styled(f"{found['task']}: {counts}", "bold"), f", {found['same']:,} the same."]
    if left_out := found["uncompared"]:
        said = (
            f"Not compared, as one run has not finished or tried them: {counted(left_out, 'row')}."
        )
        yield [Styled(said, "yellow")]
    if len(found["fields"]) > 1:
        yield ["By field: ", ", ".join(f"{name} {n:,}" for name, n in found["fields"].items())]
    if repeated := found["repeated_keys"]:
        said = f"The key is not unique: {counted(repeated, 'row')} repeat one, and pair in order."
        yield [Styled(said, "yellow")]
    if gain := found["truth"]:
        yield [_gain(gain)]
    for name, side in (("Before", found["before"]), ("After", found["after"])):
        failed = f", {side['failed']:,} failed" if side["failed"] else ""
        yield [f"{name}: {counted(side['rows'], 'row')}{failed}, {spending(side['usage'])}"]
    if found["differences"] is None:
        yield ["One of the runs is too old to have recorded its specialist."]
    elif not found["differences"]:
        yield ["The task and its specialist are the same."]
    for each in found["differences"] or ():
        yield from _difference(each)
    for row in found["rows"][:SHOWN]:
        yield from _change(row)
    if (more := len(found["rows"]) - SHOWN) > 0:
        yield [f"\n{more:,} more rows differ. --output FILE writes them all."]


def _gain(gain: Gain) -> str:
    before, after = (
        percent(n / gain["checked"]) for n in (gain["right_before"], gain["right_after"])
    )
    verdict = "more than chance" if gain["significant"] else "within chance"
    return (
        f"Right on {counted(gain['checked'], 'checked row')}: {before}, then {after}. "
        f"{gain['better']:,} got better and {gain['worse']:,} worse, which is {verdict} "
        f"(p = {gain['p']:.2g})."
    )


def _difference(found: Difference) -> Lines:
    before, after = as_text(found["before"]), as_text(found["after"])
    if "\n" not in before + after and len(before + after) < 100:
        yield [Styled(f"{found['name']}: ", "bold"), f"{before} -> {after}"]
        return
    lines = difflib.unified_diff(before.splitlines(), after.splitlines(), n=0, lineterm="")
    edits = (line for line in islice(lines, 2, None) if not line.startswith("@@"))
    yield [Styled(f"{found['name']}:", "bold")]
    yield [quoted("\n".join(islice(edits, SHOWN)))]


def _change(row: Change) -> Lines:
    yield [
        Styled(f"\n{row['change']} ", _CHANGES[row["change"]]),
        f"[{row['index']}] {one_line(encode(row['source']).decode(), 120)}",
    ]
    sides = (
        ("before", row["before"], row["before_status"]),
        ("after", row["after"], row["after_status"]),
    )
    for name, answer, status in sides:
        if status:
            said = _short(answer, 200) if status == "completed" else f"({status})"
            yield [Styled(f"  {name:<6} ", "dim"), said]
