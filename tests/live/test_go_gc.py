"""Go's stops of the world, against the runtime's own records."""

import os
import re
from itertools import groupby
from pathlib import Path
from statistics import median

import pytest

from go_builds import LONG, SHORT, altered, builds, minor, observe, program, work
from harness import IN_GUEST

SWEEP, MARK = "GC pause: sweep termination", "GC pause: mark termination"
ALL_PAUSES = ("gc", "--all-pauses", "--format", "json")
# The probes and the runtime read their clocks a few instructions and a probe's hit apart. On a
# busy machine a thread can lose its CPU in between, so durations are compared by their medians.
SLACK_NS = 1_000_000


def schedule_times(pid):
    """Nanoseconds on a CPU and waiting for one, over all threads."""
    rows = [path.read_text().split() for path in Path(f"/proc/{pid}/task").glob("*/schedstat")]
    return [sum(int(row[column]) for row in rows) for column in (0, 1)]


def assert_close(measured, lows, highs):
    assert len(measured) == len(lows) > 0
    # On an emulated CPU, the hits between the two clocks take longer than a pause does.
    if not IN_GUEST:
        assert 0.9 * median(lows) - SLACK_NS <= median(measured) <= 1.1 * median(highs) + SLACK_NS


def assert_in_metrics(pauses, truth):
    for field, metric in (("duration_ns", "total"), ("to_stop_ns", "stopping")):
        measured = [pause[field] for pause in pauses]
        assert_close(measured, truth[f"{metric}_low_ns"], truth[f"{metric}_high_ns"])


@builds()
def test_each_collection_gives_its_two_pauses(lab, build):
    result, truth = observe(lab, lab.start(program(build)), "collect 25", "gc")
    rows = result.gc_rows()
    assert "in go process" in result.stdout
    # Before Go 1.9, runtime.GC does the whole collection in one pause.
    cycle = [SWEEP, MARK] if minor(build) >= 9 else [MARK]
    assert [row.description for row in rows] == cycle * 25
    durations = [1000 * row.duration for row in rows]
    cycles = [sum(durations[i : i + len(cycle)]) for i in range(0, len(rows), len(cycle))]
    assert_close(cycles, truth["pause_ns"], truth["pause_ns"])


@builds(["debian-stripped"], [x for x in SHORT + LONG if minor(x) >= 12])
def test_collections_that_the_heap_triggers_are_all_seen(lab, build):
    result, truth = observe(lab, lab.start(program(build)), "parallel 20000", "gc")
    phases = [row.description for row in result.gc_rows()]
    assert phases.count(SWEEP) == truth["collections"][0] > 2
    # A mark termination that finds more work starts the world again, and is repeated later.
    assert [phase for phase, _ in groupby(phases)] == [SWEEP, MARK] * phases.count(SWEEP)


@builds(["1.26-cgopie"], [x for x in LONG if minor(x) >= 22])
def test_collections_agree_with_the_pause_metrics(lab, build):
    result, truth = observe(lab, lab.start(program(build)), "collect 25", *ALL_PAUSES)
    assert result.summary()["pauses"]["count"] == 50
    assert result.summary()["other_pauses"]["count"] == 0
    assert_in_metrics([pause for pause in result.json("gc") if pause["counted"]], truth)


@builds(["debian-stripped", "1.16-stripped", "1.26-cgopie"], SHORT + LONG)
def test_a_stack_dump_is_listed_with_its_reason(lab, build):
    result, truth = observe(lab, lab.start(program(build)), "stall 5", *ALL_PAUSES)
    pauses = result.json("gc")
    reason = "all goroutines stack trace" if minor(build) >= 21 else "stack trace"
    assert [(x["kind"], x["reason"]) for x in pauses] == [("other", reason)] * 5
    assert all(x["to_stop_ns"] < x["duration_ns"] < n for x, n in zip(pauses, truth["call_ns"]))
    # The dump itself is nearly all of the call, and it runs once the world has stopped.
    assert min(x["duration_ns"] - x["to_stop_ns"] for x in pauses) > min(truth["call_ns"]) / 5
    if minor(build) >= 22:
        assert_in_metrics(pauses, truth)


@builds(["1.26-cgopie", "debian-stripped"], SHORT + LONG)
def test_a_goroutine_that_will_not_stop_shows_in_the_time_to_stop(lab, build):
    target = lab.start(program(build), env={"GODEBUG": "asyncpreemptoff=1"})
    result, truth = observe(lab, target, "refuse 20000000", *ALL_PAUSES)
    (pause,) = result.json("gc")
    assert pause["reason"] == "read mem stats"
    assert truth["call_ns"][0] / 2 < pause["to_stop_ns"] < pause["duration_ns"]
    assert pause["duration_ns"] < truth["call_ns"][0]
    if minor(build) >= 22:
        assert_in_metrics([pause], truth)


@builds(["debian-stripped"], [])
def test_other_stops_are_counted_but_listed_only_on_request(lab, build):
    target = lab.start(program(build))
    listing = lab.trace("gc", "--all-pauses", target.pid)
    counting = lab.trace("gc", "--format", "json", target.pid)
    work(target, "stall 3")
    work(target, "collect 1")
    rows = [re.sub(r"\(\d+ us", "(N us", row.description) for row in listing.stop().gc_rows()]
    stop = "stop the world: {} (N us to stop)".format
    assert rows == [
        *[stop("stack trace")] * 3,
        *(stop("GC sweep termination"), SWEEP, stop("GC mark termination"), MARK),
    ]
    result = counting.stop()
    assert [pause["description"] for pause in result.json("gc")] == [SWEEP, MARK]
    assert result.summary()["other_pauses"]["count"] == 3


@builds(["debian-stripped"], [])
def test_a_collector_that_is_off_explains_the_silence(lab, build):
    target = lab.start(program(build), env={"GOGC": "off"})
    assert "GOGC=off" in lab.run("gc", "-d", "0.1", target.pid).stderr


@builds(["debian-stripped"], [])
def test_a_runtime_with_other_names_is_refused(lab, build, tmp_path):
    target = lab.start(altered(build, tmp_path, b"stopTheWorldWithSema", b"x" * 20))
    result = lab.run("gc", target.pid, status=1)
    assert "has no function runtime.stopTheWorldWithSema" in result.stderr
    assert "not obfuscated" in result.stderr


@pytest.mark.host_only
@builds(["1.26-cgopie"], [x for x in LONG if minor(x) >= 20])
def test_the_collector_s_cpu_time_is_the_runtime_s_own_figure(lab, build):
    target = lab.start(program(build))
    tracer = lab.trace("gc", "--format", "json", target.pid)
    before = schedule_times(target.pid)
    (wall_ns,) = work(target, "mark 20")["collector_ns"]
    running, queued = (new - old for new, old in zip(schedule_times(target.pid), before))
    summary = tracer.stop().summary()
    # The runtime's figure includes waits for a CPU, of which there are none on an idle machine.
    if "collector_cpu_ns" in summary:
        least = wall_ns * running / (running + queued)
        assert 0.75 * least <= summary["collector_cpu_ns"] <= 1.25 * wall_ns
        assert 0 < summary["collector_cpu_percent"] <= 100
    else:
        assert queued > running / 2


@pytest.mark.host_only
@pytest.mark.once
@pytest.mark.conda
def test_the_collector_s_cpu_time_is_withheld_if_it_mostly_waited_for_a_cpu(lab):
    pinned = "taskset", "-c", min(os.sched_getaffinity(0))
    for _ in range(3):
        lab.spawn(*pinned, "sh", "-c", "while :; do :; done")
    target = lab.start(*pinned, program("1.26-cgopie"))
    tracers = [lab.trace("gc", "--format", form, target.pid) for form in ("json", "text")]
    work(target, "mark 20")
    as_json, as_text = (tracer.stop() for tracer in tracers)
    assert as_json.summary()["pauses"]["count"] >= 40
    assert "collector_cpu_ns" not in as_json.summary()
    assert "mostly waited for a CPU; 'oldtrace profile'" in as_text.stderr
