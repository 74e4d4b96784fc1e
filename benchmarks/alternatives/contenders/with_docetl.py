# /// script
# dependencies = ["docetl==0.3.0", "litellm==1.115.1", "openai-agents==0.30.0"]
# ///
"""DocETL through the Python interface that it recommends, with its default cache on disk.

An agent's answers are cached only on request, which the argument `cached` makes.
"""

import sys

import docetl
from job import IN_FLIGHT, MAP, MODEL, REDUCE, TOOLS, look_up, write

ITEMS = """{% for each in inputs %}\
{"finding":{{ each.finding | tojson }},"cents":{{ each.cents }}}
{% endfor %}"""


def output(**schema):
    return {"schema": schema, "mode": "structured_output"}


how = {"output": output(finding="str", cents="int")}
if TOOLS:
    del how["output"]["mode"]  # An agent takes none.
    how["agent"] = docetl.Agent(tools=[docetl.tool(look_up)], cache="cached" in sys.argv)

docetl.default_model = f"openai/{MODEL}"
refunds = (
    docetl.read_json("tickets.json")
    .map(prompt=MAP.format(id="{{ input.id }}", text="{{ input.text }}"), **how)
    .collect(max_threads=IN_FLIGHT)
)
(total,) = (
    docetl.from_list(refunds)
    .reduce(reduce_key="_all", prompt=REDUCE + ITEMS, output=output(cents="int"))
    .collect()
)
write(refunds, total["cents"])
