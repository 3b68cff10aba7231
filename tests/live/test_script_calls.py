"""calls on Python, Ruby, PHP, Perl and Tcl."""

import pytest

from harness import PYTHON, download, fixture, tool


def start(lab, runtime):
    """The target, and what comes before a method's name."""
    if runtime == "ruby":
        return lab.start(tool("ruby"), "--disable-gems", fixture("script/work.rb")), "Cart."
    if runtime in ("php", "php-dtrace"):
        env = {"USE_ZEND_DTRACE": "1"} if runtime == "php-dtrace" else {}
        return lab.start(tool("php"), "-n", fixture("script/work.php"), env=env), "Cart."
    if runtime == "ruby-tracepoint":
        command = tool("ruby"), "--disable-gems", fixture("script/work.rb")
        return lab.start(*command, env={"TRACEPOINT": "1"}), "Cart."
    if runtime == "perl":
        return lab.start(download("perl-probes/perl"), fixture("script/work.pl")), "Cart."
    if runtime == "tcl":
        env = {"TCL_LIBRARY": str(download("tcl-probes/library"))}
        return lab.start(download("tcl-probes/tclsh"), fixture("script/work.tcl"), env=env), ""
    script = fixture("script/work.py")
    if runtime == "python-3.9":
        return lab.start(download("python-3.9/usr/bin/python3.9"), "-S", script), f"{script}."
    program = fixture("script/embed") if runtime == "libpython" else PYTHON
    return lab.start(program, "-S", script), f"{script}."


def watch(lab, target, *options, line="calls"):
    tracer = lab.trace("calls", target.pid, *options)
    answer = target.go(line)
    result = tracer.stop()
    target.finish()
    return int(answer), result


BUILT_FROM_SOURCE = [pytest.param(name, marks=pytest.mark.long) for name in ("perl", "tcl")]
# The manual once asked for these switches, so programs that have them must still count right.
SWITCHED_ON = ["ruby-tracepoint", "php-dtrace"]
TIMED = ["python-3.9", "python-3.11", "libpython", "ruby", "php", *SWITCHED_ON, *BUILT_FROM_SOURCE]


@pytest.mark.parametrize("runtime", TIMED)
def test_every_call_is_counted(lab, runtime):
    target, prefix = start(lab, runtime)
    _, result = watch(lab, target)
    calls = result.calls()
    assert [calls.get(prefix + name) for name in ("fib", "fail", "nap")] == [465, 3, 5]
    assert list(calls.values()) == sorted(calls.values())


@pytest.mark.parametrize("runtime", TIMED)
def test_recursion_is_timed_once(lab, runtime):
    target, prefix = start(lab, runtime)
    elapsed_ns, result = watch(lab, target, "-L", "--format", "json")
    rows = {row["name"]: row for row in result.json("call")}
    assert [rows[prefix + name]["calls"] for name in ("fib", "fail", "nap")] == [465, 3, 5]
    # Five nested naps of 20 ms would add up to 300 ms.
    assert 100e6 <= rows[prefix + "nap"]["time_ns"] <= elapsed_ns
    assert rows[prefix + "fail"]["time_ns"] > 0, "an exception ends a call too"


def test_ruby_counts_and_times_c_methods(lab):
    target, _ = start(lab, "ruby")
    elapsed_ns, result = watch(lab, target, "-L", "--format", "json")
    rows = {row["name"]: row for row in result.json("call")}
    assert (rows["Integer.gcd"]["calls"], rows["Kernel.sleep"]["calls"]) == (40, 5)
    slept_ns, nap = rows["Kernel.sleep"]["time_ns"], rows["Cart.nap"]
    assert 100e6 <= slept_ns <= elapsed_ns
    assert nap["self_ns"] <= nap["time_ns"] - slept_ns


def test_no_call_falls_between_two_intervals(lab):
    target, prefix = start(lab, "python-3.11")
    ticks, result = watch(lab, target, "0.05", line="stream")
    counts = [
        table[prefix + "tick"].calls for table in result.call_tables() if prefix + "tick" in table
    ]
    assert len(counts) > 1
    assert sum(counts) == ticks


def test_methods_and_system_calls_share_a_table(lab):
    target, _ = start(lab, "php")
    _, result = watch(lab, target, "-l", "php", "-S")
    calls = result.calls()
    assert (calls["Cart.fib"], calls["clock_nanosleep"]) == (465, 5)


@pytest.mark.once
@pytest.mark.parametrize("runtime", ["python-3.11", "ruby", "php"])
def test_an_idle_program_is_explained(lab, runtime):
    target, _ = start(lab, runtime)
    result = lab.run("calls", "-d", "0.05", "--format", "json", target.pid)
    assert "is busy" in result.summary()["silence"]


@pytest.mark.once
@pytest.mark.parametrize(
    "program, script, option",
    [("perl", "work.pl", "-Dusedtrace"), ("tclsh", "work.tcl", "--enable-dtrace")],
)
def test_a_build_without_probes_names_the_option(lab, program, script, option):
    target = lab.start(tool(program), fixture(f"script/{script}"))
    assert option in lab.run("calls", target.pid, status=1).stderr
