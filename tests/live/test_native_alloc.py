"""alloc on native programs, against the fixture's own figures."""

import re
import signal
from pathlib import Path

import pytest

from harness import fixture, wait_until

LIBRARIES = "/usr/lib/x86_64-linux-gnu"
TARGETS = {
    "glibc": ("requests", None),
    "static": ("requests-static", None),
    "jemalloc": ("requests-jemalloc", None),
    "tcmalloc": ("requests", f"{LIBRARIES}/libtcmalloc_minimal.so.4"),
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


@pytest.mark.host_only
@pytest.mark.parametrize("allocator", ["glibc", "jemalloc"])
def test_sampled_bytes_are_within_a_tenth(lab, allocator):
    target = start(lab, allocator)
    tracer = lab.trace("alloc", "-p", target.pid, "--format", "json")
    for reports in range(1, 21):
        truth = truth_of(target.go("mixed"))
        # A reader that is kept off the CPU gets fewer samples, so wait for a sign of it.
        tracer.signal(signal.SIGUSR1)
        wait_until(
            lambda: len(set(re.findall(r'"wall_ns":(\d+)\D', tracer.stdout.text))) == reports,
            "a report",
        )
    result = tracer.stop()
    assert result.summary()["events"] < sum(requests for requests, _ in truth.values()) / 4
    for name, figures in measured(result, truth).items():
        print(f"{name}: {figures[1] / truth[name][1]:.3f} of the true bytes")
        assert figures == pytest.approx(truth[name], rel=0.1), name
    assert result.summary()["lost_events"] == 0 and "estimate" in result.stderr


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
