"""A stand-in for the Functions host: it routes, checks keys, and passes on a task hub's work."""

import asyncio
import base64
import json
import re
from contextlib import asynccontextmanager

import grpc
import httpx2
from durabletask.internal import orchestrator_service_pb2 as pb
from durabletask.internal import orchestrator_service_pb2_grpc as stubs
from google.protobuf.wrappers_pb2 import StringValue

from tests.service.functions.worker import InvocationFailed, Worker, typed_http

KEY, OPERATOR_KEY, MASTER_KEY = "a-host-key" * 3, "the-operators-host-key" * 2, "master" * 5
_OPENS = {"FUNCTION": (KEY, OPERATOR_KEY, MASTER_KEY), "ADMIN": (MASTER_KEY,)}


def _pattern(route):
    route = re.sub(r"/\{\*\w+\}", "(/.*)?", route.strip("/"))
    return "/api/" + re.sub(r"\{\w+\}", "[^/]+", route) + "/?"


class Host(Worker):
    def routed(self, method, path):
        """The functions whose routes fit, in the host's order: by name."""
        return [
            name
            for name, bindings in sorted(self.bindings.items())
            if method in bindings["trigger"].get("methods", ())
            and re.fullmatch(_pattern(bindings["trigger"]["route"]), path)
        ]

    async def request(self, method, path, body=b"", *, key=KEY, session="s", headers=()):
        url = httpx2.URL(f"https://app.example/api/{path}")
        if not (names := self.routed(method, url.path)):
            return httpx2.Response(404)
        if key not in _OPENS.get(self.bindings[names[0]]["trigger"]["authLevel"], [key]):
            return httpx2.Response(401)
        sent = {"host": url.host, "content-type": "application/json"}
        sent |= {"x-ms-session-id": session} if session else {}
        sent |= dict(headers) | ({"x-functions-key": key} if key else {})
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        reply = (await self.invoke(names[0], typed_http(method, str(url), sent, content))).http
        return httpx2.Response(
            int(reply.status_code), headers=reply.headers, content=reply.body.bytes
        )

    async def deliver(self, name, body, id, count=1):
        """A storage queue's message."""
        await self.invoke(name, body, Id=id, DequeueCount=count, PopReceipt=f"receipt-{count}")

    async def tool(self, name, arguments, key=None):
        transport = {"properties": {"headers": {"X-Functions-Key": key or "extension-key"}}}
        context = {"name": name, "arguments": arguments, "transport": transport}
        reply = json.loads((await self.invoke(f"fanfold-mcp-{name}", json.dumps(context))).string)
        assert reply["type"] == "call_tool_result"
        return json.loads(reply["content"])

    @asynccontextmanager
    async def dispatching(self, address):
        async with grpc.aio.insecure_channel(address) as channel:
            dispatcher = asyncio.create_task(
                self._dispatch(stubs.TaskHubSidecarServiceStub(channel))
            )
            yield
            assert not dispatcher.done(), dispatcher.exception()
            dispatcher.cancel()
            await asyncio.wait([dispatcher])
        # gRPC reports the canceled stream from its own thread, and needs this loop for that.
        await asyncio.sleep(0.02)

    async def _dispatch(self, hub):
        room = {"maxConcurrentOrchestrationWorkItems": 4, "maxConcurrentActivityWorkItems": 64}
        async with asyncio.TaskGroup() as invocations:
            async for item in hub.GetWorkItems(pb.GetWorkItemsRequest(**room)):
                work = self._perform if item.HasField("activityRequest") else self._replay
                invocations.create_task(work(hub, item))

    async def _replay(self, hub, item):
        history = base64.b64encode(item.orchestratorRequest.SerializeToString()).decode()
        reply = await self.invoke("fanfold_run", history)
        response = pb.OrchestratorResponse.FromString(base64.b64decode(reply.string))
        response.completionToken = item.completionToken
        await hub.CompleteOrchestratorTask(response)

    async def _perform(self, hub, item):
        request = item.activityRequest
        try:
            reply = await self.invoke(request.name, request.input.value)
            ending = {"result": StringValue(value=reply.json)}
        except InvocationFailed as failure:
            ending = {"failureDetails": pb.TaskFailureDetails(errorMessage=str(failure))}
        await hub.CompleteActivityTask(
            pb.ActivityResponse(
                instanceId=request.orchestrationInstance.instanceId,
                taskId=request.taskId,
                completionToken=item.completionToken,
                **ending,
            )
        )
