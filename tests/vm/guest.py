"""Boots one guest, and reports how its command and its kernel fared."""

import re
import struct
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Optional, Sequence

from harness import tool

from .image import write_image

KERNEL_FAULT = re.compile(r"BUG:|Oops|Kernel panic|general protection fault.*\[#|WARNING: CPU")
# Mitigations and patching tests only cost time on an emulated CPU.
KERNEL_ARGUMENTS = "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests no_timer_check"
# One host thread for the whole guest: with one for each CPU, QEMU 7.2 can miss a kernel's
# changes to its own code, which is what a kprobe is.
EMULATION = ["-accel", "tcg,thread=single", "-cpu", "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt"]
KVM = ["-accel", "kvm", "-cpu", "host"]


@dataclass(frozen=True)
class Boot:
    """A way to boot. Tests choose one with the boot marker."""

    arguments: str = ""
    cpus: int = 2
    prepare: str = ""


BOOTS = {
    "plain": Boot(),
    "readonly": Boot(prepare="rm -r /tmp && busybox mount -o remount,ro / || exit 1"),
    "lockdown": Boot("lockdown=confidentiality"),
    "integrity": Boot("lockdown=integrity"),
    "novdso": Boot("vdso=0"),
    "manycpus": Boot("possible_cpus=256", cpus=4),
}


def kernel_release(image: Path) -> Optional[str]:
    """What uname will say, from the boot header. None if the file is no x86 kernel."""
    with image.open("rb") as file:
        header = file.read(1 << 16)
    if header[0x202:0x206] != b"HdrS":
        return None
    start = struct.unpack_from("<H", header, 0x20E)[0] + 0x200
    return header[start:].split(maxsplit=1)[0].decode()


@dataclass
class Guest:
    kernel: Path
    boot: Boot
    layers: Sequence[str]
    files: Sequence[str]
    memory: int
    timeout: int
    kvm: bool

    def run(self, command: str, output: IO[str] = sys.stdout) -> int:
        """Returns the command's exit status, or 125 if the guest or its kernel failed."""
        modules = self.kernel.with_name(self.kernel.name + ".modules")
        with tempfile.NamedTemporaryFile(prefix="oldtrace-console-") as console:
            # A file without a name cannot be left behind, and this one is large.
            with tempfile.TemporaryFile() as image:
                script = f"{self.boot.prepare}\n{command}\n"
                write_image(image, self.layers, self.files, modules, script)
                self._emulate(image.fileno(), console.name, output)
            log = console.read().decode(errors="replace")
        status = re.search(r"command exited with (\d+)", log)
        if status and not KERNEL_FAULT.search(log):
            return int(status[1])
        problem = "its kernel reported a fault" if status else "it did not finish"
        print(f"\nThe guest failed: {problem}. Its console:\n{log[-12000:]}", file=output)
        return 125

    def _emulate(self, image: int, console: str, output: IO[str]) -> None:
        command = [
            *(tool("qemu-system-x86_64"), "-nodefaults", "-display", "none", "-no-reboot"),
            *(KVM if self.kvm else EMULATION),
            *("-smp", str(self.boot.cpus), "-m", str(self.memory)),
            *("-kernel", str(self.kernel), "-initrd", f"/proc/self/fd/{image}"),
            *("-append", f"{KERNEL_ARGUMENTS} {self.boot.arguments}"),
            *("-serial", f"file:{console}", "-serial", "stdio"),
        ]
        output.flush()
        try:
            subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                pass_fds=[image],
                timeout=self.timeout,
            )
        except subprocess.TimeoutExpired:
            print(f"\nThe guest was stopped after {self.timeout} s.", file=output)
