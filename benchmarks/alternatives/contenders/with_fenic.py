# /// script
# # fenic imports httpx and tqdm, but counts on an older `openai` to install them.
# dependencies = ["fenic==0.13.0", "openai==3.77.0", "httpx==0.28.1", "tqdm==4.70.2"]
# ///
"""fenic, with its cache of replies turned on. It has no setting for the calls in flight."""

import os

import fenic as fc
from fenic.api.session.config import LLMResponseCacheConfig
from job import (
    MAP,
    MODEL,
    REDUCE,
    TOOLS,
    UNLIMITED,
    Refund,
    Total,
    read,
    tickets_with_orders,
    write,
)

model = fc.OpenAILanguageModel(
    model_name=MODEL, rpm=UNLIMITED, tpm=UNLIMITED, base_url=os.environ["OPENAI_BASE_URL"]
)
semantic = fc.SemanticConfig(
    language_models={"model": model}, llm_response_cache=LLMResponseCacheConfig()
)
session = fc.Session.get_or_create(fc.SessionConfig(app_name="refunds", semantic=semantic))

prompt = MAP.format(id="{{ id }}", text="{{ text }}")
review = fc.semantic.map(prompt, response_format=Refund, id=fc.col("id"), text=fc.col("text"))
tickets = session.create_dataframe(tickets_with_orders() if TOOLS else read("tickets.json"))
refunds = tickets.select("id", review.alias("refund")).cache()
as_json = fc.col("refund").cast(fc.JsonType).cast(fc.StringType)
# A reduce takes no schema, so its reply is checked afterwards.
(total,) = refunds.agg(fc.semantic.reduce(REDUCE, as_json).alias("reply")).to_pylist()
write(refunds.unnest("refund").to_pylist(), Total.model_validate_json(total["reply"]).cents)
session.stop()
