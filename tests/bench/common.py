"""What several rows share: how a workload is timed, and how tracers' counts are read."""

import re
from pathlib import Path
from typing import Optional, Sequence

from harness import Result, Target

from .measure import TIMEOUT, Check, Tool, Work, Workload, expect
from .tools import bcc, bpftrace

STACKCOUNT_VALUE = r"^ +(\d+)$"
BPFTRACE_VALUE = r"^(?:@\w*(?:\[.*\])?|\]): (\d+)$"
# Debian's ugc prints None for every description, so its rows are known by their times.
UGC_ROW = r"\n\d+\.\d{3} +\d+\.\d\d "


def timed(target: Target) -> Workload:
    return lambda count: Work(count, int(target.go(str(count), TIMEOUT)))


def sums(pattern: str, slack: int = 0) -> Check:
    """The numbers that the pattern finds in stdout must add up to the operations."""

    def check(result: Result, work: Work) -> None:
        total = sum(map(int, re.findall(pattern, result.stdout, re.MULTILINE)))
        expect("events", total, work.operations + slack / 2, slack / 2)

    return check


def lines(pattern: str, truth: Optional[int] = None) -> Check:
    def check(result: Result, work: Work) -> None:
        expect("rows", len(re.findall(pattern, result.stdout)), truth or work.operations)

    return check


def stack_counters(pid: int, program: Path, checks: Sequence[Check], share: float) -> list[Tool]:
    """How BCC and bpftrace profile a Go program's allocations."""
    function = f"{program}:runtime.mallocgc"
    return [
        bcc("stackcount-bpfcc", ["-U", "-p", pid, function], checks[0], share=share),
        bpftrace(pid, f"uprobe:{function} {{ @[ustack] = count(); }}", checks[1], share=share),
    ]
