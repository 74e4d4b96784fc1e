"""Runs a contender as a whole process, in a folder that is also its home."""

import json
import os
import signal
import subprocess
import time
from dataclasses import dataclass
from itertools import count

from benchmarks.harness import megabytes_of

TIMEOUT = 120
OFFLINE = {
    "TELEMETRY_ENABLED": "false",  # Curator
    "HF_HUB_OFFLINE": "1",  # Curator's datasets
    "OPENAI_AGENTS_DISABLE_TRACING": "1",  # DocETL's agents
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",  # DocETL's and Curator's prices
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
}


@dataclass
class Outcome:
    seconds: float
    megabytes: int
    exit: int


class Home:
    """Its caches start empty, and last from run to run."""

    def __init__(self, environment, root, provider, scripts):
        self.root, self.provider = root, provider
        # tiktoken would download its vocabularies, but LiteLLM comes with them.
        (vocabularies,) = environment.parent.glob("DocETL/lib/*/*/litellm/*_utils/tokenizers")
        self.env = OFFLINE | {
            "PATH": str(environment / "bin"),
            "HOME": str(root),
            "PYTHONPATH": str(scripts),
            "TIKTOKEN_CACHE_DIR": str(vocabularies),
            "OPENAI_BASE_URL": provider.url,
            "OPENAI_API_KEY": provider.env["OPENAI_API_KEY"],
        }

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(exist_ok=True)
            (self.root / name).write_text(text, encoding="utf-8")

    def read(self, name):
        return json.loads((self.root / name).read_bytes())

    def launch(self, command, until=lambda: False, timeout=TIMEOUT):
        """It is killed once `until` holds, or at the timeout."""
        with (self.root / "stdout").open("w") as out, (self.root / "stderr").open("w") as err:
            how = {"cwd": self.root, "env": self.env, "stdout": out, "stderr": err}
            began, peak = time.perf_counter(), 0
            process = subprocess.Popen(command, start_new_session=True, **how)
        try:
            for tick in count():
                seconds = time.perf_counter() - began
                if seconds > timeout or until() or process.poll() is not None:
                    break
                # The model shares this process, and would be slowed by a sample at every tick.
                if tick % 5 == 0:
                    peak = max(peak, megabytes_of(process))
                time.sleep(0.01)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
        return Outcome(seconds, peak, process.wait())

    def output(self):
        return "\n".join((self.root / name).read_text()[-3000:] for name in ("stdout", "stderr"))
