"""DocETL with its packing. It has no setting for a tier or a cache, but passes any on to LiteLLM.

The argument `flex` asks for that tier in this way, and `marked` marks the system prompt.
"""

import sys

import docetl
from job import EXPLICIT, MEANINGS, MODEL, ONE_LINE, PACK, prompt, read, write

EACH = "{% for each in inputs %}{{ each.text }}\n{% endfor %}"
MARK = {"cache_control_injection_points": [{"location": "message", "role": "system"}]}

# A pack's schema is split at every comma, so it cannot hold an enum. The prompt must therefore name
# the labels, and a rule checks each answer.
told = f"{ONE_LINE} {','.join(MEANINGS)}" if prompt() == ONE_LINE else prompt()
docetl.default_model = f"openai/{MODEL}"
# This is the only way into the system prompt, and a mark can only follow a whole message.
docetl.system_prompt = {"persona": "clerk", "dataset_description": told}


def label(rows):
    settings = EXPLICIT | (MARK if "marked" in sys.argv else {})
    settings |= {"service_tier": "flex"} if "flex" in sys.argv else {}
    mapped = docetl.from_list(rows).map(
        prompt="{{ input.text }}",
        batch_prompt=EACH,
        max_batch_size=PACK,
        output={"schema": {"label": "str"}},
        validate=[lambda answer: answer["label"] in MEANINGS],
        litellm_completion_kwargs=settings,
        # From its cache, a row whose text came before would get the earlier row's id.
        bypass_cache=True,
    )
    return mapped.collect()


rows = read()
# The first pack goes alone, so that only one request pays to fill the provider's cache.
write(label(rows[:PACK]) + label(rows[PACK:]))
