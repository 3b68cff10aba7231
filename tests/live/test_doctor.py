"""oldtrace doctor: one screen about the host and a process, ending in a real probe."""

import os

import pytest

import java
import releases
from harness import KERNEL, PYTHON, fixture, tool, tracefs_probes
from subject import after_mounting, checks, program, semaphore

SCREEN_LINES = 24
COMMANDS = "profile", "gc", "calls", "calls -L", "alloc", "alloc --live"
WAIT = "print('ready', flush=True); input()"


def doctor(lab, *arguments, **options):
    mimic = ("--as-kernel", lab.as_kernel) if lab.as_kernel else ()
    return lab.run("doctor", *mimic, *arguments, **options)


def test_one_screen_ends_in_the_self_test(lab):
    target = lab.start(program())
    result = doctor(lab, target.pid)
    assert len(result.lines) <= SCREEN_LINES and not result.stderr
    assert os.uname().release in result.lines[0]
    assert result.lines[-1].split()[:2] == ["self-test", "ok"] and "16 of 16" in result.lines[-1]
    assert not tracefs_probes(lab.children[-1].pid) and semaphore(target) == 0


def test_features_are_those_of_the_kernel(lab):
    since = {
        "stack_maps": (4, 6),
        "tracepoint_programs": (4, 17),
        "kretprobe_maxactive": (4, 12),
        "emulated_push": (4, 16),
        "uprobe_pmu": (4, 17),
        "kernel_semaphores": (4, 20),
        "detached_mounts": (5, 2),
        "probe_read_user": (5, 5),
        "unlocked_maps": (5, 11),
        # It came with 5.12, and went into the stable releases of 5.10.
        "stack_indexing": (5, 10),
        "uprobe_links": (6, 10),
    }
    result = doctor(lab, "--format", "json")
    summary = result.summary()
    if checks(result)["kernel probes"]["status"] == "no":
        del since["kretprobe_maxactive"]
    assert summary["can_trace"] is True
    assert {name: summary["features"][name] for name in since} == {
        name: lab.kernel >= version for name, version in since.items()
    }
    assert "kern_version {}.{}.".format(*KERNEL) in checks(result)["kernel"]["detail"]


@pytest.mark.once
def test_the_self_test_can_fail(lab):
    prefix = after_mounting("mount -o remount,bind,ro /proc")
    result = lab.run("doctor", "--as-kernel=4.5", "--format=json", prefix=prefix, status=1)
    assert "read-only" in checks(result)["self-test"]["detail"]
    assert result.summary()["can_trace"] is False


def verdicts(lab, target, **options):
    found = checks(doctor(lab, "--format", "json", target.pid, **options))
    return {name: check["status"] for name, check in found.items()}, found


@pytest.mark.once
@pytest.mark.host_only
def test_native_process(lab):
    status, found = verdicts(lab, lab.start(program()))
    expected = {"process": "ok", "gc": "no", "calls": "limited", "slow": "ok", "alloc": "ok"}
    assert expected.items() <= status.items()
    assert "--func" in found["calls"]["detail"]


def test_python_process(lab):
    target = lab.start(PYTHON, "-c", WAIT)
    status, found = verdicts(lab, target)
    assert all(status[name] == "ok" for name in COMMANDS)
    assert "python" in found["process"]["detail"] and "from malloc" in found["alloc"]["detail"]

    status, found = verdicts(
        lab, target, prefix=after_mounting("mount -o remount,bind,ro /proc"), status=None
    )
    assert status["gc"] == ("ok" if lab.kernel >= (4, 20) else "no")


TARGETS = {
    "go": lambda lab: lab.start(fixture("go/workload-debian-stripped")),
    "java": java.start,
    "moved code": lambda lab: lab.start(fixture("code/altered"), "move"),
    "node": lambda lab: releases.start(lab, "node", "memory"),
    "perl": lambda lab: lab.start(tool("perl"), fixture("script/work.pl")),
    "php": lambda lab: releases.start(lab, "php", "calls"),
    "php with its JIT": lambda lab: releases.start(lab, "php", "calls", options=releases.PHP_JIT),
    "ruby": lambda lab: releases.start(lab, "ruby", "calls"),
}


@pytest.mark.once
@pytest.mark.host_only
@pytest.mark.parametrize("kind", TARGETS)
def test_it_predicts_what_each_run_does(lab, kind):
    target = TARGETS[kind](lab)
    status, found = verdicts(lab, target)
    for name in {*COMMANDS} & {*status}:
        result = lab.run(*name.split(), "-d", "0.01", target.pid, status=None)
        refused = status[name] == "no" or "has no methods" in found[name]["detail"]
        assert result.status == refused, (name, found[name], result.stderr)


@pytest.mark.once
@pytest.mark.host_only
def test_bad_operands(lab):
    assert "no process has pid" in lab.run("doctor", 4194303, status=1).stderr
    assert "at most one" in lab.run("doctor", 1, 2, status=2).stderr
    assert "json" in lab.run("doctor", "--format=html", status=2).stderr
