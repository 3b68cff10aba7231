"""Java's allocations and stacks, checked against the fixture's own counts."""

import math
import re
import signal
import statistics
from pathlib import Path

import pytest
from harness import download
from java import command, debian_home, each_jdk, each_jdk_from_8, start

POINT = "fixture/Allocations$Point"
# Each site's class, its size, and the methods below the one that calls it.
SITES = [
    (POINT, 24, ["points", "wrap", "newPoint"]),
    ("[B", 216, ["buffers"]),
    ("[J", 16_016, ["tables"]),
    ("[I", 1_200_016, ["images"]),
]
MODES = {"interpreted": "-Xint", "c1": "-XX:TieredStopAtLevel=1", "c2": "-XX:-TieredCompilation"}
# Small buffers give enough samples in a short run.
SMALL_TLABS = ["-XX:+UseG1GC", "-XX:TLABSize=128k", "-XX:-ResizeTLAB"]


def stack(class_name, *methods):
    callers = ("fixture/Workload.main", "fixture/Workload.run")
    return (class_name, *callers, *(f"fixture/Allocations.{name}" for name in methods))


def check_estimate(lab, target, megabytes):
    # With short stacks, the ring holds most of a short run, however late it is read.
    tracer = lab.trace("alloc", "-p", target.pid, "-f", "--bytes", "--stack-size", 6144)
    counts = map(int, target.go(f"mix {megabytes}", timeout=300).split())
    # The report is made after the JVM has gone.
    target.finish()
    result = tracer.wait()
    shares = {
        name: result.folded().get(stack(name, "mix", "pick", *methods), 0) / (count * size)
        for (name, size, methods), count in zip(SITES, counts)
    }
    print(shares)
    assert all(0.9 < share < 1.1 for share in shares.values()), shares
    assert "TLAB" in result.stderr


@each_jdk_from_8
def test_bytes_are_estimated_for_each_site(lab, jdk):
    check_estimate(lab, start(lab, *SMALL_TLABS, jdk=jdk), 1000)


@pytest.mark.long
@pytest.mark.once
@pytest.mark.host_only
@each_jdk
def test_jvm_with_no_flags(lab, jdk):
    """Its buffers are large, so a short run reads few of them, and the intervals are wide."""
    target = start(lab, jdk=jdk, heap=None)
    tracer = lab.trace("alloc", "-p", target.pid, "--format", "json", "--stack-size", 6144)
    counts = map(int, target.go("mix 16000", timeout=300).split())
    target.finish()
    rows = tracer.wait().json("alloc")
    for (_, size, methods), count in zip(SITES, counts):
        site = [row for row in rows if row["stack"][:1] == [f"fixture/Allocations.{methods[-1]}"]]
        error = math.hypot(*(row["bytes_error"] for row in site))
        assert error < 0.3 * count * size
        found = sum(row["bytes"] for row in site)
        assert found == pytest.approx(count * size, rel=0.01, abs=1.5 * error)


@pytest.mark.long
@pytest.mark.once
@pytest.mark.host_only
@each_jdk_from_8
@pytest.mark.parametrize("mode", MODES)
def test_frames_of_each_compiler(lab, jdk, mode):
    check_estimate(lab, start(lab, *SMALL_TLABS, MODES[mode], jdk=jdk), 1000)


@pytest.mark.long
@pytest.mark.once
@pytest.mark.host_only
@pytest.mark.parametrize("collector", ["Serial", "Parallel", "Shenandoah"])
def test_estimate_with_each_collector(lab, collector):
    check_estimate(lab, start(lab, f"-XX:+Use{collector}GC"), 4000)


@pytest.mark.once
@each_jdk_from_8
def test_regular_cycle_is_shared_out(lab, jdk):
    """One object crosses the end of every TLAB, so the samples alone would give it everything."""
    target = start(lab, *SMALL_TLABS, jdk=jdk)
    tracer = lab.trace("alloc", "-p", target.pid, "-f", "--bytes", "--stack-size", 6144)
    target.go("cycle 288")
    result = tracer.stop()
    for (name, _, methods), truth in zip(SITES, (72e6, 216e6)):
        places = stack(name, "cycle", "round", *methods), (name, "[unsampled site]")
        assert sum(result.folded().get(place, 0) for place in places) == pytest.approx(truth, 0.1)
    assert ("[unsampled site]" in result.stdout) == ("[unsampled site]" in result.stderr)


@pytest.mark.once
@pytest.mark.host_only
@each_jdk_from_8
def test_sites_of_one_class_and_size_are_told_apart(lab, jdk):
    target = start(lab, *SMALL_TLABS, jdk=jdk)
    tracer = lab.trace("alloc", "-p", target.pid, "-f", "--stack-size", 6144)
    target.go("twins 50000")
    result = tracer.stop()
    found = [result.folded().get(stack("[B", "twins", name)) for name in ("elder", "younger")]
    assert found == pytest.approx([150_000, 50_000], rel=0.03)
    assert "keep meeting" not in result.stderr


@pytest.mark.once
@pytest.mark.host_only
def test_samples_that_stick_to_one_of_them_are_warned_of(lab):
    target = start(lab, *SMALL_TLABS, "-Xint")
    tracer = lab.trace("alloc", "-p", target.pid, "-f", "--stack-size", 6144)
    target.go("lockstep 100000")
    result = tracer.stop()
    found = [result.folded_total(f"fixture/Allocations.{name}") for name in ("elder", "younger")]
    assert sum(found) == pytest.approx(200_000, rel=0.03)
    assert "keep meeting the same one" in result.stderr


@pytest.mark.once
@pytest.mark.host_only
def test_each_thread_is_weighed_apart(lab):
    target = start(lab, *SMALL_TLABS)
    tracer = lab.trace("alloc", "-p", target.pid, "-f", "--stack-size", 6144)
    target.go("threads 16")
    found = tracer.stop().folded_total("fixture/Allocations.work", "fixture/Allocations.buffers")
    assert found == pytest.approx(16 * 50_000, 0.03)


@pytest.mark.long
@pytest.mark.conda
@pytest.mark.host_only
def test_unknown_jvm_falls_back_on_the_perf_map(lab):
    target = start(lab, *SMALL_TLABS, "-XX:+PreserveFramePointer", "-XX:-Inline", "-Xbatch", jdk=23)
    perf_map = Path(f"/tmp/perf-{target.pid}.map")
    target.go("mix 300")
    lab.output(download("jdk-23/bin/jcmd"), target.pid, "Compiler.perfmap")
    try:
        tracer = lab.trace("alloc", "-p", target.pid, "-f", "--bytes", "--stack-size", 6144)
        buffers = int(target.go("mix 1000").split()[1])
        result = tracer.stop()
    finally:
        perf_map.unlink()
    assert "Java 23" in result.stderr and "perf map" in result.stderr
    found = sum(
        value
        for (root, *frames), value in result.folded().items()
        if root == "[B"
        and re.search(r"Allocations\.pick.*;.*Allocations\.buffers", ";".join(frames))
    )
    assert found == pytest.approx(buffers * 216, 0.1)


@pytest.mark.parametrize(
    "mode",
    ["interpreted", *(pytest.param(m, marks=pytest.mark.host_only) for m in ("c1", "c2"))],
)
def test_every_allocation_is_counted(lab, mode):
    target = start(lab, "-XX:+DTraceAllocProbes", "-Xbatch", MODES[mode])
    target.go("exact 1" if mode == "interpreted" else "exact 30000")
    options = ["alloc", "-p", target.pid, "-f", "-s", 1]
    tracers = lab.trace(*options), lab.trace(*options, "--bytes")
    target.go("exact 200")
    counts, sizes = (tracer.stop().folded() for tracer in tracers)

    for (name, size, methods), count in zip(SITES, (600, 200)):
        assert counts[stack(name, "exact", "round", *methods)] == count
        assert sizes[stack(name, "exact", "round", *methods)] == count * size


@pytest.mark.once
@pytest.mark.host_only
def test_one_in_n_is_scaled_up_and_libjvm_can_be_named(lab):
    target = start(lab, "-XX:+DTraceAllocProbes", "-XX:-UseCompressedClassPointers", "-Xint")
    libjvm = debian_home() / "lib/server/libjvm.so"
    tracer = lab.trace("alloc", "-p", target.pid, "-f", "-s", 7, "--bytes", "-j", libjvm)
    target.go("exact 3000")
    found = tracer.stop().folded()[stack(POINT, "exact", "round", *SITES[0][2])]
    assert found == pytest.approx(9000 * 32, rel=0.1)


@pytest.mark.once
@pytest.mark.host_only
def test_names_survive_an_exit_before_the_first_sample_is_read(lab):
    target = start(lab, "-XX:+DTraceAllocProbes", "-Xint")
    target.go("exact 1")
    tracer = lab.trace("alloc", "-p", target.pid, "-f", "-s", 1)
    tracer.signal(signal.SIGSTOP)
    target.go("exact 5")
    target.finish()
    tracer.signal(signal.SIGCONT)
    assert tracer.wait().folded()[stack(POINT, "exact", "round", *SITES[0][2])] == 15


@pytest.mark.once
@pytest.mark.host_only
def test_deep_stack_is_whole(lab):
    target = start(lab)
    tracer = lab.trace("alloc", "-p", target.pid, "-f")
    target.go("deep 150")
    assert tracer.stop().folded()[stack("[I", *["descend"] * 151, "images")] >= 19


@pytest.mark.long
@pytest.mark.guest_only
def test_every_jvm_of_a_program_is_traced(lab):
    early = start(lab, *SMALL_TLABS)
    libjvm = debian_home() / "lib/server/libjvm.so"
    tracer = lab.trace("alloc", "--exe", debian_home() / "bin/java", "-j", libjvm, "-f")
    for target in (early, start(lab, *SMALL_TLABS)):
        target.go("threads 2")
    found = tracer.stop().folded_total("fixture/Allocations.work", "fixture/Allocations.buffers")
    assert found == pytest.approx(4 * 50_000, 0.05)


def test_launched_jvm_has_named_stacks(lab):
    result = lab.run("alloc", "-f", "--", *command(*SMALL_TLABS), "mix", 200)
    for name, _, methods in SITES:
        assert result.folded_total(*stack(name, "mix", "pick", *methods)[-len(methods) - 1 :]) > 0


@pytest.mark.once
@each_jdk_from_8
@pytest.mark.parametrize("warm", [0, pytest.param(30_000, marks=pytest.mark.host_only)])
def test_slow_calls_have_java_frames(lab, jdk, warm):
    target = start(lab, "-Xbatch", jdk=jdk)
    target.go(f"access {warm + 1}")
    tracer = lab.trace("slow", "-p", target.pid, "-u", 0, "-U", "c:access")
    target.go("access 10")
    rows = tracer.stop().slow_rows()

    assert len(rows) == 10
    callers = [f"fixture/Workload.{name}" for name in ("isReadable", "check", "run", "main")]
    for row in rows:
        at = row.stack.index("java/io/File.canRead")
        assert row.stack[at + 1 : at + 5] == callers
        assert "JavaMain" in row.stack[at + 5 :]


@pytest.mark.once
@pytest.mark.host_only
@each_jdk
def test_threads_that_exit_soon_keep_their_bytes(lab, jdk):
    target = start(lab, jdk=jdk, heap=None)
    tracer = lab.trace("alloc", "-p", target.pid, "-f", "--bytes")
    target.go("requests 2000")
    assert tracer.stop().folded_total() == pytest.approx(2000 * 43_200, rel=0.05)


@pytest.mark.long
@pytest.mark.conda
@pytest.mark.host_only
def test_compact_object_headers(lab):
    target = start(lab, *SMALL_TLABS, "-XX:+UseCompactObjectHeaders", jdk="25")
    check_estimate(lab, target, 1000)


@pytest.mark.long
@pytest.mark.once
@pytest.mark.host_only
def test_the_intervals_hold_the_truth(lab):
    target = start(lab, heap="-Xmx256m")
    ratios, held = [], []
    for _ in range(20):
        tracer = lab.trace("alloc", "-p", target.pid, "--format", "json")
        counts = map(int, target.go("mix 1000").split())
        rows = tracer.stop().json("alloc")
        for (_, size, methods), count in zip(SITES, counts):
            own = [row for row in rows if f"fixture/Allocations.{methods[0]}" in row["stack"]]
            found = sum(row["bytes"] for row in own)
            ratios.append(found / (count * size))
            held.append(
                abs(found - count * size) <= math.hypot(*(row["bytes_error"] for row in own))
            )
    assert sum(held) >= 0.87 * len(held)
    assert [statistics.mean(ratios[site::4]) for site in range(4)] == pytest.approx(
        [1] * 4, abs=0.05
    )
