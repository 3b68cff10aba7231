"""-- COMMAND: the target is traced from its start, and runs on whatever happens to oldtrace."""

import os
import random
import re
import signal
import time
from pathlib import Path

import pytest

from harness import IN_GUEST, PYTHON, fixture, scaled, tool, wait_until

JSON = ("--format", "json")


def counts(result):
    return {row["name"]: row["calls"] for row in result.json("call")}


def collections(result):
    return sum(row["description"] == "gen 2 GC collected 7 objects" for row in result.json("gc"))


def status_of(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}


@pytest.mark.parametrize("build", ["early", "early-static", "early-norelro"])
def test_probes_are_live_before_constructors(lab, build):
    program = fixture(f"script/{build}")
    result = lab.run("calls", *JSON, "--func", f"{program}:step", "--", program)
    assert list(counts(result).values()) == [25]
    assert result.summary()["exit_status"] == 7
    assert "stepped 25 times" in result.stderr, "its stdout must stay out of the JSON"


def test_with_text_the_command_keeps_its_stdout(lab):
    result = lab.run("calls", "--func", "step", "--", fixture("script/early"))
    assert "stepped 25 times" in result.stdout
    assert re.search(r"status 7\b", result.stderr)


WRAPPERS = {
    "exec": 'cd "$(dirname "$0")" && exec "$@"',
    "fork": 'mkdir -p /; "$@"; exit $?',
    "other steps": 'seq 1; "$@"',
    "asks first": 'version=$("$1" -S -V 2>&1 | cat); "$@" | cat; exit 7',
    "tools": 'exec env A=1 nice timeout 100 "$@"',
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_python_is_found_behind_a_wrapper(lab, wrapper):
    command = PYTHON, "-S", fixture("script/work.py"), "collect"
    result = lab.run("gc", *JSON, "--", "sh", "-c", WRAPPERS[wrapper], "/", *command)
    assert collections(result) == 25
    assert result.summary()["exit_status"] == 7


@pytest.mark.parametrize("wrapper", ["exec", "fork"])
def test_system_calls_are_those_of_the_program(lab, wrapper):
    command = fixture("script/syscalls"), 3
    result = lab.run("calls", "-S", *JSON, "--", "sh", "-c", WRAPPERS[wrapper], "/", *command)
    assert (counts(result)["getppid"], counts(result)["getuid"]) == (25, 80)


def test_a_libpython_that_a_thread_loads_later(lab):
    command = fixture("script/embed"), "-S", fixture("script/work.py"), "collect"
    assert collections(lab.run("gc", *JSON, "--", *command)) == 25


def test_the_jvm_that_the_launcher_loads(lab):
    folder = fixture("script/Collect.class").parent
    command = tool("java"), "-XX:+UseSerialGC", "-Xint", "-cp", folder, "Collect"
    summary = lab.run("gc", *JSON, "--", *command).summary()
    assert (summary["language"], summary["pauses"]["count"]) == ("java", 25)


@pytest.mark.parametrize(
    "command, env",
    [
        (("php", "-n", "work.php"), {"USE_ZEND_DTRACE": "1"}),
        (("ruby", "--disable-gems", "work.rb"), {"TRACEPOINT": "1"}),
    ],
)
def test_methods_from_the_start(lab, command, env):
    program, option, script = command
    words = tool(program), option, fixture(f"script/{script}"), "calls"
    assert counts(lab.run("calls", *JSON, "--", *words, env=env))["Cart.fib"] == 465


def test_slow_and_alloc_start_commands_too(lab):
    program = fixture("script/syscalls")
    result = lab.run("slow", *JSON, "-m", "19", "c:syscall", "--", program, 0)
    assert len(result.json("slow")) >= 5
    # A class is named from the memory of the process, so this one lingers.
    script = f"class Point; end; 100.times {{ Point.new }}; sleep {8 if IN_GUEST else 1}"
    words = tool("ruby"), "--disable-gems", "-e", script
    assert lab.run("alloc", "-f", "-s", "1", "--", *words).folded_total("Point") == 100


@pytest.mark.parametrize("user, ids", [("nobody", "65534:65534"), ("1234:567", "1234:567")])
def test_the_command_runs_as_another_user(lab, user, ids):
    # The folders above the fixture may be closed to that user.
    folder = fixture("script/early").parent
    result = lab.run("calls", *JSON, "--user", user, "--func", "step", "--", "./early", cwd=folder)
    assert f"25 times as {ids}" in result.stderr
    assert counts(result) == {"step": 25}


def test_it_starts_as_it_would_without_oldtrace(lab):
    script = "print([x for x in open('/proc/self/status') if x.startswith(('SigB', 'SigI'))]);"
    script += "import os; print(os.listdir('/proc/self/fd'), open('/proc/self/limits').read())"
    limits = ["prlimit", "--nofile=500:4096"]
    expected = lab.output(*limits, PYTHON, "-Sc", script)
    assert expected in lab.run("gc", *JSON, "--", PYTHON, "-Sc", script, prefix=limits).stderr


def test_it_runs_on_after_ctrl_c(lab):
    tracer = lab.trace("gc", *JSON, "--", PYTHON, "-S", fixture("script/work.py"))
    tracer.expect("^ready")
    os.killpg(tracer.pid, signal.SIGINT)
    summary = tracer.wait().summary()
    assert "exit_status" not in summary
    tracer.send("calls")
    tracer.expect("^done")
    assert status_of(summary["pid"])["TracerPid"] == "0"


@pytest.mark.once
@pytest.mark.parametrize(
    "arguments, message",
    [
        (("gc", "--", "no-such-program"), r"cannot run no-such-program: No such file.*PATH"),
        (("gc", "--", "/dev/null"), r"cannot run /dev/null: Permission denied"),
        (("gc", "--user", "no-such-user", "--", "true"), r"no user \"no-such-user\""),
        (("gc", "--", "sh", "-c", "exit 3"), r"sh ended \(status 3\) before"),
        (("gc", "--", "sleep", "0"), r"sleep ended \(status 0\).*no language"),
    ],
)
def test_a_command_that_cannot_be_traced(lab, arguments, message):
    result = lab.run(*arguments, status=1)
    assert re.search(message, result.stderr)
    assert "Tracing" not in result.stdout


@pytest.mark.once
def test_a_misspelt_function_starts_nothing(lab):
    program = fixture("script/early")
    result = lab.run("calls", "--func", f"{program}:stpe", "--", program, status=1)
    assert "stpe" in result.stderr and "stepped" not in result.stdout


@pytest.mark.once
@pytest.mark.parametrize("options", [(), ("-l", "perl")])
def test_a_runtime_without_probes_starts_nothing(lab, options):
    result = lab.run("calls", *options, "--", tool("perl"), "-e", "print 'ready'", status=1)
    assert "without USDT probes" in result.stderr and "ready" not in result.stdout


@pytest.mark.once
def test_waiting_is_said_and_can_be_given_up(lab):
    tracer = lab.launch("gc", "--", fixture("script/syscalls"))
    tracer.expect("waiting for .*syscalls")
    assert "runs on untraced" in tracer.stop(status=1).stderr
    tracer.send("5")
    tracer.expect("^done")


@pytest.mark.parametrize("kills", [6, pytest.param(100, marks=pytest.mark.long)])
def test_killing_oldtrace_never_leaves_it_stopped(lab, kills):
    script = 'echo begun; for i in 1 2 3; do x=$(dirname /a); done; "$@"; echo "ended with $?"'
    command = "sh", "-c", script, "sh", fixture("script/embed"), "-S", fixture("script/work.py")
    for _ in range(kills):
        tracer = lab.launch("gc", "--", *command, "collect")
        tracer.expect("^begun")
        time.sleep(scaled(random.uniform(0, 0.05)))
        os.killpg(tracer.pid, signal.SIGKILL)
        wait_until(lambda: "ended with" in tracer.stdout.text, "the command to finish")
        assert "ended with 7" in tracer.stdout.text
