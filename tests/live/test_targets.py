"""Targets that are hard to reach or to hold on to: containers, changed files, threads and exec."""

import os
import shutil
from pathlib import Path

import pytest

from harness import KERNEL, fixture, tool, wait_until
from subject import (
    STEPS,
    USDT,
    after_mounting,
    children_of,
    code_of,
    count_steps,
    program,
    quoted,
    semaphore,
)

BOTH = (STEPS, STEPS)
NEW_PIDS = ("--pid", "--fork", "--mount-proc")


@pytest.fixture
def copy(tmp_path):
    return Path(shutil.copy(program(), tmp_path))


def test_threads_and_forks_are_counted_exactly(lab):
    target = lab.start(program())
    tracer = lab.trace("calls", "--func", "take_step", *USDT, target.pid)
    in_threads, _ = map(int, target.go("churn").split())
    assert tracer.stop().calls() == {"take_step": in_threads, "subject:step": in_threads}
    assert in_threads == 10000 and semaphore(target) == 0
    target.finish()


def test_following_children_does_not_break_threads_or_forks(lab):
    """A PMU probe that is inherited fails every clone, and on 4.5 any heir's exit ends tracing."""
    target = lab.start(program())
    tracer = lab.trace("calls", "--children", "--func", "take_step", "-p", target.pid)
    in_threads, in_children = map(int, target.go("churn").split())
    result = tracer.stop()
    target.finish()
    assert in_threads <= result.calls()["take_step"] <= in_threads + in_children
    if result.calls()["take_step"] < in_threads + in_children:
        assert lab.kernel < (4, 17) and "warning" in result.stderr


def test_a_child_in_the_same_memory_is_not_counted(lab):
    target = lab.start(program())
    tracer = lab.trace("calls", "-L", "--func", "take_step", target.pid)
    target.go("vfork")
    target.go()
    assert tracer.stop().calls() == {"take_step": STEPS}
    target.finish()


def test_another_process_of_the_same_file_gets_no_breakpoint(lab):
    target, bystander = lab.start(program()), lab.start(program())
    original = code_of(target)
    tracer = lab.trace("calls", "--func", "take_step", *USDT, target.pid)
    assert code_of(target) != original
    assert code_of(bystander) == original and semaphore(bystander) == 0
    tracer.stop()
    assert code_of(target) == original


def test_main_thread_exited_before(lab):
    target = lab.start(program())
    target.go("heir")
    target.go("exit-main")
    assert count_steps(lab, target)[0] == BOTH
    assert semaphore(target) == 0
    target.finish()


@pytest.mark.parametrize("heir", ["older", "younger"])
def test_main_thread_exits_meanwhile(lab, heir):
    """Where the probes went with the thread, they are placed again and the gap is told."""
    target = lab.start(program())
    if heir == "older":
        target.go("heir")
    tracer = lab.trace("calls", "-v", "--func", "take_step", *USDT, target.pid)
    if heir == "younger":
        target.go("heir")
    target.go()
    target.go("exit-main")
    outlives = lab.kernel >= (6, 12) or (lab.kernel < (4, 17) and heir == "older")
    if not outlives:
        tracer.expect("has its probes again")
        assert semaphore(target) == 1
    target.go()
    result = tracer.stop()
    assert result.calls() == {"take_step": 2 * STEPS, "subject:step": 2 * STEPS}
    told = [line for line in result.stderr.splitlines() if not line.startswith("debug:")]
    assert any("thread" in line for line in told) != outlives
    assert semaphore(target) == 0
    target.finish()


def test_a_fork_keeps_no_raised_semaphore(lab):
    target = lab.start(program())
    tracer = lab.trace("calls", *USDT, target.pid)
    child = int(target.go("fork"))
    tracer.stop()
    assert (semaphore(target), semaphore(target, child)) == (0, 0)


@pytest.mark.parametrize("image", ["subject", "subject-other"])
def test_exec_is_followed(lab, image):
    target = lab.start(program())
    tracer = lab.trace("calls", "--func", "take_step", *USDT, target.pid)
    target.go()
    target.send(f"exec {fixture('host/' + image)}")
    target.ready = target.expect("^ready").split()[1]
    wait_until(lambda: semaphore(target), "the new image to be probed")
    # The probes of the same file never left, and may be in the middle of being replaced.
    with pytest.raises(AssertionError):
        wait_until(lambda: not tracer.alive, "nothing", timeout=0.4)
    target.go()
    assert tracer.stop().calls() == {"take_step": 2 * STEPS, "subject:step": 2 * STEPS}
    assert semaphore(target) == 0
    target.finish()


def test_a_library_that_is_loaded_later(lab):
    target = lab.start(program())
    plugin = fixture("host/libplugin.so")
    tracer = lab.trace("slow", "-m", 0, "-p", target.pid, f"{plugin}:plugin_step")
    target.go(f"plugin {plugin}")
    assert len(tracer.stop().slow_rows()) == STEPS
    target.finish()


def test_deleted_program(lab, copy):
    target = lab.start(copy)
    copy.unlink()
    assert count_steps(lab, target)[0] == BOTH


def test_upgraded_program(lab, copy):
    target = lab.start(copy)
    copy.unlink()
    shutil.copy(fixture("host/subject-other"), copy)
    tracer = lab.trace("calls", "--func", f"{copy}:take_step", target.pid)
    target.go()
    assert list(tracer.stop().calls().values()) == [STEPS]
    target.finish()


def test_long_path_with_spaces_and_colons(lab, tmp_path):
    folder = tmp_path.joinpath(*["a b:c #d\te " * 22] * 14)
    folder.mkdir(parents=True)
    target = lab.start(shutil.copy(program(), folder / "new\nline (deleted)"))
    assert len(str(folder)) > 3400
    assert count_steps(lab, target)[0] == BOTH


def start_in_container(lab, *mounts, path):
    """The subject as pid 1 of its own namespaces, and its pid as the host sees it."""
    target = lab.start(*after_mounting(*mounts, unshare=NEW_PIDS), path)
    (pid,) = children_of(target.pid)
    return target, pid


def test_container_with_another_build_at_the_same_path(lab, tmp_path):
    path = shutil.copy(fixture("host/subject-other"), tmp_path / "subject")
    inside = (f"mount -t tmpfs none {quoted(tmp_path)}", f"cp {quoted(program())} {quoted(path)}")
    target, pid = start_in_container(lab, *inside, path=path)
    assert count_steps(lab, target, pid=pid)[0] == BOTH

    rows = lab.observe(target, "slow", "-m", 0, "-U", "-p", pid, f"{path}:take_step").slow_rows()
    assert [row.pid for row in rows] == [pid] * STEPS
    assert all("serve" in row.stack for row in rows)
    target.finish()


def test_oldtrace_inside_a_pid_namespace(lab):
    target, pid = start_in_container(lab, path=program())
    bystander = lab.start(program())
    inside = [tool("nsenter"), f"--target={pid}", "--pid", "--mount", f"--wd={Path.cwd()}"]
    # nsenter stays between us and oldtrace, so it is the target's exit that ends these.
    calls = lab.trace("calls", "--func", "take_step", *USDT, "-S", 1, prefix=inside)
    slow = lab.trace("slow", "-m", 0, "-p", 1, "subject:take_step", prefix=inside)
    bystander.go()
    target.go()
    for tracer in (calls, slow):
        os.kill(children_of(tracer.pid)[0], 2)
    counts = calls.wait().calls()
    assert (counts["take_step"], counts["subject:step"], counts["write"]) == (STEPS, STEPS, 1)
    assert [row.pid for row in slow.wait().slow_rows()] == [1] * STEPS

    assert "in this pid namespace" in lab.run("gc", bystander.pid, prefix=inside, status=1).stderr


@pytest.mark.once
def test_proc_of_another_pid_namespace_is_refused(lab):
    prefix = [tool("unshare"), "--pid", "--fork"]
    assert "mount -t proc" in lab.run("calls", "-S", 1, prefix=prefix, status=1).stderr


def overlay_mounts(folder, layer):
    for name in ("lower", "upper", "work", "merged"):
        (folder / name).mkdir()
    shutil.copy(program(), folder / layer)
    options = f"lowerdir={folder}/lower,upperdir={folder}/upper,workdir={folder}/work"
    return f"mount -t overlay -o {quoted(options)} overlay {quoted(folder / 'merged')}"


@pytest.mark.guest_only
@pytest.mark.parametrize("layer", ["lower", "upper"])
def test_overlayfs(lab, tmp_path, layer):
    mount = overlay_mounts(tmp_path, layer)
    target, pid = start_in_container(lab, mount, path=tmp_path / "merged/subject")
    assert count_steps(lab, target, pid=pid)[0] == BOTH
    target.finish()


@pytest.mark.guest_only
def test_overlayfs_with_its_layers_out_of_reach(lab, tmp_path):
    mount = overlay_mounts(tmp_path, "lower")
    target, pid = start_in_container(lab, mount, path=tmp_path / "merged/subject")
    hidden = after_mounting(f"mount -t tmpfs none {quoted(tmp_path)}")
    if KERNEL >= (4, 17):
        assert count_steps(lab, target, pid=pid, prefix=hidden)[0] == BOTH
    else:
        result = lab.run("calls", "--func", "take_step", pid, prefix=hidden, status=1)
        assert "overlayfs" in result.stderr and "on the host" in result.stderr
