"""What the live tests share. docs/testing.md shows how it is used."""

from .child import Child, Stream
from .environment import (
    CACHE,
    IN_GUEST,
    KERNEL,
    OLDTRACE,
    PYTHON,
    ROOT,
    download,
    fixture,
    scaled,
    tool,
    wait_until,
)
from .lab import Lab, Target, Tracer
from .result import AllocStack, CallRow, GcRow, Result, SlowRow
from .tracefs import tracefs_probes

__all__ = [
    "AllocStack",
    "CACHE",
    "CallRow",
    "Child",
    "GcRow",
    "IN_GUEST",
    "KERNEL",
    "Lab",
    "OLDTRACE",
    "PYTHON",
    "ROOT",
    "Result",
    "SlowRow",
    "Stream",
    "Target",
    "Tracer",
    "download",
    "fixture",
    "scaled",
    "tool",
    "tracefs_probes",
    "wait_until",
]
