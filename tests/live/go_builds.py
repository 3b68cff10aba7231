"""The builds of the Go workload that tests/fixtures/go/fixtures.mk makes, and how to drive it."""

from collections import defaultdict
from pathlib import Path
from typing import Any, Sequence

import pytest

from harness import Lab, Result, Target, fixture

Numbers = dict[str, list[int]]

SHORT = ["debian-stripped", "debian-pie", "debian-cgo", "1.16-stripped", "1.26-cgopie"]
LONG = [
    *("debian-plain", "debian-debug", "1.26-debug", "debian-cgopie", "1.8-cgo", "1.12-cgopie"),
    *("1.16-pie", "1.16-cgo", "1.16-cgopie", "1.26-pie", "1.26-cgo"),
    *(f"1.{minor}-stripped" for minor in range(8, 27) if minor not in (9, 14, 16, 19)),
]
SPECIALISED = "1.26-sized"
# Releases differ in nothing that depends on the kernel, but for the calling convention.
IN_GUESTS = ["1.16-stripped", "1.26-cgopie"]


def minor(build: str) -> int:
    return 19 if build.startswith("debian") else int(build[2:].split("-")[0])


def builds(short: Sequence[str] = SHORT, long: Sequence[str] = LONG) -> pytest.MarkDecorator:
    """Runs a test on each build. Only the first takes both the native and the old paths."""

    def case(build: str) -> Any:
        marks = [] if build.startswith("debian") else [pytest.mark.conda]
        marks += [] if build in short else [pytest.mark.long]
        marks += [] if build == short[0] else [pytest.mark.once]
        marks += [] if build in (short[0], *IN_GUESTS) else [pytest.mark.host_only]
        return pytest.param(build, marks=marks)

    return pytest.mark.parametrize("build", [case(x) for x in dict.fromkeys([*short, *long])])


def program(build: str) -> Path:
    return fixture(f"go/workload-{build}")


def altered(build: str, folder: Path, old: bytes, new: bytes) -> Path:
    """A copy of the program with some of its bytes replaced."""
    original, copy = program(build).read_bytes(), folder / "workload"
    assert old in original and len(old) == len(new)
    copy.write_bytes(original.replace(old, new))
    copy.chmod(0o755)
    return copy


def work(target: Target, command: str) -> Numbers:
    """Returns the numbers that the workload reported under each name."""
    numbers = defaultdict(list)
    for word in target.go(command).split():
        name, value = word.split("=")
        numbers[name].append(int(value))
    return dict(numbers)


def observe(lab: Lab, target: Target, command: str, *arguments: object) -> tuple[Result, Numbers]:
    """Traces one piece of work, and checks that the target came to no harm."""
    tracer = lab.trace(*arguments, "-p", target.pid)
    truth = work(target, command)
    result = tracer.stop()
    target.finish()
    return result, truth
