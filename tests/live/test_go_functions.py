"""Counting and timing functions in each kind of Go build."""

from go_builds import builds, observe, program


@builds()
def test_calls_are_counted_once_although_the_stack_grows(lab, build):
    names = [f"{program(build)}:main.{name}" for name in ("fib", "nap")]
    arguments = ("calls", "-L", "--func", names[0], "--func", names[1])
    result, _ = observe(lab, lab.start(program(build)), "call 6", *arguments)
    assert result.calls() == {names[0]: 465, names[1]: 6}
    assert result.call_tables()[0][names[1]].time >= 6 * 5000


@builds()
def test_slow_calls_have_their_arguments_results_and_stacks(lab, build):
    arguments = ("slow", "-m", 4, "-a", 2, "-U", f"{program(build)}:main.nap")
    result, truth = observe(lab, lab.start(program(build)), "call 3", *arguments)
    rows = result.slow_rows()
    assert [row.retval for row in rows] == truth["nap"]
    assert [row.arguments for row in rows] == [[5, 0x100], [5, 0x200], [5, 0x300]]
    assert all(row.latency >= 5 for row in rows)
    assert all(row.stack[0] == "main.nap" and "main.call.func2" in row.stack[1] for row in rows)
    assert all(row.stack[-1] == "runtime.goexit" for row in rows)


@builds()
def test_a_hung_call_names_its_goroutine(lab, build):
    arguments = ("slow", "-m", 0, "-U", "--format", "json", f"{program(build)}:main.hang")
    result, truth = observe(lab, lab.start(program(build)), "goroutines", *arguments)
    (call,) = result.summary()["still_running"]
    assert [call["goroutine"]] == truth["goroutine"]
    assert "main.hang" in call["user_stack"] and call["user_stack"][-1] == "runtime.goexit"
