"""A stand-in for a model, for trying the app without a key. It only looks for keywords."""

import json
import re
import sys
import threading
from contextlib import suppress

from fanfold.testing import Call, Request, ScriptedModel

TOPICS = {
    "billing": "charged|invoice|refund",
    "access": "sign in|password",
    "idea": "could|would like",
}


def script(request: Request) -> object:
    if "get_customer" in request.tools:
        return sort(request)
    if request.instructions.startswith("Label"):
        return {"topic": topic_of(request.prompt)}
    if "start_workflow" in request.tools or "\n]" not in request.prompt:
        return "I am a stand-in, and know only the tutorial's plans. Use a real model for this."
    items = json.loads(request.prompt[request.prompt.index("[") : request.prompt.index("\n]") + 2])
    return "\n".join(f"- {item}" for item in items)


def topic_of(text: str) -> str:
    return next((name for name, words in TOPICS.items() if re.search(words, text, re.I)), "bug")


def sort(request: Request) -> object:
    customer, _, text = request.prompt.removeprefix("From ").partition(": ")
    if not request.tool_results:
        return Call("get_customer", name=customer)
    topic = topic_of(text)
    urgency = "today" if topic == "access" and "business" in request.tool_results[0] else "later"
    if re.search("charged|refund|lost", text):
        urgency = "now"
    return {"topic": topic, "urgency": urgency, "problem": text}


if __name__ == "__main__":
    port = int(sys.argv[1]) if sys.argv[1:] else 8765
    with ScriptedModel(script, port=port, record=False) as model, suppress(KeyboardInterrupt):
        print(f"The stand-in is at {model.url}. Ctrl-C stops it.", flush=True)
        threading.Event().wait()
