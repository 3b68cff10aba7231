"""Timing functions that a uretprobe would kill, or whose calls never return."""

import re

import pytest
from harness import fixture
from scenario import NAP_NS, Played, calls, play, slow

LONG = pytest.mark.long
ABANDONED = [
    ("hazards", "throw", "store::Table::scan"),
    ("hazards", "longjmp", "jumper"),
    ("hazards", "cancel", "waiter"),
    ("panics", "panic", "panics::ledger::post"),
    ("gocalls-debian-plain", "panic", "main.fail"),
]
GO_BUILDS = [
    "debian-plain",
    pytest.param("1.16-stripped", marks=pytest.mark.conda),
    pytest.param("1.26-stripped", marks=[pytest.mark.conda, LONG]),
]


def start(lab, name, **options):
    return lab.start(fixture(f"code/{name}"), **options)


@pytest.mark.parametrize("program, scenario, name", ABANDONED)
def test_an_abandoned_call_spoils_no_later_one(lab, program, scenario, name):
    played = slow(lab, start(lab, program), scenario, name)
    played.check_times(name)
    assert played.loss("unreturned_calls") == 3
    assert not played.result.summary()["still_running"]


@pytest.mark.parametrize(
    "program, scenario, name",
    [ABANDONED[0], *(pytest.param(*x, marks=LONG) for x in ABANDONED[1:])],
)
def test_an_abandoned_call_counts_but_adds_no_time(lab, program, scenario, name):
    played = calls(lab, start(lab, program), scenario, name, flags=["-L"])
    assert played.counts() == {name: 6}
    assert 3 * NAP_NS <= played.totals()[name]["time_ns"] <= sum(played.measured.values())
    assert played.loss("unreturned_calls") == 3


def test_a_call_that_returns_from_its_handler(lab):
    played = slow(lab, start(lab, "hazards"), "catch", "store::Table::*")
    played.check_times("store::Table::operator[]")
    assert len(played.calls("store::Table::scan")) == 3
    assert len(played.calls("store::Table::title")) == 1


def test_a_signal_handler_that_throws(lab):
    slow(lab, start(lab, "alarms"), "interrupt", "doze").check_times("doze")


def test_swapped_stacks(lab):
    slow(lab, start(lab, "hazards"), "contexts", "yielder").check_times("yielder")


@pytest.mark.once
def test_a_function_with_no_safe_way_is_refused(lab):
    target = start(lab, "hazards")
    spec = f"{target.command[0]}:forwarder"
    refusal = lab.run("slow", "-p", target.pid, spec, status=1).stderr.splitlines()[-1]
    assert "a jump through a pointer" in refusal and "oldtrace calls --func" in refusal
    assert calls(lab, target, "forward", "forwarder").counts() == {"forwarder": 3}


def test_calls_that_cannot_be_followed_are_counted_apart(lab):
    played = slow(lab, start(lab, "hazards"), "forward", "half_forwarder")
    played.check_times("half_forwarder")
    assert "can leave by a jump through a pointer" in played.result.stderr
    assert (played.loss("tail_jumps"), played.loss("unreturned_calls")) == (3, 0)


def test_a_library_that_is_loaded_later(lab):
    plugin = fixture("code/libplugin.so")
    target = start(lab, "hazards", env={"PLUGIN": str(plugin)})
    played = play(lab, target, "plugin", "slow", "-p", target.pid, f"{plugin}:plugin_work")
    played.check_times("plugin_work")


@pytest.mark.parametrize("confined_first", [True, False])
def test_a_seccomp_allow_list(lab, confined_first):
    target = start(lab, "confined")
    if confined_first:
        target.go("confine")
    scenario = "spin" if confined_first else "confine and spin"
    slow(lab, target, scenario, "spin").check_times("spin")


def test_a_function_that_reads_its_return_address(lab):
    played = slow(lab, start(lab, "confined"), "caller", "who_called")
    assert len(played.calls("who_called")) == 1


def test_a_plugin_that_is_loaded_later_throws_through_a_leaf(lab):
    target = start(lab, "latecomer", env={"PLUGIN": str(fixture("code/libunwinds.so"))})
    played = slow(lab, target, "plugin", "load")
    played.check_times("load", naps=0)
    assert played.loss("unreturned_calls") == 1


def test_a_hand_written_stack_switch(lab):
    target = start(lab, "coroutines")
    refusal = lab.run("slow", "-d1", "-p", target.pid, f"{target.command[0]}:dispatch", status=1)
    assert "a jump through a pointer" in refusal.stderr
    played = slow(lab, target, "turns", "yield")
    played.check_times("yield")
    assert sorted(played.measured) == [1, 2, 3, 100, 200, 300]


def test_a_shell_becomes_a_program_that_cancels_a_thread(lab):
    shell = lab.start("sh", "-c", f"echo ready; read line; exec {fixture('code/unwinds')}")
    tracer = lab.trace("slow", "-m0", "--children", "-p", shell.pid, "c:read")
    shell.send("go")
    shell.expect("destructor ran")
    assert "c:read" in tracer.stop().stdout


@pytest.mark.once
def test_no_probe_goes_on_a_call_where_shadow_stacks_are_possible(lab, tmp_path):
    target = start(lab, "confined")
    offsets = []
    for flags in ("fpu", "fpu user_shstk"):
        (tmp_path / "cpuinfo").write_text(f"processor\t: 0\nflags\t\t: {flags}\n")
        script = f'mount --bind {tmp_path}/cpuinfo /proc/cpuinfo && exec "$@"'
        words = ("calls", "-v", "-d0.1", "--func", f"{target.command[0]}:calls_first", target.pid)
        notes = lab.run(*words, prefix=("unshare", "-m", "sh", "-c", script, "sh")).stderr
        offsets += re.findall(r"uprobe .*?0x([0-9a-f]+)", notes)
    on_the_call, at_the_entry = (int(offset, 16) for offset in offsets)
    assert on_the_call - at_the_entry == 4


@pytest.mark.parametrize("build", GO_BUILDS)
def test_go_stack_growth(lab, build):
    target = start(lab, f"gocalls-{build}")
    played = slow(lab, target, "descend", "main.descend", flags=["-a", 1])
    levels = played.calls("main.descend")
    assert [int(call["arguments"][0], 16) for call in levels] == list(range(200))
    assert [int(call["result"], 16) for call in levels] == list(range(1, 201))
    durations = [call["duration_ns"] for call in levels]
    assert durations == sorted(durations)
    assert NAP_NS <= durations[0] and durations[-1] <= played.measured[200]


@pytest.mark.parametrize("build", GO_BUILDS)
def test_go_recursion_counts_all_calls_and_time_once(lab, build):
    played = calls(lab, start(lab, f"gocalls-{build}"), "descend", "main.descend", flags=["-L"])
    assert played.counts() == {"main.descend": 200}
    assert NAP_NS <= played.totals()["main.descend"]["time_ns"] <= played.measured[200]


@pytest.mark.parametrize("build", GO_BUILDS)
def test_goroutines_that_change_threads(lab, build):
    played = slow(lab, start(lab, f"gocalls-{build}"), "migrate", "main.migrate")
    played.check_times("main.migrate", naps=2)
    assert len({call["goroutine"] for call in played.calls("main.migrate")}) == 8


@pytest.mark.parametrize("build", GO_BUILDS)
def test_a_go_call_that_recovers(lab, build):
    played = slow(lab, start(lab, f"gocalls-{build}"), "rescue", "main.rescue", "main.fail")
    played.check_times("main.rescue")
    assert sorted(call["result"] for call in played.calls("main.fail")) == ["0x2", "0x4"]


@pytest.mark.parametrize("build", GO_BUILDS)
def test_go_arguments(lab, build):
    names = ("main.leaf", "main.(*counter).add")
    played = slow(lab, start(lab, f"gocalls-{build}"), "method", *names, flags=["-a", 6])
    played.check_times("main.(*counter).add")
    assert all(call["arguments"][1] == call["result"] for call in played.calls(names[1]))
    [leaf] = played.calls("main.leaf")
    assert leaf["arguments"] == ["0x1", "0x2", "0x3", "0x4", "0x5", "0x600"]
    assert leaf["result"] == "0x60f"


@pytest.mark.guest_only
@pytest.mark.parametrize("program, scenario, name", ABANDONED)
def test_every_process_is_safe_without_a_pid(lab, program, scenario, name):
    before = start(lab, program)
    tracer = lab.trace("slow", "-m", 0, "--format", "json", f"{before.command[0]}:{name}")
    targets = [before, start(lab, program)]
    answers = [target.go(scenario) for target in targets]
    result = tracer.stop()
    for target, answer in zip(targets, answers):
        target.finish()
        Played.of(result, target, answer).check_times(name)
