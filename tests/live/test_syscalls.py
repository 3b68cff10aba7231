"""calls -S: by tracepoint programs natively, and by plain perf events as on Linux 4.5."""

import signal

import pytest

from harness import IN_GUEST, fixture

OWN = {"getppid": 25, "getuid": 80, "nanosleep": 5, "syscall_400": 2}


def known(calls):
    return {name: calls[name] for name in (*OWN, "getgid") if name in calls}


def test_later_threads_count_but_not_children_or_strangers(lab):
    target, stranger = (lab.start(fixture("script/syscalls")) for _ in range(2))
    tracer = lab.trace("calls", "-S", target.pid)
    stranger.go()
    target.go()
    assert known(tracer.stop().calls()) == OWN


def test_children_count_when_asked_for(lab):
    target = lab.start(fixture("script/syscalls"))
    result = lab.observe(target, "calls", "-S", "--children", target.pid)
    assert known(result.calls()) == {**OWN, "getgid": 12}


def test_system_calls_are_timed(lab):
    target = lab.start(fixture("script/syscalls"))
    tracer = lab.trace("calls", "-SL", "--format", "json", target.pid)
    elapsed_ns = int(target.go())
    result = tracer.stop()
    rows = {row["name"]: row for row in result.json("call")}
    assert known({name: row["calls"] for name, row in rows.items()}) == OWN
    assert 100e6 <= rows["nanosleep"]["time_ns"] <= elapsed_ns
    assert rows["getppid"]["time_ns"] > 0
    assert result.summary()["probe_hits"] >= 2 * sum(OWN.values())


def test_two_tracers_do_not_disturb_each_other(lab):
    target = lab.start(fixture("script/syscalls"))
    first, second = (lab.trace("calls", "-S", target.pid) for _ in range(2))
    target.go()
    assert first.stop().calls()["getppid"] == 25
    target.go()
    assert second.stop().calls()["getppid"] == 50


def test_intervals_add_up(lab):
    target = lab.start(fixture("script/syscalls"))
    tracer = lab.trace("calls", "-S", target.pid, "0.03")
    for _ in range(3):
        target.go()
    result = tracer.stop()
    assert sum("nanosleep" in table for table in result.call_tables()) > 1
    assert known(result.calls()) == {name: 3 * n for name, n in OWN.items()}


@pytest.mark.parametrize("options", ["-S", "-SL"])
def test_what_a_full_ring_loses_is_counted(lab, options):
    flood = 100_000 if IN_GUEST else 300_000
    target = lab.start(fixture("script/syscalls"))
    target.go()
    tracer = lab.trace("calls", options, "--format", "json", target.pid)
    tracer.signal(signal.SIGSTOP)
    target.go(str(flood))
    target.finish()
    tracer.signal(signal.SIGCONT)
    result = tracer.wait()
    calls = {row["name"]: row["calls"] for row in result.json("call")}
    lost = result.summary()["lost_events"]
    assert (lost > 0) == (lab.kernel < (4, 17))
    # Around the flood: up to two reads, a write and the exit.
    assert flood + 2 <= sum(calls.values()) + lost <= flood + 4
