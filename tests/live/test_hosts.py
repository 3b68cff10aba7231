"""Hosts that are locked down, short of something or oddly built: it works, or says why not."""

import contextlib
import errno
import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest

from harness import IN_GUEST, KERNEL, OLDTRACE, fixture, tool, wait_until
from subject import (
    MOUNT_TRACEFS,
    STEPS,
    TRACEFS,
    USDT,
    after_mounting,
    as_nobody,
    as_root_without,
    checks,
    count_steps,
    program,
    semaphore,
)

BOTH = (STEPS, STEPS)
PARANOID = Path("/proc/sys/kernel/perf_event_paranoid")
CALLS = {"bpf": 321, "perf_event_open": 298, "mount": 165, "fsopen": 430, "uretprobe": 335}
KILL = 0
# What docs/kernels.md promises for a run without stacks, however many CPUs there are.
MEMORY_BOUND = 64 << 20


@pytest.fixture
def target(lab):
    subject = lab.start(program())
    yield subject
    assert semaphore(subject) == 0
    subject.finish()


@pytest.fixture
def public():
    """Copies that any user can run, wherever the checkout is."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        for path in (OLDTRACE, program()):
            shutil.copy(path, folder)
        yield Path(folder)


@contextlib.contextmanager
def setting(path, value):
    assert IN_GUEST
    before = path.read_text()
    path.write_text(str(value))
    try:
        yield
    finally:
        path.write_text(before)


def forbid(code, *names):
    return [fixture("host/forbid"), code, ",".join(str(CALLS[name]) for name in names)]


def refusal(lab, target, *what, **options):
    """The last line of a run that must fail, which is no bare errno."""
    result = lab.run("calls", *(what or USDT), target.pid, status=1, **options)
    line = result.stderr.splitlines()[-1]
    assert "; " in line and "the kernel answers" not in line and not result.stdout
    return line


def test_least_privilege(lab, public):
    """The capabilities that docs/kernels.md lists, as nobody, on a process of root's."""
    target = lab.start(public / "subject")
    with setting(PARANOID, 2) if IN_GUEST else contextlib.nullcontext():
        prefix = []
        if lab.kernel < (5, 8) or int(PARANOID.read_text()) > 2:
            needed = ["sys_admin", "sys_ptrace", "dac_override"]
        elif lab.kernel < (6, 10):
            prefix = after_mounting(MOUNT_TRACEFS)
            needed = ["bpf", "perfmon", "sys_ptrace", "dac_override"]
        else:
            needed = ["bpf", "perfmon", "sys_ptrace"]
        options = {"program": public / "oldtrace"}
        assert count_steps(lab, target, prefix=prefix + as_nobody(*needed), **options)[0] == BOTH
        # A refusal must name what is missing. Some kernels, or settings, do with less.
        for missing in needed:
            fewer = prefix + as_nobody(*(name for name in needed if name != missing))
            result = lab.run(
                "calls", "-d", 0.01, *USDT, target.pid, prefix=fewer, status=None, **options
            )
            spared = result.status == 0 and missing in ("dac_override", "sys_ptrace")
            remedy = re.search(f"CAP_({missing.upper()}|SYS_ADMIN)", result.stderr)
            assert spared or (result.status == 1 and remedy)
    assert semaphore(target) == 0


@pytest.mark.once
def test_without_root(lab, public):
    target = lab.start(*as_nobody(), public / "subject")
    options = {"prefix": as_nobody(), "program": public / "oldtrace"}
    assert re.search("not root.*sudo.*CAP_", refusal(lab, target, **options))
    assert "sudo" in lab.run("cleanup", status=1, **options).stderr
    found = checks(lab.run("doctor", "--format", "json", status=1, **options))
    for name in ("privileges", "BPF", "user probes", "self-test"):
        assert found[name]["status"] == "no" and "sudo" in found[name]["detail"]


@pytest.mark.once
def test_root_of_a_container(lab, target):
    dropped = ["sys_admin", *(["bpf", "perfmon"] if KERNEL >= (5, 8) else [])]
    target = lab.start(*as_root_without(*dropped), program())
    assert "--privileged" in refusal(lab, target, prefix=as_root_without(*dropped))
    prefix = [tool("unshare"), "--user", "--map-root-user"]
    assert "user namespace" in refusal(lab, target, prefix=prefix)


@pytest.mark.once
@pytest.mark.guest_only
@pytest.mark.kernel(since="5.8")
def test_perf_event_paranoid(lab, target, public):
    """Debian's level 3 keeps perf from all but CAP_SYS_ADMIN."""
    prefix = as_nobody("bpf", "perfmon", "sys_ptrace", "dac_override")
    with setting(PARANOID, 3):
        line = refusal(lab, target, prefix=prefix, program=public / "oldtrace")
        assert "perf_event_paranoid is 3" in line and "sysctl" in line
        assert count_steps(lab, target)[0] == BOTH


@pytest.mark.once
@pytest.mark.parametrize("code", [errno.EPERM, errno.ENOSYS, KILL])
@pytest.mark.parametrize("call", ["bpf", "perf_event_open"])
@pytest.mark.host_only
def test_seccomp_blocks_what_is_needed(lab, target, call, code):
    message = f"a seccomp filter on oldtrace blocks {call}(2)"
    assert message in refusal(lab, target, prefix=forbid(code, call))
    assert message in lab.run("doctor", prefix=forbid(code, call), status=1).stdout


def test_seccomp_kills_for_what_is_optional(lab, target):
    assert count_steps(lab, target, prefix=forbid(KILL, "fsopen", "uretprobe"))[0] == BOTH


@pytest.mark.once
@pytest.mark.parametrize(
    "call, option", [("bpf", "CONFIG_BPF_SYSCALL"), ("perf_event_open", "CONFIG_PERF_EVENTS")]
)
@pytest.mark.host_only
def test_kernel_without_a_system_call(lab, target, call, option):
    """Such a kernel answers ENOSYS, and has none of the call's settings."""
    prefix = after_mounting("mount -t tmpfs none /proc/sys/kernel") + forbid(errno.ENOSYS, call)
    assert option in refusal(lab, target, prefix=prefix)


@pytest.mark.once
@pytest.mark.host_only
def test_kernel_without_probe_events(lab, target):
    """Such a kernel has no probe PMUs, and answers ENODEV for tracefs."""
    hidden = after_mounting("mount -t tmpfs none /sys") + forbid(errno.ENODEV, "mount", "fsopen")
    assert "CONFIG_UPROBE_EVENTS" in refusal(lab, target, *USDT, "--as-kernel=6.1", prefix=hidden)
    result = lab.run("slow", "-p", target.pid, "vfs_write", prefix=hidden, status=1)
    assert "CONFIG_KPROBE_EVENTS" in result.stderr


def test_unwritable_process_memory(lab, target):
    prefix = after_mounting("mount -o remount,bind,ro /proc")
    if lab.kernel >= (4, 20):
        assert count_steps(lab, target, prefix=prefix)[0] == BOTH
    else:
        assert re.search("/proc/PID/mem.*read-only", refusal(lab, target, prefix=prefix))
        result = lab.observe(target, "calls", "--func", "take_step", target.pid, prefix=prefix)
        assert result.calls() == {"take_step": STEPS}


@pytest.mark.parametrize("place", ["nowhere", "usual", "debugfs", "elsewhere", "read-only"])
def test_tracefs_is_found_or_mounted_unseen(lab, target, tmp_path, place):
    mounts = {
        "nowhere": [],
        "usual": [f"mkdir -p {TRACEFS}", MOUNT_TRACEFS],
        "debugfs": ["mkdir /sys/kernel/debug", "mount -t debugfs none /sys/kernel/debug"],
        "elsewhere": [f"mount -t tracefs none {tmp_path}"],
        "read-only": [f"mkdir -p {TRACEFS}", MOUNT_TRACEFS, f"mount -o remount,bind,ro {TRACEFS}"],
    }[place]
    prefix = after_mounting("mount -t tmpfs none /sys/kernel", *mounts, "cat /proc/mounts >&2")
    if place in ("usual", "debugfs", "elsewhere"):
        prefix += forbid(errno.EPERM, "mount", "fsopen")
    # System calls take tracefs on every kernel.
    tracer = lab.trace("calls", "-S", "--func", "take_step", target.pid, prefix=prefix)
    now = Path(f"/proc/{tracer.pid}/mounts").read_text()
    target.go()
    result = tracer.stop()
    assert (result.calls()["take_step"], result.calls()["write"]) == (STEPS, 1)
    assert place == "debugfs" or result.stderr.startswith(now)


def with_locked_memory(kilobytes):
    limit = [tool("prlimit"), f"--memlock={kilobytes << 10}"]
    return limit + as_root_without("sys_resource", "ipc_lock")


@pytest.mark.parametrize("kilobytes", [64, 1024])
def test_small_fixed_memlock(lab, target, kilobytes):
    prefix = with_locked_memory(kilobytes)
    counts, result = count_steps(lab, target, "-L", prefix=prefix)
    assert counts == BOTH
    assert KERNEL >= (5, 11) or "RLIMIT_MEMLOCK" in result.stderr
    arguments = ("slow", "-m", 0, "-U", "-p", target.pid, "subject:take_step")
    result = lab.observe(target, *arguments, prefix=prefix)
    assert "serve" in result.slow_rows()[0].stack and "RLIMIT_MEMLOCK" in result.stderr


@pytest.mark.once
@pytest.mark.kernel(before="5.11")
def test_no_locked_memory_at_all(lab, target):
    assert re.search(
        "RLIMIT_MEMLOCK.*ulimit -l", refusal(lab, target, prefix=with_locked_memory(0))
    )


@pytest.mark.once
@pytest.mark.host_only
def test_too_few_descriptors(lab, target):
    prefix = [tool("prlimit"), "--nofile=40", *as_root_without("sys_resource")]
    assert "ulimit -n" in refusal(lab, target, "--func", "spread_10[012]?", prefix=prefix)


@pytest.mark.host_only
def test_read_only_and_noexec_tmp(lab, target):
    prefix = after_mounting("mount -t tmpfs -o ro,noexec none /tmp")
    # The checkout may be under /tmp itself.
    with OLDTRACE.open("rb") as file:
        hidden = {"program": f"/proc/self/fd/{file.fileno()}", "pass_fds": [file.fileno()]}
        assert count_steps(lab, target, prefix=prefix, **hidden)[0] == BOTH


@pytest.mark.parametrize(
    "boot",
    [
        pytest.param("readonly", marks=pytest.mark.boot("readonly")),
        pytest.param("novdso", marks=[pytest.mark.boot("novdso"), pytest.mark.long]),
        pytest.param(
            "integrity",
            marks=[
                pytest.mark.boot("integrity"),
                pytest.mark.long,
                pytest.mark.kernel(since="5.4"),
            ],
        ),
    ],
)
def test_other_boots_trace_all_the_same(lab, target, boot):
    assert os.access("/", os.W_OK) == Path("/tmp").exists() == (boot != "readonly")
    assert ("[vdso]" in Path("/proc/self/maps").read_text()) == (boot != "novdso")
    assert count_steps(lab, target)[0] == BOTH
    tracer = lab.trace("slow", "-m", 0, "-K", "-p", target.pid, "vfs_write")
    target.go()
    # The target's answer can be read before its write has returned.
    tracer.expect(r"\d vfs_write")
    assert [row.retval for row in tracer.stop().slow_rows()] == [len(f"done {STEPS}\n")]
    found = checks(lab.run("doctor", "--format", "json"))
    assert ("lockdown integrity" in found["policy"]["detail"]) == (boot == "integrity")


@pytest.mark.boot("lockdown")
@pytest.mark.kernel(since="5.4")
@pytest.mark.parametrize("securityfs", [True, False])
def test_lockdown(lab, target, securityfs):
    mounts = ["mount -t securityfs none /sys/kernel/security"] if securityfs else []
    prefix = after_mounting(*mounts)
    result = lab.run("slow", "-p", target.pid, "vfs_write", prefix=prefix, status=1)
    assert "lockdown=integrity" in result.stderr
    if lab.as_kernel:
        assert "lockdown=integrity" in refusal(lab, target, prefix=prefix)
    else:
        assert count_steps(lab, target, prefix=prefix)[0] == BOTH
        found = checks(lab.run("doctor", "--format", "json", prefix=prefix))
        assert "lockdown confidentiality" in found["policy"]["detail"]
        assert found["kernel probes"]["status"] == found["system calls"]["status"] == "no"


def cpu_switch(number):
    return Path(f"/sys/devices/system/cpu/cpu{number}/online")


def run_on(target, cpu):
    """Leaves the target asleep on this CPU."""
    os.sched_setaffinity(target.pid, {cpu})
    target.go()


def free_bytes():
    return int(re.search(r"MemFree: *(\d+)", Path("/proc/meminfo").read_text())[1]) << 10


@pytest.mark.boot("manycpus")
def test_256_possible_cpus_with_holes(lab, target):
    # Newer kernels allow only the CPUs that the firmware lists.
    possible = "0-255\n" if KERNEL < (6, 9) else "0-3\n"
    assert Path("/sys/devices/system/cpu/possible").read_text() == possible
    run_on(target, 0)
    with setting(cpu_switch(1), 0):
        before = free_bytes()
        tracer = lab.trace("slow", "-m", 0, "-p", target.pid, "subject:take_step")
        assert before - free_bytes() < MEMORY_BOUND
        target.go("cpus")
        assert len(tracer.stop().slow_rows()) == 3 * STEPS
        assert count_steps(lab, target, "-S", order="cpus")[0] == (3 * STEPS, 3 * STEPS)


@pytest.mark.boot("manycpus")
def test_a_thread_asleep_on_an_offline_cpu_hangs_nothing(lab, target):
    run_on(target, 2)
    wait_until(lambda: ") S " in Path(f"/proc/{target.pid}/stat").read_text(), "sleep")
    with setting(cpu_switch(2), 0):
        if KERNEL < (4, 10):
            assert "CPU went offline" in refusal(lab, target)
            target.go()
        assert count_steps(lab, target)[0] == BOTH


@pytest.mark.boot("manycpus")
def test_a_cpu_that_comes_online_loses_nothing_silently(lab, target):
    run_on(target, 0)
    with setting(cpu_switch(3), 0):
        calls = lab.trace("calls", "--func", "take_step", target.pid)
        slow = lab.trace("slow", "--format=json", "-m", 0, "-p", target.pid, "subject:take_step")
    target.go("cpus")
    assert calls.stop().calls() == {"take_step": 4 * STEPS}
    result = slow.stop()
    assert len(result.json("slow")) + result.summary()["lost_events"] == 4 * STEPS


@pytest.mark.guest_only
def test_a_kernel_probe_sees_only_the_target(lab, target):
    """The event's pid does not filter a kprobe; only the program's own check does."""
    bystander = lab.start(program())
    tracer = lab.trace("slow", "-m", 0, "-p", target.pid, "vfs_write")
    bystander.go()
    target.go()
    # Its answer can be read before vfs_write has returned.
    tracer.expect("vfs_write")
    result = tracer.stop()
    assert [row.pid for row in result.slow_rows()] == [target.pid]
    assert "warning" not in result.stderr


@pytest.mark.guest_only
def test_many_sleepers_in_a_kernel_function(lab, target):
    """Before 4.12 a kretprobe has room for only a few calls, and the kernel hides the misses."""
    arguments = ("slow", "--format=json", "-m", 0, "-p", target.pid, "hrtimer_nanosleep")
    tracer = lab.trace(*arguments)
    naps = int(target.go("naps"))
    result = tracer.stop()
    losses = result.summary()["losses"]
    if lab.kernel >= (4, 12):
        assert len(result.json("slow")) == naps and not any(losses.values())
    else:
        assert len(result.json("slow")) + losses["unreturned_calls"] == naps
        assert losses["unreturned_calls"] and "still running" not in result.stderr
