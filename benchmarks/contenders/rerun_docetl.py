# /// script
# dependencies = ["docetl==0.3.0", "litellm==1.115.1"]
# ///
"""DocETL through the Python interface that it recommends, with its default cache on disk."""

import json
import os
import sys
from pathlib import Path

# Both libraries read these as they are imported. LiteLLM would otherwise download its price list.
os.environ |= {
    "DOCETL_HOME_DIR": str(Path.cwd()),
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
}

import docetl

# This points tiktoken at the vocabularies that come with LiteLLM, so that it downloads none.
import litellm.litellm_core_utils.default_encoding  # noqa: F401

ITEMS = """[
{% for each in inputs %}{"cents": {{ each.cents }}, "finding": {{ each.finding | tojson }}}\
{{ "," if not loop.last }}
{% endfor %}]"""
"""The map's answers, written as Fanfold writes `${items}`."""


def output(**schema):
    return {"schema": schema, "mode": "structured_output"}


job = json.load(sys.stdin)
docetl.default_model = f"openai/{job['model']}"
(result,) = (
    docetl.read_json("rows.json")
    .map(prompt=job["map"] + "{{ input.text }}", output=output(finding="str", cents="int"))
    .reduce(reduce_key="_all", prompt=job["reduce"] + ITEMS, output=output(cents="int"))
    .collect(max_threads=job["in_flight"])
)
print(json.dumps(result["cents"]))
