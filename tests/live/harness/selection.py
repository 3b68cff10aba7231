"""Decides which tests belong in this run, and gives the reason for each that does not."""

import os
import shutil
from typing import Optional

import pytest

from .environment import BOOT, IN_GUEST, KERNEL, parse_version

BASELINE = "4.5"
NO_CONDA = "need a toolchain from conda-forge, and micromamba is not installed"


def has_conda() -> bool:
    # The guest has no micromamba of its own, so the VM runner passes on the host's answer.
    return bool(os.environ.get("OLDTRACE_HAS_CONDA") or shutil.which("micromamba"))


def kernels_to_mimic(item: pytest.Item, paths: str) -> list[Optional[str]]:
    """None stands for the running kernel's own features."""
    if item.get_closest_marker("once") or KERNEL <= parse_version(BASELINE):
        return [None]
    if paths == "auto":
        # The host has already run the old paths of every test that it can run.
        paths = "native" if IN_GUEST and not item.get_closest_marker("guest_only") else "both"
    choices: dict[str, list[Optional[str]]] = {"native": [None], "old": [BASELINE]}
    return choices.get(paths, [None, BASELINE])


def reason_to_leave_out(item: pytest.Item, suite: str) -> Optional[str]:
    marked = item.get_closest_marker
    boots = marked("boot")
    if marked("host_only") and IN_GUEST:
        return "run on the host only"
    if (marked("guest_only") or boots) and not IN_GUEST:
        return "run in a guest only (make test-vm)"
    if IN_GUEST and BOOT not in (boots.args if boots else ("plain",)):
        return "are for a guest that was booted another way"
    if suite != "all" and bool(marked("long")) != (suite == "long"):
        return "are long (make test-long)" if suite == "short" else "are in the short suite"
    if limits := marked("kernel"):
        since, before = limits.kwargs.get("since", "0.0"), limits.kwargs.get("before", "999.0")
        if not parse_version(since) <= KERNEL < parse_version(before):
            return "are for other kernel versions"
    if marked("conda") and not has_conda():
        return NO_CONDA
    return None
