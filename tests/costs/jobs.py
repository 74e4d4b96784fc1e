"""A labelling job whose every answer can be checked."""

import re

import pytest

from tests.support import ask, plan

MODELS = {"azure_openai": "gpt-6-luna", "openai": "gpt-6-luna", "anthropic": "claude-sonnet-5-6"}
RUBRIC = "Apply this rubric. " * 320
LABEL = {
    "type": "object",
    "properties": {"n": {"type": "integer"}},
    "required": ["n"],
    "additionalProperties": False,
}
MAP = ask("label", "Row <${item}>", for_each="${input}", execution={"continue_on_error": True})
JOB = plan(MAP)

on_each_api = pytest.mark.parametrize("provider", MODELS)


def label(request):
    return {"n": int(re.findall(r"<(\d+)>", request.prompt)[-1])}


def labels(status, task="label"):
    entries = status["output"]["results"][task]
    return [each["result"].get("data", {}).get("n") for each in entries]


def agrees_with_the_bill(status, vendor):
    return status["usage"]["cost"] == pytest.approx(vendor.bill.dollars, rel=1e-6)
