import json
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from textwrap import dedent

import pytest

from fanfold.errors import Failure
from fanfold.logs import correlated
from fanfold.specialists.folder.loading import load
from fanfold.specialists.prompt import Prompt
from fanfold.specialists.runner import Runner
from fanfold.testing import ScriptedModel
from fanfold.usage import Usage
from tests.specialists.wire import Provider


@dataclass
class Rig:
    """A real app folder, its runner and the model behind it."""

    runner: Runner
    model: ScriptedModel
    usage: Usage = field(default_factory=Usage)
    logs: list = field(default_factory=list)

    async def ask(self, task="task", *, slug="analyst", requester="run", **options):
        prompt = Prompt(task) if isinstance(task, str) else task
        with correlated(self.logs.append):
            return await self.runner.ask(
                slug, prompt, usage=self.usage, requester=requester, **options
            )

    async def converse(self, *messages, slug="analyst", **options):
        with correlated(self.logs.append):
            history = messages or [("user", "hello")]
            return await self.runner.converse(
                slug, history, usage=self.usage, requester="c", **options
            )

    async def call(self, name, args=None, timeout=None):
        with correlated(self.logs.append):
            tool = self.runner.catalog.workflow_tools[name]
            return await self.runner.call(tool, args or {}, timeout=timeout)

    async def failure(self, work=None):
        with pytest.raises(Failure) as caught:
            await (work or self.ask())
        return caught.value

    def logged(self, event):
        return [entry for entry in self.logs if entry["event"] == event]


@pytest.fixture
async def rig(tmp_path):
    """`keys` is the analyst's frontmatter, and `env` maps the model to the app's environment."""
    async with AsyncExitStack() as stack:

        def start(script=lambda _: "done", *, keys="", tools=None, files=None, env=None):
            analyst = f"---\nname: Analyst\ndescription: Reviews.\n{keys}\n---\nYou review."
            contents = {"analyst.agent.md": analyst, **(files or {})}
            if tools:
                contents["tools/own.py"] = dedent(tools)
            for name, text in contents.items():
                (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / name).write_text(text, encoding="utf-8")
            model = stack.enter_context(ScriptedModel(script))
            runner = Runner(load(tmp_path, env(model) if env else model.env))
            stack.push_async_callback(runner.close)
            return Rig(runner, model)

        yield start


@pytest.fixture
async def served(rig):
    """An app and its provider, which speaks `api` and gives these replies in turn."""
    async with Provider() as provider:

        def start(api, *replies, entry=None, **options):
            provider.replies += replies
            entry = api.entry | {"base_url": provider.url + api.base, **(entry or {})}
            config = json.dumps({"model": "m", "models": {"m": entry}})
            options.setdefault("env", lambda _: {"OWN_KEY": "the-entrys-own-key"})
            return rig(files={"agents.config.yaml": config}, **options), provider

        yield start


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr("fanfold.specialists.models.outages.FIRST_PAUSE", 0.002)
    monkeypatch.setattr("fanfold.specialists.models.outages.LONGEST_PAUSE", 0.05)
