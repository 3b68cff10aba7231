"""Takes a profile with enough samples, and compares its shares within their sampling error."""

import math
import re

import pytest

from harness import IN_GUEST, wait_until

# An emulated CPU has no time left for the target at a higher rate.
HZ = 99 if IN_GUEST else 997
ENOUGH = 150 if IN_GUEST else 600
# A thread's outermost frame. A guest lacks the debug file of libc, which names clone3.
THREAD_START = r"(\w*clone|libc\.so\.6\+0x\w+)" if IN_GUEST else r"\w*clone3?"


def function_of(frame):
    """The last part of a frame's name, without its class or its file."""
    return re.split(r"[./]", frame.split(" (")[0])[-1]


def under(result, function):
    """The value of the folded stacks that have this function."""
    stacks = result.folded().items()
    return sum(value for stack, value in stacks if function in map(function_of, stack[1:]))


def profile(lab, target, *options, enough=ENOUGH):
    """Goes on until there are enough samples, however busy the machine is."""
    tracer = lab.trace("profile", "-f", "-F", HZ, "--interval", 0.1, *options, "-p", target.pid)
    wait_until(
        lambda: sum(map(int, re.findall(r" (\d+)\n", tracer.stdout.text))) >= enough, "samples", 20
    )
    return tracer.stop()


def assert_three_to_one(result, first="heavy", second="light"):
    heavy, light = under(result, first), under(result, second)
    count = result.folded_total()
    assert count >= ENOUGH and heavy + light >= 0.8 * count
    assert heavy / (heavy + light) == pytest.approx(0.75, abs=5 * math.sqrt(0.1875 / count))


def assert_whole(result):
    assert result.folded_total("[truncated]") <= 0.01 * result.folded_total()
