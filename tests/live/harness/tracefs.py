"""Reads tracefs without mounting it for the host, so oldtrace finds the host as it was."""

import ctypes
import functools
import os
import re
from concurrent.futures import ThreadPoolExecutor
from typing import Optional

from .environment import BOOT

CLONE_NEWNS = 0x20000
MS_REC = 0x4000
MS_PRIVATE = 0x40000
MOUNT_POINT = b"/sys/kernel/tracing"


def _mount_privately() -> int:
    libc = ctypes.CDLL(None, use_errno=True)
    if (
        libc.unshare(CLONE_NEWNS)
        or libc.mount(None, b"/", None, MS_REC | MS_PRIVATE, None)
        or libc.mount(b"tracefs", MOUNT_POINT, b"tracefs", 0, None)
    ):
        raise OSError(ctypes.get_errno(), "cannot mount tracefs")
    return os.open(MOUNT_POINT, os.O_RDONLY)


@functools.cache
def _directory() -> int:
    if os.path.ismount(MOUNT_POINT):
        return os.open(MOUNT_POINT, os.O_RDONLY)
    # A mount namespace belongs to a thread, and the descriptor outlives both.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(_mount_privately).result()


def tracefs_probes(pid: Optional[int] = None) -> list[str]:
    """The lines of uprobe_events and kprobe_events: all, or those of one oldtrace process."""
    lines: list[str] = []
    # There tracefs has no files, and unmounting it crashes Linux 6.12.
    if BOOT == "lockdown":
        return lines
    for name in ("uprobe_events", "kprobe_events"):
        try:
            descriptor = os.open(name, os.O_RDONLY, dir_fd=_directory())
        except FileNotFoundError:
            continue
        with open(descriptor, errors="replace") as file:
            lines += file.read().splitlines()
    return [line for line in lines if pid is None or re.match(rf"\w+:oldtrace_{pid}[_/]", line)]
