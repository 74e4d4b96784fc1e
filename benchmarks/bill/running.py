"""Runs one contender once, against a provider of its own, and checks every row."""

import csv
import io
import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchmarks.alternatives.installing import script
from benchmarks.alternatives.process import Home
from benchmarks.bill.contenders import with_fanfold
from benchmarks.bill.provider import Provider
from tests.vendor.billing import Bill

SCRIPTS = Path(__file__).parent / "contenders"
TIMEOUT = 600


@dataclass
class Result:
    seconds: float
    megabytes: int
    bill: Bill
    reported: float | None
    """What Fanfold says that the run cost."""


def table(messages):
    rows = ((f"M{number}", text) for number, (text, _) in enumerate(messages))
    csv.writer(file := io.StringIO(), lineterminator="\n").writerows([("id", "text"), *rows])
    return file.getvalue()


def run(environment, settings, prompt, messages, **pace):
    is_ours = environment.name.startswith("Fanfold")
    with tempfile.TemporaryDirectory() as root, Provider(messages, **pace) as provider:
        home = Home(environment, Path(root), provider, SCRIPTS)
        home.write({"messages.csv": table(messages)})
        if is_ours:
            command = with_fanfold.command(settings)
            home.env |= provider.env_for("azure_openai")
            home.write(with_fanfold.files(prompt, len(messages), settings))
        else:
            command = ["python", script(environment.name, SCRIPTS), *settings]
            home.write({"prompt.md": prompt})
        outcome = home.launch(command, timeout=TIMEOUT)
        assert not outcome.exit, f"{command} failed.\n{home.output()}"
        given = sorted((row["id"], row["label"]) for row in home.read("labels.json"))
        right = sorted((f"M{number}", label) for number, (_, label) in enumerate(messages))
        assert given == right, f"{command} differs in {sorted(set(given) ^ set(right))[:20]}."
        reported = home.read("stdout")["usage"]["cost"] if is_ours else None
    return Result(outcome.seconds, outcome.megabytes, provider.bill, reported)
