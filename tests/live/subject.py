"""What the tests of hosts, targets and leftovers share: the subject fixture and its setting."""

import os
import shlex
import struct
from pathlib import Path

from harness import fixture, tool

STEPS = 25
NOBODY = 65534
USDT = ("--usdt", "subject:step")
TRACEFS = "/sys/kernel/tracing"
MOUNT_TRACEFS = f"[ -e {TRACEFS}/README ] || mount -t tracefs none {TRACEFS}"


def program():
    return fixture("host/subject")


def semaphore(target, pid=None):
    """The subject's USDT semaphore, read from its memory or from that of its fork."""
    pid = pid or target.pid
    # The last thread has memory even when the first has exited.
    tid = os.listdir(f"/proc/{pid}/task")[-1]
    with open(f"/proc/{pid}/task/{tid}/mem", "rb", buffering=0) as memory:
        return struct.unpack("H", os.pread(memory.fileno(), 2, int(target.ready, 16)))[0]


def code_of(target):
    """The subject's instructions as they are in memory, breakpoints included."""
    rows = [line.split() for line in Path(f"/proc/{target.pid}/maps").read_text().splitlines()]
    span = next(row[0] for row in rows if row[1] == "r-xp" and row[-1].endswith("subject"))
    start, end = (int(address, 16) for address in span.split("-"))
    with open(f"/proc/{target.pid}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), end - start, start)


def children_of(pid):
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            if int(path.read_bytes().rpartition(b")")[2].split()[1]) == pid:
                found.append(int(path.parent.name))
        except (FileNotFoundError, ProcessLookupError):
            continue
    return found


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0] == b"Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def count_steps(lab, target, *flags, pid=None, order="go", **options):
    """One round under `calls`: the counts of the function and of its USDT probe, and the result."""
    tracer = lab.trace(
        "calls", "--func", "take_step", *USDT, *flags, "-p", pid or target.pid, **options
    )
    target.go(order)
    result = tracer.stop()
    return (result.calls().get("take_step"), result.calls().get("subject:step")), result


def after_mounting(*lines, unshare=()):
    """A prefix that runs shell lines, and then the command, in a mount namespace of its own."""
    script = "; ".join(["set -e", *lines, 'exec "$@"'])
    return [tool("unshare"), "--mount", *unshare, "sh", "-c", script, "sh"]


def quoted(path):
    return shlex.quote(str(path))


def as_nobody(*capabilities):
    """A prefix that leaves only these capabilities."""
    names = ",".join(["-all", *(f"+{name}" for name in capabilities)])
    ids = [f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    return [tool("setpriv"), *ids, f"--inh-caps={names}", f"--ambient-caps={names}"]


def as_root_without(*capabilities):
    return [tool("setpriv"), "--bounding-set=" + ",".join(f"-{name}" for name in capabilities)]


def checks(result):
    """The findings of `doctor --format json`, by name."""
    return {check["name"]: check for check in result.json("check")}
