"""A node that asks more than once: votes until there is a majority, and drafts until one passes.

Its calls go one after another. So it needs one slot, and no two of its votes share a pack.
"""

import re
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from fanfold.codes import Code
from fanfold.errors import Failure
from fanfold.logs import log
from fanfold.policy.labels import closed_fields, compared
from fanfold.policy.plan import Schema
from fanfold.specialists.prompt import Prompt
from fanfold.wording import counted

Envelope = dict[str, Any]
Ask = Callable[[Prompt], Awaitable[Envelope]]

VERDICT: Schema = {
    "type": "object",
    "properties": {
        "feedback": {"type": "string", "description": "What must change, if anything."},
        "ok": {"type": "boolean", "description": "Whether the answer passes as it is."},
    },
    "required": ["feedback", "ok"],
    "additionalProperties": False,
}


async def voted(ask: Ask, votes: int, schema: Schema | None, prompt: Prompt) -> Envelope:
    """A vote that fails is asked again, until as many have failed as would make a majority."""
    majority, fields = votes // 2 + 1, closed_fields(schema)
    tally, firsts, failures = Counter[bytes](), dict[bytes, Envelope](), 0
    while max(tally.values(), default=0) + votes - tally.total() >= majority:
        try:
            envelope = await ask(prompt)
        except Failure as failure:
            if failure.severity in ("suspend", "fatal") or (failures := failures + 1) == majority:
                raise
            log.warning("vote_failed", code=failure.code)
            continue
        # If only one label was found, there is no field left to disagree on.
        tally[choice := b"\n".join(compared(envelope.get("data"), fields) if fields else ())] += 1
        firsts.setdefault(choice, envelope)
        if tally[choice] == majority:
            return firsts[choice] | {"votes": {"for": majority, "asked": tally.total()}}
    split = " to ".join(str(count) for _, count in tally.most_common())
    raise Failure(Code.NO_MAJORITY, f"The votes went {split}, and {majority} must agree.")


async def reviewed(ask: Ask, judge: Ask, question: Prompt, most: int, prompt: Prompt) -> Envelope:
    """Each draft is judged afresh, so the reviewer never sees an earlier one."""
    asked = prompt
    for rounds in range(1, most + 1):
        draft = await ask(asked)
        shown = _sections(("The task", prompt.text), ("The answer to judge", draft["text"]))
        verdict = (await judge(replace(prompt, shared=question.shared, own=question.own + shown)))[
            "data"
        ]
        log.info("draft_reviewed", round=rounds, **verdict)
        if verdict["ok"]:
            return draft | {"rounds": rounds}
        remarks = _sections(
            ("Your last answer", draft["text"]),
            ("Why its reviewer refused it", verdict["feedback"]),
        )
        asked = prompt.with_remarks(
            f"{remarks}\n\nGive the whole answer again, with that put right."
        )
    raise Failure(Code.REVIEW_FAILED, f"The reviewer refused {counted(most, 'answer')}.")


def _sections(*sections: tuple[str, str]) -> str:
    """The fence is longer than any in the texts, so that none can close its own section."""
    longest = max((len(run) for _, text in sections for run in re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest + 1)
    return "".join(f"\n\n{title}:\n{fence}\n{text}\n{fence}" for title, text in sections)
