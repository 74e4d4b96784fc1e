import os
import subprocess
import sys
from unittest.mock import patch

import pytest

from fanfold import Invalid
from fanfold.specialists.catalog import Auth, Configuration, Endpoints, Model, WebRequest
from fanfold.specialists.folder.loading import load
from fanfold.specialists.models.providers import DEFAULT_MODEL

BARE = "---\nname: n\ndescription: d\n---\nHelp.\n"
KEY = "sk-0123456789abcdef"
PLAIN_TOOL = "def {0}(text):\n    return text\n"


@pytest.mark.parametrize(
    ("file", "slug"),
    [
        ("agent.md", "main"),
        ("CLAUDE.md", "main"),
        ("Agents/PR-Status.Agent.MD", "PR_Status"),
        ("agents/2nd look!.claude.md", "fn_2nd_look"),
        ("分析.agent.md", "agent_function"),
    ],
)
def test_the_file_name_gives_the_slug(folder, file, slug):
    (folder.root / "main.agent.md").unlink()
    folder.write(file, BARE).write(".hidden.agent.md", "junk").write("README.md", "junk")
    assert list(folder.load().agents) == [slug]


def test_files_that_are_not_agents_are_mentioned_but_stop_nothing(folder):
    folder.write("CLAUDE.md", "# Notes\n\n---\nmore\n---\n").write("agents/writer.md", BARE)
    assert set(folder.notices()) == {"CLAUDE.md", "agents/writer.md"}


def test_a_folder_without_agents_is_refused_before_its_python_runs(folder):
    (folder.root / "main.agent.md").unlink()
    folder.write("tools/script.py", "open(__file__ + '.ran', 'w')")
    assert "no NAME.agent.md" in folder.problems()[str(folder.root)]
    assert not list(folder.root.glob("tools/*.ran"))


def test_the_root_comes_from_the_environment_when_none_is_given(folder):
    env = {"AZURE_FUNCTIONS_AGENTS_APP_ROOT": str(folder.root), "AzureWebJobsScriptRoot": "/none"}
    assert load(env=env).root == folder.root
    with pytest.raises(Invalid, match="no such folder"):
        load(folder.root / "missing", env)


def test_a_file_saved_on_windows_gives_the_same_agent(folder):
    folder.agent("main", "timeout: 5", "Línea uno.\n\n---\nLine two.")
    plain, file = folder.main(), folder.root / "main.agent.md"
    file.write_bytes(b"\xef\xbb\xbf\r\n" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert folder.main() == plain
    assert plain.instructions == "Línea uno.\n\n---\nLine two."


def test_every_mistake_is_reported_at_once_with_its_line_and_the_way_out(folder):
    folder.agent("analyst", "timout: 5\ntools:\n  allow: [lokup]")
    folder.agent(
        "main",
        """
        workflows:
          enabled: true
          max_node: 5
          subagents:
            - agent: analist
            - agent: analyst
            - agent: analyst
            - agent: main
        """,
    )
    folder.write("tools/lookup.py", PLAIN_TOOL.format("lookup"))
    folder.write("agents.config.yaml", "model: m\ntimeout: -1\nmodels:\n  m: {input_prise: 1}\n")
    folder.write("agents/main.agent.md", "---\ndescription: Again\n---\n")
    expected = {
        "agents.config.yaml:2: timeout": "greater than 0",
        "agents.config.yaml:4: models.m.input_prise": "did you mean 'input_price'?",
        "agents/main.agent.md": "main.agent.md is also the agent 'main'",
        "agents/main.agent.md:2: name": "required",
        "analyst.agent.md:4: timout": "did you mean 'timeout'?",
        "analyst.agent.md:6: tools.allow[0]": "did you mean 'lookup'?",
        "main.agent.md:6: workflows.max_node": "did you mean 'max_nodes'?",
        "main.agent.md:8: workflows.subagents[0].agent": "did you mean 'analyst'?",
        "main.agent.md:10: workflows.subagents[2].agent": "listed twice",
        "main.agent.md:11: workflows.subagents[3].agent": "its own specialist",
    }
    problems = folder.problems()
    assert list(problems) == list(expected)
    assert all(words in problems[place] for place, words in expected.items())


@pytest.mark.parametrize(
    ("keys", "place", "words"),
    [
        ("name: twice", "4", "appears twice"),
        ("model: a: b", "4", "not valid YAML"),
        ("timeout: true", "4: timeout", "expected a number"),
        ("timeout: $LIMIT", "4: timeout", "LIMIT is not set"),
        ("tools: [a]", "4: tools", "allow"),
        ("skills:\n  alow: []", "5: skills.alow", "did you mean 'allow'?"),
        ("subagents: [other]", "4: subagents[0]", "- agent: other"),
        ("workflows: true", "4: workflows", "available: economy, enabled"),
        ("workflows: {enabled: 'true'}", "4: workflows.enabled", "true or false"),
        ("workflows: {max_wait: P1M}", "4: workflows.max_wait", "not a duration"),
        ("response_schema: {type: objekt}", "4: response_schema", "objekt"),
        ("http_auth: anonymous", "4: http_auth", "builtin_endpoints"),
        ("builtin_endpoints: {http_auth: open}", "4: builtin_endpoints.http_auth.mode", "entra"),
        ("mcp: {exclude: [nope]}", "4: mcp.exclude[0]", "unknown"),
    ],
)
def test_a_bad_value_is_one_problem_at_its_place(folder, keys, place, words):
    ((found, message),) = folder.agent("main", keys).problems().items()
    assert found == f"main.agent.md:{place}"
    assert words in message


@pytest.mark.parametrize("text", ["Just words.", "---\nname: n\n", "---\n- a\n---\n", b"\xff\xfe"])
def test_an_unreadable_specialist_is_one_problem_not_also_an_unknown_grant(folder, text):
    folder.agent("main", "subagents: [{agent: other}]").write("other.agent.md", text)
    assert list(folder.problems()) == ["other.agent.md:1"]


def test_the_model_comes_from_the_most_specific_place(folder):
    env = {"AZURE_OPENAI_DEPLOYMENT": "azure", "FOUNDRY_MODEL": "foundry"}
    assert folder.main(**env).model.name == DEFAULT_MODEL
    for name, value, model in [
        ("FOUNDRY_PROJECT_ENDPOINT", "x", "foundry"),
        ("AZURE_OPENAI_ENDPOINT", "x", "azure"),
        ("AZURE_FUNCTIONS_AGENTS_PROVIDER", "foundry", "foundry"),
        ("AZURE_FUNCTIONS_AGENTS_MODEL", "runtime", "runtime"),
        ("FANFOLD_MODEL", "ours", "ours"),
    ]:
        env[name] = value
        assert folder.main(**env).model.name == model
    folder.write("agents.config.yaml", "model: app\nmodels:\n  own: {max_concurrency: 3}")
    assert folder.main(**env).model == Model("app", "app")
    assert "agents.config.yaml:3: models.own" in folder.notices()
    assert folder.agent("main", "model: own").main(**env).model == Model(
        "own", "own", max_concurrency=3
    )


def test_an_agent_inherits_overrides_or_clears_the_configuration(folder):
    assert folder.main(AZURE_FUNCTIONS_AGENTS_TIMEOUT_SECONDS="7").timeout == 7
    assert folder.problems(AZURE_FUNCTIONS_AGENTS_TIMEOUT_SECONDS="soon")
    folder.write("agents.config.yaml", "timeout: 60\nagent_configuration: {max_output_tokens: 9}")
    folder.agent("own", "timeout: 5\nagent_configuration: {max_output_tokens: 3}")
    folder.agent("cleared", "agent_configuration: {max_output_tokens: null}")
    folder.agent("none", "agent_configuration: null")
    folder.agent("old", "agent_configuration: {agent_framework: {compaction: {}}}")
    found = {
        slug: (a.timeout, a.configuration.max_output_tokens)
        for slug, a in folder.load().agents.items()
    }
    assert found == {
        "main": (60, 9),
        "own": (5, 3),
        "cleared": (60, None),
        "none": (60, None),
        "old": (60, 9),
    }


def test_an_agents_http_auth_replaces_the_apps_whole(folder):
    folder.write("agents.config.yaml", "http_auth: {mode: entra, entra: {tenant_id: t}}")
    folder.agent("all", "builtin_endpoints: true")
    folder.agent("page", "builtin_endpoints: {debug_chat_ui: yes, http_auth: anonymous}")
    agents = folder.load().agents
    assert agents["all"].endpoints == Endpoints(True, True, True, Auth("entra", "t"))
    assert agents["page"].endpoints == Endpoints(True, True, False, Auth("anonymous"))
    assert not agents["main"].endpoints.chat_api


@pytest.mark.parametrize(
    ("keys", "names"),
    [
        ("", ["a", "b"]),
        ("tools: true", ["a", "b"]),
        ("tools: no", []),
        ("tools: {exclude: [a]}", ["b"]),
        ("tools: {allow: [a, c]}", ["a"]),
        ("tools: {allow: [a, b], exclude: [a]}", ["b"]),
        ("tools:\n  allow:\n  # - a", []),
    ],
)
def test_an_agent_gets_the_tools_that_both_its_file_and_the_app_admit(folder, keys, names):
    for name in "abc":
        folder.write(f"tools/{name}.py", PLAIN_TOOL.format(name))
    folder.write("agents.config.yaml", "tools: {exclude: [c]}").agent("main", keys)
    assert [tool.name for tool in folder.main().tools] == names


@pytest.mark.parametrize(
    ("app", "keys", "expected"),
    [
        ("", "", None),
        ("", "system_tools: {web_request: true}", WebRequest()),
        ("true", "", WebRequest()),
        ("{allowed_hosts: [Example.TEST]}", "", WebRequest(("example.test",))),
        ("true", "system_tools: {web_request: false}", None),
        ("false", "system_tools: {web_request: true}", None),
        ("true", "tools: false", None),
        ("true", "tools: {allow: [a]}", None),
        ("true", "tools: {allow: [web_request]}", WebRequest()),
        ("true", "tools: {exclude: [web_request]}", None),
    ],
)
def test_web_request_is_off_until_it_is_asked_for(folder, app, keys, expected):
    folder.write("tools/a.py", PLAIN_TOOL.format("a")).agent("main", keys)
    folder.write("agents.config.yaml", f"system_tools:\n  web_request: {app}")
    assert folder.main().web_request == expected


def test_chat_and_workflow_grants_are_independent_and_empty_by_default(folder):
    folder.agent("a", "response_schema: {type: object}").agent("b")
    folder.agent("idle", "workflows: {enabled: true}")
    folder.agent(
        "main",
        """
        subagents: [{agent: b, when: Bills}]
        workflows: {enabled: true, max_parallelism: 4, subagents: [{agent: a}]}
        """,
    )
    agents = folder.load().agents
    policy = agents["main"].policy
    assert agents["main"].delegates == {"b": "Bills"}
    assert list(policy.agents) == ["a"]
    assert policy.agents["a"].hint == "About a"
    assert policy.agents["a"].response_schema == {"type": "object"}
    assert (policy.owner, policy.budget.max_parallelism) == ("main", 4)
    assert not agents["idle"].policy.agents
    assert agents["a"].policy is None


def test_what_we_cannot_honour_is_lacked_by_just_the_agents_that_need_it(folder):
    sandbox = "system_tools:\n  dynamic_sessions_code_interpreter"
    folder.write("agents.config.yaml", f"{sandbox}: {{endpoint: $POOL}}")
    folder.write(
        "tools/pay.py",
        """
        from fanfold import tool
        @tool(approval_mode="always_require")
        def pay(): ...
        """,
    )
    folder.agent("main", "workflows: {enabled: true, subagents: [{agent: a}, {agent: b}]}")
    folder.agent("a").agent("b", "tools: {exclude: [pay]}").agent("out", f"{sandbox}: false")
    folder.agent("unset", f"model: $MODEL\n{sandbox}: false")
    lacks = {slug: [p.path for p in a.lacks] for slug, a in folder.load().agents.items()}
    assert lacks == {
        "main": ["agents.config.yaml:2: system_tools.dynamic_sessions_code_interpreter"],
        "a": ["a.agent.md:2: tools"],
        "b": [],
        "out": [],
        "unset": ["unset.agent.md:4: model"],
    }
    assert not folder.main(POOL="").lacks


def test_substitution_is_one_pass_with_escapes_and_spares_code_fences(folder):
    body = "$A %A% $$A %%A%% ${A} $UNSET $LOOP\n```\n$A\n```\n$A"
    folder.agent("main", "timeout: $T\ntools: $OFF", body)
    folder.agent("raw", "substitute_variables: false", "$A")
    agents = folder.load(A="x", LOOP="$A %A% $$A", T="12", OFF="false").agents
    assert agents["main"].instructions == "x x $A %A% ${A} $UNSET $A %A% $$A\n```\n$A\n```\nx"
    assert agents["main"].timeout == 12
    assert agents["raw"].instructions == "$A"


@pytest.mark.parametrize(
    ("keys", "body", "place"),
    [
        ("", "One\n\nUse $OPENAI_API_KEY", "8"),
        ("", "Use %FANFOLD_KEY%", "6"),
        ("", "Use $ALIAS", "6"),
        ("response_example: $OPENAI_API_KEY", "", "4: response_example"),
        ("subagents: [{agent: $ALIAS}]", "", "4: subagents[0].agent"),
    ],
)
def test_a_key_that_a_model_would_see_stops_the_start(folder, keys, body, place):
    with pytest.raises(Invalid) as refusal:
        folder.agent("main", keys, body).load(OPENAI_API_KEY=KEY, ALIAS=f"Bearer {KEY}")
    first = refusal.value.problems[0]
    assert (first.code, first.path) == ("key_exposed", f"main.agent.md:{place}")
    assert KEY not in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("GITHUB_TOKEN", KEY),
        ("db_password", KEY),
        ("TEMPORAL_API_KEY", KEY),
        ("FANFOLD_STORE", f"postgresql://me:{KEY}@db/fanfold"),
        ("REPORTS", f"Server=db;Password={KEY}"),
    ],
)
@pytest.mark.parametrize(("keys", "body"), [("", "Ask for ${}."), ("response_example: ${}", "")])
def test_a_secret_of_the_users_own_is_kept_from_models_too(folder, name, value, keys, body):
    with pytest.raises(Invalid, match="looks like a secret") as refusal:
        folder.agent("main", keys.format(name), body.format(name)).load(**{name: value})
    assert KEY not in str(refusal.value)


def test_values_that_only_resemble_secrets_and_secrets_that_no_model_reads_are_filled_in(folder):
    env = {"PROJECT_KEY": "OPS", "MAX_TOKENS": "9", "HOME_PAGE": "https://a.test:8/me@x"}
    folder.write("agents.config.yaml", "models: {m: {base_url: 'https://a.test/$GATE_TOKEN'}}")
    folder.agent("main", "model: m", "$PROJECT_KEY $MAX_TOKENS $HOME_PAGE $UNSET_TOKEN")
    main = folder.load(GATE_TOKEN=KEY, **env).agents["main"]
    assert main.instructions == f"{' '.join(env.values())} $UNSET_TOKEN"
    assert main.model.base_url == f"https://a.test/{KEY}"


def test_the_real_environment_beats_dotenv_which_beats_local_settings(folder):
    settings = '{"Values": {"A": "s", "B": "s", "C": "s", "N": 5, "U": "http://x", /* note */}}'
    folder.write("local.settings.json", settings)
    folder.write(".env", b"\xef\xbb\xbfA=dot\r\nexport B='dot'\r\n# note\r\nD=${A}-${C}\r\n")
    expected = {"A": "real", "B": "dot", "C": "s", "D": "real-s", "N": "5", "U": "http://x"}
    assert folder.load(A="real").env == expected
    assert folder.write(".env", "A=1\n\nB='open\n").problems() == {".env:3": "write NAME=value"}


def test_tools_see_the_folders_settings_and_the_next_app_does_not_inherit_them(new_folder):
    first, second = new_folder(), new_folder()
    first.write(".env", "TEAM=one\nONLY_FIRST=1")
    first.write("tools/team.py", "import os\nTEAM = os.environ['TEAM']\ndef team(): return TEAM")
    second.write(".env", "TEAM=two")
    with patch.dict(os.environ):
        assert load(first.root).agents["main"].tools[0].handler.function() == "one"
        env = load(second.root).env
    assert (env["TEAM"], "ONLY_FIRST" in env) == ("two", False)


def test_a_folder_written_for_the_azure_runtime_is_told_what_differs(folder):
    assert folder.load().notices == ()
    folder.write("function_app.py", "from azure_functions_agents import create_function_app")
    folder.agent("main", body="Call fhs_start_workflow.")
    catalog = folder.load()
    assert {"web_request_off", "broken_files_stop"} <= {notice.code for notice in catalog.notices}
    assert "which is start_workflow here" in folder.notices()["main.agent.md"]


def test_loading_imports_no_model_library(folder):
    folder.write("tools/a.py", "from fanfold import tool\n@tool\ndef a(): ...")
    script = (
        "import sys; from fanfold.specialists.folder.loading import load; load(sys.argv[1], {});"
        "print({'openai', 'agent_framework', 'jsonschema'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, folder.root]).strip() == b"set()"


def test_an_agents_settings_are_laid_over_the_apps_one_by_one(folder):
    folder.write("agents.config.yaml", "agent_configuration: {temperature: 0, top_p: 0.5, seed: 1}")
    folder.agent("main", "agent_configuration: {top_p: null, seed: 2, options: {stop: null}}")
    assert folder.main().configuration == Configuration(
        temperature=0, seed=2, options={"stop": None}
    )


@pytest.mark.parametrize(
    ("keys", "place", "words"),
    [
        ("models: {m: {provider: claude}}", "models.m.provider", "'anthropic'"),
        ("models: {m: {base_url: 'localhost:80'}}", "models.m.base_url", "https://"),
        ("models: {m: {api_key_env: sk-pasted}}", "models.m.api_key_env", "not the key"),
        ("models: {m: {provider: gemini, api: chat}}", "models.m", "gemini has only one"),
        ("agent_configuration: {temperature: 3}", "agent_configuration.temperature", "2"),
        ("agent_configuration: {options: {tools: []}}", "agent_configuration.options", "'tools'"),
    ],
)
def test_a_mistake_about_a_model_is_named_with_its_place(folder, keys, place, words):
    [(path, message)] = folder.write("agents.config.yaml", keys).problems().items()
    assert path == f"agents.config.yaml:1: {place}"
    assert words in message
    assert "sk-pasted" not in message


def test_the_key_that_an_entry_names_cannot_be_put_in_instructions(folder):
    folder.write("agents.config.yaml", "models: {m: {api_key_env: OWN_KEY}}")
    [message] = folder.agent("main", body="Use $OWN_KEY.").problems(OWN_KEY="k" * 20).values()
    assert "OWN_KEY is a key" in message
