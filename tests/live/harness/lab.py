"""One test's processes: its targets, its runs of oldtrace, and their clean-up."""

import contextlib
import signal
import subprocess
from typing import Any, Optional, Sequence

from .child import TIMEOUT, Child
from .environment import KERNEL, OLDTRACE, parse_version, wait_until
from .result import Result
from .tracefs import tracefs_probes

TRACING_SUBCOMMANDS = ("gc", "calls", "slow", "alloc", "profile", "stacks")


class Target(Child):
    """A fixture: prints "ready", works for each line on stdin, prints "done", exits at EOF."""

    ready = ""

    def go(self, line: str = "go", timeout: float = TIMEOUT) -> str:
        """Has the work done, and returns what follows "done"."""
        self.send(line)
        return self.expect(r"^done\b", timeout).removeprefix("done").strip()

    def finish(self) -> None:
        """Lets the target exit, and checks that it came to no harm."""
        self.close_stdin()
        assert self.wait_exit() == 0, f"the target failed\n{self}"


class Tracer(Child):
    """A running oldtrace."""

    def wait(self, status: Optional[int] = 0, timeout: float = TIMEOUT) -> Result:
        """Waits for it to end by itself with this status (None accepts any)."""
        actual = self.wait_exit(timeout)
        assert status in (None, actual), f"exit status {actual}, not {status}\n{self}"
        return Result(actual, bytes(self.stdout.data), self.stderr.text)

    def stop(
        self, number: int = signal.SIGINT, status: Optional[int] = 0, timeout: float = TIMEOUT
    ) -> Result:
        self.signal(number)
        return self.wait(status, timeout)


class Lab:
    """Keyword options go to subprocess.Popen, except that env adds to the environment."""

    def __init__(self, as_kernel: Optional[str]) -> None:
        self.as_kernel = as_kernel
        # The kernel whose features oldtrace may use.
        self.kernel = min(KERNEL, parse_version(as_kernel)) if as_kernel else KERNEL
        self.children: list[Child] = []

    def spawn(self, *command: object, **options: Any) -> Target:
        """Starts any program, and waits for nothing."""
        target = Target(command, **options)
        self.children.append(target)
        return target

    def start(self, *command: object, **options: Any) -> Target:
        """Starts a fixture. What follows its "ready" is kept in Target.ready."""
        target = self.spawn(*command, **options)
        target.ready = target.expect(r"^ready\b").removeprefix("ready").strip()
        return target

    def output(self, *command: object, timeout: float = TIMEOUT, **options: Any) -> str:
        """Runs any program to a successful end, and returns its stdout."""
        child = self.spawn(*command, **{"stdin": subprocess.DEVNULL, **options})
        assert child.wait_exit(timeout) == 0, str(child)
        return child.stdout.text

    def launch(
        self,
        *arguments: object,
        prefix: Sequence[object] = (),
        program: object = OLDTRACE,
        **options: Any,
    ) -> Tracer:
        """Starts oldtrace, behind a prefix such as ["prlimit", ...], and waits for nothing."""
        words = list(arguments)
        if self.as_kernel and words and words[0] in TRACING_SUBCOMMANDS:
            words[1:1] = ["--as-kernel", self.as_kernel]
        tracer = Tracer([*prefix, program, *words], **options)
        self.children.append(tracer)
        return tracer

    def trace(self, *arguments: object, **options: Any) -> Tracer:
        """Starts oldtrace, and returns once its probes are live."""
        tracer = self.launch(*arguments, **options)
        tracer.expect(r"^Tracing")
        return tracer

    def run(self, *arguments: object, status: Optional[int] = 0, **options: Any) -> Result:
        """Runs an oldtrace that ends by itself."""
        options.setdefault("stdin", subprocess.DEVNULL)
        return self.launch(*arguments, **options).wait(status)

    def observe(self, target: Target, *arguments: object, **options: Any) -> Result:
        """Traces one round of the target's work. The arguments name the target themselves."""
        tracer = self.trace(*arguments, **options)
        target.go()
        result = tracer.stop()
        assert target.alive, f"the target died\n{target}"
        return result

    def close(self) -> None:
        """Ends every process, and fails if one of these runs left a probe in tracefs."""
        tracers = [child for child in self.children if isinstance(child, Tracer)]
        for tracer in tracers:
            tracer.signal(signal.SIGTERM)
            with contextlib.suppress(subprocess.TimeoutExpired):
                tracer.process.wait(5)
        for child in reversed(self.children):
            child.kill()
        for tracer in tracers:
            wait_until(
                lambda: not tracefs_probes(tracer.pid), f"tracefs to be clean after\n{tracer}"
            )
