"""`python -m benchmarks` runs them all. Name modules or benchmarks to run only those."""

import sys
from importlib import import_module

MODULES = (
    "bill",
    "answers",
    "alternatives",
    "peers",
    "scale",
    "interfaces",
    "jobs",
    "features",
    "tables",
    "documents",
    "reruns",
    "console",
    "sessions",
    "durable",
    "temporal",
    "actions",
    "postgres",
)

wanted = set(sys.argv[1:])
chosen = [
    benchmark
    for name in MODULES
    for benchmark in import_module(f"benchmarks.{name}").BENCHMARKS
    if not wanted or wanted & {name, benchmark.__name__}
]
if not chosen:
    sys.exit(f"Nothing has that name. The modules are {', '.join(MODULES)}.")
for benchmark in chosen:
    benchmark()
