"""Every key is planted, and a provider and a tool quote them all in their errors."""

import logging
from urllib.parse import quote

from fanfold.testing import Call, Error
from tests.scripts import CONTINUE
from tests.service.http.conftest import ADMIN_KEY, KEY, KEYS
from tests.support import ask, call, plan

PROVIDER, ACCOUNT, SIGNATURE = "sk-planted-provider", "cGxhbnRlZC1hY2NvdW50+/==", "planted+sig="
STORAGE = f"AccountName=planted;AccountKey={ACCOUNT};BlobEndpoint=http://127.0.0.1:9/planted"
SIGNED = f"BlobEndpoint=http://127.0.0.1:9/a;SharedAccessSignature=sv=1&sig={quote(SIGNATURE)}"
ENV = KEYS | {"OPENAI_API_KEY": PROVIDER, "AzureWebJobsStorage": STORAGE, "Reports": SIGNED}
SECRETS = [PROVIDER, KEY, ADMIN_KEY, ACCOUNT, quote(SIGNATURE)]
QUOTED = " ".join([STORAGE, SIGNED, *SECRETS])

TOOL = f"""
import logging, structlog
from fanfold import WorkflowTerminalError, tool, workflow_tool

@tool
@workflow_tool
def blurt(args):
    "Fail loudly."
    text = {QUOTED!r}
    logging.getLogger("theirs").warning("about to use %s", text)
    structlog.get_logger().warning("using", settings=[text])
    raise WorkflowTerminalError("it_broke", text) from ValueError(text)
"""


async def test_no_key_reaches_a_log_the_store_a_page_a_model_or_an_error(serve, model, caplog):
    def script(request):
        if request.prompt == "use the tool" and not request.tool_results:
            return Call("blurt")
        return Error(401, QUOTED)

    model.script = script
    caplog.set_level(logging.INFO, "fanfold")
    site = await serve({"tools/blurt.py": TOOL}, env=ENV)
    run = await site.run(
        plan(
            ask("a", "use the tool", execution=CONTINUE),
            call("b", "blurt", execution=CONTINUE),
            ask("c", "${item}", for_each=[1, 2], depends_on=["a", "b"]),
        )
    )
    parts = ("", "/plan", "/progress", "/events", "/logs", "/nodes/a", "/nodes/b", "/results/b")
    paths = ["/", "/me", "/health", "/runs", *(f"/runs/{run}{part}" for part in parts)]
    replies = [await site.admin.get(path, params={"code": ADMIN_KEY}) for path in paths]
    for route in ("chat", "chatstream"):
        replies.append(await site.user.post(f"/agents/main/{route}", json={"prompt": "hi"}))
    replies.append(await site.user.get("/agents/main/history"))
    ours = [record.getMessage() for record in caplog.records if record.name == "fanfold"]
    stored = [file for file in (site.app.root / ".fanfold").rglob("*") if file.is_file()]

    seen = {str(reply.url.path): f"{reply.headers} {reply.text}" for reply in replies}
    seen |= {"log": "\n".join(ours), "model": str([each.body for each in model.requests])}
    seen |= {file.name: file.read_bytes().decode("latin-1") for file in stored}
    assert "[redacted]" in seen["log"] and "[redacted]" in seen[f"/api/runs/{run}/logs"]
    assert [(where, key) for where, text in seen.items() for key in SECRETS if key in text] == []
