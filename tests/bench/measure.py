"""Runs one workload under several tracers in turn, and keeps each round's figures together."""

import os
import re
import resource
import select
import signal
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Callable, Mapping, Optional, Sequence

from harness import Lab, Result, Tracer

UNTRACED = "untraced"
TIMEOUT = 300
# bpftrace now and then misses a SIGINT.
RESEND_SECONDS = 20
# Before every run. ugc says that it is tracing before it has opened its rings.
SETTLE_SECONDS = 0.2


@dataclass
class Work:
    """What a workload says it did. Only the services know their bytes and collections."""

    operations: int
    nanoseconds: int
    allocated: int = 0
    collections: int = 0


Workload = Callable[[int], Work]
Check = Callable[[Result, Work], None]


@dataclass
class Tool:
    name: str
    command: Sequence[object]
    check: Check
    ready: str = "^Tracing"
    env: Mapping[str, str] = field(default_factory=dict)
    status: int = 0  # after Ctrl-C
    # An expensive tracer gets this share of the work, and sits out the later rounds.
    share: float = 1
    max_rounds: Optional[int] = None
    # Run once before the rounds, for a tool that counts nothing itself.
    proof: Optional["Tool"] = None


@dataclass
class Sample:
    ns_each: float
    attach_ms: float = 0
    detach_ms: float = 0
    peak_mb: float = 0
    cpu_us_each: float = 0


Samples = dict[str, list[Sample]]


def expect(what: str, counted: float, truth: float, tolerance: float = 0) -> None:
    assert abs(counted - truth) <= tolerance, f"{what}: {counted:.0f} for a true {truth:.0f}"


def children_cpu_seconds() -> float:
    """Of the children that have been waited for."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def peak_bytes(pid: int) -> int:
    """The resident high-water marks of a process and its descendants, added up."""
    status = Path(f"/proc/{pid}/status").read_text()
    own = sum(1024 * int(size) for size in re.findall(r"VmHWM:\s*(\d+)", status))
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            parent = int(path.read_text().rpartition(")")[2].split()[1])
        except OSError:
            continue
        own += peak_bytes(int(path.parent.name)) if parent == pid else 0
    return own


class Bench:
    """One row's processes, all of which end with it."""

    def __init__(self, rounds: Optional[int], scale: float, as_kernel: Optional[str]) -> None:
        self.lab = Lab(as_kernel)
        self._rounds = rounds
        self._scale = scale

    def rounds(self, default: int) -> int:
        return self._rounds or default

    def size(self, operations: float) -> int:
        """A multiple of 64, so that it divides among the threads."""
        return 64 * max(1, round(operations * self._scale / 64))

    def compare(self, workload: Workload, tools: Sequence[Tool], size: int, rounds: int) -> Samples:
        """Each round starts with another tool, so that none always follows the same one."""
        workload(self.size(size))
        for tool in tools:
            if tool.proof:
                self.trace(workload, tool.proof, self.size(size / 4))
        turns: list[Optional[Tool]] = [None, *tools]
        samples: Samples = {UNTRACED: [], **{tool.name: [] for tool in tools}}
        for number in range(self.rounds(rounds)):
            for turn in turns:
                if turn is None:
                    time.sleep(SETTLE_SECONDS)
                    work = workload(self.size(size))
                    samples[UNTRACED].append(Sample(work.nanoseconds / work.operations))
                elif turn.max_rounds is None or number < turn.max_rounds:
                    operations = self.size(size * turn.share)
                    samples[turn.name].append(self.trace(workload, turn, operations))
            turns = turns[1:] + turns[:1]
        return samples

    def attach(self, tool: Tool) -> Tracer:
        program, *arguments = tool.command
        tracer = self.lab.launch(*arguments, program=program, env=tool.env)
        tracer.expect(tool.ready, TIMEOUT)
        return tracer

    def detach(self, tool: Tool, tracer: Tracer, work: Work) -> float:
        """Checks its counts, and returns the seconds that it took to end."""
        exit_notice = os.pidfd_open(tracer.pid)
        stopped = time.monotonic()
        # Popen's own wait polls, which would round the time up.
        for _ in range(TIMEOUT // RESEND_SECONDS):
            tracer.signal(signal.SIGINT)
            if select.select([exit_notice], [], [], RESEND_SECONDS)[0]:
                break
        os.close(exit_notice)
        detached = time.monotonic()
        result = tracer.wait(tool.status, timeout=1)
        try:
            tool.check(result, work)
        except AssertionError as error:
            raise AssertionError(f"{tool.name} miscounted {error}\n{tracer}") from None
        return detached - stopped

    def trace(self, workload: Workload, tool: Tool, operations: int) -> Sample:
        cpu_before = children_cpu_seconds()
        started = time.monotonic()
        tracer = self.attach(tool)
        attached = time.monotonic()
        time.sleep(SETTLE_SECONDS)

        work = workload(operations)
        # BCC and bpftrace drop the events that they have not read by the time they are stopped.
        time.sleep(0.15)
        peak = peak_bytes(tracer.pid)
        detach_seconds = self.detach(tool, tracer, work)
        return Sample(
            ns_each=work.nanoseconds / operations,
            attach_ms=(attached - started) * 1e3,
            detach_ms=detach_seconds * 1e3,
            peak_mb=peak / 1e6,
            cpu_us_each=(children_cpu_seconds() - cpu_before) * 1e6 / operations,
        )

    def cpu_of(self, *command: object) -> tuple[float, str]:
        """Runs a program to its end, and returns its CPU seconds and its stdout."""
        with tempfile.TemporaryFile("w+") as output:
            before = children_cpu_seconds()
            self.lab.output(*command, stdout=output, timeout=TIMEOUT)
            seconds = children_cpu_seconds() - before
            output.seek(0)
            return seconds, output.read()
