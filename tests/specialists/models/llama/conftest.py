import os
import shutil
import socket
import subprocess

import httpx2
import pytest

from tests.support import until

WINDOW = 512


@pytest.fixture
def llama_options():
    return []


@pytest.fixture
async def llama(tmp_path, llama_options):
    """The URL of llama.cpp with its default slots, which share one small window."""
    weights, program = os.environ.get("FANFOLD_TEST_GGUF"), shutil.which("llama-server")
    if not (weights and program):
        pytest.skip("opt in with llama-server on PATH and FANFOLD_TEST_GGUF; see .ci/run")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url, log = f"http://127.0.0.1:{port}/v1", tmp_path / "llama.log"
    options = f"--host 127.0.0.1 --port {port} --threads 1 --ctx-size {WINDOW} --temp 0 --jinja"
    with log.open("wb") as output:
        command = [program, "--model", weights, *options.split(), *llama_options]
        server = subprocess.Popen(command, stdout=output, stderr=output)

    def ready():
        assert server.poll() is None, log.read_text()
        try:
            return httpx2.get(f"{url}/health", trust_env=False).is_success
        except httpx2.TransportError:
            return False

    try:
        await until(ready, timeout=60)
        yield url
    finally:
        server.kill()
        server.wait()
