"""Puts a guest's root together: cached layers, this checkout, and the command to run."""

import shutil
import stat
import subprocess
from pathlib import Path
from typing import IO, Sequence

from harness import CACHE, ROOT, tool

from . import layers
from .cpio import Archive

GUEST_ROOT = "/src"
ETC = {
    "passwd": "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
    "group": "root:x:0:\nnogroup:x:65534:\n",
    "hosts": "127.0.0.1 localhost guest\n",
}


def _add_skeleton(archive: Archive) -> None:
    """Debian's merged /usr, and busybox for every program that no layer brings."""
    for name in ("bin", "sbin", "lib", "lib64"):
        archive.link(f"/{name}", f"usr/{name}")
    for name in ("dev", "proc", "sys", "root", "run", "mnt", "usr/sbin", "usr/lib", "usr/lib64"):
        archive.add(f"/{name}", stat.S_IFDIR | 0o755)
    archive.add("/tmp", stat.S_IFDIR | 0o1777)
    for name, text in ETC.items():
        archive.add(f"/etc/{name}", stat.S_IFREG | 0o644, text.encode())
    archive.copy(Path(tool("busybox")), "/usr/bin/busybox")
    for applet in subprocess.check_output([tool("busybox"), "--list"], text=True).split():
        archive.link(f"/busybox/{applet}", "/usr/bin/busybox")
    archive.link("/usr/bin/sh", "busybox")
    archive.copy(Path(__file__).with_name("init"), "/init")


def _add_checkout(archive: Archive, paths: Sequence[str]) -> None:
    files = [file for path in paths if (ROOT / path).exists() for file in layers.walk(ROOT / path)]
    archive.add(GUEST_ROOT, stat.S_IFDIR | 0o755)
    for file in files:
        archive.copy(file, f"{GUEST_ROOT}/{file.relative_to(ROOT)}")
    layers.copy_from_system(archive, layers.libraries(files))
    # Compiled tests and some fixtures remember where they were built.
    archive.link(str(ROOT), GUEST_ROOT)
    archive.link(str(CACHE), layers.GUEST_CACHE)


def write_image(
    output: IO[bytes], layer_names: Sequence[str], paths: Sequence[str], modules: Path, script: str
) -> None:
    archive = Archive(output)
    _add_skeleton(archive)
    _add_checkout(archive, paths)
    for module in modules.glob("*.ko"):
        archive.copy(module, f"/modules/{module.name}")
    archive.add("/command", stat.S_IFREG | 0o644, script.encode())
    archive.finish()
    for name in layer_names:
        with layers.open_layer(name) as layer:
            shutil.copyfileobj(layer, output, 1 << 20)
    output.flush()
