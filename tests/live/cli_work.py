"""The two fixtures that the tests of the command line and the formats trace."""

import re
from pathlib import Path

from harness import PYTHON, ROOT, fixture

MARKUP = "</script><img src=x onerror=hacked=1>:&amp:"
# What "allocate 1" asks of malloc at each site: objects and bytes.
SITES = {"small_site": (30, 480), "large_site": (2, 8192), MARKUP: (8, 8192)}


def start_work(lab):
    return lab.start(fixture("cli/work"))


def start_collector(lab):
    return lab.start(PYTHON, ROOT / "tests/fixtures/cli/collect.py")


def function(name):
    return f"{fixture('cli/work')}:{name}"


def traced(lab, target, jobs, command, *options, **keywords):
    """Traces the target while it does these jobs, which are divided by commas."""
    tracer = lab.trace(command, "-p", target.pid, *options, **keywords)
    for job in jobs.split(","):
        target.go(job.strip())
    return tracer.stop()


def memory_kib(pid, field="VmHWM"):
    return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1])
