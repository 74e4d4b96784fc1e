"""A reduce's chunks end where their items say, so new rows buy only the chunks near them."""

from random import Random

import pytest

from fanfold import App
from tests.support import ask, plan, write_app

JOB = plan(ask("sum", "${items}", reduce="${input}"))
SMALL_WINDOW = {"agents.config.yaml": "models: {gpt-6-luna: {max_input_tokens: 2000}}"}


@pytest.mark.parametrize("seed", range(3))
async def test_rows_that_come_and_go_leave_most_chunks_as_they_were(tmp_path, model, seed):
    draw = Random(seed).randint
    rows = [f"ticket {n} " + "x" * draw(20, 120) for n in range(2000)]
    model.script = lambda request: str(hash(request.prompt))
    env = model.env | {"FANFOLD_REUSE": "true"}
    async with App(write_app(tmp_path, SMALL_WINDOW), env=env) as app:
        await app.run(JOB, rows)
        first = model.count
        lines = [line for request in model.requests for line in request.prompt.split('"')]
        assert sorted(line for line in lines if line.startswith("ticket")) == sorted(rows)
        await app.run(JOB, ["new", "newer", "newest", *rows[:1000], *rows[1001:]])
    assert (first > 30, model.count - first <= 8) == (True, True)
