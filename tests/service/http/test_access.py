import base64
import json
import stat

import pytest

from fanfold import limits
from fanfold.errors import Invalid
from fanfold.logs import redact
from tests.service.http.conftest import ADMIN_KEY, KEY, KEYS
from tests.support import call, plan

HISTORY = "/agents/main/history"
ECHO = {"plan": plan(call("a", "echo"))}


def endpoints(auth):
    return f"builtin_endpoints: {{chat_api: true, http_auth: {auth}}}\n"


async def test_without_a_key_every_route_but_the_probes_is_refused(site):
    paths = (await site.get("/openapi.json"))["paths"]
    assert (await site.client().get("/health")).json() == {"status": "healthy"}
    assert (await site.get("/health"))["agent_count"] == 4
    del paths["/api/health"], paths["/api/ready"]
    for client in (site.client(), site.client("a-wrong-key")):
        for path, methods in paths.items():
            for method in methods:
                reply = await client.request(method, site.origin + path)
                assert (reply.status_code, list(reply.json())) == (401, ["error"]), path


async def test_a_key_is_a_header_a_query_or_a_bearer_token(site):
    nobody = site.client()
    assert (await nobody.get("/me", params={"code": KEY})).json()["admin"] is False
    bearer = {"authorization": f"Bearer {ADMIN_KEY}"}
    assert (await nobody.get("/me", headers=bearer)).json()["admin"] is True
    assert (await nobody.get("/me", params={"code": "é"})).status_code == 401
    assert (await site.user.get("/set-aside")).status_code == 403
    assert (await site.admin.get("/set-aside")).json() == {"messages": []}


async def test_keys_made_on_first_start_are_private_and_kept_out_of_logs(serve):
    site = await serve(env={})
    for name, admin in (("key", False), ("admin-key", True)):
        file = site.app.root / ".fanfold" / name
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
        assert (await site.client(file.read_text()).get("/me")).json()["admin"] is admin
        assert redact(file.read_text()) == "[redacted]"


@pytest.mark.parametrize("admin_key", ["short", KEY])
async def test_a_weak_or_shared_key_stops_the_start(serve, admin_key):
    with pytest.raises(Invalid, match="FANFOLD_ADMIN_KEY"):
        await serve(env=KEYS | {"FANFOLD_ADMIN_KEY": admin_key})


async def test_an_anonymous_agent_opens_only_its_own_routes(serve):
    nobody = (await serve(keys=endpoints("anonymous"))).client()
    assert (await nobody.get(HISTORY)).status_code == 200
    assert (await nobody.get("/agents/main/runs")).status_code == 200
    assert (await nobody.post("/runs", json=ECHO)).status_code == 401
    assert (await nobody.post("/agents/main/runs", json=ECHO)).status_code == 405


async def test_an_admins_agent_is_not_reached_by_handing_it_a_plan(serve):
    site = await serve(keys=endpoints("admin"))
    assert (await site.user.get(HISTORY)).status_code == 403
    assert (await site.user.post("/runs", json=ECHO)).status_code == 403
    assert (await site.admin.get(HISTORY)).status_code == 200


def principal(**claims):
    listed = [{"typ": name, "val": value} for name, value in claims.items()]
    body = json.dumps({"auth_typ": "aad", "claims": listed})
    return {"x-ms-client-principal": base64.b64encode(body.encode()).decode()}


ENTRA = endpoints("{mode: entra, entra: {tenant_id: ours, allowed_client_ids: [portal]}}")


async def test_an_entra_header_is_worthless_unless_the_platform_vouches_for_it(serve):
    site = await serve(keys=ENTRA)
    reply = await site.user.get(HISTORY, headers=principal(tid="ours", azp="portal"))
    assert reply.status_code == 401


async def test_a_vouched_principal_must_be_on_the_lists(serve):
    nobody = (await serve(keys=ENTRA, env=KEYS | {"WEBSITE_AUTH_ENABLED": "True"})).client()
    for headers, status in (
        (principal(tid="ours", azp="portal"), 200),
        (principal(tid="theirs", azp="portal"), 403),
        (principal(tid="ours"), 403),
        ({"x-ms-client-principal": "not base64"}, 401),
        ({}, 401),
    ):
        assert (await nobody.get(HISTORY, headers=headers)).status_code == status


async def test_other_names_and_other_sites_are_refused(serve):
    site = await serve(env=KEYS | {"FANFOLD_HOSTS": "Runs.example, b.example"})
    for headers, status in (
        ({"host": "localhost:1"}, 200),
        ({"host": "runs.example"}, 200),
        ({"host": "other.example"}, 421),
        ({"origin": site.origin}, 200),
        ({"origin": "https://runs.example"}, 200),
        ({"origin": "https://other.example"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"origin": "null"}, 403),
        ({"sec-fetch-site": "cross-site", "sec-fetch-dest": "image"}, 403),
        ({"x-ms-session-id": "a b"}, 400),
    ):
        assert (await site.user.get("/runs", headers=headers)).status_code == status, headers


async def test_a_body_past_a_limit_is_refused_however_it_is_sent(site, monkeypatch):
    monkeypatch.setattr(limits, "BODY_BYTES", limits.MB)

    async def chunks():
        for _ in range(17):
            yield b" " * 65_536

    form = {"content-type": "multipart/form-data; boundary=b"}

    async def upload():
        yield b'--b\r\ncontent-disposition: form-data; name="file"; filename="a.csv"\r\n\r\n'
        async for chunk in chunks():
            yield chunk

    for path, request in (
        ("/runs", {"content": b" " * (limits.MB + 1)}),
        ("/runs", {"content": chunks()}),
        ("/agents/main/chat", {"content": upload(), "headers": form}),
    ):
        reply = await site.client(KEY).post(path, **request)
        assert (reply.status_code, list(reply.json())) == (413, ["error"])
    deep = await site.user.post("/runs", content=b"[" * 100_000)
    assert deep.status_code == 400 and "nested" in deep.json()["error"]


async def test_the_page_needs_no_key_and_may_load_only_its_own_files(site):
    nobody = site.client()
    for path in ("/console/", "/agents/main/", "/agents/main"):
        reply = await nobody.get(path)
        assert reply.status_code == 200
        assert "default-src 'none'" in reply.headers["content-security-policy"]
    assert (await nobody.get("/agents/analyst/")).status_code == 404
    assert (await nobody.get("/console/..%2Fapi.py")).status_code == 404
