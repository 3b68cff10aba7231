"""Runs the live tests in as many guests as they need."""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from typing import IO, Sequence

from harness import ROOT
from harness.selection import has_conda

from .guest import Guest, kernel_release

NO_TESTS = 5
# Nothing but /dev is writable in a read-only guest.
PYTEST = "python3 -B -m pytest -q --capture=sys --basetemp=/dev/shm/pytest"


@dataclass
class Job:
    guest: Guest
    boot: str
    arguments: Sequence[str]

    def __str__(self) -> str:
        return f"Linux {kernel_release(self.guest.kernel)}, {self.boot} boot"

    def has_tests(self) -> bool:
        """Asks on the host, which also compiles the tests much faster than the guest would."""
        guest = {
            "OLDTRACE_GUEST": self.boot,
            "OLDTRACE_GUEST_RELEASE": kernel_release(self.guest.kernel) or "",
            "PYTHONDONTWRITEBYTECODE": "",
        }
        command = [sys.executable, "-m", "pytest", "--collect-only", "-q", *self.arguments]
        listing = subprocess.run(command, cwd=ROOT, env=os.environ | guest, capture_output=True)
        if listing.returncode not in (0, NO_TESTS):
            sys.exit((listing.stdout + listing.stderr).decode())
        return listing.returncode == 0

    def run(self, output: IO[str]) -> bool:
        started = time.monotonic()
        print(f"=== {self}", file=output)
        variables = f"OLDTRACE_GUEST={self.boot} OLDTRACE_HAS_CONDA={'1' if has_conda() else ''}"
        status = self.guest.run(f"{variables} {PYTEST} {shlex.join(self.arguments)}", output)
        verdict = "FAILED" if status else "ok"
        print(f"=== {self}: {verdict} after {time.monotonic() - started:.0f} s", file=output)
        return status == 0

    def run_quietly(self) -> tuple[bool, str]:
        with tempfile.TemporaryFile("a+", errors="replace") as output:
            passed = self.run(output)
            output.seek(0)
            return passed, output.read()


def run_jobs(candidates: Sequence[Job], parallel: int) -> int:
    jobs = [job for job in candidates if job.has_tests()]
    if not jobs:
        sys.exit("No test matches in any guest.")
    if parallel == 1:
        return 0 if all([job.run(sys.stdout) for job in jobs]) else 1
    status = 0
    with ThreadPoolExecutor(parallel) as pool:
        for future in as_completed([pool.submit(job.run_quietly) for job in jobs]):
            passed, text = future.result()
            print(text, end="", flush=True)
            status |= not passed
    return status
