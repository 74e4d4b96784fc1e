"""Google's Gemini API."""

from typing import Any

import httpx2
from agent_framework_gemini import RawGeminiChatClient
from google import genai

from fanfold.specialists.models.exchange import NO_KEY, Client, Exchange, present
from fanfold.specialists.models.request import Payload


class GenerateContent(Exchange):
    @staticmethod
    def client(model: str, url: str, http: httpx2.AsyncClient) -> Client:
        root = url.removesuffix("/v1beta")
        version = None if root == url else "v1beta"
        options = genai.types.HttpOptions(
            base_url=root, api_version=version, httpx_async_client=http
        )
        sdk = genai.Client(vertexai=False, api_key=NO_KEY, http_options=options)
        return RawGeminiChatClient(model=model, client=sdk)

    def options(self) -> dict[str, Any]:
        settings = self.request.configuration
        # A project's default may be to keep every prompt and reply.
        body = ({"store": False} if self.uses("store") else {}) | dict(settings.options)
        if self.request.economy == "flex":
            body["serviceTier"] = "flex"
        return present(
            max_tokens=settings.max_output_tokens,
            temperature=settings.temperature,
            top_p=settings.top_p,
            seed=settings.seed,
            thinking_config=present(thinking_level=settings.reasoning_effort),
            http_options={"extra_body": body} if body else None,
            automatic_function_calling={"disable": True},
            automatic_continuation=False,  # Each resend is billed, and no budget would see it.
        )

    def normalize_response(self, payload: Payload) -> Payload:
        self.identify(payload.get("responseId"))
        self.tier = (payload.get("usageMetadata") or {}).get("serviceTier") or self.tier
        self.finish = (payload.get("candidates") or [{}])[0].get("finishReason") or self.finish
        if (payload.get("promptFeedback") or {}).get("blockReason"):
            self.finish = "content_filter"
        return payload
