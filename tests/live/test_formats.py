"""The columns, streams and JSON fields of each subcommand, and its filters."""

import re
import signal
import time

import pytest

from cli_work import MARKUP, SITES, function, memory_kib, start_collector, start_work, traced
from harness import ROOT

NAP, ERRAND, TICK = map(function, ("nap", "errand", "tick"))
MS = 10**6
# The ring then holds enough events to ride out a busy machine.
SMALL_STACKS = ["--stack-size", 2048]


def seconds_of_day(clock):
    hours, minutes, seconds = map(float, clock.split(":"))
    return hours * 3600 + minutes * 60 + seconds


def assert_clock_between(clock, before, after, offset=0):
    assert (seconds_of_day(clock) - offset - int(before)) % 86400 <= after - int(before)


def test_gc_text_and_summary(lab):
    target = start_collector(lab)
    result = traced(lab, target, "24", "gc")
    first, header, *rows = result.stdout.splitlines()
    assert first == f"Tracing garbage collections in python process {target.pid}... Ctrl-C to quit."
    assert header == "START    TIME (us) DESCRIPTION"
    parsed = result.gc_rows()
    assert rows == ["%-8.3f %-8.2f %s" % (r.start, r.duration, r.description) for r in parsed]
    assert len(rows) == 25 and parsed[-1].duration >= 50000

    assert re.match(rf"Target: python\S* \(pid {target.pid}\)\n", result.stderr)
    time_text = r"([\d.]+) ([mun]?s)"
    summary = re.search(
        rf"^25 GC pauses: total {time_text} \([\d.]+% of wall time\), "
        rf"p50 {time_text}, p99 {time_text}, max {time_text}$",
        result.stderr,
        re.M,
    ).groups()
    units = {"ns": 1e-3, "us": 1, "ms": 1e3, "s": 1e6}
    figures = [float(number) * units[unit] for number, unit in zip(summary[::2], summary[1::2])]
    lengths = sorted(row.duration for row in parsed)
    assert figures == pytest.approx([sum(lengths), lengths[12], lengths[24], lengths[24]], rel=0.04)


@pytest.mark.once
def test_gc_filters_hide_rows_but_not_from_the_summary(lab):
    target = start_collector(lab)
    before = time.time()
    long_ones = lab.trace("gc", "-mTM", 50, target.pid, env={"TZ": "EAST-2"})
    young = traced(lab, target, "3", "gc", "-F", "gen 0")
    result = long_ones.stop()
    assert [row.description[:5] for row in young.gc_rows()] == ["gen 0"] * 3
    assert "4 GC pauses" in young.stderr and "4 GC pauses" in result.stderr
    assert "TIME (ms)" in result.stdout
    rows = result.gc_rows()
    assert "gen 2" in rows[-1].description and all(50 <= row.duration < 50000 for row in rows)
    assert re.fullmatch(r"\d\d:\d\d:\d\d\.\d{3}", rows[-1].clock)
    assert_clock_between(rows[-1].clock, before, time.time(), offset=7200)


@pytest.mark.once
def test_with_several_processes_each_pause_names_its_own(lab):
    one, other = start_collector(lab), start_collector(lab)
    tracer = lab.trace("gc", "-p", one.pid, "-p", other.pid, "-p", one.pid)
    one.go("1")
    other.go("2")
    rows = tracer.stop().gc_rows()
    pids = [int(re.match(r"python\S*\[(\d+)\]: gen \d", row.description)[1]) for row in rows]
    assert pids == [one.pid] * 2 + [other.pid] * 3


def test_calls_text_orders_and_cuts_the_table(lab):
    target = start_work(lab)
    functions = ["--func", NAP, "--func", ERRAND, "--func", TICK]

    def table(*options):
        return traced(lab, target, "errand 100, tick 3", "calls", *functions, *options)

    assert table().stdout.splitlines() == [
        f"Tracing calls in process {target.pid} (language: none)... Ctrl-C to quit.",
        "",
        "%-50s %8s" % ("METHOD", "# CALLS"),
        *("%-50s %8d" % row for row in [(ERRAND, 1), (NAP, 2), (TICK, 3)]),
    ]
    timed = table("-mLT", 2)
    rows = timed.call_tables()[0]
    assert list(rows) == [NAP, ERRAND] and 200 <= rows[NAP].time < 200000
    assert timed.lines[0].endswith("# CALLS TIME (ms)")
    assert timed.lines[1] == "%-50s %8d %6.2f" % (NAP, 2, rows[NAP].time)
    by_self = table("--sort", "self", "-T", 1)
    assert by_self.lines[0].endswith("TIME (us) SELF (us)") and list(by_self.calls()) == [NAP]


@pytest.mark.parametrize("words", [["calls", "--func"], ["slow", "-m", 0]], ids=["calls", "slow"])
def test_histograms_hold_every_call(lab, words):
    jobs = "errand 1," * 5 + "errand 70"
    text = traced(lab, start_work(lab), jobs, *words, NAP, "--hist").stdout
    assert re.search(rf"^{re.escape(NAP)}: 12 calls, p50 .* ms, p99 .*s, max .*s$", text, re.M)
    assert sum(map(int, re.findall(r" (\d+) \|\** *\|$", text, re.M))) == 12

    result = traced(lab, start_work(lab), jobs, *words, NAP, "--hist", "--format", "json")
    (row,) = result.json("call") or result.summary()["latencies"]
    assert 0.96 * MS <= row["p50_ns"] <= row["p99_ns"] == row["max_ns"] >= 70 * MS
    assert sum(bar["count"] for bar in row["histogram"]) == 12
    assert sum(bar["count"] for bar in row["histogram"] if bar["to_ns"] > 70 * MS) >= 2
    assert row["histogram"][-1]["from_ns"] <= row["max_ns"] < row["histogram"][-1]["to_ns"]


def test_slow_text_columns(lab):
    target = start_work(lab)
    result = traced(lab, target, "errand 3", "slow", NAP)
    assert result.stdout.splitlines() == [
        "Tracing function calls slower than 1 ms... Ctrl+C to quit.",
        "COMM           PID    LAT(ms)             RVAL FUNC",
        *(
            "%-14.14s %-6s %7.2f %16x %s %s" % ("work", target.pid, row.latency, 42, NAP, "")
            for row in result.slow_rows()
        ),
    ]
    assert [row.latency >= 3 for row in result.slow_rows()] == [True, True]

    result = traced(lab, target, "errand 3", "slow", "-tUu", 2.5, "-a", 1, NAP)
    assert result.stdout.splitlines()[:2] == [
        "Tracing function calls slower than 2.5 us... Ctrl+C to quit.",
        "TIME       COMM           PID    LAT(us)             RVAL FUNC ARGS",
    ]
    first, second = result.slow_rows()
    assert first.time == "0.000000" and float(second.time) >= 0.003 and first.latency >= 3000
    assert first.arguments == [3] and first.stack[:3] == ["nap", "errand", "main"]

    before = time.time()
    result = traced(lab, target, "tick 1", "slow", "-Tm0", "-a2", TICK, env={"TZ": "UTC"})
    assert result.lines[1].endswith(f" 20 {TICK} 0x0 0x20")
    assert_clock_between(result.slow_rows()[0].time, before, time.time())


@pytest.mark.once
def test_a_name_full_of_control_characters_stays_text(lab):
    target = start_work(lab)
    target.go("rename")
    text = traced(lab, target, "errand 2", "slow", ERRAND)
    assert text.lines[1].startswith('?[2J;"?<b>abc  ') and "\033" not in text.stderr
    (line,) = traced(lab, target, "errand 2", "slow", "-fU", ERRAND).stdout.splitlines()
    assert line.startswith('?[2J:"?<b>abcé;') and line.endswith(";main;errand 1")
    result = traced(lab, target, "errand 2", "slow", "--format", "json", ERRAND)
    assert result.json("slow")[0]["comm"] == '?[2J;"?<b>abcé'


def sites(result):
    return {stack[-2]: value for stack, value in result.folded().items()}


def test_alloc_text_and_folded(lab):
    target = start_work(lab)
    result = traced(lab, target, "allocate 1", "alloc", "-s", 1)
    assert "\nTracing " in result.stderr
    assert re.fullmatch(rf"((    \S.*\n)+-- work \({target.pid}\)\n\d+\n\n){{3}}", result.stdout)
    stacks = [(stack.frames[1], stack.value) for stack in result.alloc_stacks()]
    assert stacks == [("large_site", 2), (MARKUP, 8), ("small_site", 30)]

    other = start_work(lab)
    tracer = lab.trace("alloc", "-s1", "-f", "--bytes", "-p", target.pid, "-p", other.pid)
    target.go("allocate 1")
    other.go("allocate 2")
    result = tracer.stop()
    assert len(result.lines) == 3 and all(line.startswith("work;") for line in result.lines)
    assert sites(result) == {site: 3 * size for site, (_, size) in SITES.items()}


@pytest.mark.once
@pytest.mark.parametrize(
    "options, kept",
    [
        (["-i", r"(?i)SMALL_\w+", "large"], {"small_site", "large_site"}),
        (["-i", "_site", "-i", "img", "-e", "small", "--exclude", "large"], {MARKUP}),
        (["--min-share", 99.9, "-a"], set(SITES)),
        (["--min-share", 100], set()),
        (["-i", "nowhere"], set()),
    ],
)
def test_alloc_filters(lab, options, kept):
    result = traced(lab, start_work(lab), "allocate 1", "alloc", "-fs1", *options)
    assert set(sites(result)) == kept
    assert ("warning: the filters left no stack" in result.stderr) == (not kept)


def test_a_stack_that_is_cut_is_marked_and_a_larger_copy_mends_it(lab):
    target = start_work(lab)
    options = ["alloc", "-fs1", "--unwind", "user", "--stack-size"]
    cut = traced(lab, target, "dive 100", *options, 4096)
    assert [stack[1] for stack in cut.folded()] == ["[truncated]"]
    assert re.search(r"warning: .*cut short", cut.stderr)
    whole = traced(lab, target, "dive 100", *options, 40000)
    assert [stack.count("dive") for stack in whole.folded()] == [101]
    assert "cut short" not in whole.stderr and whole.folded_total("main") == 1


def objects(result, *reports):
    return sum(row["objects"] for row in result.json("alloc") if row["report"] in reports)


def test_alloc_snapshots_keep_and_intervals_reset(lab):
    target = start_work(lab)
    tracer = lab.trace("alloc", "-s1", "-p", target.pid, "--format", "json")
    target.go("allocate 1")
    tracer.signal(signal.SIGUSR1)
    tracer.expect("so_far")
    target.go("allocate 1")
    result = tracer.stop()
    assert (objects(result, "so_far"), objects(result, "final")) == (40, 80)

    tracer = lab.trace("alloc", "-s1", "-p", target.pid, "--format", "json", "--interval", 0.05)
    for _ in range(2):
        target.go("dive 0")
        tracer.expect('"objects":1,.*"interval"')
    target.go("allocate 1")
    assert objects(tracer.stop(), "interval", "final") == 42


@pytest.mark.long
def test_memory_stays_flat_over_many_intervals(lab):
    target = start_work(lab)
    tracer = lab.trace("alloc", "-fs1", "-p", target.pid, "--interval", 0.02, *SMALL_STACKS)
    sizes = []
    for _ in range(2):
        for _ in range(150):
            target.go("stacks 100")
            time.sleep(0.02)
        sizes.append(memory_kib(tracer.pid, "RssAnon"))
    # Keeping the 15,000 stacks of the second half would take over 4 MB.
    assert sizes[1] - sizes[0] < 1024
    assert tracer.stop().folded_total("small_site") == 30000


@pytest.mark.long
@pytest.mark.once
def test_ten_times_the_stacks_take_at_most_ten_times_the_memory(lab):
    def peak(stacks):
        target = start_work(lab)
        tracer = lab.trace("alloc", "-fs1", "-p", target.pid, *SMALL_STACKS)
        target.go(f"stacks {stacks}")
        tracer.signal(signal.SIGUSR1)
        tracer.expect(rf"So far .* {stacks} stacks")
        return memory_kib(tracer.pid)

    assert peak(50000) <= 10 * peak(5000)


def documented_fields():
    text = (ROOT / "docs/formats.md").read_text()
    sections = re.findall(r"^### (\w+)\n(.*?)(?=^#|\Z)", text, re.M | re.S)
    return {
        name: set(re.findall(r"\w+", " ".join(re.findall("`(.*?)`", body))))
        for name, body in sections
    }


def fields(value):
    if isinstance(value, list):
        return [pair for item in value for pair in fields(item)]
    return [*value.items(), *fields(list(value.values()))] if isinstance(value, dict) else []


@pytest.mark.once
@pytest.mark.host_only
def test_json_has_wall_clock_times_and_every_field_is_documented(lab):
    documented = documented_fields()
    work, collector = start_work(lab), start_collector(lab)
    runs = {
        "gc": (collector, "2", "gc"),
        "call": (work, "errand 1", "calls", "--hist", "--func", NAP),
        "slow": (work, "errand 1", "slow", "-UK", "--cpu", "--hist", "-a2", NAP),
        "alloc": (work, "allocate 1", "alloc", "-s1"),
    }
    for kind, words in runs.items():
        before = time.time_ns()
        result = traced(lab, *words, "--format", "json")
        after = time.time_ns()
        *events, summary = result.json()
        assert {event["type"] for event in events} == {kind} and summary["type"] == "summary"
        assert (summary["end"], summary["pid"], summary["lost_events"]) == (
            "signal",
            words[0].pid,
            0,
        )
        for record in result.json():
            assert before <= summary["wall_ns"] <= record["wall_ns"] <= after
            for name, value in fields(record):
                assert name == "type" or name in documented[record["type"]], (kind, name)
                assert isinstance(value, int) or not name.endswith("_ns")
