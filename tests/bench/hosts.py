"""The rows about costs that no probe's hit accounts for: inherited probes, shared CPUs, removal."""

import os
from typing import Sequence

from harness import Result, Target

from .common import sums, timed
from .measure import UNTRACED, Bench, Work
from .report import Report, ratio, series
from .tools import OURS, PROGRAMS, oldtrace

CHURN = PROGRAMS / "churn"


def estimate_against_measure(
    bench: Bench, report: Report, what: str, target: Target, arguments: Sequence[object], size: int
) -> Sequence[float]:
    """Returns the share of the throughput that was lost in each round."""
    estimates = []

    def note_estimate(result: Result, work: Work) -> None:
        """The estimate is a share of the whole run, of which the work is a part."""
        summary = result.summary()
        assert summary["events"], "events: none"
        estimates.append(summary["overhead_percent"] * summary["elapsed_ns"] / work.nanoseconds)

    tools = [oldtrace(target.pid, [*arguments, "--format=json"], note_estimate)]
    samples = bench.compare(timed(target), tools, size, rounds=7)
    lost = [100 * (1 - share) for share in ratio(series(samples, UNTRACED), series(samples, OURS))]
    report.goal(f"{what}: the estimate of overhead", estimates, unit="%")
    return lost


def overhead(bench: Bench, report: Report) -> None:
    what = "`calls --children`, a thread for each request"
    arguments = "calls", "--children", "--func", f"{CHURN}:leak"
    lost = estimate_against_measure(
        bench, report, what, bench.lab.start(CHURN, "threads"), arguments, 30_000
    )
    report.goal(f"{what}: throughput lost", lost, at_most=10, unit="%")

    what = "`alloc`, a malloc loop on a shared CPU"
    target, rival = (bench.lab.start(CHURN, "blocks") for _ in range(2))
    for each in target, rival:
        os.sched_setaffinity(each.pid, {0})
    rival.send(str(1 << 60))
    lost = estimate_against_measure(bench, report, what, target, ["alloc"], 1_000_000)
    report.goal(f"{what}: throughput lost", lost, unit="%")


def pools(bench: Bench, report: Report) -> None:
    workers: list[Target] = []
    for count, seconds in (50, 1), (500, 5):
        workers += [bench.lab.start(CHURN, "blocks") for _ in range(count - len(workers))]
        others = [word for worker in workers[1:] for word in ("-p", worker.pid)]

        def each_leaks_once(operations: int) -> Work:
            return Work(len(workers), sum(timed(worker)(0).nanoseconds for worker in workers))

        tool = oldtrace(
            workers[0].pid, ["calls", "--func", f"{CHURN}:leak", *others], sums(r":leak +(\d+)")
        )
        times = [
            bench.trace(each_leaks_once, tool, 1).detach_ms / 1e3 for _ in range(bench.rounds(3))
        ]
        report.goal(
            f"One function in {count} workers: time to detach", times, at_most=seconds, unit=" s"
        )
