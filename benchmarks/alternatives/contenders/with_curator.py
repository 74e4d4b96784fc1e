# /// script
# dependencies = ["bespokelabs-curator==0.1.31"]
# [tool.uv]
# # Curator pins pandas 2.2.2, which has no wheel for Python 3.13.
# override-dependencies = ["pandas==2.2.3"]
# ///
"""Bespoke Curator, with its default cache on disk. It has no reduce, so that is a one-row map."""

from bespokelabs import curator
from job import (
    IN_FLIGHT,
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

LIMITS = {
    "max_concurrent_requests": IN_FLIGHT,
    "max_requests_per_minute": UNLIMITED,
    "max_tokens_per_minute": UNLIMITED,
    "max_retries": UNLIMITED,
}


class Review(curator.LLM):
    response_format = Refund

    def prompt(self, input):
        return MAP.format(**input)

    def parse(self, input, response):
        return {"id": input["id"], "cents": response.cents, "json": response.model_dump_json()}


class AddUp(curator.LLM):
    response_format = Total

    def prompt(self, input):
        return REDUCE + input["refunds"]


tickets = tickets_with_orders() if TOOLS else read("tickets.json")
refunds = Review(MODEL, backend="openai", backend_params=LIMITS)(tickets).dataset
add_up = AddUp(MODEL, backend="openai", backend_params=LIMITS)
(total,) = add_up([{"refunds": "\n".join(refunds["json"])}]).dataset
write(refunds, total["cents"])
