"""alloc on native programs, against the fixture's own figures."""

import pytest

from harness import fixture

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
    records = result.json("alloc")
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
    assert measured(tracer.stop(), truth) == truth and len(truth) == 22
    target.finish()


def test_the_stack_runs_from_main_to_the_allocator(lab):
    target = start(lab, "glibc")
    result = lab.observe(target, "alloc", "-p", target.pid, "-s", "1", "-f")
    assert {stack[:2] for stack in result.folded()} == {("requests", "_start")}
    assert result.folded_total("repeat", "by_malloc", "malloc") == 3
    assert result.folded_total("repeat", "by_new", "operator new", "malloc") == 17


@pytest.mark.host_only
@pytest.mark.parametrize("allocator", ["glibc", "jemalloc"])
def test_sampled_bytes_are_within_a_tenth(lab, allocator):
    target = start(lab, allocator)
    tracer = lab.trace("alloc", "-p", target.pid, "--format", "json")
    truth = truth_of(target.go("mixed", timeout=120))
    result = tracer.stop()
    for name, figures in measured(result, truth).items():
        print(f"{name}: {figures[1] / truth[name][1]:.3f} of the true bytes")
        assert figures == pytest.approx(truth[name], rel=0.1), name
    assert result.summary()["lost_events"] == 0 and "estimate" in result.stderr


@pytest.mark.guest_only
@pytest.mark.parametrize("allocator", ["glibc", "jemalloc"])
def test_exe_finds_the_allocator_before_any_process_runs(lab, allocator):
    program = fixture(f"stacks/{TARGETS[allocator][0]}")
    tracer = lab.trace("alloc", "--exe", program, "-s", "1", "--format", "json")
    target = start(lab, allocator)
    truth = truth_of(target.go())
    target.finish()
    assert measured(tracer.stop(), truth) == truth


@pytest.mark.once
def test_a_program_without_malloc_is_explained(lab):
    target = lab.start(fixture("stacks/frames-bare"))
    assert "--debug-dir" in lab.run("alloc", "-p", target.pid, status=1).stderr
