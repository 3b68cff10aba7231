"""The command line of `make bench`. Progress goes to stderr, and Markdown to stdout."""

import argparse
import os
import re
import subprocess
import sys
import time
from pathlib import Path

from .measure import Bench
from .report import Report
from .rows import ROWS


def describe_machine() -> str:
    model = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    packages = ["bpfcc-tools", "bpftrace", "linux-perf"]
    query = ["dpkg-query", "-W", "-f", ", ${Package} ${source:Upstream-Version}", *packages]
    rivals = subprocess.check_output(query, text=True)
    return f"{os.cpu_count()} CPUs ({model}), Linux {os.uname().release}{rivals}."


def main() -> int:
    parser = argparse.ArgumentParser(prog="make bench")
    parser.add_argument("rows", nargs="*", help=f"some of {' '.join(ROWS)} (default: all)")
    parser.add_argument("--rounds", type=int, help="instead of each row's own number")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the amount of work")
    parser.add_argument("--as-kernel", metavar="X.Y", help="passed to oldtrace")
    options = parser.parse_args()
    for name in {*options.rows} - {*ROWS}:
        parser.error(f"{name} is none of {' '.join(ROWS)}")
    if options.scale <= 0 or (options.rounds is not None and options.rounds < 1):
        parser.error("--scale and --rounds must be above zero")

    load = os.getloadavg()[0]
    report, failed = Report(), []
    for name in options.rows or ROWS:
        print(f"{name}: ", end="", file=sys.stderr, flush=True)
        started = time.monotonic()
        bench = Bench(options.rounds, options.scale, options.as_kernel)
        try:
            part = Report()
            ROWS[name](bench, part)
            report.ratios += part.ratios
            report.figures += part.figures
            print(f"{time.monotonic() - started:.0f} s", file=sys.stderr)
        except AssertionError as error:
            print(f"FAILED: {error}", file=sys.stderr)
            failed.append(name)
        finally:
            bench.lab.close()

    print(f"{describe_machine()} The load average was {load:.1f} at the start.\n\n{report}", end="")
    if failed:
        print(f"\nThese rows failed, and have no figures: {', '.join(failed)}.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
