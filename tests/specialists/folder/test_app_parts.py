"""Skills, MCP servers, triggers, host.json and saved plans."""

import json
import re

import pytest

from fanfold.specialists.catalog import Auth, McpServer, Trigger
from tests.support import ROOT


def skill(name):
    return f"---\nname: {name}\ndescription: About {name}\nlicense: MIT\n---\nSteps."


def test_skills_are_found_two_levels_down_and_chosen_by_folder_name(folder):
    for path in ("top", "group/inner", "top/nested", "a/b/deep"):
        folder.write(f"Skills/{path}/SKILL.md", skill(path.split("/")[-1]))
    folder.agent("one", "skills: {allow: [top]}").agent("none", "skills: false")
    found = {slug: [s.name for s in agent.skills] for slug, agent in folder.load().agents.items()}
    assert found == {"main": ["inner", "top"], "one": ["top"], "none": []}
    assert list(folder.notices()) == ["Skills/a"]


@pytest.mark.parametrize("name", ["Bad Name", "data-driven-workflows", "first"])
def test_a_skill_with_a_bad_reserved_or_repeated_name_stops_the_start(folder, name):
    folder.write("skills/first/SKILL.md", skill("first")).write("skills/x/SKILL.md", skill(name))
    assert list(folder.problems()) == ["skills/x/SKILL.md:2: name"]


def test_excluding_a_skill_by_its_own_name_excludes_it_too(folder):
    folder.write("skills/folder/SKILL.md", skill("billing"))
    assert folder.agent("main", "skills: {exclude: [billing]}").main().skills == ()


def test_servers_are_http_or_stdio_and_may_be_given_keys(folder):
    servers = {
        "docs": {
            "url": "https://$HOST/mcp?q=%C3%A9",
            "headers": {"Authorization": "Bearer $FANFOLD_KEY"},
            "auth": {"scope": "api://docs", "client_id": "$UNSET"},
            "tools": ["search"],
            "load_prompts": False,
        },
        "local": {
            "type": "STDIO",
            "command": "python",
            "args": ["-m", "x", 1],
            "env": {"H": "%HOST%"},
        },
    }
    folder.write("mcp.json", json.dumps({"servers": servers}))
    catalog = folder.load(HOST="docs.test", FANFOLD_KEY="k-0123456789")
    assert catalog.agents["main"].lacks == ()
    assert catalog.agents["main"].servers == (
        McpServer(
            "docs",
            "https://docs.test/mcp?q=%C3%A9",
            {"Authorization": "Bearer k-0123456789"},
            scope="api://docs",
            tools=("search",),
        ),
        McpServer("local", command="python", args=("-m", "x", "1"), env={"H": "docs.test"}),
    )
    assert "k-0123456789" not in repr(catalog)


def test_an_unresolved_url_is_lacked_only_by_agents_that_use_the_server(folder):
    folder.write("mcp.json", '{"servers": {\n\t"mail": {\n\t\t"url": "$MAIL_URL"}}}')
    agents = folder.agent("other", "mcp: {exclude: [mail]}").load().agents
    (lack,) = agents["main"].lacks
    assert (lack.path, "MAIL_URL" in lack.message) == ("mcp.json:3: servers.mail.url", True)
    assert agents["other"].lacks == ()
    assert folder.main(MAIL_URL="").lacks


@pytest.mark.parametrize(
    ("content", "place", "words"),
    [
        ({"mcpServers": {}}, ": mcpServers", "'servers'"),
        ({"servers": {"a": {}}}, ": servers.a", "either"),
        ({"servers": {"a": "http://x"}}, ": servers.a", "expected keys"),
        ({"servers": {"a": {"url": "x.test"}}}, ": servers.a.url", "https://"),
        ({"servers": {"a": {"url": "http://x", "type": "sse"}}}, ": servers.a.type", "'http'"),
        ({"servers": {"a": {"url": "http://x", "tool": []}}}, ": servers.a.tool", "'tools'"),
        ({"servers": {"a": {"url": "http://x", "args": ["x"]}}}, ": servers.a.args", "command"),
        ([], "", "expected keys"),
    ],
)
def test_a_bad_server_is_one_problem_at_its_place(folder, content, place, words):
    folder.write("mcp.json", json.dumps(content)).agent("main", "mcp: {allow: [a]}")
    ((found, message),) = folder.problems().items()
    assert found == f"mcp.json:1{place}"
    assert words in message


def trigger(kind, args="{}"):
    return f"trigger:\n  type: {kind}\n  args: {args}"


@pytest.mark.parametrize(
    ("kind", "args", "expected", "mode"),
    [
        ("timer", "{schedule: 0 9 * * MON-FRI}", {"schedule": "0 0 9 * * MON-FRI"}, "function"),
        ("timer", "{schedule: '*/5 * * * * *'}", {"schedule": "*/5 * * * * *"}, "function"),
        (
            "http",
            "{route: '/a/{id:int}', auth_level: ANONYMOUS}",
            {"route": "a/{id:int}", "methods": ["POST"]},
            "anonymous",
        ),
        (
            "http",
            "{route: a, methods: [get], auth_level: anonymous, http_auth: admin}",
            {"route": "a", "methods": ["GET"]},
            "admin",
        ),
        (
            "queue",
            "{queue_name: jobs}",
            {"queue_name": "jobs", "connection": "AzureWebJobsStorage"},
            "function",
        ),
        ("event_grid", "", {}, "function"),
        ("kafka", "{topic: t}", {"topic": "t"}, "function"),
    ],
)
def test_a_triggers_arguments_are_completed(folder, kind, args, expected, mode):
    folder.write("agents.config.yaml", "http_auth: entra")
    agent = folder.agent("main", trigger(f"{kind}_trigger", args)).main()
    assert agent.trigger == Trigger(f"{kind}_trigger", expected, Auth(mode))


@pytest.mark.parametrize(
    ("kind", "args", "key", "words"),
    [
        ("schedule", "{}", "type", "'timer_trigger'"),
        ("queue", "{}", "type", "'queue_trigger'"),
        ("teams.message", "{}", "type", "'connector_trigger'"),
        ("orchestration_trigger", "{}", "type", "cannot start an agent"),
        ("kafka_trigger", "{}", "type", "cannot start workflows"),
        ("timer_trigger", "{schedule: daily}", "args.schedule", "minute hour"),
        ("timer_trigger", "{schedule: 61 9 * * *}", "args.schedule", "out of range"),
        ("timer_trigger", "{schedule: 0 9 30 2 *}", "args.schedule", "never"),
        ("http_trigger", "{route: 'a?b=c'}", "args.route", "query"),
        ("http_trigger", "{route: a, auth_levle: admin}", "args.auth_levle", "'auth_level'"),
        ("service_bus_queue_trigger", "{queue_name: q}", "args.connection", "required"),
    ],
)
def test_a_bad_trigger_stops_the_start(folder, kind, args, key, words):
    folder.agent("main", trigger(kind, args) + "\nworkflows: {enabled: true}")
    ((place, message),) = folder.problems().items()
    assert place.endswith(f": trigger.{key}")
    assert words in message


def test_a_schedule_from_an_absent_setting_is_lacked_rather_than_refused(folder):
    folder.agent("main", trigger("timer_trigger", "{schedule: '%CRON%'}"))
    assert [lack.code for lack in folder.main().lacks] == ["setting_absent"]
    assert folder.main(CRON="0 9 * * *").lacks == ()


def test_two_agents_cannot_share_a_route(folder):
    folder.agent("a", trigger("http_trigger", "{route: 'x/{id}'}"))
    folder.agent("b", trigger("http_trigger", "{route: 'x/{id}', methods: [GET]}"))
    folder.agent("c", trigger("http_trigger", "{route: 'X/{name}'}"))
    assert list(folder.problems()) == ["c.agent.md:6: trigger.args.route"]


@pytest.mark.parametrize(
    ("host", "prefix"),
    [
        ('{"version": "2.0"}', "api"),
        ('{"extensions": {"http": {"routePrefix": ""}}} // none', ""),
        ('{"Extensions": {"Http": {"RoutePrefix": "/v1/"}}}', "v1"),
    ],
)
def test_host_json_sets_the_route_prefix(folder, host, prefix):
    assert folder.write("host.json", host).load().route_prefix == prefix


@pytest.fixture
def owner(folder):
    folder.write("tools/t.py", "import fanfold\n@fanfold.workflow_tool\ndef send(args): ...")
    return folder.agent("main", "workflows: {enabled: true}")


def test_a_saved_plan_keeps_its_text_as_written(owner):
    owner.write(
        "workflows/Nightly.YML",
        """
        description: Sends it.
        mcp: {respond: true}
        input_schema: {type: object}
        tasks:
          - id: on
            tool: send
            args: {country: no, day: 2030-01-02, zip: 01234, home: $HOME}
        """,
    )
    saved = owner.load(HOME="/home/x").saved_plans["Nightly"]
    assert (saved.owner, saved.mcp, saved.respond) == ("main", True, True)
    assert saved.plan.tasks[0].id == "on"
    args = {"country": "no", "day": "2030-01-02", "zip": "01234", "home": "$HOME"}
    assert saved.plan.tasks[0].args == args


def test_a_saved_plans_mistakes_have_their_lines(owner):
    plan = {"descripton": "x", "tasks": [{"id": "a", "tool": "send"}, {"id": "b", "tool": "sned"}]}
    owner.agent("idle").write("workflows/a.json", json.dumps(plan, indent=1))
    owner.write("workflows/b.yaml", "agent: idle\ntasks: []")
    owner.write("workflows/c.yaml", "agent: mian\ntasks: []")
    expected = {
        "workflows/a.json:2: descripton": "'description'",
        "workflows/a.json:10: tasks[1].tool": "'send'",
        "workflows/b.yaml:1: agent": "workflows.enabled",
        "workflows/c.yaml:1: agent": "'main'",
    }
    problems = owner.problems()
    assert list(problems) == list(expected)
    assert all(words in problems[place] for place, words in expected.items())


def test_the_examples_in_the_reference_make_one_valid_app(folder):
    page = (ROOT / "docs/authoring.md").read_text(encoding="utf-8")
    for name, text in re.findall(r"^`(\S+)`:\n\n```\w+\n(.*?)^```", page, re.M | re.S):
        folder.write(name, text)
    catalog = folder.load(DOCS_URL="https://docs.test/mcp", DOCS_TOKEN="t")
    assert catalog.notices == ()
    assert [task.id for task in catalog.saved_plans["digest"].plan.tasks] == ["review", "publish"]
    analyst = catalog.agents["analyst"]
    granted = [*analyst.tools, *analyst.skills, *analyst.servers]
    assert [each.name for each in granted] == ["get_pull_request", "review-policy", "docs"]


@pytest.mark.parametrize("route", ["ready", "Health", "runs/{id}"])
def test_a_route_that_a_built_in_one_hides_is_noticed(folder, route):
    folder.agent("hook", f"trigger: {{type: http_trigger, args: {{route: '{route}'}}}}")
    assert [notice.code for notice in folder.load().notices] == ["route_reserved"]
