"""What is printed differently when stdout is a terminal, and only then."""

import fcntl
import os
import re
import struct
import termios

import pytest

import java
from cli_work import function, start_work, traced
from releases import script, start

pytestmark = pytest.mark.once


def on_terminal(lab, target, work, *words, columns=80):
    reader, writer = os.openpty()
    fcntl.ioctl(writer, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    tracer = lab.launch(*words, "-p", target.pid, stdout=writer)
    os.close(writer)
    with open(reader, errors="replace") as terminal:
        assert terminal.readline().startswith("Tracing")
        target.go(work)
        tracer.stop()
        lines = []
        # Reading a terminal that has no writer left fails.
        with pytest.raises(OSError):
            while True:
                lines.append(terminal.readline().rstrip("\n"))
    return [line for line in lines if line]


def test_a_stack_is_printed_once(lab):
    target = start(lab, "python", "calls")
    lines = on_terminal(lab, target, "times", "slow", "-m10", "-U", "--method", "*.nap")
    assert [line for line in lines if "stack" in line] == [f"    stack {n}:" for n in range(1, 6)]
    words = "slow", "-m0", "-U", "--method", "*.größe"
    lines = on_terminal(lab, target, "shapes", *words)
    assert lines.count("    stack 1:") == 1 and lines.count("    stack 1, as above") == 29
    assert "as above" not in traced(lab, target, "shapes", *words).stdout


def test_long_names_keep_the_columns(lab):
    target = start(lab, "python", "calls")
    lines = on_terminal(lab, target, "shapes", "calls", "-L", "--method", "*calls.py.*", columns=50)
    assert {len(line) for line in lines} == {50}
    assert any(re.match(r"\.\.\..*/calls.py.größe +30 ", line) for line in lines)
    assert f"{script('python', 'calls')}.fib" in traced(lab, target, "shapes", "calls").calls()


@pytest.mark.host_only
def test_pools_that_did_not_change_are_left_out(lab):
    target = java.start(lab, "-XX:+UseSerialGC")
    unchanged = r"used=(\d+)->\1 max=(-?\d+)->\2$"
    lines = on_terminal(lab, target, "collect 2", "gc")
    assert "used=" in str(lines) and not any(re.search(unchanged, line) for line in lines)
    assert re.search(unchanged, traced(lab, target, "collect 2", "gc").stdout, re.MULTILINE)


def test_folded_lines_can_be_weighed_by_time(lab):
    options = "slow", "-f", "-U", function("nap")
    assert traced(lab, start_work(lab), "errand 30", *options).folded_total("nap") == 2
    assert (
        traced(lab, start_work(lab), "errand 30", *options, "--by=time").folded_total("nap")
        >= 30_000
    )
