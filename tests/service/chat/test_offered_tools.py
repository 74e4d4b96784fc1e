"""A provider refuses the whole request if one tool's schema breaks its rules."""

import pytest

from fanfold import App
from fanfold.service.chat.coordinator import Coordinator
from tests.offered import broken_rules
from tests.support import write_app

FILES = {
    "skills/tone/SKILL.md": "---\nname: tone\ndescription: How to write.\n---\nBe brief.\n",
    "skills/tone/scripts/count.py": "print(1)\n",
    "tools/shapes.py": '''
        from pydantic import BaseModel
        from fanfold import tool, workflow_tool

        class Shape(BaseModel):
            corner: tuple[float, float]
            size: tuple[int, int] | None = None
            parts: list["Shape"] = []

        @workflow_tool
        def draw(args: Shape):
            """Draw a shape."""

        @tool
        def measure(args: Shape):
            """Measure a shape."""
    ''',
}
KEYS = """
subagents: [{agent: analyst}]
system_tools: {web_request: true}
"""


@pytest.fixture
async def tools(tmp_path, model):
    """As the coordinator's model receives them."""
    async with App(write_app(tmp_path, FILES, keys=KEYS), env=model.env) as app:
        await Coordinator(app).chat("main", "s", "Hello.")
    sent = [each["function"] for each in model.requests[0].body["tools"]]
    return {each["name"]: (each["description"], each["parameters"]) for each in sent}


async def test_fanfolds_own_tools_follow_the_providers_rules(tools):
    own = tools.keys() - {"measure"}
    assert own >= {
        *("start_workflow", "get_workflow_status", "list_workflows", "cancel_workflow"),
        *("terminate_workflow", "resume_workflow", "delegate_analyst", "web_request"),
        *("load_skill", "read_skill_resource", "run_skill_script"),
    }
    assert "corner" in str(tools["start_workflow"])
    for name in own:
        assert broken_rules(name, *tools[name]) == [], name


async def test_an_apps_tool_that_takes_a_tuple_follows_them_too(tools):
    assert broken_rules("measure", *tools["measure"]) == []
