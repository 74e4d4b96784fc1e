"""Fanfold is a library too, and its host decides where logs go."""

import subprocess
import sys

from tests.support import write_app

HOST = """
import logging, sys, structlog
from fanfold import App

App(sys.argv[1], env={})
logging.getLogger("host").warning("before any setup")
logging.basicConfig(level=logging.INFO, stream=sys.stdout, format="mine: %(message)s")
logging.info("by logging")
structlog.get_logger().info("by structlog")
"""


def test_an_app_leaves_its_hosts_logging_alone(tmp_path):
    command = [sys.executable, "-c", HOST, write_app(tmp_path)]
    host = subprocess.run(command, capture_output=True, text=True, check=True)
    assert host.stderr == "before any setup\n"
    assert "mine: by logging" in host.stdout
    assert "by structlog" in host.stdout
