"""calls and slow --method on Python, Ruby and PHP as they are deployed: no flag, and no USDT."""

import json
import shutil

import pytest

from releases import PHP_JIT, conda, language_of, program, releases, script, start, watch

EVERY = releases("python", "ruby", "php")
DEBIAN = ["python", "ruby", "php"]


def prefix(release):
    """What comes before the name of one of the fixture's methods."""
    return f"{script(release, 'calls')}." if language_of(release) == "python" else "Cart."


def known_counts(release, answer):
    before = prefix(release) if language_of(release) == "python" else ""
    return {before + name: count for name, count in json.loads(answer).items()}


@pytest.mark.parametrize("timed", [[], ["-L"]], ids=["counted", "timed"])
@pytest.mark.parametrize("release", EVERY)
def test_counts_are_those_that_the_program_keeps(lab, release, timed):
    answer, result = watch(lab, start(lab, release, "calls"), "shapes", "calls", *timed)
    expected, calls = known_counts(release, answer), result.calls()
    assert len(expected) >= 9 and all(expected.values())
    assert {name: calls.get(name) for name in expected} == expected


@pytest.mark.parametrize("release", EVERY)
def test_recursion_and_exceptions_are_timed(lab, release):
    target = start(lab, release, "calls")
    elapsed_ns, result = watch(lab, target, "times", "calls", "-L", "--format", "json")
    times = {
        row["name"].removeprefix(prefix(release)): row["time_ns"] for row in result.json("call")
    }
    # Five nested naps of 20 ms would add up to 300 ms.
    assert times["nap"] >= 100e6 and times["doomed"] >= 40e6
    if language_of(release) == "python":
        assert times["stepwise"] >= 40e6
    assert times["nap"] + times["doomed"] + times.get("stepwise", 0) <= int(elapsed_ns)


@pytest.mark.parametrize("release", [*releases("ruby"), *releases("php", since=(8, 1))])
def test_a_call_in_a_fiber_ends_with_its_own_return(lab, release):
    target = start(lab, release, "calls")
    elapsed_ns, result = watch(lab, target, "fibers", "calls", "-L", "--format", "json")
    times = {row["name"]: row["time_ns"] for row in result.json("call")}
    assert 120e6 <= times["Cart.stepwise"] <= int(elapsed_ns)
    assert 20e6 <= times["Cart.nap"] <= times["Cart.stepwise"] - 100e6


@pytest.mark.parametrize("release", EVERY)
def test_slow_lists_a_method_with_its_callers(lab, release):
    options = "-m", "10", "-U", "--cpu", "--method", "*.nap", "--method", "*.doomed"
    target = start(lab, release, "calls")
    _, result = watch(lab, target, "times", "slow", *options, "--format", "json")
    rows = result.json("slow")
    names = [row["function"].removeprefix(prefix(release)) for row in rows]
    assert names == ["nap"] * 5 + ["doomed"]
    for naps, row in enumerate(rows[:5], start=1):
        assert row["duration_ns"] - row["on_cpu_ns"] >= naps * 15e6
        stack = [frame.split(" (")[0].split(".")[-1] for frame in row["user_stack"]]
        assert stack.count("nap") == 6 - naps and "times" in stack


@pytest.mark.parametrize("release", DEBIAN)
def test_slow_lists_a_method_that_is_still_running(lab, release):
    target = start(lab, release, "calls")
    name = prefix(release) + "hang"
    tracer = lab.trace("slow", "-p", target.pid, "-m", "0", "--method", name, "--format", "json")
    target.go("hang")
    assert [call["function"] for call in tracer.stop().summary()["still_running"]] == [name]


@pytest.mark.once
@pytest.mark.parametrize("release", DEBIAN)
def test_calls_shows_only_the_methods_that_match(lab, release):
    _, result = watch(lab, start(lab, release, "calls"), "shapes", "calls", "--method", "*.f?i?")
    assert result.calls() == {prefix(release) + "fail": 90}


@pytest.mark.host_only
@pytest.mark.parametrize("release", [conda("python-3.14", True), conda("php-8.5", True)])
def test_a_stripped_interpreter_counts_the_same(lab, release, tmp_path):
    real = program(release).resolve()
    (tmp_path / "bin").mkdir()
    (tmp_path / "lib").symlink_to(real.parents[1] / "lib")
    lab.output("strip", shutil.copy(real, tmp_path / "bin/stripped"))
    target = lab.start(tmp_path / "bin/stripped", script(release, "calls"))
    answer, result = watch(lab, target, "shapes", "calls", "-L")
    assert known_counts(release, answer).items() <= result.calls().items()


JITS = [
    pytest.param(
        "php",
        PHP_JIT,
        {},
        marks=pytest.mark.host_only,
    ),
    pytest.param("ruby-4.0", ["--yjit"], {}, marks=conda("", True).marks),
    pytest.param("python-3.14", [], {"PYTHON_JIT": "1"}, marks=conda("", True).marks),
]


@pytest.mark.once
@pytest.mark.parametrize("release, options, env", JITS)
def test_a_jit_that_hides_calls_is_refused(lab, release, options, env):
    target = start(lab, release, "calls", options=options, env=env)
    error = lab.run("calls", target.pid, status=1).stderr
    assert "JIT" in error and f"oldtrace profile {target.pid}" in error


@pytest.mark.once
@pytest.mark.parametrize("release", DEBIAN)
def test_a_script_function_given_as_native_gets_the_right_command(lab, release):
    target = start(lab, release, "calls")
    error = lab.run("slow", "-p", target.pid, f"{program(release)}:doomed", status=1).stderr
    assert f"oldtrace slow -p {target.pid} --method '*doomed'" in error
