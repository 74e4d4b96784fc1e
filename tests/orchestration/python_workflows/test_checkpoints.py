"""What a checkpoint may hold, and that reading one runs nothing of its writer's choice."""

import pickle
import sys

import pytest

from tests.orchestration.python_workflows.flows import asked, flow, result, steps

KEEPER = """
import collections, datetime, decimal, enum, fractions, http, re, typing, uuid, zoneinfo
import pydantic

class Colour(enum.Enum):
    RED = 1

@dataclass(frozen=True, slots=True)
class Point:
    x: int

class Pair(typing.NamedTuple):
    a: int

class Order(BaseModel):
    when: datetime.datetime
    url: pydantic.HttpUrl

class Mistake(Exception):
    pass

class Job:
    def __init__(self, name):
        mark(name)
        self.name = name

    def append(self, name):
        mark(name)

def helpers():
    from _lazy import note
    return note()

class Keeper(Executor):
    @handler
    async def ask(self, text: str, ctx: WorkflowContext):
        ctx.set_state("kept", make())
        await ctx.request_info(text, ANSWER)

    @response_handler(request=str, response=object, workflow_output=str)
    async def hear(self, text, answer, ctx):
        await ctx.yield_output(show(ctx.get_state("kept")))

ANSWER, make, show = bool, list, repr
"""
LAZY = {
    "workflows/_lazy.py": "def note():\n    from _notes import Note\n    return Note('n')",
    "workflows/_notes.py": "import dataclasses\n@dataclasses.dataclass\nclass Note:\n    text: str",
}


def keeper(code="", how=""):
    return flow(KEEPER + code, 'chain(Keeper("keeper"))', how) | LAZY


async def after_restart(open_app, files, answer=True):
    first = await open_app(files)
    [request] = await asked(first, run := await first.start("flow", "x"))
    await first.close()
    app = await open_app(files)
    await app.respond(run, request.request_id, answer)
    return app, await result(app, run)


async def test_the_apps_own_types_and_the_usual_values_come_back_as_they_were(open_app):
    code = """
def make():
    return [
        Colour.RED, Point(1), Pair(2), Order(when="2030-01-01T00:00+02:00", url="https://a.test"),
        Mistake("m"), ValueError("v"), helpers(), http.HTTPStatus.OK, {1}, frozenset([2]), b"b", 1j,
        datetime.datetime(2030, 1, 1, tzinfo=zoneinfo.ZoneInfo("UTC")), datetime.timedelta(1),
        decimal.Decimal("1.5"), fractions.Fraction(1, 3), uuid.UUID(int=1), pathlib.Path("p"),
        re.compile("a+"), collections.defaultdict(list, a=[1]), collections.Counter("aa"),
        collections.deque([1], 2), collections.OrderedDict(a=1), range(3), bytearray(b"a"),
    ]

show = lambda kept: str(repr(kept) == repr(make()))
"""
    assert (await after_restart(open_app, keeper(code)))[1] == "True"


async def test_an_object_of_the_apps_own_class_comes_back_without_its_constructor(open_app):
    code = "make, show = lambda: Job('built'), lambda job: job.name"
    app, shown = await after_restart(open_app, keeper(code))
    assert (shown, steps(app)) == ("built", ["built"])


@pytest.mark.parametrize(
    ("kind", "answer"),
    [
        ("list[Point]", [{"x": 1}]),
        ("int | None", 1),
        ("typing.Optional[typing.Dict[str, int]]", {}),
    ],
)
async def test_a_response_may_have_a_composed_type(open_app, kind, answer):
    assert (await after_restart(open_app, keeper(f"ANSWER = {kind}"), answer))[1] == "[]"


def text(value):
    return pickle.SHORT_BINUNICODE + bytes([len(value)]) + value.encode()


def named(module, name):
    return text(module) + text(name) + pickle.STACK_GLOBAL


def own(name, file="flow"):
    """A class of the app's, as a checkpoint names it."""
    module = pickle.SHORT_BINBYTES + bytes([len(file) + 1]) + f".{file}".encode()
    key = text("module") + module + pickle.TUPLE2 + pickle.BINPERSID
    return key + text(name) + pickle.STACK_GLOBAL


def called(function, *arguments):
    return function + pickle.MARK + b"".join(arguments) + pickle.TUPLE + pickle.REDUCE


def blank(kind):
    return kind + pickle.EMPTY_TUPLE + pickle.NEWOBJ


def mapping(key, value):
    return pickle.EMPTY_DICT + text(key) + value + pickle.SETITEM


MARKER = text("marker")
FORGED = {
    "a function": called(named("io", "open"), MARKER, text("w")),
    "a library's class": called(named("_io", "FileIO"), MARKER, text("w")),
    "a method": called(
        called(
            named("builtins", "getattr"), called(named("pathlib", "Path"), MARKER), text("touch")
        )
    ),
    "a dotted name": called(own("pathlib.Path.touch"), called(named("pathlib", "Path"), MARKER)),
    "the app's function": called(own("mark"), MARKER),
    "the app's constructor": called(own("Job"), MARKER),
    "the app's constructor, by an older step": pickle.MARK + own("Job") + MARKER + pickle.OBJ,
    "the app's method": blank(own("Job")) + MARKER + pickle.APPEND,
    "a constructor kept for later": mapping("get", own("Job")),
    "a script in the app's folder": own("anything", "script"),
    "a change to a class": own("Point")
    + pickle.NONE
    + mapping("x", MARKER)
    + pickle.TUPLE2
    + pickle.BUILD,
    "a framework class": called(
        named("agent_framework._workflows._checkpoint", "FileCheckpointStorage"), MARKER
    ),
    "a finalizer": blank(named("tempfile", "_TemporaryFileCloser")),
    "text in a type": called(
        named("types", "GenericAlias"), named("builtins", "list"), text("open('marker', 'w')")
    ),
}


async def forge(app, change):
    """The status of a run whose checkpoint was changed while it waited."""
    [request] = await asked(app, run := await app.start("flow", "x"))
    body = await app.store.documents.get(run, "checkpoint")
    await app.store.documents.put(run, "checkpoint", change(body))
    await app.respond(run, request.request_id, True)
    return await app.wait(run)


def swap(body, old, new):
    assert body.count(old) == 1 and body[2:3] == pickle.FRAME
    return body[:2] + body[11:].replace(old, new)


@pytest.mark.parametrize("forgery", FORGED)
async def test_a_forged_checkpoint_fails_its_run_and_runs_nothing(
    open_app, forgery, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    app = await open_app(keeper("make = lambda: 'HERE'") | {"script.py": "open('marker', 'w')"})
    status = await forge(app, lambda body: swap(body, text("HERE"), FORGED[forgery]))
    unknown = forgery in ("a script in the app's folder", "the app's constructor, by an older step")
    assert status["error"]["code"] == f"workflow_{'changed' if unknown else 'checkpoint_failed'}"
    assert not (tmp_path / "marker").exists() and not steps(app)


async def test_text_in_place_of_a_responses_type_is_not_evaluated(open_app, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = text("open('marker', 'w').close() or bool")
    status = await forge(
        await open_app(keeper()),
        lambda body: swap(body, b"bool\x94\x93", b"bool\x94\x93" + pickle.POP + code),
    )
    assert status["error"]["code"] == "workflow_checkpoint_failed"
    assert not (tmp_path / "marker").exists()


SENDER = """
import argparse

@executor
async def send(text: str, ctx: WorkflowContext[object]):
    mark("send")
    await ctx.send_message({"library": argparse.Namespace(a=1), "lambda": lambda: 1}[text])

@executor
async def pay(value: object, ctx: WorkflowContext[Never, str]):
    mark("pay")
    ctx.set_state("left at the end", lambda: 1)
    await ctx.yield_output(repr(value))
"""


@pytest.mark.parametrize(
    ("input", "cause"), [("library", "argparse.Namespace"), ("lambda", "pickled")]
)
async def test_state_that_could_not_come_back_stops_the_run_at_once(open_app, input, cause):
    app = await open_app(flow(SENDER, "chain(send, pay)"))
    error = (await app.run("flow", input))["error"]
    assert (error["code"], steps(app)) == ("workflow_checkpoint_failed", ["send"])
    assert cause in error["message"]


async def test_the_app_may_trust_more_types_and_may_end_with_any_state(open_app):
    app = await open_app(flow(SENDER, "chain(send, pay)", "checkpoint_types=[argparse.Namespace]"))
    assert await result(app, await app.start("flow", "library")) == "Namespace(a=1)"


async def test_a_librarys_models_need_no_configuration(open_app, tmp_path_factory, monkeypatch):
    library = tmp_path_factory.mktemp("library")
    (library / "shop.py").write_text(
        "from pydantic import BaseModel\nclass Item(BaseModel):\n    n: int\n"
        "class Cart(BaseModel):\n    items: list[Item]\n"
    )
    monkeypatch.syspath_prepend(library)
    code = "from shop import Cart\nmake = lambda: Cart(items=[{'n': 1}])"
    assert (await after_restart(open_app, keeper(code)))[1] == "Cart(items=[Item(n=1)])"
    del sys.modules["shop"]


COUNTER = """
import threading

class Count(Executor):
    def __init__(self):
        super().__init__("count")
        self.seen, self.rounds, self.command, self.lock = [], 0, "secret", threading.Lock()

    @handler
    async def ask(self, text: str, ctx: WorkflowContext):
        self.seen.append(text)
        self.rounds += 1
        self.last = "HERE"
        await ctx.request_info(text, bool)

    @response_handler
    async def hear(self, text: str, answer: bool, ctx: WorkflowContext[Never, list]):
        await ctx.yield_output([self.seen, self.rounds, self.command, getattr(self, "last", None)])
"""


async def test_what_an_executor_keeps_in_its_attributes_outlives_a_question(open_app):
    _, kept = await after_restart(open_app, flow(COUNTER, "lambda: chain(Count())"))
    assert kept == [["x"], 1, "secret", "HERE"]


async def test_an_executors_settings_neither_go_to_the_store_nor_come_from_it(open_app):
    def change(body):
        assert b"secret" not in body
        return swap(body, text("last"), text("command"))

    status = await forge(await open_app(flow(COUNTER, "lambda: chain(Count())")), change)
    assert status["output"]["results"]["flow"] == [["x"], 1, "secret", None]
