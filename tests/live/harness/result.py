"""A finished run, and parsers for what it printed. A line that does not parse is a failure."""

import json
import re
from dataclasses import dataclass, field
from typing import Any, Optional


@dataclass
class GcRow:
    start: float
    duration: float
    description: str
    clock: Optional[str] = None


@dataclass
class CallRow:
    calls: int
    time: Optional[float] = None


@dataclass
class SlowRow:
    comm: str
    pid: int
    latency: float
    retval: int
    function: str
    arguments: list[int]
    time: Optional[str] = None
    stack: list[str] = field(default_factory=list)


@dataclass
class AllocStack:
    frames: list[str]
    comm: str
    pid: int
    value: int
    error_percent: int = 0


def _parse(pattern: str, line: str) -> re.Match[str]:
    match = re.fullmatch(pattern, line)
    assert match, f"unexpected output: {line!r}"
    return match


@dataclass(repr=False)
class Result:
    status: int
    raw: bytes
    stderr: str

    def __repr__(self) -> str:
        return f"<Result with status {self.status}>"

    @property
    def stdout(self) -> str:
        """Decoded strictly: oldtrace promises valid text."""
        return self.raw.decode()

    @property
    def lines(self) -> list[str]:
        """stdout without empty lines and the Tracing line."""
        return [x for x in self.stdout.splitlines() if x.strip() and not x.startswith("Tracing ")]

    def gc_rows(self) -> list[GcRow]:
        rows = []
        for line in self.lines:
            if not re.match(r".*START +TIME \(.s\) +DESCRIPTION", line):
                match = _parse(r"(?:(\S*\d\d:\d\d:\S+) +)?(\d+\.\d{3}) +(\d+\.\d\d) +(.*)", line)
                rows.append(GcRow(float(match[2]), float(match[3]), match[4], match[1]))
        return rows

    def call_tables(self) -> list[dict[str, CallRow]]:
        """One table for each interval, with its rows in the order printed."""
        tables: list[dict[str, CallRow]] = []
        for line in self.lines:
            if re.match(r"METHOD +# CALLS", line):
                tables.append({})
                continue
            match = _parse(r"(.*?) +(\d+)(?: +(?:(\d+\.\d\d)|-))?(?: +(?:\d+\.\d\d|-))?", line)
            assert tables and match[1] not in tables[-1], f"stray or repeated row: {line!r}"
            tables[-1][match[1]] = CallRow(int(match[2]), float(match[3]) if match[3] else None)
        return tables

    def calls(self) -> dict[str, int]:
        """Calls for each method, summed over the intervals."""
        total: dict[str, int] = {}
        for table in self.call_tables():
            for name, row in table.items():
                total[name] = total.get(name, 0) + row.calls
        return total

    def slow_rows(self) -> list[SlowRow]:
        """Reads the default columns, and those of -T, -t, -a, -U and -K."""
        header, *lines = self.lines
        assert "LAT(" in header, f"unexpected header: {header!r}"
        time = r"(\S+) +" if header.startswith("TIME") else "()"
        pattern = time + r"(.{14}) (\d+) +(\d+\.\d\d) +([0-9a-f]+) (.*?)((?: 0x[0-9a-f]+)*) *"
        rows: list[SlowRow] = []
        for line in lines:
            if line.startswith("    "):
                rows[-1].stack.append(line.strip())
                continue
            when, comm, pid, latency, retval, function, words = _parse(pattern, line).groups()
            arguments = [int(word, 16) for word in words.split()]
            rows.append(
                SlowRow(
                    comm.strip(), int(pid), float(latency), int(retval, 16), function, arguments
                )
            )
            rows[-1].time = when or None
        return rows

    def alloc_stacks(self) -> list[AllocStack]:
        """The text format of alloc. Frames are innermost first."""
        stacks: list[AllocStack] = []
        frames: list[str] = []
        lines = (line.strip() for line in self.lines)
        for line in lines:
            if owner := re.fullmatch(r"-- (.*) \((\d+)\)", line):
                stacks.append(AllocStack(frames, owner[1], int(owner[2]), int(next(lines))))
                frames = []
            elif error := re.fullmatch(r"\+-(\d+)%", line):
                assert stacks and not frames, f"an error follows no value: {line!r}"
                stacks[-1].error_percent = int(error[1])
            else:
                frames.append(line)
        assert not frames, f"a stack has no value: {frames}"
        return stacks

    def folded(self) -> dict[tuple[str, ...], int]:
        """Maps (root, outermost, ..., innermost) to the sum of its lines' values."""
        stacks: dict[tuple[str, ...], int] = {}
        for line in self.stdout.splitlines():
            match = _parse(r"(.+) (\d+)", line)
            frames = tuple(match[1].split(";"))
            stacks[frames] = stacks.get(frames, 0) + int(match[2])
        return stacks

    def folded_total(self, *frames: str) -> int:
        """The sum over the stacks that hold these frames next to each other, callers first."""
        part = ";".join(("", *frames, "")) if frames else ""
        return sum(n for stack, n in self.folded().items() if part in ";".join(("", *stack, "")))

    def json(self, kind: Optional[str] = None) -> list[dict[str, Any]]:
        """Every JSON line, or those of one type."""
        records = [json.loads(line) for line in self.stdout.split("\n") if line]
        return [record for record in records if kind in (None, record["type"])]

    def summary(self) -> dict[str, Any]:
        last = self.json()[-1]
        assert last["type"] == "summary", f"the last record is no summary: {last}"
        return last
