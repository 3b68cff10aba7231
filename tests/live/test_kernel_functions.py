"""slow on functions of the kernel."""

import pytest
from harness import fixture
from scenario import play

pytestmark = pytest.mark.guest_only
SIZES = list(range(1001, 1006))


def writes(result, pid):
    """The fixture's own, without those that answer the test."""
    calls = [call for call in result.json("slow") if call["pid"] == pid]
    return [call for call in calls if int(call["result"], 16) in SIZES]


def test_arguments_results_and_both_stacks(lab):
    target = lab.start(fixture("code/writer"))
    played = play(lab, target, "write", "slow", "-p", target.pid, "-m0", "-UKa3", "vfs_write")
    calls = writes(played.result, target.pid)
    assert [int(call["arguments"][2], 16) for call in calls] == SIZES
    assert {call["pid"] for call in played.result.json("slow")} == {target.pid}
    for call in calls:
        assert call["function"] == "vfs_write"
        assert 0 < call["duration_ns"] <= played.measured[int(call["result"], 16)]
        assert call["kernel_stack"][0] == "vfs_write"
        assert any("sys_write" in frame.lower() for frame in call["kernel_stack"])
        assert not any("trampoline" in frame for frame in call["kernel_stack"])
        assert call["user_stack"][1:3] == ["put", "run_write"]


def test_every_process_without_a_pid(lab):
    before = lab.start(fixture("code/writer"))
    # Its own output must not feed it, or it would never catch up.
    tracer = lab.trace("slow", "-m", 0, "--format", "json", "vfs_write")
    targets = [before, lab.start(fixture("code/writer"))]
    for target in targets:
        target.go("write")
    result = tracer.stop()
    for target in targets:
        assert [int(call["result"], 16) for call in writes(result, target.pid)] == SIZES
    assert all(call["pid"] != tracer.pid for call in result.json("slow"))


def test_a_glob_together_with_user_code(lab):
    target = lab.start(fixture("code/writer"))
    user = f"{target.command[0]}:put"
    played = play(lab, target, "write", "slow", "-p", target.pid, "-m0", "vfs_wri*", user)
    assert [call["function"] for call in writes(played.result, target.pid)] == [
        "vfs_write",
        user,
    ] * len(SIZES)


@pytest.mark.once
def test_a_mistyped_name(lab):
    assert "did you mean vfs_write?" in lab.run("slow", "vfs_wirte", status=1).stderr


@pytest.mark.once
@pytest.mark.parametrize("name", ["_raw_spin_lock_irqsave", "_raw_spin_*"])
def test_what_handles_probes_is_refused(lab, name):
    target = lab.start(fixture("code/writer"))
    refusal = lab.run("slow", "-d1", "-p", target.pid, name, status=1).stderr
    assert "could freeze the host" in refusal


@pytest.mark.once
def test_a_glob_leaves_out_what_handles_probes(lab):
    target = lab.start(fixture("code/writer"))
    words = ("slow", "-v", "-p", target.pid, "-m0", "_raw_*_lock_irqsave", "vfs_write")
    played = play(lab, target, "write", *words)
    assert "_raw_spin_lock_irqsave is left out" in played.result.stderr
    assert len(writes(played.result, target.pid)) == len(SIZES)
