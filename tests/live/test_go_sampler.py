"""Go's own sampler: the estimates that it gives, its live heap, and the rate that oldtrace sets."""

import re
import signal

import pytest

from go_builds import LONG, SHORT, SPECIALISED, builds, observe, program, work
from go_sites import ALLOC, BYTES, assert_near, error_of, sites, totals
from harness import IN_GUEST, fixture, tool, wait_until

GUIDED = ["1.21-pgo", "1.26-pgo"]


def rate(target):
    return work(target, "rate -1")["rate"][0]


def start_warm(lab, build):
    """Go 1.16 samples none of the first 9 MiB that its first P allocates."""
    target = lab.start(program(build))
    work(target, "cycle 30")
    return target


def assert_within_error(records, truth):
    """Twice the 95% interval, which a fair estimate leaves once in 10,000 times."""
    for name, (_, size) in sites(truth).items():
        assert totals(records, name)[BYTES] == pytest.approx(size, abs=2 * error_of(records, name))


@builds([*SHORT, SPECIALISED], LONG + GUIDED)
def test_a_fixed_cycle_does_not_mislead_it(lab, build):
    target = start_warm(lab, build)
    result, truth = observe(lab, target, f"cycle {60 if IN_GUEST else 1400}", *ALLOC)
    assert "own samples" in result.summary()["estimate"]
    assert_within_error(result.json("alloc"), truth)
    if not IN_GUEST:
        assert_near(result.json("alloc"), truth, BYTES)


@pytest.mark.host_only
@builds(["debian-stripped"], [])
def test_the_intervals_hold_the_truth(lab, build):
    target = lab.start(program(build))
    ratios, held = [], []
    for _ in range(20):
        tracer = lab.trace(*ALLOC, target.pid)
        truth = work(target, "cycle 100")
        records = tracer.stop().json("alloc")
        for name, (_, size) in sites(truth).items():
            ratios.append(totals(records, name)[BYTES] / size)
            held.append(abs(totals(records, name)[BYTES] - size) <= error_of(records, name))
    # With a true coverage of 95%, fewer than 50 of 60 has a chance of 1 in 5,000.
    assert sum(held) >= 50 and sum(ratios) / len(ratios) == pytest.approx(1, abs=0.05)


@builds(["debian-stripped", "1.26-cgopie"], [])
def test_the_first_sample_of_each_processor_stands_only_for_itself(lab, build):
    result, _ = observe(lab, lab.start(program(build)), "everywhere 8", *ALLOC)
    # The runtime's 100 KB for the new Ps themselves draws true samples.
    rows = [row for row in result.json("alloc") if "runtime.procresize" not in row["stack"]]
    # The work makes a few kilobytes. Taken for a true sample, each P's would be 256 KiB.
    assert 0 < sum(row["bytes"] for row in rows) < 3 << 18


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_the_rate_is_put_back(lab, ending):
    target = lab.start(program("debian-stripped"))
    tracer = lab.trace(*ALLOC, target.pid)
    assert rate(target) > 0
    tracer.stop(ending, status=None)
    wait_until(lambda: rate(target) == 0, "the rate to be 0 again")


@pytest.mark.once
def test_the_last_of_two_runs_puts_the_rate_back(lab):
    target = lab.start(program("debian-stripped"))
    first, second = (lab.trace(*ALLOC, target.pid) for _ in range(2))
    first.stop()
    truth = work(target, "cycle 30")
    assert_within_error(second.stop().json("alloc"), truth)
    assert rate(target) == 0


@pytest.mark.once
@pytest.mark.parametrize("before_the_run", [True, False])
def test_a_rate_of_the_program_is_left_alone(lab, before_the_run):
    target = lab.start(program("debian-stripped"))
    work(target, f"rate {32768 if before_the_run else -1}")
    tracer = lab.trace(*ALLOC, target.pid)
    assert (work(target, "rate 32768")["rate"] == [32768]) == before_the_run
    truth = work(target, "cycle 30")
    assert_within_error(tracer.stop().json("alloc"), truth)
    assert rate(target) == 32768


@pytest.mark.once
@pytest.mark.parametrize("own_rate", [-1, 32768])
def test_a_sampler_that_the_program_turns_off_is_turned_on_again(lab, own_rate):
    target = lab.start(program("debian-stripped"))
    work(target, f"rate {own_rate}")
    tracer = lab.trace(*ALLOC, target.pid)
    work(target, "rate 0")
    wait_until(lambda: rate(target) > 0, "the sampler to be on again")
    truth = work(target, "cycle 30")
    result = tracer.stop()
    assert_within_error(result.json("alloc"), truth)
    assert "turned its allocation sampler off" in result.stderr
    assert rate(target) == 0


def pprof_value(lab, profile, kind, function):
    options = "-top", f"-{kind}", "-unit=B", "-nodefraction=0"
    top = lab.output(tool("go"), "tool", "pprof", *options, profile)
    return int(re.search(rf"(\d+)B +\S+ +main\.{function}$", top, re.MULTILINE)[1])


@pytest.mark.once
@pytest.mark.host_only
@pytest.mark.parametrize("flags, kind", [([], "alloc_space"), (["--live"], "inuse_space")])
def test_the_sites_are_those_of_the_program_s_own_profile(lab, tmp_path, flags, kind):
    target = lab.start(program("debian-profiling"), env={"PROFILE": str(tmp_path / "own")})
    if flags:
        work(target, "leak 100")
    tracer = lab.trace(*ALLOC, *flags, target.pid)
    work(target, "leak 100")
    result = tracer.stop()
    work(target, "allocs")
    assert ("the whole heap" in result.stderr) == bool(flags)
    found = totals(result.json("alloc"), "main.siteLeak")[BYTES]
    assert found == pytest.approx(pprof_value(lab, tmp_path / "own", kind, "siteLeak"), rel=0.01)


@builds(SHORT, LONG + GUIDED)
def test_the_live_heap_has_the_leak_and_no_garbage(lab, build):
    result, truth = observe(lab, start_warm(lab, build), "leak 100", *ALLOC, "--live", "--bytes")
    records = result.json("alloc")
    assert_within_error(records, {"siteLeak": truth["siteLeak"]})
    assert totals(records, "main.siteVaried")[BYTES] < 1 << 20
    own = [frame for frame in records[-1]["stack"] if frame.startswith("main.")]
    assert own == [
        "main.siteLeak",
        "main.(*site).run",
        "main.runCollected",
        "main.leak",
        "main.main",
    ]
    assert "[truncated]" not in records[-1]["stack"]


@pytest.mark.once
def test_the_live_heap_leaves_out_what_an_earlier_run_sampled(lab):
    target = lab.start(program("debian-stripped"))
    for _ in range(2):
        tracer = lab.trace(*ALLOC, "--live", target.pid)
        truth = work(target, "leak 60")
        assert_within_error(tracer.stop().json("alloc"), {"siteLeak": truth["siteLeak"]})


RELEASES = ["debian", pytest.param("1.26", marks=[pytest.mark.conda, pytest.mark.long])]


def start_with_guests(lab, release, kind, tmp_path):
    guest = fixture(f"go/guest-{release}-{kind}")
    if kind == "plugin":
        return lab.start(fixture(f"go/plugin_host-{release}-cgo"), guest), 1
    (tmp_path / "second.so").write_bytes(guest.read_bytes())
    return lab.start(fixture("go/library_host"), guest, tmp_path / "second.so"), 2


@pytest.mark.parametrize("kind", ["plugin", "library"])
@pytest.mark.parametrize("release", RELEASES)
def test_every_copy_of_the_runtime_is_probed(lab, release, kind, tmp_path):
    target, copies = start_with_guests(lab, release, kind, tmp_path)
    target.go("0")
    counting = lab.trace(*ALLOC, "-s", "1", target.pid)
    watching = lab.trace("gc", target.pid)
    collections = int(target.go("2000"))
    records = counting.stop().json("alloc")
    own = [row for row in records if any(x.endswith(".siteGuest") for x in row["stack"][:3])]
    assert sum(row["objects"] for row in own) == 2000 * copies
    phases = [row.description for row in watching.stop().gc_rows()]
    assert phases.count("GC pause: sweep termination") == collections


@pytest.mark.guest_only
@builds(["debian-pie"], [])
def test_a_program_is_estimated_in_every_process(lab, build):
    tracer = lab.trace(*ALLOC, "--exe", program(build))
    targets = [lab.start(program(build)) for _ in range(2)]
    for target in targets:
        wait_until(lambda: rate(target), "the sampler to be turned on")
    truths = {target: work(target, "cycle 30") for target in targets}
    records = tracer.stop().json("alloc")
    for target, truth in truths.items():
        assert_within_error([record for record in records if record["pid"] == target.pid], truth)
