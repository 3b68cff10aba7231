"""The rows of the services, on which a tracer's effect is smaller than the machine's drift.

Several copies of a service take short turns under load, all but one under a tracer that stays
attached. The tracers then move on by one copy, until each has been on all of them.
"""

import math
import re
from pathlib import Path
from typing import Callable, Sequence

from harness import Result

from .common import BPFTRACE_VALUE, STACKCOUNT_VALUE, UGC_ROW, stack_counters, timed
from .measure import UNTRACED, Bench, Check, Sample, Samples, Tool, Work, expect
from .report import Report, ratio, series
from .tools import PROGRAMS, RIVAL_ROUNDS, bcc, oldtrace, perf_record

JDK = Path("/usr/lib/jvm/java-17-openjdk-amd64")
NAMES = (UNTRACED, "alloc", "gc", "profile", "profile -F 1", "perf record")
TURN_REQUESTS = 1_600
TURNS_IN_ROUND = 8
ROUNDS = 11


class Service:
    """A server, and a client of its own."""

    def __init__(self, bench: Bench, command: Sequence[object]) -> None:
        self.server = bench.lab.start(*command)
        self.pid = self.server.pid
        self.load = timed(bench.lab.start(PROGRAMS / "client", self.server.ready))
        # The JIT compiler and the heap's size need time to settle.
        self.load(bench.size(100_000))

    def totals(self) -> list[int]:
        """The bytes that it has allocated, and its collections."""
        return [int(word) for word in self.server.go().split()]

    def since(self, totals: Sequence[int], work: Work) -> Work:
        work.allocated, work.collections = (a - b for a, b in zip(self.totals(), totals))
        return work

    def workload(self, count: int) -> Work:
        return self.since(self.totals(), self.load(count))


def collections(pattern: str) -> Check:
    """A collection at either end of the run may be seen by one side only."""

    def check(result: Result, work: Work) -> None:
        expect("collections", len(re.findall(pattern, result.stdout)), work.collections, 1)

    return check


def close(result: Result, work: Work) -> None:
    """Within a tenth, or in a run too short for that, five standard errors of one sample a MB."""
    slack = max(work.allocated / 10, 5 * math.sqrt(work.allocated << 20))
    expect("bytes", result.folded_total(), work.allocated, slack)


def take_turns(
    bench: Bench, copies: Sequence[Service], tools: Sequence[Tool], nanoseconds: list[list[int]]
) -> None:
    """The first copy runs untraced. Adds each copy's time to that of its round."""
    size = bench.size(TURN_REQUESTS)
    tracers = [bench.attach(tool) for tool in tools]
    before = [copy.totals() for copy in copies]
    turns = len(nanoseconds) * TURNS_IN_ROUND
    for turn in range(turns):
        # Round one way and then the other. Two turns in a row would find the caches warm.
        for step in range(len(copies)):
            index = (-step if turn % 2 else step) % len(copies)
            nanoseconds[turn // TURNS_IN_ROUND][index] += copies[index].load(size).nanoseconds
    works = [copy.since(totals, Work(turns * size, 0)) for copy, totals in zip(copies, before)]
    for tool, tracer, work in zip(tools, tracers, works[1:]):
        bench.detach(tool, tracer, work)


def sampled(result: Result, work: Work) -> None:
    assert result.folded_total() > 0, "samples: none"


def ran_timers(result: Result, work: Work) -> None:
    """At this rate a short run has no sample. What is left is the cost of having timers."""
    assert "at 1 Hz" in result.stderr, "timers: not started"


def compare_on_copies(bench: Bench, copies: list[Service], pause: str) -> Samples:
    nanoseconds = [[0] * len(NAMES) for _ in range(bench.rounds(ROUNDS))]
    for _ in NAMES:
        tools = [
            oldtrace(copies[1].pid, ["alloc", "--bytes", "-f"], close, name="alloc"),
            oldtrace(copies[2].pid, ["gc"], collections(pause), name="gc"),
            oldtrace(copies[3].pid, ["profile", "-f"], sampled, name="profile"),
            oldtrace(copies[4].pid, ["profile", "-F", 1], ran_timers, name="profile -F 1"),
            perf_record(copies[5].pid, "perf record"),
        ]
        take_turns(bench, copies, tools, nanoseconds)
        copies = copies[1:] + copies[:1]
    requests = len(NAMES) * TURNS_IN_ROUND * bench.size(TURN_REQUESTS)
    return {
        name: [Sample(times[index] / requests) for times in nanoseconds]
        for index, name in enumerate(NAMES)
    }


def load_service(
    bench: Bench,
    report: Report,
    what: str,
    command: Sequence[object],
    pause: str,
    rivals: Callable[[int], Sequence[Tool]],
) -> None:
    copies = [Service(bench, command) for _ in NAMES]
    theirs = bench.compare(copies[0].workload, rivals(copies[0].pid), 8_000, RIVAL_ROUNDS)
    samples = compare_on_copies(bench, copies, pause)
    goals = {"alloc": 1 if "Go" in what else 3, "gc": 3, "profile": 1}
    for name in NAMES[1:]:
        shares = ratio(series(samples, UNTRACED), series(samples, name))
        report.goal(
            f"`{name}`, {what}: throughput lost",
            [100 * (1 - share) for share in shares],
            at_most=goals.get(name),
            unit="%",
        )
    # The rivals ran at another time, so their figures are scaled by the untraced ones.
    untraced = series(samples, UNTRACED)
    for name in {*theirs} - {UNTRACED}:
        slowdowns = ratio(series(theirs, name), series(theirs, UNTRACED))
        samples[name] = [Sample(each * factor) for each, factor in zip(untraced, slowdowns)]
    # They profile allocations in Go, and collections in Java.
    for name, has_rivals in (("alloc", "Go" in what), ("gc", "Java" in what)):
        own = (UNTRACED, name)
        shown = {
            key: samples[key] for key in samples if key in own or has_rivals and key not in NAMES
        }
        report.side_by_side(f"`{name}`, {what}: ns a request", shown, ours=name)


def go_service(bench: Bench, report: Report) -> None:
    program = PROGRAMS / "service"

    def busy(pattern: str) -> Check:
        def check(result: Result, work: Work) -> None:
            total = sum(map(int, re.findall(pattern, result.stdout, re.MULTILINE)))
            assert total >= 20 * work.operations, f"allocations: {total}, under one an item"

        return check

    checks = [busy(STACKCOUNT_VALUE), busy(BPFTRACE_VALUE)]
    load_service(
        bench,
        report,
        "Go service",
        [program],
        "mark termination",
        lambda pid: stack_counters(pid, program, checks, 0.05),
    )


def java_service(bench: Bench, report: Report) -> None:
    def a_row_each(result: Result, work: Work) -> None:
        rows = len(re.findall(UGC_ROW, result.stdout))
        assert rows >= work.collections, f"collections: {rows} rows for {work.collections}"

    load_service(
        bench,
        report,
        "Java service",
        [JDK / "bin/java", "-Xms256m", "-Xmx256m", "-cp", PROGRAMS, "Service"],
        "GC pause",
        lambda pid: [bcc("ugc", ["-l", "java", pid], a_row_each)],
    )
