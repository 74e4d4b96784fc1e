"""A provider on loopback, and the replies of each API in its documented format.

Each API has the same two replies. `calls` thinks, signs its thinking and calls `double` twice.
`says` thinks and answers. Both read 100 tokens (60 cached) and write 30 (20 of thinking).
"""

# ruff: noqa: RUF012

import json

from aiohttp import web
from aiohttp.test_utils import RawTestServer

DOUBLE = '''
def double(number: int, note: str = "") -> int:
    """Double a number."""
    return number * 2
'''
SIGNATURE = "c2lnbmVk"


class Provider(RawTestServer):
    """A reply is a JSON body, `(status, body)`, a list of events, or a function of the request."""

    def __init__(self):
        super().__init__(self._answer)
        self.replies, self.requests, self.bodies = [], [], []

    @property
    def url(self):
        return str(self.make_url(""))

    async def _answer(self, request):
        self.requests.append(request)
        self.bodies.append(await request.json())
        reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        if callable(reply):
            return reply(request)
        if isinstance(reply, list):
            return web.Response(text="".join(map(_event, reply)), content_type="text/event-stream")
        status, body = reply if isinstance(reply, tuple) else (200, reply)
        return web.json_response(body, status=status, headers={"x-request-id": "req_7"})


def _event(event):
    if isinstance(event, str):
        return event
    name = f"event: {event['type']}\r\n" if "type" in event else ": ping\r\n\r\n"
    return f"{name}data: {json.dumps(event)}\r\n\r\n"


def halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


class Chat:
    entry = {"api": "chat", "api_key_env": "OWN_KEY"}
    base, path, key_header = "/v1", "/v1/chat/completions", "authorization"
    cut, filtered = "length", "content_filter"
    # As on Gemini, the thinking is counted in the total alone.
    usage = {
        "prompt_tokens": 100,
        "completion_tokens": 10,
        "total_tokens": 130,
        "prompt_tokens_details": {"cached_tokens": 60},
    }

    @classmethod
    def reply(cls, message, finish="stop"):
        choice = {"message": {"role": "assistant", **message}, "finish_reason": finish}
        return {"choices": [choice], "usage": cls.usage}

    @classmethod
    def stream(cls, deltas, finish="stop"):
        chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
        last = {"choices": [{"index": 0, "delta": None, "finish_reason": finish}]}
        return [*chunks, last, {"choices": [], "usage": cls.usage}, "data: [DONE]\n\n"]

    @staticmethod
    def called():
        calls = [
            {
                "id": f"c{n}",
                "type": "function",
                "function": {"name": "double", "arguments": f'{{"number": {n}}}'},
            }
            for n in (1, 2)
        ]
        calls[0]["extra_content"] = {"google": {"thought_signature": SIGNATURE}}
        block = {"type": "reasoning.text", "index": 0, "text": "Hmm.", "signature": SIGNATURE}
        thinking = {"reasoning_content": "Hmm.", "reasoning_details": [block]}
        return {"role": "assistant", "content": None, **thinking, "tool_calls": calls}

    @classmethod
    def calls(cls, stream, finish="tool_calls"):
        if not stream:
            return cls.reply(cls.called() | {"annotations": []}, finish)
        block = {"type": "reasoning.text", "index": 0}
        deltas = [
            {"reasoning_content": half, "reasoning_details": [block | {"text": half}]}
            for half in halves("Hmm.")
        ]
        deltas.append({"reasoning_details": [block | {"signature": SIGNATURE}]})
        for call in cls.called()["tool_calls"]:
            first, rest = halves(call["function"]["arguments"])
            opening = call | {"index": 0, "function": {"name": "double", "arguments": first}}
            closing = {"index": 0, "function": {"arguments": rest}}
            deltas += [{"tool_calls": [opening]}, {"tool_calls": [closing]}]
        return cls.stream(deltas, finish)

    @classmethod
    def says(cls, text, stream, finish="stop"):
        if stream:
            deltas = [{"reasoning_content": "Hmm."}, *({"content": half} for half in halves(text))]
            return cls.stream(deltas, finish)
        return cls.reply({"content": text, "reasoning_content": "Hmm."}, finish)

    @classmethod
    def check_sent_back(cls, body):
        assert body["messages"][2:] == [
            cls.called(),
            {"role": "tool", "tool_call_id": "c1", "content": "2"},
            {"role": "tool", "tool_call_id": "c2", "content": "4"},
        ]


class Responses:
    entry = {"api": "responses", "api_key_env": "OWN_KEY"}
    base, path, key_header = "/v1", "/v1/responses", "authorization"
    cut, filtered = "max_output_tokens", "content_filter"

    @staticmethod
    def message(phase, text):
        content = [{"type": "output_text", "text": text, "annotations": []}]
        item = {"type": "message", "id": f"msg_{phase}", "role": "assistant", "status": "completed"}
        return item | {"phase": phase, "content": content}

    @classmethod
    def preamble(cls):
        thought = {"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": SIGNATURE}
        return [thought, cls.message("commentary", "Looking.")]

    @classmethod
    def called(cls):
        call = {"type": "function_call", "name": "double"}
        return cls.preamble() + [
            call | {"id": f"fc_{n}", "call_id": f"c{n}", "arguments": f'{{"number": {n}}}'}
            for n in (1, 2)
        ]

    @staticmethod
    def reply(output, stream, finish=None):
        usage = {
            "input_tokens": 100,
            "output_tokens": 30,
            "total_tokens": 130,
            "input_tokens_details": {"cached_tokens": 60},
            "output_tokens_details": {"reasoning_tokens": 20},
        }
        status = "incomplete" if finish else "completed"
        whole = {"status": status, "error": None, "output": output, "usage": usage}
        whole["incomplete_details"] = finish and {"reason": finish}
        if not stream:
            return whole
        events = [{"type": "response.created", "response": {"status": "in_progress"}}]
        for item in output:
            events.append({"type": "response.output_item.added", "item": item})
            delta = {"type": "response.output_text.delta", "item_id": item["id"]}
            for part in item.get("content", ()):
                events += [delta | {"delta": half} for half in halves(part["text"])]
        return [*events, {"type": f"response.{status}", "response": whole}]

    @classmethod
    def calls(cls, stream, finish=None):
        return cls.reply(cls.called(), stream, finish)

    @classmethod
    def says(cls, text, stream, finish=None):
        return cls.reply([*cls.preamble(), cls.message("final_answer", text)], stream, finish)

    @classmethod
    def check_sent_back(cls, body):
        assert body["input"][1:] == [
            *cls.called(),
            {"type": "function_call_output", "call_id": "c1", "output": "2"},
            {"type": "function_call_output", "call_id": "c2", "output": "4"},
        ]
        assert (body["store"], body["include"]) == (False, ["reasoning.encrypted_content"])
        assert "previous_response_id" not in body


class Anthropic:
    entry = {"provider": "anthropic", "api_key_env": "OWN_KEY"}
    base, path, key_header = "", "/v1/messages", "x-api-key"
    cut, filtered = "max_tokens", "refusal"
    thought = {"type": "thinking", "thinking": "Hmm.", "signature": SIGNATURE}

    @classmethod
    def called(cls):
        call = {"type": "tool_use", "name": "double"}
        return [cls.thought, *(call | {"id": f"c{n}", "input": {"number": n}} for n in (1, 2))]

    @classmethod
    def reply(cls, content, stream, finish):
        read = {
            "input_tokens": 30,
            "cache_creation_input_tokens": 10,
            "cache_read_input_tokens": 60,
        }
        wrote = {"output_tokens": 30, "output_tokens_details": {"thinking_tokens": 20}}
        message = {"id": "msg", "type": "message", "role": "assistant", "model": "m"}
        if not stream:
            return message | {"content": content, "stop_reason": finish, "usage": read | wrote}
        message |= {"content": [], "stop_reason": None, "usage": read | {"output_tokens": 1}}
        events = [{"type": "message_start", "message": message}, {"type": "ping"}]
        for index, block in enumerate(content):
            empty, deltas = cls._deltas(block)
            at = {"index": index}
            events.append({"type": "content_block_start", **at, "content_block": block | empty})
            events += [{"type": "content_block_delta", **at, "delta": each} for each in deltas]
            events.append({"type": "content_block_stop", **at})
        last = {"type": "message_delta", "delta": {"stop_reason": finish}, "usage": wrote}
        return [*events, last, {"type": "message_stop"}]

    @staticmethod
    def _deltas(block):
        if block["type"] == "tool_use":
            parts = halves(json.dumps(block["input"]))
            return {"input": {}}, [{"type": "input_json_delta", "partial_json": p} for p in parts]
        kind = block["type"]
        deltas = [{"type": f"{kind}_delta", kind: half} for half in halves(block[kind])]
        if kind == "text":
            return {kind: ""}, deltas
        signed = {"type": "signature_delta", "signature": block["signature"]}
        return {kind: "", "signature": ""}, [*deltas, signed]

    @classmethod
    def calls(cls, stream, finish="tool_use"):
        return cls.reply(cls.called(), stream, finish)

    @classmethod
    def says(cls, text, stream, finish="end_turn"):
        return cls.reply([cls.thought, {"type": "text", "text": text}], stream, finish)

    @classmethod
    def check_sent_back(cls, body):
        _, called, results = body["messages"]
        assert called == {"role": "assistant", "content": cls.called()}
        texts = {each["tool_use_id"]: each["content"][0]["text"] for each in results["content"]}
        assert texts == {"c1": "2", "c2": "4"}


class Gemini:
    entry = {"provider": "gemini", "api_key_env": "OWN_KEY"}
    base, path, key_header = "/v1beta", "/v1beta/models/m:generateContent", "x-goog-api-key"
    cut, filtered = "MAX_TOKENS", "SAFETY"

    @staticmethod
    def called():
        parts = [
            {"functionCall": {"id": f"c{n}", "name": "double", "args": {"number": n}}}
            for n in (1, 2)
        ]
        parts[0]["thoughtSignature"] = SIGNATURE
        return parts

    @staticmethod
    def reply(parts, stream, finish):
        def chunk(parts, **more):
            return {"candidates": [{"content": {"role": "model", "parts": parts}, **more}]}

        usage = {
            "promptTokenCount": 100,
            "cachedContentTokenCount": 60,
            "candidatesTokenCount": 10,
            "thoughtsTokenCount": 20,
            "totalTokenCount": 130,
        }
        parts = [{"text": "Hmm.", "thought": True}, *parts]
        last = chunk(parts[-1:] if stream else parts, finishReason=finish) | {
            "usageMetadata": usage
        }
        return [*(chunk([part]) for part in parts[:-1]), last] if stream else last

    @classmethod
    def calls(cls, stream, finish="STOP"):
        return cls.reply(cls.called(), stream, finish)

    @classmethod
    def says(cls, text, stream, finish="STOP"):
        return cls.reply([{"text": half} for half in halves(text)], stream, finish)

    @classmethod
    def check_sent_back(cls, body):
        _, called, results = body["contents"]
        assert called == {"role": "model", "parts": cls.called()}
        responses = [part["functionResponse"]["response"] for part in results["parts"]]
        assert responses == [{"result": "2"}, {"result": "4"}]


APIS = (Chat, Responses, Anthropic, Gemini)
