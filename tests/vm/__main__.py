"""The command line of tools/dev/vm."""

import argparse
import dataclasses
import re
import sys
from pathlib import Path

from harness import CACHE, ROOT

from .guest import BOOTS, Guest, kernel_release
from .layers import RUNTIMES, USUAL_RUNTIMES
from .suite import Job, run_jobs

TEST_FILES = [
    "pyproject.toml",
    "tests/conftest.py",
    "tests/live",
    "tests/fixtures",
    "build/fixtures",
]


def names(text: str) -> list[str]:
    return [name for name in text.split(",") if name and name != "none"]


def parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        prog="tools/dev/vm",
        description="Runs the live tests, or one shell command, on other kernels in QEMU.",
        epilog="What follows -- goes to pytest.",
    )
    add = parser.add_argument
    add("kernels", nargs="+", help="an image, a folder of images, or a cached version such as 6.1")
    add("-c", "--command", help="run this in the checkout's copy, instead of the tests")
    add("--tiny", action="store_true", help="with -c: only busybox, ./oldtrace and --copy")
    add("--copy", action="append", default=[], metavar="PATH", help="add a path of the checkout")
    add(
        "--runtimes",
        type=names,
        default=USUAL_RUNTIMES,
        help=f"none, or some of {','.join(RUNTIMES)}",
    )
    add("--boot", type=names, help=f"some of {','.join(BOOTS)} (default: all that have tests)")
    add("--cpus", type=int, help="the number of CPUs")
    add("--append", default="", metavar="TEXT", help="more kernel arguments")
    add("--memory", type=int, default=3072, metavar="MB")
    add("--timeout", type=int, default=3600, metavar="SECONDS", help="for each guest")
    add("--jobs", type=int, default=1, help="guests at a time; each uses one core")
    add("--kvm", action="store_true", help="use KVM instead of emulation")

    words = sys.argv[1:]
    split = words.index("--") if "--" in words else len(words)
    options = parser.parse_args(words[:split])
    if re.search("--suite[ =](long|all)", " ".join(words)) and options.runtimes is USUAL_RUNTIMES:
        options.runtimes, options.memory = RUNTIMES, max(options.memory, 8192)
    for name in {*options.runtimes} - {*RUNTIMES} | {*(options.boot or ())} - {*BOOTS}:
        parser.error(f"{name} is not one of the choices")
    for path in options.copy:
        if Path(path).is_absolute() or not (ROOT / path).exists():
            parser.error(f"{path} is no path within the checkout")
    if options.tiny and not options.command:
        parser.error("--tiny needs -c, since it leaves out pytest")
    return options, words[split + 1 :]


def find_kernels(name: str) -> list[Path]:
    path = Path(name) if Path(name).exists() else CACHE / "kernels" / f"vmlinuz-{name}"
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    images = [file.absolute() for file in files if file.is_file() and kernel_release(file)]
    if not images:
        sys.exit(f"{name}: no x86 kernel image there; tools/dev/download gets Debian's")
    return images


def make_guest(options: argparse.Namespace, kernel: Path, boot_name: str) -> Guest:
    boot = BOOTS[boot_name]
    boot = dataclasses.replace(
        boot, arguments=f"{boot.arguments} {options.append}", cpus=options.cpus or boot.cpus
    )
    layers = [] if options.tiny else ["base", *options.runtimes]
    files = ["oldtrace", *options.copy, *([] if options.tiny else TEST_FILES)]
    return Guest(kernel, boot, layers, files, options.memory, options.timeout, options.kvm)


def main() -> int:
    options, pytest_arguments = parse_arguments()
    kernels = [image for name in options.kernels for image in find_kernels(name)]
    boots = options.boot or (["plain"] if options.command else list(BOOTS))
    guests = [(make_guest(options, kernel, boot), boot) for boot in boots for kernel in kernels]
    if options.command:
        return max(guest.run(options.command) for guest, _ in guests)
    return run_jobs([Job(guest, boot, pytest_arguments) for guest, boot in guests], options.jobs)


if __name__ == "__main__":
    sys.exit(main())
