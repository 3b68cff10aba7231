"""Collects the oldest generation as often as each line on stdin says."""

import gc
import sys
import time

gc.disable()
print("ready", flush=True)
for line in sys.stdin:
    start = time.monotonic_ns()
    for _ in range(int(line)):
        gc.collect()
        # ugc has a small ring, and loses a burst.
        time.sleep(0.003)
    print("done", time.monotonic_ns() - start, flush=True)
