"""slow lists the calls that have not returned, and not those that never will."""

import re
import signal
from pathlib import Path

import pytest
from harness import fixture, wait_until

STUCK = "load:stuck"


def thread_named(pid, name):
    (task,) = (t for t in Path(f"/proc/{pid}/task").iterdir() if name in (t / "comm").read_text())
    return task


def hang(target):
    """Returns the id of the hung thread, once it and the one that escaped are asleep."""
    target.go("hang")
    tasks = [thread_named(target.pid, name) for name in ("hung", "escaped")]
    wait_until(lambda: all(") S " in (task / "stat").read_text() for task in tasks), "sleep")
    return int(tasks[0].name)


def test_a_hung_call_is_listed_with_its_thread_and_stack(lab):
    target = lab.start(fixture("run/load"))
    tracer = lab.trace("slow", "--format=json", "-m", 0, "-U", "-a", 1, "-p", target.pid, STUCK)
    tid = hang(target)
    summary = tracer.stop().summary()
    (call,) = summary["still_running"]
    assert (call["function"], call["tid"], call["comm"]) == (STUCK, tid, "hung")
    assert call["arguments"] == ["0x0"]
    assert 0 < call["duration_ns"] < summary["elapsed_ns"]
    assert "stuck;call_stuck;hang_thread" in ";".join(call["user_stack"])
    assert "[truncated]" not in call["user_stack"]
    assert summary["losses"]["unreturned_calls"] == 1
    target.finish()


def test_sigusr1_lists_it_too(lab):
    target = lab.start(fixture("run/load"))
    tracer = lab.trace("slow", "-m", 0, "-p", target.pid, STUCK)
    tid = hang(target)
    tracer.signal(signal.SIGUSR1)
    assert re.search(rf"\b{tid}\b", tracer.expect(f"still running: {STUCK}"))
    assert tracer.stop().stderr.count("still running") == 2


@pytest.mark.once
def test_a_call_below_the_threshold_is_not_listed(lab):
    target = lab.start(fixture("run/load"))
    tracer = lab.trace("slow", "-m", 600_000, "-p", target.pid, STUCK)
    hang(target)
    assert "still running" not in tracer.stop().stderr


def test_a_hung_goroutine_is_listed_after_its_stack_has_moved(lab):
    program = fixture("run/hung-debian-stripped")
    target = lab.start(program)
    tracer = lab.trace(
        "slow", "--format=json", "-m", 0, "-U", "-p", target.pid, f"{program}:main.stuck"
    )
    goroutine = int(target.go())
    (call,) = tracer.stop().summary()["still_running"]
    assert call["goroutine"] == goroutine
    assert call["user_stack"][:2] == ["main.stuck", "main.serve"]
    target.finish()


@pytest.mark.guest_only
def test_a_call_hung_in_the_kernel_has_both_stacks(lab):
    target = lab.start(fixture("run/load"))
    tracer = lab.trace("slow", "--format=json", "-m", 0, "-UK", "-p", target.pid, "vfs_read")
    target.go("storm 1 1")
    wait_until(lambda: ") S " in Path(f"/proc/{target.pid}/stat").read_text(), "the next read")
    (call,) = tracer.stop().summary()["still_running"]
    assert call["tid"] == target.pid
    stack = call["kernel_stack"]
    assert "pipe_read" in ";".join(stack)
    # The direct caller is the frame that a kretprobe hides.
    assert stack[stack.index("vfs_read") + 1].lower().endswith("sys_read")
    assert lab.as_kernel or "syscall_64" in stack[-1].lower()
    assert "read" in call["user_stack"][0]
