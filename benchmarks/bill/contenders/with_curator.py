"""Curator through the Batch API, with the prompt first and marked for the cache.

It has no packing of its own.
"""

from bespokelabs import curator
from job import EXPLICIT, MODEL, Intent, marked, prompt, read, write

SYSTEM = marked(prompt())


class Label(curator.LLM):
    response_format = Intent

    def prompt(self, input):
        return [SYSTEM, {"role": "user", "content": input["text"]}]

    def parse(self, input, response):
        return {"id": input["id"], "label": response.label}


how = {"generation_params": EXPLICIT, "backend_params": {"batch_check_interval": 1}}
write(Label(MODEL, backend="openai", batch=True, **how)(read()).dataset)
