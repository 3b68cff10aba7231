"""The estimate for Go programs that allocate in a regular order, and the probes that it takes."""

import os
import re
import resource
import signal
import time
from pathlib import Path

import pytest

from go_builds import LONG, SHORT, SPECIALISED, builds, observe, program, work
from go_sites import ALLOC, BYTES, OBJECTS, assert_near, sites, totals
from harness import scaled, tracefs_probes, wait_until

# The allocator lies near the start of a Go program's code.
RUNTIME_BYTES = 256 << 10


def add_work(truth, target, commands):
    for command in commands.split("; "):
        for name, both in work(target, command).items():
            truth[name] = [sum(pair) for pair in zip(truth.get(name, (0, 0)), both)]


def work_for_glimpses(tracer, target, command, glimpses, truth=None):
    """Repeats the work until so many more glimpses are over, and adds up what it did."""
    truth = {} if truth is None else truth

    def seen():
        assert "cannot see the order" not in tracer.stderr.text, tracer
        return len(re.findall(rf"glimpse of process {target.pid} saw \d{{3}}", tracer.stderr.text))

    def enough():
        add_work(truth, target, command)
        return seen() >= wanted

    wanted = seen() + glimpses
    wait_until(enough, "glimpses", 120)
    return truth


def assert_each_site_near(lab, build, command, glimpses):
    target = lab.start(program(build))
    tracer = lab.trace(*ALLOC, "-v", "-p", target.pid)
    truth = work_for_glimpses(tracer, target, command, glimpses)
    result = tracer.stop()
    target.finish()
    assert "glimpses" in result.summary()["estimate"] and result.summary()["lost_events"] == 0
    assert_near(result.json("alloc"), truth, BYTES)
    assert_near(result.json("alloc"), truth, OBJECTS)


@pytest.mark.host_only
@builds(["debian-stripped", "1.16-stripped", "1.26-cgopie"], [*SHORT, *LONG, "1.26-pgo"])
def test_each_site_of_a_cycle_is_within_a_tenth(lab, build):
    assert_each_site_near(lab, build, "cycle 200", 3)


@pytest.mark.once
@pytest.mark.conda
@pytest.mark.host_only
@pytest.mark.kernel(since="6.10")
def test_so_it_is_with_an_allocator_for_each_size(lab):
    assert_each_site_near(lab, SPECIALISED, "cycle 200", 3)


@pytest.mark.once
@pytest.mark.host_only
@pytest.mark.parametrize(
    "order", ["pairs 100", "tiny 20", "beside 200", "crowd 200", "bursts 500", "down 200"]
)
def test_other_orders_that_mislead_refills(lab, order):
    assert_each_site_near(lab, "debian-stripped", order, 8)


def test_later_glimpses_see_later_loops_and_none_stays(lab):
    target = lab.start(program("debian-stripped"))
    tracer = lab.trace(*ALLOC, "-v", "-p", target.pid)
    truth = work_for_glimpses(tracer, target, "alternate 20", 3)
    work_for_glimpses(tracer, target, "words 2", 3, truth)
    result = tracer.stop()
    target.finish()
    assert_near(result.json("alloc"), truth, BYTES)
    assert result.summary()["probe_hits"] < sum(n[OBJECTS] for n in truth.values()) / 10


@pytest.mark.once
@pytest.mark.host_only
def test_a_brief_loop_is_divided_as_a_distant_glimpse_saw_it(lab):
    target = lab.start(program("debian-stripped"))
    tracer = lab.trace(*ALLOC, "-v", "-p", target.pid)
    truth = work_for_glimpses(tracer, target, "alternate 4", 1)
    for _ in range(100):
        add_work(truth, target, "words 4; alternate 2")
    twins = {name: truth[name] for name in ("siteNode", "siteTwin")}
    assert_near(tracer.stop().json("alloc"), twins, BYTES)


@pytest.mark.once
@pytest.mark.host_only
def test_a_glimpse_waits_for_a_brief_loop_that_the_others_missed(lab):
    target = lab.start(program("debian-stripped"))
    tracer = lab.trace(*ALLOC, "-v", "-p", target.pid)
    truth = work_for_glimpses(tracer, target, "words 20; alternate 4", 7)
    assert_near(tracer.stop().json("alloc"), truth, BYTES)


@pytest.mark.guest_only
def test_each_process_of_a_program_gets_its_glimpses(lab):
    targets = [lab.start(program("debian-pie")) for _ in range(2)]
    tracer = lab.trace(*ALLOC, "-v", "--exe", program("debian-pie"))
    truths = {target: work_for_glimpses(tracer, target, "alternate 20", 3) for target in targets}
    records = tracer.stop().json("alloc")
    for target, truth in truths.items():
        assert_near([record for record in records if record["pid"] == target.pid], truth, BYTES)


@pytest.mark.parametrize(
    "build, flags",
    [
        ("debian-stripped", ("--unwind", "user")),
        pytest.param(SPECIALISED, ("--as-kernel", "6.1"), marks=pytest.mark.conda),
    ],
)
@pytest.mark.once
@pytest.mark.host_only
def test_without_glimpses_the_sum_is_right_and_the_rest_is_warned_of(lab, build, flags):
    result, truth = observe(lab, lab.start(program(build)), "alternate 50", *ALLOC, *flags)
    estimate = sum(totals(result.json("alloc"), name)[BYTES] for name in sites(truth))
    assert estimate == pytest.approx(sum(n[BYTES] for n in sites(truth).values()), rel=0.01)
    assert "take turns" in result.summary()["estimate"]


@pytest.mark.once
@pytest.mark.host_only
def test_a_tight_limit_on_overhead_rules_glimpses_out(lab):
    target = lab.start(program("debian-stripped"))
    tracer = lab.trace(*ALLOC, "-v", "--max-overhead", 2, "-d", 1, "-p", target.pid)
    target.send("trickle")
    result = tracer.wait(None)
    assert "take turns" in result.summary()["estimate"] and "a glimpse" not in result.stderr
    assert result.summary()["events"] > 0


@pytest.mark.long
@pytest.mark.once
@pytest.mark.conda
@pytest.mark.host_only
def test_glimpses_supply_the_sizes_that_a_build_hides(lab):
    assert_each_site_near(lab, "1.26-pgo", "mixed 200", 4)


def runtime_code(target):
    rows = (line.split() for line in Path(f"/proc/{target.pid}/maps").read_text().splitlines())
    start = next(int(row[0].split("-")[0], 16) for row in rows if row[1] == "r-xp")
    with open(f"/proc/{target.pid}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), RUNTIME_BYTES, start)


def signal_in_a_glimpse(lab, target, number):
    """Returns the tracer, and the target's code with only the lasting probes in it."""
    # In a session of its own, it would ignore SIGTSTP.
    tracer = lab.trace(*ALLOC, "-p", target.pid, start_new_session=False, process_group=0)
    lasting = runtime_code(target)
    target.send("trickle")
    wait_until(lambda: any(runtime_code(target) != lasting for _ in range(200)), "a glimpse")
    tracer.signal(number)
    return tracer, lasting


def test_a_kill_in_a_glimpse_leaves_nothing(lab):
    target = lab.start(program("debian-stripped"))
    original = runtime_code(target)
    tracer, lasting = signal_in_a_glimpse(lab, target, signal.SIGKILL)
    assert lasting != original
    wait_until(lambda: runtime_code(target) == original, "the breakpoints to go")
    wait_until(lambda: not tracefs_probes(tracer.pid), "tracefs")
    assert target.alive


def test_ctrl_z_waits_for_the_end_of_a_glimpse(lab):
    target = lab.start(program("debian-stripped"))
    tracer, lasting = signal_in_a_glimpse(lab, target, signal.SIGTSTP)
    stat = Path(f"/proc/{tracer.pid}/stat")
    wait_until(lambda: stat.read_text().rpartition(")")[2].split()[0] == "T", "the stop")
    assert runtime_code(target) == lasting
    tracer.signal(signal.SIGCONT)
    assert totals(tracer.stop().json("alloc"), "main.siteVaried")[OBJECTS] > 0


def test_a_glimpse_ends_although_oldtrace_is_stopped(lab):
    def ends_by_itself():
        target = lab.start(program("debian-stripped"))
        tracer, lasting = signal_in_a_glimpse(lab, target, signal.SIGSTOP)
        time.sleep(scaled(1))
        ended = runtime_code(target) == lasting
        tracer.signal(signal.SIGCONT)
        tracer.stop()
        return ended

    # A stop can also come in the instant in which the probe goes in.
    assert any(ends_by_itself() for _ in range(5))


@pytest.mark.host_only
def test_without_descriptors_glimpses_are_given_up_and_tracing_goes_on(lab):
    target = lab.start(program("debian-stripped"))
    tracer = lab.trace(*ALLOC, "-p", target.pid)
    truth = {}

    def warned():
        add_work(truth, target, "alternate 20")
        return "cannot see the order" in tracer.stderr.text

    limit = resource.prlimit(tracer.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(tracer.pid, resource.RLIMIT_NOFILE, (4, limit[1]))
    wait_until(warned, "the warning")
    resource.prlimit(tracer.pid, resource.RLIMIT_NOFILE, limit)
    result = tracer.stop()
    assert "The glimpses failed" in result.summary()["estimate"]
    assert result.summary()["end"] == "signal"
    found = totals(result.json("alloc"), "main.(*site).run")[BYTES]
    assert found == pytest.approx(sum(n[BYTES] for n in sites(truth).values()), rel=0.01)
