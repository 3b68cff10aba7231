"""Traces one scenario of a fixture in tests/fixtures/code, which times its own calls."""

from dataclasses import dataclass

from harness import Result

# Each call that these fixtures measure takes at least this long.
NAP_NS = 2_000_000


@dataclass
class Played:
    result: Result
    pid: int
    measured: dict  # from each result to the nanoseconds that the caller saw go by

    @classmethod
    def of(cls, result, target, answer):
        pairs = [pair.split(":") for pair in answer.split()]
        return cls(result, target.pid, {int(value): int(ns) for value, ns in pairs})

    def calls(self, name):
        calls = [call for call in self.result.json("slow") if call["pid"] == self.pid]
        return [call for call in calls if call["function"].endswith(":" + name)]

    def check_times(self, name, naps=1):
        """Just the calls that returned, each with its result and within what its caller saw."""
        calls = [(int(call["result"], 16), call["duration_ns"]) for call in self.calls(name)]
        assert calls and sorted(result for result, _ in calls) == sorted(self.measured)
        for result, duration in calls:
            assert naps * NAP_NS <= duration <= self.measured[result]

    def totals(self):
        return {row["name"].split(":", 1)[1]: row for row in self.result.json("call")}

    def counts(self):
        return {name: row["calls"] for name, row in self.totals().items()}

    def loss(self, name):
        return self.result.summary()["losses"][name]


def play(lab, target, scenario, *arguments, **options):
    """Also checks that the target comes to no harm."""
    tracer = lab.trace(*arguments, "--format", "json", **options)
    answer = target.go(scenario)
    result = tracer.stop()
    target.finish()
    return Played.of(result, target, answer)


def specs(target, names):
    return [name if name.startswith("c:") else f"{target.command[0]}:{name}" for name in names]


def slow(lab, target, scenario, *names, flags=(), **options):
    words = ("slow", "-p", target.pid, "-m", 0, *flags, *specs(target, names))
    return play(lab, target, scenario, *words, **options)


def calls(lab, target, scenario, *names, flags=(), **options):
    functions = [word for spec in specs(target, names) for word in ("--func", spec)]
    return play(lab, target, scenario, "calls", "-p", target.pid, *flags, *functions, **options)
