"""Code that is not in memory as it is in its file: moved to huge pages, or patched."""

import pytest

from harness import fixture, tool

PROGRAM = "code/altered"
COLLECT = "for (let i = 0; i < 5; i++) gc()"
HUGE_PAGES = {
    "node": ["--use-largepages=on", "--expose-gc", "-e", COLLECT],
    "php": [
        "-n",
        "-dzend_extension=opcache",
        "-dopcache.enable_cli=1",
        "-dopcache.huge_code_pages=1",
        "-r",
        "$a = new stdClass; $a->a = $a; unset($a); gc_collect_cycles();",
    ],
}


def work():
    return f"{fixture(PROGRAM)}:work"


@pytest.mark.parametrize(
    "how, cause", [("move", "anonymous memory"), ("patch", "patched in memory")]
)
def test_it_is_refused_and_comes_to_no_harm(lab, how, cause):
    target = lab.start(fixture(PROGRAM), how)
    error = lab.run("calls", "--func", work(), target.pid, status=1).stderr
    assert cause in error and f"oldtrace profile {target.pid}" in error
    target.go()
    target.finish()


def test_a_command_that_moves_its_code_as_it_starts_survives(lab):
    tracer = lab.launch("calls", "--func", work(), "--", fixture(PROGRAM), "move")
    tracer.expect("^done")
    tracer.send()
    tracer.expect("^done")
    assert "anonymous memory" in tracer.wait(status=1).stderr


def test_a_child_that_moves_its_code_survives(lab):
    script = f'echo ready; read line; {fixture(PROGRAM)} move </dev/null >/dev/null; echo "done $?"'
    tracer = lab.launch("calls", "--children", "--func", work(), "--", "sh", "-c", script)
    tracer.expect("^ready")
    tracer.send()
    assert tracer.expect("^done") == "done 0"


@pytest.mark.host_only
@pytest.mark.parametrize("runtime", HUGE_PAGES)
@pytest.mark.parametrize("wrapper", [[], ["--children"]], ids=["command", "child"])
def test_a_runtime_that_moves_its_code_survives(lab, runtime, wrapper):
    command = ["sh", "-c", '"$@"; echo "ended with $?"', "sh", tool(runtime), *HUGE_PAGES[runtime]]
    tracer = lab.launch("gc", *wrapper, "--", *command)
    assert tracer.expect("^ended with") == "ended with 0"


@pytest.mark.once
def test_stacks_name_code_that_was_moved(lab):
    target = lab.start(fixture(PROGRAM), "move")
    target.expect("^done")
    rows = lab.observe(target, "slow", "-u0", "-U", "-p", target.pid, "c:usleep").slow_rows()
    assert {tuple(row.stack[:3]) for row in rows} == {("usleep", "work", "main")}
