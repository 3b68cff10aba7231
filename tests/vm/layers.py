"""The parts of a guest that come from this machine. Each is built once and then cached."""

import fcntl
import fnmatch
import glob
import hashlib
import os
import re
import subprocess
from pathlib import Path
from typing import BinaryIO, Iterable, Iterator

from harness import CACHE, tool

from .cpio import Archive

PYTEST_MODULES = "pytest _pytest attr attrs iniconfig packaging pluggy py py.py"
JAVA = "/usr/lib/jvm/java-17-openjdk-amd64"

# An entry is a program's name, a glob of paths, or "package:NAME" for all of its programs.
LAYERS = {
    "base": [
        *"bash dash grep sed setarch mount umount setpriv prlimit".split(),
        *"unshare nsenter taskset setsid pivot_root".split(),
        "package:coreutils",
        "/usr/bin/sh",
        "/usr/lib/locale/C.utf8",
        "/usr/lib/x86_64-linux-gnu/libgcc_s.so.1",
        "/usr/lib/x86_64-linux-gnu/libjemalloc.so.2",
        "/usr/lib/x86_64-linux-gnu/libmimalloc.so.2",
        "/usr/lib/x86_64-linux-gnu/libtcmalloc_minimal.so.4",
        "python3",
        "/usr/lib/python3.11",
        *(f"/usr/lib/python3/dist-packages/{name}" for name in PYTEST_MODULES.split()),
    ],
    "java": ["/usr/bin/java", f"{JAVA}/bin/java", f"{JAVA}/conf", f"{JAVA}/lib"],
    "node": ["node"],
    "perl": ["perl", "/usr/lib/x86_64-linux-gnu/perl-base"],
    "php": ["php", "/usr/sbin/php-fpm*", "/usr/share/zoneinfo/UTC"],
    "python-3.9": [str(CACHE / "python-3.9")],
    # Whole, they would pass the 3 GB that QEMU allows an initramfs.
    "releases": [
        *(f"{CACHE}/cpython-[0-9]*/{part}" for part in ("bin/python", "lib/python3.*")),
        *(f"{CACHE}/ruby-[0-9]*/{part}" for part in ("bin/ruby", "lib/ruby")),
        *(f"{CACHE}/php-[0-9]*/{part}" for part in ("bin/php", "lib/php")),
        f"{CACHE}/node-[0-9]*/bin/node",
        f"{CACHE}/*-probes",
    ],
    "ruby": ["ruby", "/usr/lib/ruby", "/usr/lib/x86_64-linux-gnu/ruby"],
    "tcl": ["tclsh", "/usr/share/tcltk/tcl8.6"],
}
RUNTIMES = [name for name in LAYERS if name != "base"]
# conda-forge's releases are large, and only the long suite runs them in a guest.
USUAL_RUNTIMES = [name for name in RUNTIMES if name != "releases"]

# Emulation pays for every byte, and the guest must hold nothing to compile with.
UNWANTED = (
    "*.a *.h */config-3.* */python3.*/test */lib2to3 */pydoc_data */sitecustomize.* "
    "*/src.zip */ct.sym */classes_nocoops.jsa */libawt* */libfontmanager.so */libjawt.so "
    "*/libsplashscreen.so */libjsound.so */liblcms.so */libjavajpeg.so */security/cacerts "
    "*/ruby/gems/*/gems */rdoc */bundler */share/doc */share/man "
    "*/node_modules */include */conda-meta */site-packages */x86_64-conda* */libexec/gcc */idlelib"
).split()
UNWANTED_PATTERN = re.compile("|".join(map(fnmatch.translate, UNWANTED)))
GUEST_CACHE = "/cache/oldtrace"


def expand(entry: str) -> list[str]:
    if entry.startswith("package:"):
        files = subprocess.check_output(["dpkg", "-L", entry.partition(":")[2]], text=True)
        return [path for path in files.splitlines() if "bin/" in path]
    return sorted(glob.glob(entry)) if entry.startswith("/") else [tool(entry)]


def walk(path: Path) -> Iterator[Path]:
    if not UNWANTED_PATTERN.match(str(path)):
        yield path
        if path.is_dir() and not path.is_symlink():
            for child in sorted(path.iterdir()):
                yield from walk(child)


def libraries(paths: Iterable[Path]) -> list[Path]:
    """The libraries that these files load."""
    programs = []
    for path in paths:
        if path.is_file() and (os.access(path, os.X_OK) or ".so" in path.name):
            with path.open("rb") as file:
                if file.read(4) == b"\x7fELF":
                    programs.append(path)
    # ldd fails for a static program, and goes on with the next.
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    return [Path(name) for name in sorted(set(re.findall(r"\s(/\S+) \(0x", listing)))]


def follow(path: Path) -> Iterator[Path]:
    """A file, and every link on the way to it, each under its real name."""
    real = path.parent.resolve() / path.name
    yield real
    if real.is_symlink() and real.is_file():
        yield from follow(real.parent / os.readlink(real))


def copy_from_system(archive: Archive, paths: Iterable[Path]) -> None:
    cache = str(CACHE.resolve())
    for path in paths:
        for step in follow(path):
            if not UNWANTED_PATTERN.match(str(step)):
                archive.copy(step, str(step).replace(cache, GUEST_CACHE))


def build(name: str, destination: Path) -> None:
    files = [file for entry in LAYERS[name] for top in expand(entry) for file in walk(Path(top))]
    partial = destination.with_suffix(".partial")
    with partial.open("wb") as output:
        archive = Archive(output)
        copy_from_system(archive, files + libraries(files))
        archive.finish()
    partial.rename(destination)


def open_layer(name: str) -> BinaryIO:
    """Several checkouts share the cache, so a layer is opened under the lock that replaces it."""
    tops = [(top, os.stat(top).st_ctime) for entry in LAYERS[name] for top in expand(entry)]
    digest = hashlib.sha256(repr((tops, UNWANTED)).encode()).hexdigest()[:12]
    path = CACHE / "guest" / f"{name}_{digest}.cpio"
    path.parent.mkdir(parents=True, exist_ok=True)
    with (path.parent / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            for stale in path.parent.glob(f"{name}_*"):
                stale.unlink()
            build(name, path)
        return path.open("rb")
