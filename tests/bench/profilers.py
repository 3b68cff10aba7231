"""The rows of `profile`: its own CPU time for each sample, beside that of other profilers."""

import re
import statistics
import tempfile
from pathlib import Path
from typing import Callable, Sequence

from harness import OLDTRACE, PYTHON, download, fixture, tool

from .measure import Bench, expect
from .report import Report, number, ratio

HZ, SECONDS = 99, 10


def samples_in(folded: str) -> int:
    """It also checks that the profile is right: three quarters of the samples are in heavy."""
    total, heavy = (
        sum(map(int, re.findall(rf"(?m)^.*{name}.* (\d+)$", folded))) for name in ("", "heavy")
    )
    expect("samples in heavy", heavy, 0.75 * total, 0.12 * total)
    return total


def cost_of_a_sample(run: Callable[[int], tuple[float, str]]) -> float:
    """In microseconds. The difference of a long and a short run leaves out the start-up."""
    (short, few), (long, many) = run(1), run(1 + SECONDS)
    count = samples_in(many) - sum(map(int, re.findall(r"(?m) (\d+)$", few)))
    return (long - short) * 1e6 / count


def compare(
    bench: Bench,
    report: Report,
    what: str,
    command: Sequence[object],
    rival: str,
    theirs: Callable[[int, int, Path], float],
) -> None:
    target = bench.lab.start(*command)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "profile"

        def run_ours(seconds: int) -> tuple[float, str]:
            return bench.cpu_of(OLDTRACE, "profile", "-f", "-F", HZ, "-d", seconds, target.pid)

        def run_theirs(seconds: int) -> tuple[float, str]:
            return theirs(target.pid, seconds, file), file.read_text()

        rounds = [
            (cost_of_a_sample(run_ours), cost_of_a_sample(run_theirs))
            for _ in range(bench.rounds(3))
        ]
    target.kill()
    ours, others = zip(*rounds)
    report.goal(
        f"`profile`, {what}: our CPU time for a sample over {rival}'s",
        ratio(ours, others),
        at_most=None if rival == "rbspy" else 0.5,
    )
    report.ours_alone(
        f"`profile`, {what}: CPU µs a sample ({rival}: {number(statistics.median(others))})", ours
    )


def profilers(bench: Bench, report: Report) -> None:
    def spy(name: str, *options: object) -> Callable[[int, int, Path], float]:
        program = download(f"{name}/bin/{name.rpartition('-')[0]}")
        return lambda pid, seconds, file: bench.cpu_of(
            program,
            "record",
            "--nonblocking",
            "--rate",
            HZ,
            "--duration",
            seconds,
            "--pid",
            pid,
            *options,
            file,
        )[0]

    def perf(pid: int, seconds: int, file: Path) -> float:
        data = file.with_suffix(".data")
        options = (
            "-e",
            "cpu-clock",
            "-F",
            HZ,
            "--call-graph",
            "dwarf",
            "--no-buildid",
            "--no-bpf-event",
        )
        recording, _ = bench.cpu_of(
            tool("perf"), "record", *options, "-p", pid, "-o", data, "sleep", seconds
        )
        reading, stacks = bench.cpu_of(
            tool("perf"), "script", "-i", data, "--no-inline", "-Fip,sym"
        )
        file.write_text(
            "".join(f"{' '.join(stack.split())} 1\n" for stack in stacks.split("\n\n") if stack)
        )
        return recording + reading

    python = PYTHON, fixture("python/split.py")
    ruby = download("ruby-3.3/bin/ruby"), fixture("ruby/split.rb")
    compare(bench, report, "Python", python, "py-spy", spy("py-spy-0.4", "--format", "raw", "-o"))
    compare(
        bench,
        report,
        "Ruby",
        ruby,
        "rbspy",
        spy("rbspy-0.45", "--silent", "--format", "collapsed", "--raw-file", "/dev/null", "--file"),
    )
    compare(bench, report, "C", [fixture("profile/threads-O2"), "split"], "perf", perf)
