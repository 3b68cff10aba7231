"""alloc on native programs, against the fixture's own figures."""

import math
import signal
import statistics
from collections import defaultdict
from pathlib import Path

import pytest

from harness import fixture

LIBRARIES = "/usr/lib/x86_64-linux-gnu"
TARGETS = {
    "glibc": ("requests", None),
    "static": ("requests-static", None),
    "jemalloc": ("requests-jemalloc", None),
    "tcmalloc": ("requests", f"{LIBRARIES}/libtcmalloc_minimal.so.4"),
    "mimalloc": ("requests", f"{LIBRARIES}/libmimalloc.so.2"),
    "shim": ("requests", "shim.so"),
}


def start(lab, allocator):
    program, preload = TARGETS[allocator]
    if preload == "shim.so":
        preload = str(fixture("stacks/shim.so"))
    return lab.start(fixture(f"stacks/{program}"), env={"LD_PRELOAD": preload or ""})


def truth_of(line):
    """Maps each function to its (requests, bytes)."""
    pairs = (word.split("=") for word in line.split())
    return {name: tuple(map(int, figures.split("/"))) for name, figures in pairs}


def measured(result, names):
    records = [record for record in result.json("alloc") if record["report"] == "final"]
    assert not any("[truncated]" in record["stack"] for record in records)
    return {
        name: tuple(
            sum(record[field] for record in records if name in record["stack"])
            for field in ("objects", "bytes")
        )
        for name in names
    }


@pytest.mark.parametrize("allocator", TARGETS)
def test_each_request_is_counted_once(lab, allocator):
    target = start(lab, allocator)
    tracer = lab.trace("alloc", "-p", target.pid, "-s", "1", "--format", "json")
    truth = truth_of(target.go("thread" if allocator == "glibc" else "each"))
    assert measured(tracer.stop(), truth) == truth and len(truth) == 23
    target.finish()


@pytest.mark.long
@pytest.mark.conda
@pytest.mark.host_only
@pytest.mark.parametrize("release", ["2.17", "2.28", "2.39"])
def test_other_releases_of_glibc_count_the_same(lab, release):
    target = lab.start(fixture(f"stacks/aligned-glibc-{release}"))
    assert f"glibc-{release}/" in Path(f"/proc/{target.pid}/maps").read_text()
    target.go()  # Old releases make the first request of each kind again, after setting up.
    tracer = lab.trace("alloc", "-p", target.pid, "-s", "1", "--format", "json")
    truth = truth_of(target.go())
    assert measured(tracer.stop(), truth) == truth


def test_a_walk_in_the_kernel_keeps_the_direct_caller(lab):
    target = start(lab, "glibc")
    result = lab.observe(target, "alloc", "-p", target.pid, "-s", "1", "-f", "--unwind", "kernel")
    assert result.folded_total("by_malloc", "malloc") == 3
    assert result.folded_total("by_calloc", "calloc") == 4


def test_the_stack_runs_from_main_to_the_allocator(lab):
    target = start(lab, "glibc")
    result = lab.observe(target, "alloc", "-p", target.pid, "-s", "1", "-f")
    assert {stack[:2] for stack in result.folded()} == {("requests", "_start")}
    assert result.folded_total("repeat", "by_malloc", "malloc") == 3
    assert result.folded_total("repeat", "by_new", "operator new", "malloc") == 17


@pytest.mark.parametrize("program", ["requests", "requests-jemalloc"])
@pytest.mark.once
def test_a_command_is_traced_from_its_start(lab, program):
    tracer = lab.trace("alloc", "-s", "1", "--format", "json", "--", fixture(f"stacks/{program}"))
    tracer.send("each")
    truth = truth_of(tracer.expect("^done").removeprefix("done"))
    tracer.close_stdin()
    result = tracer.wait()
    assert measured(result, truth) == truth
    assert (
        measured(result, ["_IO_file_doallocate"])["_IO_file_doallocate"][0] == 2
    ), "stdio's buffers"


@pytest.mark.parametrize(
    "program, kinds", [("mimalloc", 64), ("mimalloc-rust", 1), ("forwards", 9)]
)
def test_an_allocators_own_entry_points_count_once(lab, program, kinds):
    target = lab.start(fixture(f"alloc/{program}"))
    tracer = lab.trace("alloc", "-p", target.pid, "-s", "1", "--format", "json")
    truth = truth_of(target.go())
    assert measured(tracer.stop(), truth) == truth and len(truth) == kinds
    target.finish()


@pytest.mark.parametrize("allocator", ["glibc", "jemalloc"])
def test_requests_that_must_fail_do_not_count(lab, allocator):
    command, env = [fixture("alloc/sizes")], {}
    if allocator == "jemalloc":
        # It reserves nothing, so only a limit makes its requests fail.
        command = ["prlimit", f"--as={1 << 40}", *command]
        env = {"LD_PRELOAD": f"{LIBRARIES}/libjemalloc.so.2"}
    target = lab.start(*command, env=env)
    tracer = lab.trace("alloc", "-p", target.pid, "-s", "1", "--format", "json")
    assert target.go("fail") == "0"
    assert measured(tracer.stop(), ["fail"]) == {"fail": (1, 100)}


def test_totals_stay_exact_when_stacks_are_lost(lab):
    target = lab.start(fixture("alloc/sizes"))
    tracer = lab.trace("alloc", "-p", target.pid, "-s", "1", "--format", "json")
    tracer.signal(signal.SIGSTOP)
    truth = truth_of(target.go("mixed 200"))
    tracer.signal(signal.SIGCONT)
    result = tracer.stop()
    rows, summary = result.json("alloc"), result.summary()
    for index, field in enumerate(("objects", "bytes")):
        assert sum(row[field] for row in rows) == sum(both[index] for both in truth.values())
        assert not any(row[f"{field}_error"] for row in rows)
    (lost,) = [row for row in rows if row["stack"] == ["[unattributed]"]]
    assert 0 < lost["objects"] == summary["losses"]["unattributed"] < 200 * 23
    assert summary["lost_events"] == 0


def estimates(lab, rounds, *options):
    """(name, field, estimate, half its interval, truth) for each function and value."""
    target = lab.start(fixture("alloc/sizes"))
    tracer = lab.trace("alloc", "-p", target.pid, "--format", "json", *options)
    truth = truth_of(target.go(f"mixed {rounds}"))
    result = tracer.stop()
    target.finish()
    assert result.summary()["lost_events"] == 0 and "estimate" in result.stderr
    for name, figures in truth.items():
        rows = [row for row in result.json("alloc") if name in row["stack"]]
        for field, true in zip(("objects", "bytes"), figures):
            error = math.hypot(*(row[f"{field}_error"] for row in rows))
            yield name, field, sum(row[field] for row in rows), error, true


@pytest.mark.host_only
def test_the_default_estimates_both_counts_and_bytes(lab):
    for name, field, estimate, error, true in estimates(lab, 10_000):
        print(f"{name} {field}: {estimate / true:.3f} +- {error / true:.3f} of the truth")
        assert 0 < error and abs(estimate - true) < 3 * error, (name, field)
        if name != "varied":
            assert error < 0.2 * true, (name, field)


@pytest.mark.parametrize("unwind", ["user", "kernel"])
def test_one_in_n_states_its_error(lab, unwind):
    for name, field, estimate, error, true in estimates(lab, 500, "-s", 10, "--unwind", unwind):
        # The variance of one in ten is nine times the sum of the squares.
        size = {"tiny": 16, "big": 1 << 20}.get(name) if field == "bytes" else 1
        if size:
            assert error == pytest.approx(1.96 * math.sqrt(9 * estimate * size), rel=0.02)
        assert abs(estimate - true) < 3 * error, (name, field)


@pytest.mark.long
@pytest.mark.once
@pytest.mark.host_only
@pytest.mark.parametrize("options", [(), ("-s", 10), ("-s", 10, "--unwind", "kernel")], ids=str)
def test_the_interval_holds_the_truth_over_repeated_runs(lab, options):
    runs = [figures for _ in range(40) for figures in estimates(lab, 4000, *options)]
    held = sum(abs(estimate - true) <= error for *_, estimate, error, true in runs) / len(runs)
    ratios = defaultdict(list)
    for name, field, estimate, _, true in runs:
        ratios[name, field].append(estimate / true)
    means = {key: statistics.mean(values) for key, values in ratios.items()}
    print(f"held {held:.3f}", means)
    assert held >= 0.9
    assert means == pytest.approx(dict.fromkeys(means, 1), abs=0.05)


@pytest.mark.guest_only
def test_exe_counts_the_requests_of_its_program_alone(lab):
    target, bystander = start(lab, "glibc"), start(lab, "jemalloc")
    tracer = lab.trace("alloc", "--exe", fixture("stacks/requests"), "-s", "1", "--format", "json")
    truth = truth_of(target.go())
    bystander.go()
    assert measured(tracer.stop(), truth) == truth


@pytest.mark.once
def test_a_program_without_malloc_is_explained(lab):
    target = lab.start(fixture("stacks/frames-bare"))
    assert "--debug-dir" in lab.run("alloc", "-p", target.pid, status=1).stderr
