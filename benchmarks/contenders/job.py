"""The job on standard input, and the figures on standard output, the same for every contender."""

import json
import resource
import sys
import time

JOB = json.load(sys.stdin)
ITEMS, IN_FLIGHT = JOB["items"], JOB["in_flight"]


async def measure(run):
    """`run(items)` returns how many results it reduced. A first item takes the lazy imports."""
    await run(["a warm-up"])
    began, cpu_before = time.perf_counter(), time.process_time()
    reduced = await run(ITEMS)
    seconds, cpu = time.perf_counter() - began, time.process_time() - cpu_before
    assert reduced == len(ITEMS), f"{reduced} of {len(ITEMS)} items were reduced"
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(json.dumps({"seconds": seconds, "cpu_seconds": cpu, "megabytes": megabytes}), flush=True)
