"""What is reported plus what is said to be lost is what the fixture did."""

import re
import signal
from pathlib import Path

import pytest
from harness import fixture

STEP = "load:step"
DESCEND = "load:descend"
JSON = "--format=json"


@pytest.fixture
def load(lab):
    return lab.start(fixture("run/load"))


def peak_mib(tracer):
    return (
        int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{tracer.pid}/status").read_text())[1]) >> 10
    )


def test_a_thousand_threads_are_counted_and_timed_exactly(lab, load):
    tracer = lab.trace("calls", JSON, "-L", "--hist", "--func", STEP, load.pid)
    load.go("storm 1000 5")
    result = tracer.stop()
    (row,) = result.json("call")
    assert row["calls"] == sum(bucket["count"] for bucket in row["histogram"]) == 5000
    assert not any(result.summary()["losses"].values())


def test_an_overflowing_ring_loses_nothing_silently(lab, load):
    tracer = lab.trace("slow", JSON, "-m", 0, "-U", "-p", load.pid, STEP)
    tracer.signal(signal.SIGSTOP)
    load.go("storm 4 500")
    tracer.signal(signal.SIGCONT)
    result = tracer.stop()
    lost = result.summary()["lost_events"]
    assert lost == result.summary()["losses"]["ring_overflow"] > 0
    assert len(result.json("slow")) + lost == 2000
    assert f"{lost} events were lost" in result.stderr


@pytest.mark.long
def test_a_storm_from_a_thousand_threads_adds_up_in_bounded_memory(lab, load, tmp_path):
    rows = tmp_path / "rows"
    tracer = lab.trace("slow", "-m", 0, "--max-overhead", 100, "-o", rows, "-p", load.pid, STEP)
    load.go("storm 1000 200", timeout=600)
    assert peak_mib(tracer) < 48
    lost = re.search(r"(\d+) events? (?:was|were) lost", tracer.stop().stderr)
    assert rows.read_text().count(STEP) + (int(lost[1]) if lost else 0) == 200_000


@pytest.mark.host_only
def test_a_full_map_of_calls_loses_nothing_silently(lab, load):
    tracer = lab.trace("slow", JSON, "-m", 0, "-p", load.pid, DESCEND)
    load.go("deep 33000")
    result = tracer.stop()
    assert result.summary()["losses"]["map_full"] >= 33000 - 32768
    assert len(result.json("slow")) + result.summary()["lost_events"] == 33000


@pytest.mark.long
def test_calls_that_cannot_be_timed_still_count(lab, load):
    tracer = lab.trace("calls", JSON, "-L", "--func", DESCEND, load.pid)
    load.go("deep 66000", timeout=600)
    result = tracer.stop()
    assert result.json("call")[0]["calls"] == 66000
    assert result.summary()["losses"]["untimed_calls"] == 66000 - 65536


@pytest.mark.host_only
@pytest.mark.once
def test_stacks_past_a_full_map_go_through_the_ring(lab, load):
    tracer = lab.trace("alloc", JSON, "-s", 1, "--unwind", "kernel", "-p", load.pid)
    load.go("stacks 16")
    result = tracer.stop()
    rows = [row for row in result.json("alloc") if "fork_left" in row["stack"]]
    assert len(rows) > 32768
    assert {row["objects"] for row in rows} == {1}
    assert len(rows) + result.summary()["losses"]["unattributed"] == 2**16
