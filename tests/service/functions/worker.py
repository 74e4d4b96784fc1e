"""Microsoft's Python worker runtime, in this process. Plain objects stand in for its messages."""

import json
import secrets
import sys
from types import SimpleNamespace as Message

import azure_functions_runtime as runtime


class InvocationFailed(Exception):
    pass


class _Data(Message):
    """A message of which one field is set."""

    def WhichOneof(self, _):
        return next(iter(vars(self)))


class _Result(Message):
    Failure, Success = 0, 1


class _Binding(Message):
    out, inout, undefined = 1, 2, 0


class _Messages:
    BindingInfo, StatusResult = _Binding, _Result

    def __getattr__(self, name):
        return Message


def typed(value):
    if isinstance(value, _Data):
        return value
    if isinstance(value, str | bytes):
        return _Data(**{"string" if isinstance(value, str) else "bytes": value})
    return _Data(json=json.dumps(value))


def typed_http(method, url, headers, body):
    request = Message(method=method, url=url, headers=headers, body=typed(body))
    request.params = request.query = {}
    return _Data(http=request)


async def _send(handler, **request):
    response = await handler(
        Message(request=Message(**request), properties={"protos": _Messages()})
    )
    if response.result.status != _Result.Success:
        raise InvocationFailed(response.result.exception.stack_trace)
    return response


class Worker:
    async def index(self, root, client):
        """Import `function_app.py`. `client` is what a Durable client binding is to be given."""
        self._client = client
        sys.path.insert(0, str(root))
        try:
            start = Message(capabilities={}, function_app_directory=str(root))
            await _send(runtime.worker_init_request, worker_init_request=start)
        finally:
            sys.path.remove(str(root))
            module = sys.modules.pop("function_app", None)
        self.app = module.app.fanfold
        found = (await _send(runtime.functions_metadata_request)).function_metadata_results
        self._ids = {each.name: each.function_id for each in found}
        self.retries = {each.name: each.retry_options for each in found}
        self.bindings = {
            each.name: {one["name"]: one for one in map(json.loads, each.raw_bindings)}
            for each in found
            if not each.name.startswith("BuiltIn__")
        }

    async def invoke(self, name, trigger, **metadata):
        given = {"trigger": trigger, "client": json.dumps(self._client)}
        invocation = Message(
            invocation_id=secrets.token_hex(8),
            function_id=self._ids[name],
            input_data=[
                _Data(data=typed(value), name=binding)
                for binding, value in given.items()
                if binding in self.bindings[name]
            ],
            trigger_metadata={key: typed(value) for key, value in metadata.items()},
            trace_context=Message(trace_parent="", trace_state="", attributes={}),
            retry_context=Message(retry_count=0, max_retry_count=0, exception=None),
        )
        return (await _send(runtime.invocation_request, invocation_request=invocation)).return_value
