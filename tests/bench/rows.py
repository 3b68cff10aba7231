"""The benchmark's rows. Each starts a workload, names the tracers, and states its goals."""

import re
import signal
import statistics
import tempfile
from pathlib import Path
from typing import Callable, Optional

from harness import Result, tool

from .common import (
    BPFTRACE_VALUE,
    STACKCOUNT_VALUE,
    UGC_ROW,
    lines,
    stack_counters,
    sums,
    timed,
)
from .measure import UNTRACED, Bench, Samples, Work, expect
from .hosts import overhead, pools
from .profilers import profilers
from .report import Report, added, number, ratio, series
from .services import go_service, java_service
from .tools import (
    BCC,
    BPFTRACE,
    FLOOR,
    OURS,
    PROGRAMS,
    bcc,
    bpftrace,
    first_instruction,
    floor,
    oldtrace,
    usdt_sites,
)

# What counts as flat, and as linear over a tenfold step.
FLAT, LINEAR = 1.25, 12.5

Row = Callable[[Bench, Report], None]
ROWS: dict[str, Row] = {}


def row(function: Row) -> Row:
    ROWS[function.__name__.replace("_", "-")] = function
    return function


def compare_added_cost(
    report: Report, what: str, samples: Samples, cheaper: float, over_floor: Optional[float]
) -> None:
    ours = added(samples, OURS)
    report.goal(f"{what}: BCC's cost over ours", ratio(added(samples, BCC), ours), at_least=cheaper)
    report.goal(f"{what}: bpftrace's cost over ours", ratio(added(samples, BPFTRACE), ours))
    report.goal(
        f"{what}: our cost over the floor", ratio(ours, added(samples, FLOOR)), at_most=over_floor
    )


@row
def alloc_exact(bench: Bench, report: Report) -> None:
    program = PROGRAMS / "loop"
    target = bench.lab.start(program)

    def exact(result: Result, work: Work) -> None:
        own = sum(n for stack, n in result.folded().items() if "main.allocate" in stack[-3:])
        expect("allocations", own, work.operations)

    # The rivals' totals include the few allocations that read and answer a line.
    checks = [sums(STACKCOUNT_VALUE, slack=200), sums(BPFTRACE_VALUE, slack=200)]
    tools = [
        oldtrace(target.pid, ["alloc", "-s", 1, "-f"], exact),
        floor(target.pid, program, [first_instruction(program, "runtime.mallocgc", "jbe")], 1),
        *stack_counters(target.pid, program, checks, share=0.1),
    ]
    samples = bench.compare(timed(target), tools, 500_000, rounds=7)
    compare_added_cost(report, "`alloc -s 1`, Go loop", samples, cheaper=8, over_floor=1.5)
    report.side_by_side("`alloc -s 1`, Go loop: ns an allocation", samples)


@row
def alloc_estimate(bench: Bench, report: Report) -> None:
    program = PROGRAMS / "loop"
    target = bench.lab.start(program)

    def close(result: Result, work: Work) -> None:
        truth = 64 * work.operations
        expect("bytes", result.folded_total("main.allocate"), truth, truth / 10)

    tools = [
        oldtrace(target.pid, ["alloc", "--bytes", "-f"], close),
    ]
    samples = bench.compare(timed(target), tools, 15_000_000, rounds=9)
    slowdown = ratio(series(samples, OURS), series(samples, UNTRACED))
    report.goal("`alloc`, Go loop: time over untraced", slowdown, at_most=1.1)
    report.side_by_side("`alloc`, Go loop: ns an allocation", samples)


row(go_service)
row(java_service)


def time_function(bench: Bench, report: Report, what: str, name: str) -> None:
    program = PROGRAMS / "native"
    target = bench.lab.start(program, name)
    function, push = f"{program}:{name}", first_instruction(program, name, "push")
    # native.c's five slow calls return this. Any other call can be slow by being preempted.
    marked = lines(r" 5107\b", 5)
    script = f"""uprobe:{function} {{ @start[tid] = nsecs; }}
        uretprobe:{function} /@start[tid]/ {{
            $time = nsecs - @start[tid];
            delete(@start[tid]);
            if ($time > 1000000) {{ printf("%s %d %x\\n", comm, $time, retval); }}
        }}"""
    tools = [
        oldtrace(target.pid, ["slow", function], marked),
        floor(target.pid, program, [push, f"r{push}"], 2),
        bcc("funcslower-bpfcc", ["-m", 1, "-p", target.pid, function], marked, share=0.1),
        bpftrace(target.pid, script, marked, share=0.1),
    ]
    samples = bench.compare(timed(target), tools, 200_000, rounds=7)
    compare_added_cost(report, what, samples, cheaper=5, over_floor=None)
    report.side_by_side(f"{what}: ns a call", samples)


@row
def slow(bench: Bench, report: Report) -> None:
    time_function(bench, report, "`slow`, a function that calls libc", "work")


@row
def slow_leaf(bench: Bench, report: Report) -> None:
    time_function(bench, report, "`slow`, a function that calls nothing", "leaf")


@row
def methods(bench: Bench, report: Report) -> None:
    """The floor is two empty probes, in a C function: an interpreter has no cheaper place."""
    program, sources = PROGRAMS / "native", Path(__file__).parent / "workloads"
    native = bench.lab.start(program, "threads", 1)
    empty = floor(native.pid, program, [first_instruction(program, "step_000", "push")], 1)
    for name, command in (
        ("Python", [PROGRAMS / "python3", "-IS", sources / "calls.py"]),
        ("Ruby", [tool("ruby"), "--disable-gems", sources / "calls.rb"]),
        ("PHP", [PROGRAMS / "php", "-n", sources / "calls.php"]),
    ):
        target = bench.lab.start(*command)
        tools = [oldtrace(target.pid, ["calls", "-L"], sums(r"\.total +(\d+)"))]
        one = added(bench.compare(timed(native), [empty], 200_000, rounds=5), FLOOR)
        samples = bench.compare(timed(target), tools, 200_000, rounds=5)
        over = ratio(added(samples, OURS), [2 * each for each in one])
        report.goal(f"`calls -L`, {name}: our cost over two empty probes", over, at_most=1.4)
        report.side_by_side(f"`calls -L`, {name}: ns a call", samples)


@row
def live(bench: Bench, report: Report) -> None:
    target = bench.lab.start(PROGRAMS / "churn", "blocks")
    # memleak says that it is attaching before it compiles. Its first report comes once it is live.
    rival = bcc(
        "memleak-bpfcc",
        ["-p", target.pid, "-o", 0, 1],
        lines("Attaching", 1),
        ready="outstanding allocations",
        share=0.2,
    )
    tools = [oldtrace(target.pid, ["alloc", "--live", "-f"], lines(r";leak;malloc 1\n", 1)), rival]
    samples = bench.compare(timed(target), tools, 300_000, rounds=3)
    cheaper = ratio(added(samples, BCC), added(samples, OURS))
    report.goal("`alloc --live`, malloc and free: BCC's cost over ours", cheaper, at_least=3)
    report.side_by_side("`alloc --live`: ns a malloc and free", samples)


row(profilers)
row(overhead)
row(pools)


@row
def start_up(bench: Bench, report: Report) -> None:
    program, source = PROGRAMS / "python3", Path(__file__).parent / "workloads/collect.py"
    target = bench.lab.start(program, "-IS", source)
    counted = lines("gen 2 GC collected")
    script = f"""usdt:{program}:gc__start {{ @start = nsecs; @generation = arg0; }}
        usdt:{program}:gc__done {{
            printf("%d gen %d GC collected %d\\n", nsecs - @start, @generation, arg0);
        }}"""
    tools = [
        oldtrace(target.pid, ["gc", "-l", "python"], counted),
        floor(target.pid, program, usdt_sites(program, "gc__start", "gc__done"), 2),
        bcc("ugc", ["-l", "python", target.pid], lines(UGC_ROW)),
        bpftrace(target.pid, script, counted),
    ]
    samples = bench.compare(timed(target), tools, 64, rounds=7)
    for figure, what, unit, goal in (
        ("attach_ms", "time from exec to probes live", "ms", 20),
        ("peak_mb", "peak memory", "MB", 10),
    ):
        for rival, least in ((BCC, goal), (BPFTRACE, None)):
            values = ratio(series(samples, rival, figure), series(samples, OURS, figure))
            report.goal(f"`gc`, Python, {what}: {rival}'s over ours", values, at_least=least)
        report.side_by_side(f"`gc`, Python: {what}, {unit}", samples, figure)


@row
def unwind(bench: Bench, report: Report) -> None:
    program = PROGRAMS / "stacks"
    target = bench.lab.start(program)
    count = bench.size(20_000)
    # From the probed function, through the 25 frames that lead to it, to main.
    whole = r"\btouch\b.*\n(?:.*\b(?:descend|go_left|go_right)\b.*\n){25}.*\bmain\b"

    with tempfile.TemporaryDirectory() as folder:
        data = f"{folder}/perf.data"
        recorder = bench.lab.spawn(
            *(tool("perf"), "record", "-p", target.pid, "-e", "page-faults", "-c", 1, "-m", 4096),
            *("--call-graph", "dwarf", "--no-buildid", "--no-bpf-event", "-o", data),
            *("--delay", -1, "--control", "fd:0"),
        )
        recorder.send("enable")
        recorder.expect("Events enabled")
        timed(target)(count)
        recorder.signal(signal.SIGINT)
        recorder.wait_exit()

        def cpu_us_each(*command: object) -> float:
            seconds, stacks = bench.cpu_of(*command)
            expect(f"whole stacks from {command[0]}", len(re.findall(whole, stacks)), count)
            return seconds * 1e6 / count

        tracer = oldtrace(target.pid, ["slow", "-u", 0, "-U", f"{program}:touch"], lines(whole))
        perf, same, live = [], [], []
        for _ in range(bench.rounds(3)):
            perf.append(cpu_us_each(tool("perf"), "script", "-i", data, "--no-inline", "-Fip,sym"))
            same.append(cpu_us_each(PROGRAMS / "unwind_samples", data))
            live.append(bench.trace(timed(target), tracer, count).cpu_us_each)

    report.goal("Unwinding perf's samples: our rate over `perf script`'s", ratio(perf, same), 5)
    report.goal("The same stacks through all of `slow -U`, likewise", ratio(perf, live))
    theirs = number(statistics.median(perf))
    report.ours_alone(f"Unwinding perf's samples: CPU µs a stack (`perf script`: {theirs})", same)
    report.ours_alone("The same stacks through all of `slow -U`: CPU µs a stack", live)


@row
def threads(bench: Bench, report: Report) -> None:
    program = PROGRAMS / "native"
    function, push = f"{program}:step_000", first_instruction(program, "step_000", "push")
    runs = {}
    for count in (1, 2, 64):
        target = bench.lab.start(program, "threads", count)
        counted = sums(r"step_000 +(\d+)")
        script = f"uprobe:{function} {{ @ = count(); }}"
        tools = [
            oldtrace(target.pid, ["calls", "--func", function], counted),
            floor(target.pid, program, [push], 1),
            bcc("funccount-bpfcc", ["-p", target.pid, function], counted, share=0.1),
            bpftrace(target.pid, script, sums(BPFTRACE_VALUE), share=0.1),
        ]
        runs[count] = bench.compare(timed(target), tools, 400_000, rounds=5)
        report.side_by_side(f"`calls --func`, threads: {count}: CPU ns a call", runs[count])
    for name, most in ((OURS, FLAT), (FLOOR, None)):
        growth = ratio(added(runs[64], name), added(runs[1], name))
        report.goal(f"Cost of an event with 64 threads over 1: {name}", growth, at_most=most)


@row
def functions(bench: Bench, report: Report) -> None:
    program = PROGRAMS / "native"
    runs = {}
    for count, glob in ((1, "000"), (100, "0??"), (1000, "???")):
        target = bench.lab.start(program, "functions", count)
        arguments = ["calls", "--func", f"{program}:step_{glob}"]
        tools = [oldtrace(target.pid, arguments, sums(r"step_\d+ +(\d+)"))]
        runs[count] = samples = bench.compare(timed(target), tools, 400_000, rounds=7)
        what = f"`calls --func`, functions: {count:,}"
        report.side_by_side(f"{what}: CPU ns a call", samples)
        report.side_by_side(f"{what}: ms to attach", samples, "attach_ms")
        report.side_by_side(f"{what}: ms to detach", samples, "detach_ms")
    growth = ratio(added(runs[1000], OURS), added(runs[1], OURS))
    report.goal("Cost of an event with 1,000 functions over 1", growth, at_most=FLAT)
    for verb in ("attach", "detach"):
        growth = ratio(*(series(runs[count], OURS, f"{verb}_ms") for count in (1000, 100)))
        report.goal(f"Time to {verb} with 1,000 functions over 100", growth, at_most=LINEAR)
