"""Temporal's own settings reach the connection, and a mistake in them is named."""

import asyncio
import socket
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from fanfold import App
from fanfold.errors import Invalid, StoreError
from fanfold.service.background.worker import work
from tests.support import ask, plan, write_app
from tests.temporal import TemporalApp

ONE = plan(ask("one", "hello"))


def self_signed(name):
    """A key and its certificate, in PEM."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject, pem = x509.Name.from_rfc4514_string(f"CN={name}"), serialization.Encoding.PEM
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), 1)
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + timedelta(hours=1))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), critical=False)
        .sign(key, hashes.SHA256())
    )
    form = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return key.private_bytes(pem, *form), certificate.public_bytes(pem)


class Gateway(grpc.GenericRpcHandler):
    """Passes on to Temporal the calls that carry the key."""

    def __init__(self, channel, key):
        self._channel, self._key = channel, key

    def service(self, call):
        async def forward(request, context):
            if dict(call.invocation_metadata).get("authorization") != f"Bearer {self._key}":
                await context.abort(grpc.StatusCode.UNAUTHENTICATED, "no")
            try:
                return await self._channel.unary_unary(call.method)(request, timeout=60)
            except grpc.aio.AioRpcError as error:
                await context.abort(error.code(), error.details(), tuple(error.trailing_metadata()))

        return grpc.unary_unary_rpc_method_handler(forward)


async def test_a_run_goes_over_tls_with_an_api_key(env, tmp_path):
    key, certificate = self_signed("temporal.test")
    (tmp_path / "ca.pem").write_bytes(certificate)
    async with grpc.aio.insecure_channel(env["TEMPORAL_ADDRESS"]) as channel:
        gateway = grpc.aio.server(handlers=[Gateway(channel, "the-right-key")])
        credentials = grpc.ssl_server_credentials([(key, certificate)])
        env |= {
            "TEMPORAL_ADDRESS": f"127.0.0.1:{gateway.add_secure_port('127.0.0.1:0', credentials)}",
            "TEMPORAL_API_KEY": "the-right-key",
            "TEMPORAL_TLS_SERVER_CA_CERT_PATH": str(tmp_path / "ca.pem"),
            "TEMPORAL_TLS_SERVER_NAME": "temporal.test",
        }
        await gateway.start()
        try:
            async with TemporalApp(write_app(tmp_path), env=env) as app:
                assert (await app.run(ONE))["runtime_status"] == "Completed"
            async with App(tmp_path, env=env | {"TEMPORAL_API_KEY": "a-wrong-key"}) as app:
                with pytest.raises(StoreError, match="TEMPORAL_ settings") as refused:
                    await work(app, 1, asyncio.Event())
        finally:
            await gateway.stop(None)
    assert "a-wrong-key" not in str(refused.value)


async def test_a_worker_names_a_namespace_that_does_not_exist(env, tmp_path):
    async with App(write_app(tmp_path), env=env | {"TEMPORAL_NAMESPACE": "absent"}) as app:
        with pytest.raises(StoreError, match=r"namespace absent \(NOT_FOUND\)"):
            await work(app, 1, asyncio.Event())


async def test_a_run_that_is_stored_while_temporal_is_away_starts_later(env, open_app, tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        away = env | {"TEMPORAL_ADDRESS": f"127.0.0.1:{deaf.getsockname()[1]}"}
        async with App(write_app(tmp_path), env=away) as app:
            with pytest.raises(StoreError, match=r"Temporal at 127.0.0.1.* is stored"):
                await app.start(ONE)
    app = await open_app()
    (stored,) = await app.runs()
    assert (await app.wait(stored["workflow_id"]))["runtime_status"] == "Completed"


@pytest.mark.parametrize(
    ("profiles", "said"),
    [("", "TEMPORAL_ADDRESS: the temporal engine needs it"), ('api_key = "secret', "TEMPORAL_")],
)
async def test_a_mistake_in_the_settings_is_refused_unrun(model, tmp_path, profiles, said):
    (file := tmp_path / "temporal.toml").write_text(profiles)
    env = model.env | {"FANFOLD_ENGINE": "Temporal", "TEMPORAL_CONFIG_FILE": str(file)}
    async with App(write_app(tmp_path), env=env) as app:
        with pytest.raises(Invalid, match=said) as refused:
            await app.run(ONE)
        assert not await app.runs()
    assert "secret" not in str(refused.value)


async def test_a_missing_extra_is_named(model, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "temporalio", None)
    async with App(write_app(tmp_path), env=model.env | {"FANFOLD_ENGINE": "temporal"}) as app:
        with pytest.raises(Invalid, match="temporal extra"):
            await app.run(ONE)


def test_the_default_engine_and_store_import_no_extra(model, tmp_path):
    program = f"""
import asyncio, sys, fanfold, fanfold.service.cli, fanfold.service.http.server
async def main():
    async with fanfold.App(".") as app:
        print((await app.run({ONE!r}))["runtime_status"])
asyncio.run(main())
print(*sys.modules.keys() & {{"temporalio", "psycopg", "durabletask"}})
"""
    command = [sys.executable, "-c", program]
    said = subprocess.check_output(command, cwd=write_app(tmp_path), env=model.env, text=True)
    assert said.split() == ["Completed"]
