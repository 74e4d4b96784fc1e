"""Anthropic's Messages API."""

from typing import Any

import httpx2
from agent_framework import ChatResponse
from agent_framework_anthropic import RawAnthropicClient
from anthropic import AsyncAnthropic

from fanfold.specialists.models.exchange import NO_KEY, Client, Exchange, present
from fanfold.specialists.models.request import Payload, Reply


class Messages(Exchange):
    _thinking_tokens: int | None = None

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

    def takes(self, format: dict[str, Any]) -> bool:
        # The framework would close an open schema, and the model could not use its open part.
        return bool(format["json_schema"]["strict"])

    async def send(self, client: Client) -> Reply:
        # The API refuses an empty text block, which the framework would make of an empty result.
        for message in self.request.messages:
            for content in message.contents:
                if content.type == "function_result" and not content.result:
                    content.items = None
        return await super().send(client)

    def normalize_response(self, payload: Payload) -> Payload:
        self.finish = payload.get("delta", payload).get("stop_reason") or self.finish
        details = (payload.get("usage") or {}).get("output_tokens_details") or {}
        self._thinking_tokens = details.get("thinking_tokens", self._thinking_tokens)
        if "content" in payload and self.finish != "tool_use":
            # The framework would raise at a call that was cut off, and the usage would be lost.
            payload["content"] = [each for each in payload["content"] if each["type"] != "tool_use"]
        return payload

    def restore_dropped_fields(self, response: ChatResponse[Any]) -> None:
        if response.usage_details:
            response.usage_details["reasoning_output_token_count"] = self._thinking_tokens
