"""slow --cpu."""

import re

from harness import fixture


def test_a_call_is_split_into_spinning_and_sleeping(lab):
    program = fixture("script/spin")
    target = lab.start(program)
    tracer = lab.trace("slow", "--cpu", "--format", "json", "-p", target.pid, f"{program}:serve")
    threads = [int(target.go()) for _ in range(3)]
    calls = tracer.stop().json("slow")
    assert [call["tid"] for call in calls] == threads
    for call in calls:
        assert call["on_cpu_ns"] + call["off_cpu_ns"] == call["duration_ns"]
        assert call["on_cpu_ns"] >= 29e6 and call["off_cpu_ns"] >= 69e6
    # A hypervisor can take the CPU away unseen, though hardly in each of the calls.
    assert min(call["on_cpu_ns"] for call in calls) < 40e6


def test_the_text_names_the_thread(lab):
    program = fixture("script/spin")
    target = lab.start(program)
    tracer = lab.trace("slow", "--cpu", "-p", target.pid, f"{program}:serve")
    thread = target.go()
    header, row = tracer.stop().lines
    assert "TID" in header and "CPU" in header
    assert re.search(rf"\b{target.pid}\b.*\b{thread}\b", row)


def test_a_goroutine_is_split_only_if_it_kept_its_thread(lab):
    program = fixture("script/migrate-debian-plain")
    target = lab.start(program)
    functions = [f"{program}:main.{name}" for name in ("stays", "moves", "lends")]
    result = lab.observe(target, "slow", "--cpu", "--format", "json", "-p", target.pid, *functions)
    stays, moves, lends = result.json("slow")
    assert stays["on_cpu_ns"] >= 29e6 and stays["off_cpu_ns"] >= 60e6
    assert "on_cpu_ns" not in moves and "thread" in moves["cpu_unknown"]
    assert lends.get("on_cpu_ns", 0) < 25e6, "another goroutine's time was taken for its own"
