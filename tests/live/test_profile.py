"""profile on every runtime, against programs whose time is known to divide three to one."""

import os
import re
import signal
import time
from pathlib import Path

import pytest

import go_builds
import java
from cli_work import memory_kib
from harness import fixture, tool, wait_until
from releases import MAGLEV, PHP_JIT, conda, releases, start
from samples import (
    ENOUGH,
    THREAD_START,
    assert_three_to_one,
    assert_whole,
    function_of,
    profile,
    under,
)
from subject import code_of


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


def threads(lab, *scenarios, build="O2"):
    return lab.start(fixture(f"profile/threads-{build}"), *scenarios)


@pytest.mark.parametrize("build", ["O2", pytest.param("O0", marks=pytest.mark.once)])
def test_native_code(lab, build):
    result = profile(lab, threads(lab, "split", build=build))
    assert_three_to_one(result)
    assert_whole(result)


@pytest.mark.once
@pytest.mark.parametrize("release", releases("python", "ruby", "php", "node"))
def test_scripts(lab, release):
    result = profile(lab, start(lab, release, "split"))
    assert_three_to_one(result)
    assert_whole(result)
    assert not re.search("_PyEval_|vm_exec|execute_ex|Builtins_", result.stdout)


@pytest.mark.host_only
@pytest.mark.parametrize("release", ["python", "ruby", "php", "node"])
def test_scripts_without_bpf_on_the_timer(lab, release):
    assert_three_to_one(profile(lab, start(lab, release, "split"), "--as-kernel=4.5"))


JITS = [
    ("php", [*PHP_JIT, "-dopcache.jit=tracing"], {}),
    ("php", [*PHP_JIT, "-dopcache.jit=function"], {}),
    ("node", ["--jitless"], {}),
    *(pytest.param(*x.values, ["--no-turbofan"], {}, marks=x.marks) for x in MAGLEV),
    pytest.param("ruby-4.0", ["--yjit"], {}, marks=conda("", True).marks),
    pytest.param("python-3.14", [], {"PYTHON_JIT": "1"}, marks=conda("", True).marks),
]


@pytest.mark.once
@pytest.mark.host_only
@pytest.mark.parametrize("release, options, env", JITS)
def test_scripts_under_their_jit(lab, release, options, env):
    result = profile(lab, start(lab, release, "split", options=options, env=env))
    assert_three_to_one(result)
    assert_whole(result)


@pytest.mark.once
@pytest.mark.parametrize("loop", ["checksum", "approach"])
@pytest.mark.parametrize("release", ["node", *MAGLEV])
def test_node_names_a_loop_that_was_inlined_while_it_was_quick(lab, release, loop):
    result = profile(lab, start(lab, release, "stall", loop), "-i", "stall.js")
    assert under(result, loop) >= 0.95 * result.folded_total()
    assert under(result, "handle") >= under(result, loop)


@pytest.mark.once
@java.each_jdk_from_8
def test_java(lab, jdk):
    target = java.start(lab, "-Xbatch", jdk=jdk)
    target.go("split")
    result = profile(lab, target, "--threads", "-i", "fixture/Split")
    assert_three_to_one(result)
    assert all("java/lang/Thread.run" in stack for stack in result.folded())


@go_builds.builds(["debian-stripped", "1.16-stripped", "1.26-cgopie"], go_builds.LONG)
def test_go(lab, build):
    target = lab.start(go_builds.program(build))
    target.send("split 100000")
    result = profile(lab, target)
    assert_three_to_one(result)
    assert_whole(result)


@pytest.mark.host_only
@go_builds.builds(["debian-cgo", "1.26-cgopie"], go_builds.LONG)
def test_go_samples_land_anywhere(lab, build):
    target = lab.start(go_builds.program(build))
    target.send("churn 100000")
    result = profile(lab, target, "-F", 4999, enough=4000)
    # The goroutine's stack is not in the sample, and past these no frame pointer leads to it.
    dead_ends = {"runtime.asmcgocall"}
    if go_builds.minor(build) < 16:
        clocks = "nanotime", "nanotime1", "walltime", "walltime1"
        dead_ends |= {f"runtime.{name}" for name in ("systemstack", "sigreturn", *clocks)}
        dead_ends |= {"time.now", "__restore_rt"}
    # Before Linux 4.15, the kernel cannot follow frame pointers from inside a system call.
    if lab.as_kernel:
        dead_ends.add("runtime.systemstack")
    cut = {stack: count for stack, count in result.folded().items() if "[truncated]" in stack}
    excused = sum(count for stack, count in cut.items() if dead_ends & {*stack})
    assert sum(cut.values()) - excused <= 0.01 * result.folded_total()
    assert all(under(result, chore) for chore in ("choreAllocate", "choreClock", "choreSignal"))


@pytest.mark.host_only
@go_builds.builds(["debian-cgo"], ["1.16-cgo"])
def test_time_in_c_goes_to_its_go_caller_or_to_none(lab, build):
    """The goroutine has moved on by the time that its stack can be read."""
    target = lab.start(go_builds.program(build))
    target.send("churn 100000")
    result = lab.run("profile", "-f", "-F", 4999, "-d", 1, target.pid)
    in_c = [stack for stack in result.folded() if re.search("^_cgo_.*spin$", stack[-1])]
    assert in_c
    for stack in in_c:
        assert stack[1:3] == ("[truncated]", "runtime.asmcgocall") or "main.choreInC" in stack


@pytest.mark.host_only
def test_native_samples_land_anywhere(lab):
    result = profile(lab, threads(lab, "anywhere"), "-F", 4999)
    assert under(result, "anywhere") >= 0.99 * result.folded_total()
    assert under(result, "clock_gettime") and under(result, "raise")


@pytest.mark.parametrize("build", ["O2", "O0"])
def test_native_samples_in_page_faults(lab, build):
    result = profile(lab, threads(lab, "faults", build=build))
    assert_whole(result)
    assert under(result, "touch") >= 0.8 * result.folded_total()
    for stack in result.folded():
        assert "touch" not in stack or stack[3:6] == ("faults", "with_alloca", "touch")


def test_a_coroutine_of_makecontext_is_whole(lab):
    (stack,) = profile(lab, threads(lab, "coroutine")).folded()
    assert re.fullmatch(r"__start_context|libc\.so\.6\+0x\w+", stack[1])
    assert stack[2:] == ("in_coroutine", "spin")


@pytest.mark.parametrize("way", ["throw", "swapcontext"])
def test_a_stack_caught_in_a_switch_is_whole_or_marked(lab, way):
    result = profile(lab, lab.start(fixture("profile/switches"), way), enough=3 * ENOUGH)
    first_frame = r"_start|__start_context|libc\.so\.6\+0x\w+"
    for stack in result.folded():
        assert stack[1] in ("[truncated]", "[unattributed]") or re.fullmatch(first_frame, stack[1])
    assert under(result, "_start")
    assert result.folded_total("[truncated]") <= 0.1 * result.folded_total()


def test_a_throw_is_whole_or_marked_when_the_unwinder_has_no_name(lab):
    target = lab.start(fixture("profile/switches-stripped"), "throw")
    result = profile(lab, target, enough=3 * ENOUGH)
    for stack in result.folded():
        assert stack[1] == "[truncated]" or stack[2].startswith("__libc_start_main")
    assert result.folded_total("[truncated]") <= 0.1 * result.folded_total()


def test_node_samples_in_page_faults(lab):
    result = profile(lab, start(lab, "node", "faults"), "--threads")
    assert_whole(result)
    callers = {function_of(stack[-2]) for stack in result.folded() if "touch (" in stack[-1]}
    assert callers == {"work"}


def test_samples_that_wait_or_are_lost_do_not_pass_for_short_threads(lab):
    target = threads(lab, "spin")
    tracer = lab.trace("profile", "-f", "-F", 499, "--interval", 0.1, target.pid)
    tracer.signal(signal.SIGSTOP)
    time.sleep(1.5)
    tracer.signal(signal.SIGCONT)
    for _ in range(5):
        tracer.expect("^Interval")
    result = tracer.stop()
    assert "were lost" in result.stderr
    assert under(result, "spin") == result.folded_total()


def test_a_loss_that_no_sample_follows_is_counted(lab):
    target = threads(lab, "spin")
    tracer = lab.trace("profile", "-f", "-F", 499, target.pid)
    tracer.signal(signal.SIGSTOP)
    before = cpu_seconds(target.pid)
    wait_until(lambda: cpu_seconds(target.pid) > before + 2, "CPU time")
    most = 499 * cpu_seconds(target.pid)
    target.signal(signal.SIGSTOP)
    tracer.signal(signal.SIGINT)
    result = tracer.stop(signal.SIGCONT)
    lost = re.search(r"(\d+) events were lost", result.stderr)
    # An emulated timer skips periods. A ring holds an eighth of these samples.
    assert lost and 0.5 * 2 * 499 < result.folded_total() + int(lost[1]) < 1.5 * most


def test_wall_time_counts_threads_that_were_asleep_before(lab):
    target = threads(lab, "naps", "deadlock")
    result = lab.run("profile", "--wall", "-f", "-d", "1.2", target.pid)
    assert under(result, "long_nap") / under(result, "naps") == pytest.approx(0.75, abs=0.1)
    stuck = {stack[-1] for stack in result.folded() if "debit" in stack}
    assert stuck == {"[waiting: futex]"}
    assert under(result, "debit") == pytest.approx(2 * under(result, "naps"), rel=0.1)


def test_the_target_is_not_stopped_signalled_or_changed(lab):
    target = threads(lab, "spin", 3)
    lab.run("profile", "--wall", "-d", "0.3", target.pid)
    lab.run("stacks", target.pid)
    assert target.go() == "0", "a stop would have interrupted epoll_wait"
    subject = lab.start(fixture("host/subject"))
    before = code_of(subject)
    lab.trace("profile", subject.pid)
    assert code_of(subject) == before


def test_children(lab):
    assert_three_to_one(profile(lab, threads(lab, "fork", "split"), "--children"))


@pytest.mark.guest_only
def test_threads_that_end_before_their_first_sample(lab):
    """This takes timers on whole CPUs."""
    other = threads(lab, "spin")
    result = profile(lab, threads(lab, "requests"), "-F", 49, enough=300)
    before = result.folded_total("[unattributed]")
    assert before >= 20 and under(result, "request") >= 0.4 * (result.folded_total() - before)
    assert other.alive and not under(result, "spin")
    assert result.folded_total("[truncated]") <= 0.03 * result.folded_total()


@pytest.mark.guest_only
def test_children_that_end_before_their_first_sample(lab):
    target = threads(lab, 50, "forks")
    alone = lab.run("profile", "-f", "-F", 19, "-d", 4, target.pid)
    assert alone.folded_total() <= 1.2 * 19 * cpu_seconds(target.pid) + 3
    result = profile(lab, target, "-F", 49, "--children")
    assert under(result, "request")
    assert {stack[0] for stack in result.folded()} <= {"threads", "forks", "threads-O2"}


@pytest.mark.once
def test_the_table_ends_with_the_largest_and_its_stack(lab):
    lines = lab.run("profile", "-d", "0.5", "-T", "2", threads(lab, "spin").pid).lines
    assert lines[0].split() == ["SELF%", "TOTAL%", "FUNCTION"]
    rows = [line.split() for line in lines if re.match(r" +\d+\.\d ", line)]
    assert len(rows) <= 2 and rows[-1][2] == "spin" and float(rows[-1][0]) > 90
    assert re.search(rf"\n    spin\n    \S+\n    {THREAD_START}\n", "\n".join(lines))


@pytest.mark.once
@pytest.mark.host_only
def test_pprof_has_files_and_lines(lab, tmp_path):
    lab.run("profile", "-d", "0.5", "-o", tmp_path / "cpu.PPROF", start(lab, "python", "split").pid)
    top = lab.output(
        tool("go"), "tool", "pprof", "-top", "-lines", "-sample_index=cpu", tmp_path / "cpu.PPROF"
    )
    assert "Type: cpu" in top and re.search(r"heavy \S+/split.py:10$", top, re.MULTILINE)


@pytest.mark.once
def test_deep_and_huge_stacks_are_whole_or_marked(lab):
    stacks = profile(lab, threads(lab, "deep", "huge")).folded()
    assert all(re.fullmatch(rf"\[truncated]|{THREAD_START}", stack[1]) for stack in stacks)
    assert {stack[-1] for stack in stacks} >= {"spin"}


@pytest.mark.once
@pytest.mark.long
@pytest.mark.guest_only
def test_five_thousand_threads_take_bounded_memory(lab):
    tracer = lab.trace(
        "profile", "--wall", "-f", "--interval", "0.3", threads(lab, 5000, "split").pid
    )
    for _ in range(3):
        tracer.expect("^Interval")
    assert memory_kib(tracer.pid) < 100 << 10
    result = tracer.stop()
    assert under(result, "idle") / under(result, "split") == pytest.approx(5000, rel=0.1)


@pytest.mark.once
@pytest.mark.long
@pytest.mark.host_only
def test_names_without_end_take_bounded_memory(lab):
    options = "-F", 4999, "--interval", 1, "-T", 3, "-i", "too many names"
    tracer = lab.trace("profile", *options, "-p", start(lab, "node", "templates").pid)
    tracer.expect(r"\[too many names]", 120)
    sizes = []
    for _ in range(2):
        time.sleep(8)
        sizes.append(memory_kib(tracer.pid, "RssAnon"))
    # Keeping the names of those seconds would take over 20 MB.
    assert sizes[1] - sizes[0] < 2048
    assert "names show as [too many names]" in tracer.stop().stderr


@pytest.mark.once
@pytest.mark.parametrize("release", ["python", "ruby", "php", "node"])
def test_a_target_that_dies_keeps_its_names(lab, release):
    target = start(lab, release, "split")
    tracer = lab.trace("profile", "-f", "--interval", "0.2", target.pid)
    tracer.expect("heavy")
    target.kill()
    assert any("heavy" in map(function_of, stack) for stack in tracer.wait().folded())


@pytest.mark.once
def test_an_idle_target_points_to_wall_time(lab):
    summary = lab.run("profile", "-d", "0.1", threads(lab).pid).stderr
    assert "--wall" in summary and "overhead at least" in summary
