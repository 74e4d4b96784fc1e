"""Anthropic's Messages API."""

from typing import Any, cast

import httpx2
from agent_framework import ChatResponse
from agent_framework_anthropic import RawAnthropicClient
from anthropic import AsyncAnthropic

from fanfold.specialists.models.exchange import (
    HOUR_WRITES,
    NO_KEY,
    Client,
    Exchange,
    in_two,
    present,
)
from fanfold.specialists.models.formats import ANTHROPIC
from fanfold.specialists.models.request import Marks, Payload, Reply


class Messages(Exchange):
    dialect = ANTHROPIC
    _thinking_tokens: int | None = None
    _hour_writes = 0

    @staticmethod
    def client(model: str, url: str, http: httpx2.AsyncClient) -> Client:
        # Under its default timeout, the SDK refuses a large cap unless the reply is streamed.
        sdk = AsyncAnthropic(
            api_key=NO_KEY, base_url=url, http_client=http, max_retries=0, timeout=None
        )
        return RawAnthropicClient(model=model, anthropic_client=sdk)

    def options(self) -> dict[str, Any]:
        request, settings = self.request, self.request.configuration
        body = present(temperature=settings.temperature, top_p=settings.top_p) | {
            **settings.options
        }
        output = present(effort=settings.reasoning_effort) | body.pop("output_config", {})
        options = present(
            max_tokens=settings.max_output_tokens or self.endpoint.default_cap,
            output_config=output or None,
            extra_body=body or None,
        )
        if request.tools and not request.may_call:
            # Earlier calls and their signed thinking belong with the tools that were on offer.
            options |= {"tools": list(request.tools), "tool_choice": "none"}
        return options

    def format(self, written: Payload) -> Payload | None:
        # The framework would close an open schema, and the model could not use its open part.
        format = super().format(written)
        return format if format and format["json_schema"]["strict"] else None

    def mark(self, body: Payload, marks: Marks) -> None:
        mark = {"cache_control": {"type": "ephemeral"}}
        if marks.shared and self.shared_words:
            blocks = body["messages"][0]["content"]
            blocks[:1] = in_two(blocks[0]["text"], self.shared_words, "text", mark)
        elif marks.shared and (told := body.get("system")):
            body["system"] = in_two(told, told, "text", mark)
        if marks.end:
            body |= mark

    async def send(self, client: Client) -> Reply:
        # The API refuses an empty text block, which the framework would make of an empty result.
        for message in self.request.messages:
            for content in message.contents:
                if content.type == "function_result" and not content.result:
                    content.items = None
        return await super().send(client)

    def normalize_response(self, payload: Payload) -> Payload:
        self.finish = payload.get("delta", payload).get("stop_reason") or self.finish
        usage = payload.get("message", payload).get("usage") or {}
        self.tier = (
            "fast" if usage.get("speed") == "fast" else usage.get("service_tier") or self.tier
        )
        writes = usage.get("cache_creation") or {}
        self._hour_writes = writes.get("ephemeral_1h_input_tokens") or self._hour_writes
        details = usage.get("output_tokens_details") or {}
        self._thinking_tokens = details.get("thinking_tokens", self._thinking_tokens)
        if "content" in payload and self.finish != "tool_use":
            # The framework would raise at a call that was cut off, and the usage would be lost.
            payload["content"] = [each for each in payload["content"] if each["type"] != "tool_use"]
        return payload

    def restore_dropped_fields(self, response: ChatResponse[Any]) -> None:
        if response.usage_details:
            response.usage_details["reasoning_output_token_count"] = self._thinking_tokens
            cast(Payload, response.usage_details)[HOUR_WRITES] = self._hour_writes
