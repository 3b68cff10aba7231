"""Where things are, and how patient to be."""

import os
import re
import shutil
import time
from pathlib import Path
from typing import Callable, TypeVar

T = TypeVar("T")


def parse_version(text: str) -> tuple[int, int]:
    major, minor = re.findall(r"\d+", text)[:2]
    return int(major), int(minor)


ROOT = Path(__file__).resolve().parents[3]
OLDTRACE = Path(os.environ.get("OLDTRACE", ROOT / "oldtrace"))
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "oldtrace"
# Debian's build has the USDT probes; the first python3 on PATH may not.
PYTHON = "/usr/bin/python3"
# The VM runner sets this to the name of the way in which it booted the guest.
BOOT = os.environ.get("OLDTRACE_GUEST")
IN_GUEST = BOOT is not None
# The runner also asks, on the host, which tests a guest with this release would run.
KERNEL = parse_version(os.environ.get("OLDTRACE_GUEST_RELEASE") or os.uname().release)


def scaled(seconds: float) -> float:
    """A time-out that holds on real hardware, stretched for an emulated CPU."""
    return seconds * (6 if IN_GUEST else 1)


def fixture(name: str) -> Path:
    """A built fixture or, for a script, its source: "go/alloc", "script/gc.py"."""
    for folder in ("build/fixtures", "tests/fixtures"):
        if (ROOT / folder / name).exists():
            return ROOT / folder / name
    raise AssertionError(f"no fixture {name}: run make fixtures-{name.split('/')[0]}")


def download(name: str) -> Path:
    """Something under the cache: "jdk-21/bin/java"."""
    assert (CACHE / name).exists(), f"{CACHE / name} is missing: run make setup"
    return CACHE / name


def tool(name: str) -> str:
    """An installed program. Debian's copy comes first, since the tests know its probes."""
    path = shutil.which(name, path="/usr/bin:/usr/sbin:/bin:/sbin") or shutil.which(name)
    assert path, f"{name} is not installed: run make setup"
    return path


def wait_until(condition: Callable[[], T], what: str, timeout: float = 30) -> T:
    """Polls until the condition gives a true value, and returns that."""
    deadline = time.monotonic() + scaled(timeout)
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(scaled(0.01))
    return value
