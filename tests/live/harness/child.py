"""A process whose output is collected while it runs, so that it never blocks on a pipe."""

import os
import re
import shlex
import signal
import subprocess
import threading
from typing import IO, Any, Mapping, Optional, Sequence

from .environment import scaled

TIMEOUT = 60


class Stream:
    """One output pipe. It is empty and closed if the output was sent somewhere else."""

    def __init__(self, pipe: Optional[IO[bytes]], changed: threading.Condition) -> None:
        self.data = bytearray()
        self.closed = pipe is None
        self._changed = changed
        self._cursor = 0
        if pipe:
            threading.Thread(target=self._collect, args=(pipe,), daemon=True).start()

    def _collect(self, pipe: IO[bytes]) -> None:
        with pipe:
            while not self.closed:
                chunk = os.read(pipe.fileno(), 1 << 16)
                with self._changed:
                    self.data += chunk
                    self.closed = not chunk
                    self._changed.notify_all()

    @property
    def text(self) -> str:
        return self.data.decode(errors="backslashreplace")

    def take(self, pattern: str) -> Optional[str]:
        """The first whole line after the last one taken in which the pattern is found."""
        start = self._cursor
        while (end := self.data.find(b"\n", start)) >= 0:
            line = self.data[start:end].decode(errors="backslashreplace")
            start = end + 1
            if re.search(pattern, line):
                self._cursor = start
                return line
        return None


class Child:
    """Runs in a session of its own, so its pid also names its process group."""

    def __init__(
        self, command: Sequence[object], env: Optional[Mapping[str, str]] = None, **options: Any
    ) -> None:
        self.command = [str(word) for word in command]
        pipes = {name: subprocess.PIPE for name in ("stdin", "stdout", "stderr")}
        options = {"bufsize": 0, "start_new_session": True, **pipes, **options}
        self.process: subprocess.Popen[bytes] = subprocess.Popen(
            self.command, env={**os.environ, **(env or {})}, **options
        )
        self.pid = self.process.pid
        self._changed = threading.Condition()
        self.stdout = Stream(self.process.stdout, self._changed)
        self.stderr = Stream(self.process.stderr, self._changed)

    def __str__(self) -> str:
        return (
            f"$ {shlex.join(self.command)}\n[pid {self.pid}, status {self.process.poll()}]\n"
            f"--- stdout\n{_abridge(self.stdout.text)}--- stderr\n{_abridge(self.stderr.text)}"
        )

    @property
    def alive(self) -> bool:
        return self.process.poll() is None

    def send(self, line: str = "") -> None:
        assert self.process.stdin
        self.process.stdin.write(line.encode() + b"\n")

    def signal(self, number: int) -> None:
        self.process.send_signal(number)

    def expect(self, pattern: str, timeout: float = TIMEOUT) -> str:
        """Waits for a new line, on either stream, in which the pattern is found."""
        found: list[str] = []

        def settled() -> bool:
            for stream in (self.stdout, self.stderr):
                if (line := stream.take(pattern)) is not None:
                    found.append(line)
                    return True
            return self._drained()

        with self._changed:
            self._changed.wait_for(settled, scaled(timeout))
        assert found, f"no line matched {pattern!r}\n{self}"
        return found[0]

    def wait_exit(self, timeout: float = TIMEOUT) -> int:
        """Waits for the exit, and for the rest of the output. A signal's number is negative."""
        try:
            status = self.process.wait(scaled(timeout))
        except subprocess.TimeoutExpired:
            raise AssertionError(f"the process did not exit\n{self}") from None
        # Descendants that live on hold the pipes open, so the end of file may never come.
        with self._changed:
            self._changed.wait_for(self._drained, scaled(1))
        return status

    def close_stdin(self) -> None:
        if self.process.stdin:
            self.process.stdin.close()

    def kill(self) -> None:
        """Ends the process and whatever is still in its group."""
        try:
            os.killpg(self.pid, signal.SIGKILL)
        except ProcessLookupError:
            self.process.kill()
        self.close_stdin()
        self.process.wait()

    def _drained(self) -> bool:
        return self.stdout.closed and self.stderr.closed


def _abridge(text: str, keep: int = 30) -> str:
    lines = text.splitlines()
    if len(lines) > 2 * keep:
        lines[keep:-keep] = [f"[{len(lines) - 2 * keep} more lines]"]
    return "".join(line[:600] + "\n" for line in lines)
