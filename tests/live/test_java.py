"""gc and calls on real JVMs, checked against their own logs."""

import re
import statistics

import pytest
from harness import scaled
from java import JDKS, command, debian_home, each_jdk, each_jdk_from_8, start

COLLECTORS = {
    "Serial": "MarkSweepCompact Tenured Gen",
    "Parallel": "PS MarkSweep PS Old Gen",
    "G1": "G1 Old Generation G1 Old Gen",
    "Z": "ZGC Cycles ZHeap",
    "Shenandoah": "Shenandoah Cycles Shenandoah",
}
POOL_ROW = r"(.+) used=(\d+)->(\d+) max=(-?\d+)->(-?\d+)"
STOP_ROW = r"stop the world: (.+) \(([\d.]+) us to stop\)"


def safepoints(log):
    """(reason, microseconds to stop, microseconds in all) for each one that the JVM has logged."""
    text = log.read_text()
    new = re.findall(r'Safepoint "(.+?)".*Reaching safepoint: (\d+) ns.*Total: (\d+) ns', text)
    old = re.findall(r"(?s)region: (.+?)\n.*?stopped: (\S+) seconds, .*? took: (\S+) sec", text)
    return [(reason, int(stop) / 1e3, int(total) / 1e3) for reason, stop, total in new] + [
        (reason, float(stop) * 1e6, float(total) * 1e6) for reason, total, stop in old
    ]


def pools(result, name):
    matches = (re.fullmatch(POOL_ROW, row.description) for row in result.gc_rows())
    return [match for match in matches if match and match[1] == name]


def observe_until_exit(lab, target, work, *options):
    tracer = lab.trace("gc", *options, target.pid)
    target.go(work)
    target.finish()
    return tracer.wait()


def check_collections(lab, tmp_path, jdk, collector):
    log = tmp_path / "gc.log"
    target = start(lab, f"-XX:+Use{collector}GC", f"-Xlog:gc*:file={log}", jdk=jdk)
    summary = lab.trace("gc", "--format", "json", target.pid)
    result = observe_until_exit(lab, target, "collect 25")

    # The parallel collector logs a young pause too, but it is part of the same stop.
    logged = re.findall(r"GC\(\d+\) (?:[YO]: )?Pause (?!Young).*ms$", log.read_text(), re.M)
    assert len(logged) >= 25
    rows = result.gc_rows()
    assert sum(row.description == "GC pause" for row in rows) == len(logged)
    assert summary.wait().summary()["pauses"]["count"] == len(logged)
    heap = pools(result, COLLECTORS[collector])
    assert len(heap) == 25
    assert 100_000 < int(heap[-1][3]) < int(heap[-1][5]) <= 64 << 20
    assert all(row.description == "GC pause" or re.match(POOL_ROW, row.description) for row in rows)
    return rows


@pytest.mark.once
@pytest.mark.host_only
@pytest.mark.parametrize("collector", ["Serial", "Parallel", "Z", "Shenandoah"])
def test_each_collector_counts_each_pause_once(lab, tmp_path, collector):
    check_collections(lab, tmp_path, "debian", collector)


@pytest.mark.once
@each_jdk
def test_collections_come_in_order(lab, tmp_path, jdk):
    starts = [row.start for row in check_collections(lab, tmp_path, jdk, "G1")]
    assert starts == sorted(starts)


@pytest.mark.long
@pytest.mark.conda
@pytest.mark.host_only
@pytest.mark.parametrize("collector", ["Serial", "Parallel", "Z", "Shenandoah"])
def test_each_collector_without_usdt(lab, tmp_path, collector):
    check_collections(lab, tmp_path, "21", collector)


@pytest.mark.host_only
@each_jdk_from_8
def test_pool_usage_is_what_the_jvm_reports(lab, jdk):
    target = start(lab, "-XX:+UseSerialGC", jdk=jdk)
    tracer = lab.trace("gc", target.pid)
    reported = target.go("usage").split(",")
    rows = [row.description for row in tracer.stop().gc_rows()]
    assert len(reported) >= 5
    assert sorted(row for row in rows if row.startswith("MarkSweepCompact ")) == sorted(reported)


@pytest.mark.once
@each_jdk
def test_every_safepoint_is_listed_with_its_time_to_stop(lab, tmp_path, jdk):
    log = tmp_path / "safepoint.log"
    target = start(lab, "-XX:+UseSerialGC", "-Xbatch", f"-Xlog:safepoint:file={log}", jdk=jdk)
    earliest = len(safepoints(log))
    tracer = lab.trace("gc", "--all-pauses", target.pid)
    latest = len(safepoints(log)) + 1
    target.go("collect 5")
    target.go("stall 300")
    target.finish()
    rows = tracer.wait().gc_rows()

    stops = [(re.fullmatch(STOP_ROW, row.description), row.duration) for row in rows]
    ours = [(match[1], float(match[2]), total) for match, total in stops if match]
    logged = safepoints(log)
    assert earliest <= len(logged) - len(ours) <= latest
    pairs = list(zip(ours, logged[-len(ours) :]))
    assert all(a[0] == b[0] for a, b in pairs), pairs
    for column in (1, 2):
        errors = [abs(a[column] - b[column]) for a, b in pairs]
        print({"column": column, "median": statistics.median(errors), "max": max(errors)})
        # On a busy machine, the VM thread can lose its CPU between its own clock and the probe.
        assert statistics.median(errors) < scaled(2000) and max(errors) < scaled(50_000), pairs
    stalls = {reason for reason, to_stop, _ in ours if to_stop > 100_000}
    assert "ThreadDump" in stalls and stalls & {"GenCollectFull", "SerialGCCollect"}, pairs


@pytest.mark.once
@pytest.mark.host_only
def test_summary_has_the_stalls_without_the_flag(lab):
    target = start(lab, "-XX:+UseSerialGC", "-Xbatch")
    result = observe_until_exit(lab, target, "stall 300", "--format", "json")
    assert not any("stop the world" in row["description"] for row in result.json("gc"))
    summary = result.summary()
    assert summary["pauses"]["count"] == 1
    assert summary["pauses"]["max_ns"] > 100e6 and summary["other_pauses"]["max_ns"] > 100e6


@pytest.mark.parametrize("jdk", JDKS[:2])
def test_launched_jvm_is_traced_from_its_start(lab, jdk):
    result = lab.run("gc", "--", *command("-XX:+UseSerialGC", jdk=jdk), "collect", 25)
    assert sum(line.endswith(" GC pause") for line in result.lines) == 25


@pytest.mark.once
@pytest.mark.host_only
def test_stripped_libjvm_still_has_its_probes(lab, tmp_path):
    home = tmp_path / "jdk"
    lab.output("cp", "-rs", debian_home(), home)
    for name in ("bin/java", "lib/libjli.so", "lib/server/libjvm.so"):
        (home / name).unlink()
        lab.output("objcopy", "-S", "-R", ".note.gnu.build-id", debian_home() / name, home / name)
    target = lab.start(home / "bin/java", *command("-XX:+UseSerialGC")[1:])

    assert "debug symbols" in lab.run("alloc", "-p", target.pid, status=1).stderr
    rows = observe_until_exit(lab, target, "collect 25", "--all-pauses").gc_rows()
    assert sum(row.description == "GC pause" for row in rows) == 25
    assert sum("world: GenCollectFull (" in row.description for row in rows) == 25


def test_methods_are_counted_and_timed(lab):
    target = start(lab, "-XX:+DTraceMethodProbes")
    counter = lab.trace("calls", target.pid)
    timer = lab.trace("calls", "-L", "-m", target.pid)
    target.go("calls 100")
    counted, (timed,) = counter.stop(), timer.stop().call_tables()

    assert "language: java" in counted.stdout and "DTraceMethodProbes" not in counted.stderr
    assert counted.calls()["fixture/Workload.fib"] == 465
    assert timed["fixture/Workload.fib"].calls == 465
    assert timed["fixture/Workload.nap"].calls == 1
    nap, fib, run = (timed[f"fixture/Workload.{name}"].time for name in ("nap", "fib", "run"))
    assert 100 <= nap and nap + fib <= run


@pytest.mark.long
@pytest.mark.parametrize("compiler", ["-XX:TieredStopAtLevel=1", "-XX:-TieredCompilation"])
def test_compiled_methods_are_counted(lab, compiler):
    target = start(lab, "-XX:+DTraceMethodProbes", "-Xbatch", compiler)
    for _ in range(50):
        target.go("calls 0")
    tracer = lab.trace("calls", "-L", target.pid)
    target.go("calls 0")
    assert tracer.stop().calls()["fixture/Workload.fib"] == 465


def test_exceptions_through_inlined_methods_leave_the_callers_timed(lab):
    target = start(lab, "-XX:+DTraceMethodProbes", "-Xbatch", "-XX:TieredStopAtLevel=1")
    target.go("throw 3000")
    tracer = lab.trace("calls", "-L", "-m", target.pid)
    target.go("throw 100")
    (table,) = tracer.stop().call_tables()
    assert table["fixture/Workload.fail"].calls == 600
    assert table["fixture/Workload.recover"].time >= 20


@pytest.mark.once
@pytest.mark.host_only
def test_a_missing_flag_is_refused_with_a_command_that_works(lab):
    target = start(lab)
    for arguments, flag, other in (
        (["calls", target.pid], "DTraceMethodProbes", "oldtrace profile"),
        (["alloc", "-s", 1, "-p", target.pid], "DTraceAllocProbes", "oldtrace alloc"),
        (["calls", "--", *command()], "DTraceMethodProbes", "oldtrace profile"),
    ):
        error = lab.run(*arguments, status=1).stderr
        assert f"-XX:+{flag}" in error and other in error


@pytest.mark.once
@pytest.mark.host_only
@each_jdk
def test_the_collector_s_cpu_time_agrees_with_the_jvm(lab, jdk):
    target = start(lab, "-XX:+UseSerialGC", jdk=jdk)
    tracer = lab.trace("gc", "--format", "json", target.pid)
    own_ns = int(target.go("mark 10")) * 1e6
    summary = tracer.stop().summary()
    # The JVM gives the wall time of its one collector thread, which a busy machine stretches.
    assert 0.3 * own_ns <= summary["collector_cpu_ns"] <= 1.15 * own_ns
    assert summary["collector_cpu_ns"] < summary["cpu_ns"]


@pytest.mark.once
@pytest.mark.conda
@pytest.mark.host_only
def test_build_without_usdt_says_what_it_cannot_do(lab):
    target = start(lab, jdk="21")
    assert "oldtrace profile" in lab.run("calls", target.pid, status=1).stderr
    assert "leave out -s" in lab.run("alloc", "-s", 1, "-p", target.pid, status=1).stderr
