"""Runs a command in this checkout's locked environment, which it sets up first.

python3 dev.py fanfold demo
python3 dev.py pytest
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).parent.resolve()
# uv gets an environment of its own, so nothing is installed outside the checkout.
TOOLS = ROOT / ".venv-uv"
BIN = TOOLS / ("Scripts" if os.name == "nt" else "bin")

if len(sys.argv) < 2:
    sys.exit(__doc__)
if not any(BIN.glob("uv*")):
    venv.create(TOOLS, with_pip=True)
    subprocess.run([BIN / "python", "-m", "pip", "install", "--quiet", "uv"], check=True)

# The product alone needs half of what its tests do.
groups = ["--no-dev"] if sys.argv[1] == "fanfold" else []
run = [BIN / "uv", "run", "--project", ROOT, "--python", sys.executable, "--frozen", *groups]
os.environ["PATH"] += f"{os.pathsep}{BIN}"
os.environ.pop("VIRTUAL_ENV", None)
# Some images set this. Each process would then compile all that it imports, at every start.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
if os.name == "nt":
    sys.exit(subprocess.call([*run, *sys.argv[1:]]))
os.execv(run[0], [*run, *sys.argv[1:]])
