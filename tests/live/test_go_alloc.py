"""Go's allocations, against what the workload and the runtime counted."""

from collections import Counter

import pytest

from go_builds import LONG, SHORT, SPECIALISED, altered, builds, minor, observe, program, work
from go_sites import ALLOC, BYTES, OBJECTS, assert_near, error_of, sites, totals
from harness import download


def by_program(record):
    return any(frame.startswith("main.") for frame in record["stack"])


def assert_exact(records, truth):
    assert {name: totals(records, name) for name in sites(truth)} == sites(truth)
    # Mallocs is the whole process's, and the runtime may start a thread or a timer meanwhile.
    # The main goroutine may also be late to block, which takes a sudog.
    aside = {"runtime.ReadMemStats", "runtime.acquireSudog"}
    own = [x for x in records if aside & {*x["stack"]} or not by_program(x)]
    extra = truth["mallocs"][0] - totals(records, "main.runEach")[OBJECTS]
    assert 0 <= extra <= sum(record["objects"] for record in own)


def program_frames(records, frame):
    """The distinct stacks through this frame, from the innermost function of the program."""
    stacks = (record["stack"] for record in records if frame in record["stack"])
    return {tuple(x for x in stack if not x.startswith("runtime.")) for stack in stacks}


@builds([*SHORT, SPECIALISED])
def test_every_allocation_is_counted_at_its_site(lab, build):
    result, truth = observe(lab, lab.start(program(build)), "exact 20", *ALLOC, "-s", 1)
    records = result.json("alloc")
    assert_exact(records, truth)
    assert result.summary()["estimate"] is None and result.summary()["lost_events"] == 0
    callers = ("main.(*site).run", "main.runEach", "main.allocateExactly.func1")
    assert program_frames(records, "main.siteNode") == {("main.siteNode", *callers)}
    inlined = ("main.inlinedInner", "main.inlinedOuter") if minor(build) >= 9 else ()
    assert program_frames(records, "main.siteInlining") == {
        (*inlined, "main.siteInlining", *callers)
    }
    ours = [record["stack"] for record in records if "main.runEach" in record["stack"]]
    assert {(stack[0][:16], stack[-1]) for stack in ours} == {
        ("runtime.mallocgc", "runtime.goexit")
    }


@builds(["debian-stripped"], ["1.16-stripped", SPECIALISED])
def test_preempted_goroutines_are_counted_once(lab, build):
    result, truth = observe(lab, lab.start(program(build)), "parallel 3000", *ALLOC, "-s", 1)
    # The collector, which starts inside the allocator, makes a few allocations of its own.
    direct = [x for x in result.json("alloc") if "main.siteShared" in x["stack"][:3]]
    assert totals(direct, "main.siteShared") == truth["siteShared"]
    assert truth["collections"][0] > 2


@builds(["debian-cgo"], [*SHORT, *LONG, SPECIALISED])
def test_both_unwinders_give_the_same_stacks(lab, build):
    target = lab.start(program(build))
    tracers = [
        lab.trace("alloc", "-f", "-s", 1, "--unwind", mode, "-i", "runEach", "-p", target.pid)
        for mode in ("kernel", "user")
    ]
    truth = work(target, "exact 1")
    by_kernel, by_user = (tracer.stop().folded() for tracer in tracers)
    assert by_kernel == by_user
    assert sum(by_user.values()) == sum(both[OBJECTS] for both in sites(truth).values())


@builds(["debian-stripped"], [SPECIALISED])
def test_many_stacks_stay_apart_and_deep_ones_are_marked(lab, build):
    target = lab.start(program(build))
    tracer = lab.trace(*ALLOC, "-s", 1, "-i", "siteNode", "-p", target.pid)
    work(target, "paths 10")
    work(target, "deep 100")
    result = tracer.stop()
    ends = Counter((row["stack"][-1], row["objects"]) for row in result.json("alloc"))
    assert ends == {("runtime.goexit", 1): 2**10, ("[truncated]", 1): 1}
    assert result.summary()["losses"]["cut_stacks"] == 1


@pytest.mark.host_only
@builds(["debian-stripped"], [SPECIALISED])
def test_one_in_n_is_scaled_back_up(lab, build):
    result, truth = observe(lab, lab.start(program(build)), "exact 1000", *ALLOC, "-s", 7)
    records = result.json("alloc")
    assert all(record["objects"] % 7 == 0 for record in records)
    del truth["siteEmpty"]
    assert_near(records, truth, OBJECTS, 0.05)


@pytest.mark.long
@builds(["1.26-pgo"], [])
def test_a_build_with_inlined_allocators_is_counted_exactly(lab, build):
    result, truth = observe(lab, lab.start(program(build)), "exact 20", *ALLOC, "-s", 1)
    assert_exact(result.json("alloc"), truth)


@pytest.mark.long
@pytest.mark.once
@pytest.mark.conda
@pytest.mark.host_only
@pytest.mark.parametrize("release", ["1.21", "1.23", "1.25", "1.26"])
def test_the_estimate_of_gos_own_compiler_agrees_with_its_count(lab, release, tmp_path):
    """The compiler is a large real program, and is built with a profile."""
    source = tmp_path / "source.go"
    function = "func f{0}(a []int) (n int) {{ for _, x := range a {{ n += x * {0} }}; return }}\n"
    source.write_text("package p\n" + "".join(map(function.format, range(3000))))
    compiler = download(f"go-{release}/go/pkg/tool/linux_amd64/compile")
    command = ("--", compiler, "-p", "p", "-o", tmp_path / "p.o", source)
    counted, estimated = (lab.run(*ALLOC, *flags, *command) for flags in (("-s", 1), ()))
    assert "own samples" in estimated.summary()["estimate"]
    for frame in ("runtime.goexit", "runtime.newobject", "runtime.growslice"):
        truth = totals(counted.json("alloc"), frame)[BYTES]
        # The sampler sees size classes, which are up to an eighth larger than the requests.
        slack = truth / 8 + 2 * error_of(estimated.json("alloc"), frame)
        assert totals(estimated.json("alloc"), frame)[BYTES] == pytest.approx(truth, abs=slack)


@builds(["1.26-cgopie"], [])
def test_an_unknown_release_is_sampled_at_the_allocator_and_says_so(lab, build, tmp_path):
    target = lab.start(altered(build, tmp_path, b"go1.26", b"go1.99"))
    result, truth = observe(lab, target, "exact 20", *ALLOC)
    assert "sampler is known only for Go" in result.stderr and "1.99 is newer" in result.stderr
    total = sum(both[BYTES] for both in sites(truth).values())
    assert totals(result.json("alloc"), "main.runEach")[BYTES] == pytest.approx(total, rel=0.1)


@pytest.mark.guest_only
@builds(["debian-pie"], ["1.26-cgopie"])
def test_a_program_is_traced_in_every_process(lab, build):
    early = lab.start(program(build))
    other = lab.start(program("debian-stripped"))
    tracer = lab.trace(*ALLOC, "-s", 1, "--exe", program(build))
    late = lab.start(program(build))
    truths = {early: work(early, "exact 2"), late: work(late, "exact 3")}
    work(other, "exact 1")
    late.finish()
    records = tracer.stop().json("alloc")
    assert {record["pid"] for record in records} == {early.pid, late.pid}
    for target, truth in truths.items():
        assert_exact([record for record in records if record["pid"] == target.pid], truth)
