"""Stacks against gdb's backtraces of the same calls, in a second run of the same program.

gdb supplies only addresses. A frame agrees if oldtrace prints that very address, or a name that nm
gives to the code there.
"""

import functools
import json
import os
import re
import subprocess

import pytest

from harness import PYTHON, fixture, tool

pytestmark = pytest.mark.host_only

KINDS = ["plain", "library", "thread", "dynamic", "signalled", "vdso", "no_return", "large"]


def binutils(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout


@functools.cache
def functions_of(path):
    """(start, end, name) from the file and from its debug file."""
    listing = binutils("nm", "-SCD", path) + binutils("nm", "-SC", path)
    if build_id := re.search(r"Build ID: (..)(\w+)", binutils("readelf", "-n", path)):
        listing += binutils("nm", "-SC", "/usr/lib/debug/.build-id/%s/%s.debug" % build_id.groups())
    rows = re.findall(r"^(\w{16}) (?:(\w{16}) )?[tTwWi] ([^@(\n]+)", listing, re.M)
    return [(int(at, 16), int(at, 16) + int(size or "1", 16), name) for at, size, name in rows]


@functools.cache
def first_address_of(path):
    return int(re.search(r"LOAD +\w+ (\w+)", binutils("readelf", "-lW", path))[1], 16)


@functools.cache
def names_at(path, offset):
    if path == "[vdso]":
        return {f"[vdso]+{offset:#x}", "clock_gettime"}
    address = first_address_of(path) + offset
    names = {name for start, end, name in functions_of(path) if start <= address < end}
    return names or {f"{os.path.basename(path)}+{address:#x}"}


def acceptable_names(address, maps):
    rows = re.findall(r"^(\w+)-(\w+) \S+ \S+ \S+ \S+ +(\S+)$", maps, re.M)
    (path,) = [path for start, end, path in rows if int(start, 16) <= address < int(end, 16)]
    return names_at(path, address - min(int(row[0], 16) for row in rows if row[2] == path))


def gdb_stacks(lab, command, spot, lines):
    script = fixture("stacks/backtraces.py")
    gdb = lab.spawn(
        tool("gdb"), "-nx", "-batch", "-x", script, "--args", *command, env={"SPOT": spot}
    )
    for line in lines:
        gdb.send(line)
    gdb.close_stdin()
    assert gdb.wait_exit(120) == 0, str(gdb)
    records = map(json.loads, re.findall(r"^backtrace (.*)", gdb.stdout.text, re.M))
    return [[acceptable_names(at, each["maps"]) for at in each["frames"]] for each in records]


def native_frames(stack, truth):
    """Without the frames of a script, which gdb cannot see. A misnamed frame leaves a gap."""
    known = set().union(*truth)
    return [frame for frame in stack if frame in known or "+0x" in frame]


def compare(lab, command, function, lines, least_stacks):
    truths = gdb_stacks(lab, command, function.split(":")[1], lines)
    target = lab.start(*command)
    tracer = lab.trace(
        "slow", "-p", target.pid, "-U", "--native", "-m", "0", "--stack-size", "60000", function
    )
    for line in lines:
        target.go(line)
    stacks = [row.stack for row in tracer.stop().slow_rows()]
    assert len(stacks) == len(truths) >= least_stacks
    if function.startswith("c:"):
        stacks = list(map(native_frames, stacks, truths))

    total = sum(max(len(stack), len(truth)) for stack, truth in zip(stacks, truths))
    pairs = [pair for stack, truth in zip(stacks, truths) for pair in zip(stack, truth)]
    wrong = [(name, names) for name, names in pairs if name not in names]
    agreed = len(pairs) - len(wrong)
    print(f"{command[0]}: {agreed} of {total} frames agree, in {len(stacks)} stacks")
    assert agreed >= 0.99 * total, wrong


@pytest.mark.parametrize("build", ["O0", "O2", "O3"])
@pytest.mark.once
def test_fixtures_agree_with_gdb(lab, build):
    program = fixture(f"stacks/frames-{build}")
    compare(lab, [program], f"{program}:spot", KINDS, len(KINDS))


@pytest.mark.parametrize("program, ending", [(PYTHON, "py"), ("ruby", "rb"), ("php", "php")])
@pytest.mark.once
def test_interpreters_agree_with_gdb(lab, program, ending):
    compare(lab, [tool(program), fixture(f"stacks/contexts.{ending}")], "c:getppid", ["go"], 12)
