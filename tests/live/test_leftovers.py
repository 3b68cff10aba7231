"""However oldtrace ends, the target and tracefs are as before; and tracers share a probe."""

import contextlib
import os
import random
import signal
import time
from pathlib import Path

import pytest

from harness import KERNEL, tool, tracefs_probes, wait_until
from subject import (
    MOUNT_TRACEFS,
    STEPS,
    TRACEFS,
    USDT,
    after_mounting,
    children_of,
    code_of,
    has_ended,
    program,
    semaphore,
)

OLD_PATHS = ("--as-kernel", "4.5")
SEMAPHORE_SECONDS = 2
PROBE_SECONDS = 0.25
PROBES = 3


def survivors(tracer):
    """Its forks, which have its command line: the guardian, or an experiment."""
    line = b"".join(word.encode() + b"\0" for word in tracer.command)
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if path.read_bytes() == line and int(path.parent.name) != tracer.pid:
                found.append(int(path.parent.name))
    return found


def define_uprobe(lab, line):
    lab.output(*after_mounting(MOUNT_TRACEFS, f"echo '{line}' >>{TRACEFS}/uprobe_events"), "true")


def arguments_for(target):
    return ("calls", "-L", "--func", "take_step", *USDT, target.pid)


def kill_at_random_moments(lab, count):
    target = lab.start(program())
    target.go("spin")
    began = time.monotonic()
    tracer = lab.trace(*arguments_for(target), *OLD_PATHS)
    live = time.monotonic()
    assert len(tracefs_probes(tracer.pid)) >= PROBES and semaphore(target) == 1
    tracer.stop()
    starting, stopping = live - began, time.monotonic() - live

    chance, caught, slowest = random.Random(count), 0, [0.0, 0.0]
    for number in range(count):
        tracer = lab.launch(*arguments_for(target), *OLD_PATHS)
        if number % 3 == 0:
            time.sleep(chance.uniform(0, starting * 1.2))
        else:
            tracer.expect("^Tracing")
            if number % 3 == 1:
                tracer.signal(signal.SIGINT)
            time.sleep(chance.uniform(0, stopping))
        caught += bool(tracefs_probes(tracer.pid))
        (os.killpg if number % 2 else os.kill)(tracer.pid, signal.SIGKILL)
        killed = time.monotonic()

        wait_until(lambda: not semaphore(target), "the semaphore", SEMAPHORE_SECONDS)
        slowest[0] = max(slowest[0], time.monotonic() - killed)
        limit = SEMAPHORE_SECONDS + PROBES * PROBE_SECONDS
        wait_until(lambda: not tracefs_probes(tracer.pid), "tracefs", limit)
        slowest[1] = max(slowest[1], time.monotonic() - killed)
        # A request that was under way is carried out and undone before the guardian ends.
        tracer.wait(None)
        wait_until(lambda: not survivors(tracer), "the guardian to end")
        assert (semaphore(target), tracefs_probes(tracer.pid)) == (0, [])
    assert caught >= count // 3
    target.go()
    target.finish()
    print(f"{caught} of {count} kills found probes; slowest semaphore, tracefs: {slowest}")


@pytest.mark.once
def test_a_few_kills(lab):
    kill_at_random_moments(lab, 6)


@pytest.mark.once
@pytest.mark.long
def test_two_hundred_kills(lab):
    kill_at_random_moments(lab, 200)


def test_kill_lowers_the_semaphore_of_a_fork_too(lab):
    target = lab.start(program())
    tracer = lab.trace("calls", *USDT, target.pid)
    child = int(target.go("fork"))
    # The report shows that the record of the fork has been read.
    tracer.signal(signal.SIGUSR1)
    tracer.expect("^METHOD")
    assert (semaphore(target), semaphore(target, child)) == (1, 1)
    tracer.stop(signal.SIGKILL, -signal.SIGKILL)
    wait_until(
        lambda: not semaphore(target) and not semaphore(target, child), "both", SEMAPHORE_SECONDS
    )


@pytest.mark.once
@pytest.mark.kernel(since="6.10")
def test_kill_with_hundreds_of_links(lab):
    """One by one, the kernel would take a quarter of a minute to close them."""
    target = lab.start(program())
    original = code_of(target)
    tracer = lab.trace("calls", "--func", "spread_1[012]??", *USDT, target.pid)
    assert semaphore(target) == 1 and code_of(target) != original
    os.killpg(tracer.pid, signal.SIGKILL)
    wait_until(lambda: not semaphore(target) and code_of(target) == original, "the probes", 5)
    wait_until(lambda: not survivors(tracer), "the guardian to end")


@pytest.mark.once
@pytest.mark.guest_only
def test_kills_while_the_probes_are_being_removed(lab):
    """In a guest, since a breakpoint that fails to come out also stays in the kernel's list."""
    target = lab.start(program())
    original, moments = code_of(target), 12
    names = "spread_1[01]??" if KERNEL >= (6, 10) else "spread_100[0-3]"
    tracer = lab.trace("calls", "--func", names, target.pid)
    began = time.monotonic()
    tracer.stop()
    stopping = time.monotonic() - began
    for moment in range(moments):
        tracer = lab.trace("calls", "--func", names, target.pid)
        tracer.signal(signal.SIGINT)
        time.sleep(stopping * moment / moments)
        for pid in (tracer.pid, *(children_of(tracer.pid) if moment % 2 else ())):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        wait_until(lambda: code_of(target) == original, "the breakpoints to go", 10)
        wait_until(lambda: not survivors(tracer), "its children to end")
    lab.run("cleanup")
    target.go()


def trace_without_guardian(lab, target):
    tracer = lab.trace(*arguments_for(target), *OLD_PATHS)
    (guardian,) = survivors(tracer)
    assert os.getsid(guardian) == guardian
    os.kill(guardian, signal.SIGKILL)
    wait_until(lambda: has_ended(guardian), "the guardian to die")
    return tracer


@pytest.mark.once
def test_oldtrace_cleans_up_when_its_guardian_is_killed(lab):
    target = lab.start(program())
    tracer = trace_without_guardian(lab, target)
    target.go()
    assert tracer.stop().calls()["take_step"] == STEPS
    assert (semaphore(target), tracefs_probes(tracer.pid)) == (0, [])


@pytest.mark.once
@pytest.mark.guest_only
@pytest.mark.parametrize("remover", ["cleanup", "next run"])
def test_probes_of_the_dead_are_removed_and_no_others(lab, remover):
    """In a guest, since on a shared host anyone's next run could do the removing."""
    target, other = lab.start(program()), lab.start(program())
    # In a pid namespace, so that the pid in its probes' names means nothing here.
    prefix = [tool("unshare"), "--pid", "--fork", "--mount-proc"]
    inner = lab.trace("slow", *OLD_PATHS, f"{program()}:take_step", prefix=prefix)
    living = lab.trace("calls", *OLD_PATHS, "--func", "take_step", other.pid)
    foreign = ["p:oldtrace/mine", "p:oldtrace_1_2/mine", "p:uprobes/oldtrace_1_000000000000"]
    for name in foreign:
        define_uprobe(lab, f"{name} {program()}:0x1000")
    before = tracefs_probes()

    tracer = trace_without_guardian(lab, target)
    tracer.stop(signal.SIGKILL, -signal.SIGKILL)
    left = len(tracefs_probes(tracer.pid))
    assert left >= PROBES
    if remover == "cleanup":
        assert lab.run("cleanup").stdout == f"Removed {left} probes of dead runs.\n"
    else:
        lab.run("calls", "-d", 0.01, "--func", "take_step", target.pid)
    assert tracefs_probes() == before
    # What cannot be undone.
    assert semaphore(target) == 1

    for name in foreign:
        define_uprobe(lab, "-" + name[1:])
    other.go()
    assert living.stop().calls() == {"take_step": STEPS}
    os.killpg(inner.pid, signal.SIGINT)
    wait_until(lambda: not tracefs_probes(), "the run in the namespace to end")


@pytest.mark.once
def test_cleanup_spares_a_living_run(lab):
    target = lab.start(program())
    tracer = lab.trace(*arguments_for(target), *OLD_PATHS)
    before = tracefs_probes(tracer.pid)
    assert lab.run("cleanup").stdout.startswith("Removed ")
    assert before and tracefs_probes(tracer.pid) == before
    assert "no arguments" in lab.run("cleanup", "now", status=2).stderr


def test_two_oldtraces_on_one_probe(lab):
    """On 4.5, closing one event of a shared probe would take the other's program along."""
    target = lab.start(program())
    first = lab.trace(*arguments_for(target), "-S")
    target.go()
    second = lab.trace(*arguments_for(target), "-S")
    target.go()
    results = [first.stop()]
    target.go()
    results.append(second.stop())
    for counts in (result.calls() for result in results):
        assert (counts["take_step"], counts["subject:step"], counts["write"]) == (50, 50, 2)
    assert semaphore(target) == 0


@pytest.mark.once
@pytest.mark.kernel(since="4.20")
def test_a_newer_oldtrace_follows_the_semaphore_handling_of_an_older(lab):
    target = lab.start(program())
    tracers = [lab.trace("calls", *flags, *USDT, target.pid) for flags in (OLD_PATHS, ())]
    target.go()
    assert [tracer.stop().calls() for tracer in tracers] == [{"subject:step": STEPS}] * 2
    assert semaphore(target) == 0


def test_return_probes_of_two_tracers_keep_to_their_processes(lab):
    """Either's breakpoint arms the other's uretprobe, whose program must check the process."""
    targets = [lab.start(program()) for _ in range(2)]
    tracers = [lab.trace("slow", "-m", 0, "-p", one.pid, "subject:take_step") for one in targets]
    for target in targets:
        target.go()
    for target, tracer in zip(targets, tracers):
        assert [row.pid for row in tracer.stop().slow_rows()] == [target.pid] * STEPS


@pytest.mark.host_only
@pytest.mark.parametrize("first_out", ["oldtrace", "bpftrace"])
def test_oldtrace_and_bpftrace_on_one_probe(lab, first_out):
    target = lab.start(program())
    # The kernel lets tracers share a USDT site only if both leave the semaphore to it, or neither.
    usdt = lab.kernel >= (4, 20)
    probe = f"usdt:{program()}:subject:step" if usdt else f"uprobe:{program()}:take_step"
    script = f'{probe} /pid == {target.pid}/ {{ @ = count(); }} i:ms:20 {{ print("live"); }}'
    private = after_mounting(MOUNT_TRACEFS)
    bpftrace = lab.spawn(*private, tool("bpftrace"), "-B", "line", "-p", target.pid, "-e", script)
    bpftrace.expect("^live")
    tracer = lab.trace("calls", *(USDT if usdt else ("--func", "take_step")), target.pid)

    def stop_oldtrace():
        return sum(tracer.stop().calls().values())

    def stop_bpftrace():
        bpftrace.signal(signal.SIGINT)
        assert bpftrace.wait_exit() == 0
        return int(bpftrace.expect("^@: ").split()[1])

    stops = [stop_oldtrace, stop_bpftrace][:: 1 if first_out == "oldtrace" else -1]
    for rounds, stop in enumerate(stops, 1):
        target.go()
        assert stop() == rounds * STEPS
    assert semaphore(target) == 0


@pytest.mark.once
def test_results_come_before_the_slow_detach(lab):
    target = lab.start(program())
    tracer = lab.trace("calls", *OLD_PATHS, "--func", "spread_10[01]?", target.pid)
    target.go("spread")
    tracer.signal(signal.SIGINT)
    tracer.expect("^spread_")
    assert tracefs_probes(tracer.pid)
    assert list(tracer.wait().calls().values()) == [1] * 20


@pytest.mark.long
@pytest.mark.once
@pytest.mark.parametrize(
    "count",
    [
        pytest.param(1000, marks=pytest.mark.kernel(since="6.10")),
        # Each takes a perf event here, and more than 600 of those are refused.
        pytest.param(500, marks=[pytest.mark.kernel(before="6.10"), pytest.mark.guest_only]),
    ],
)
def test_more_probes_than_open_files(lab, count):
    target = lab.start(program())
    prefix = [tool("prlimit"), f"--nofile={count}:"]
    pattern = f"spread_1[0-{count // 100 - 1}]*"
    tracer = lab.trace("calls", "--func", pattern, target.pid, prefix=prefix)
    target.go("spread")
    counts = tracer.stop(timeout=count * PROBE_SECONDS).calls()
    assert counts == {f"spread_{1000 + number}": 1 for number in range(count)}
    target.go("spread")
    target.finish()


@pytest.mark.once
def test_a_run_whose_removal_would_take_minutes_is_refused_beforehand(lab):
    target = lab.start(program())
    before = code_of(target)
    words = "slow", "--as-kernel=4.5", "-d1", "-p", target.pid, f"{program()}:spread_*", "c:*cpy*"
    error = lab.run(*words, status=1).stderr
    assert "over a minute" in error and "name fewer" in error and code_of(target) == before
