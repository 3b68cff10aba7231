"""How each tracer is started. Every one is given the pid of a process that the benchmark owns."""

import re
import signal
import subprocess
from pathlib import Path
from typing import Any, Sequence

from harness import OLDTRACE, ROOT, Result, tool

from .measure import Check, Tool, Work

PROGRAMS = ROOT / "build/bench"
OURS, FLOOR, BCC, BPFTRACE = "oldtrace", "empty probe", "BCC", "bpftrace"
RIVAL_ROUNDS = 5


def oldtrace(pid: int, arguments: Sequence[object], check: Check, name: str = OURS) -> Tool:
    return Tool(name, [OLDTRACE, *arguments, "--max-overhead=100", "-p", pid], check)


def bcc(script: str, arguments: Sequence[object], check: Check, **options: Any) -> Tool:
    env = {"PYTHONUNBUFFERED": "1"}
    if (PROGRAMS / "headers").exists():
        env["BCC_KERNEL_SOURCE"] = str(PROGRAMS / "headers")
    command = [tool(script), *arguments]
    return Tool(BCC, command, check, env=env, max_rounds=RIVAL_ROUNDS, **options)


def bpftrace(pid: int, program: str, check: Check, **options: Any) -> Tool:
    # Its "Attaching" line comes before the probes are live; this one comes after.
    notice = "__BPFTRACE_NOTIFY_PROBES_ATTACHED"
    command = [tool("bpftrace"), "-p", pid, "-e", program]
    return Tool(BPFTRACE, command, check, notice, {notice: "1"}, max_rounds=RIVAL_ROUNDS, **options)


def perf_record(pid: int, name: str) -> Tool:
    """It takes the samples that `profile` does, and does nothing with them."""

    def wrote_stacks(result: Result, work: Work) -> None:
        woken = re.search(r"Woken up (\d+) times", result.stderr)
        assert woken and int(woken[1]) > 1, "samples: too few to fill its ring"

    options = "-e cpu-clock -F 99 --call-graph dwarf --no-buildid --no-bpf-event --delay 1".split()
    command = [tool("perf"), "record", *options, "-o", "/dev/null", "-p", pid]
    return Tool(name, command, wrote_stacks, "Events enabled", status=-signal.SIGINT)


def floor(pid: int, file: Path, sites: Sequence[str], least_hits_each: float) -> Tool:
    def was_hit(result: Result, work: Work) -> None:
        least = max(1, least_hits_each * work.operations)
        assert int(result.stdout) >= least, f"hits: {result.stdout.strip()}, under {least}"

    def counted_nothing(result: Result, work: Work) -> None:
        assert int(result.stdout) == 0, "hits: the program was not the empty one"

    program, place = PROGRAMS / "floor", [pid, file, *sites]
    proof = Tool(FLOOR, [program, "count", *place], was_hit)
    return Tool(FLOOR, [program, "empty", *place], counted_nothing, proof=proof)


# The floor's places come from binutils, so that a bad choice by oldtrace cannot hide in them.


def _output(*command: object) -> str:
    return subprocess.check_output([str(word) for word in command], text=True)


def _file_offset(file: Path, address: int) -> int:
    for row in re.findall(r"LOAD +(\w+) (\w+) \w+ (\w+)", _output("readelf", "-lW", file)):
        offset, start, size = (int(word, 16) for word in row)
        if start <= address < start + size:
            return address - start + offset
    raise AssertionError(f"{file} holds no address {address:#x}")


def first_instruction(file: Path, function: str, mnemonic: str) -> str:
    listing = _output("objdump", "--no-show-raw-insn", f"--disassemble={function}", file)
    match = re.search(rf"^ +(\w+):\s+(?:{mnemonic})\b", listing, re.MULTILINE)
    assert match, f"{function} in {file} has no {mnemonic}"
    return hex(_file_offset(file, int(match[1], 16)))


def usdt_sites(file: Path, *names: str) -> list[str]:
    notes = re.findall(
        r"Name: (\w+)\s+Location: (\w+), Base: \w+, Semaphore: (\w+)",
        _output("readelf", "-n", file),
    )
    return [
        f"{_file_offset(file, int(place, 16))}:{_file_offset(file, int(semaphore, 16))}"
        for name, place, semaphore in notes
        if name in names
    ]
