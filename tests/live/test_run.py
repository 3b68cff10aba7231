"""The life of a run: how it ends, what it reports on the way, and whom it follows."""

import shutil
import signal
import subprocess

import pytest
from harness import fixture, wait_until

STEP = "load:step"


@pytest.fixture
def load(lab):
    return lab.start(fixture("run/load"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_the_run_with_its_report(lab, load, number):
    tracer = lab.trace("calls", "--func", STEP, load.pid)
    load.go("storm 2 50")
    assert tracer.stop(number).calls() == {STEP: 100}
    load.finish()


@pytest.mark.once
def test_nohup_keeps_the_run_going(lab, load):
    tracer = lab.trace("calls", "--func", STEP, load.pid, prefix=["nohup"])
    tracer.signal(signal.SIGHUP)
    tracer.signal(signal.SIGUSR1)
    tracer.expect("METHOD")
    load.go("storm 1 7")
    assert tracer.stop().calls() == {STEP: 7}


@pytest.mark.once
def test_the_duration_ends_the_run(lab, load):
    summary = lab.run("calls", "--format=json", "-d", 0.1, "--func", STEP, load.pid).summary()
    assert summary["end"] == "duration"
    assert summary["elapsed_ns"] >= 100_000_000
    assert "under load" in summary["silence"]


def test_the_report_has_names_after_the_target_is_gone(lab, load):
    tracer = lab.trace("alloc", "-f", "-s", 1, "-p", load.pid)
    tracer.signal(signal.SIGSTOP)
    load.go("stacks 1")
    load.finish()
    tracer.signal(signal.SIGCONT)
    result = tracer.wait()
    assert result.folded_total("stacks", "fork_left", "fork_right", "malloc") == 1
    assert result.folded_total("stacks", "fork_left", "fork_left", "malloc") == 1


def test_sigusr1_reports_and_goes_on(lab, load):
    tracer = lab.trace("calls", "--func", STEP, load.pid)
    load.go("storm 1 30")
    tracer.signal(signal.SIGUSR1)
    tracer.expect(f"^{STEP}")
    load.go("storm 1 12")
    assert [table[STEP].calls for table in tracer.stop().call_tables()] == [30, 42]


def test_events_come_in_order_across_cpus_while_tracing_goes_on(lab, load):
    tracer = lab.trace("slow", "-m", 0, "-a", 1, "-p", load.pid, STEP)
    load.go("relay 600")
    tracer.expect(f" {599:#x}")
    assert [row.arguments[0] for row in tracer.stop().slow_rows()] == list(range(600))


@pytest.mark.once
def test_silence_names_the_threshold(lab, load):
    tracer = lab.trace("slow", "-m", 60_000, "-p", load.pid, STEP)
    load.go("storm 1 9")
    assert "all 9 calls were quicker than the threshold" in tracer.stop().stderr


def test_max_overhead_detaches_and_reports(lab, load):
    tracer = lab.trace("calls", "--format=json", "--max-overhead", 1, "--func", STEP, load.pid)
    load.go("spin")
    result = tracer.wait(status=3)
    assert "--max-overhead" in result.stderr
    assert result.summary()["end"] == "overhead"
    assert result.json("call")[0]["calls"] == result.summary()["probe_hits"] > 0
    load.finish()


@pytest.mark.once
def test_a_high_overhead_is_warned_of_and_a_low_one_is_not(lab, load):
    quiet = lab.trace("calls", "--max-overhead", 50, "-d", 0.6, "--func", STEP, load.pid)
    load.go("storm 1 10")
    assert "cost the target" not in quiet.wait().stderr
    tracer = lab.trace("calls", "--func", STEP, load.pid)
    load.go("spin")
    tracer.expect("warning: the probes cost the target")
    assert "probe overhead" in tracer.stop().stderr


def test_a_child_is_not_counted_unless_asked_for(lab, load):
    tracer = lab.trace("calls", "--func", STEP, load.pid)
    load.go("brood 5 10")
    load.go("storm 1 3")
    assert tracer.stop().calls() == {STEP: 3}


def test_short_lived_children_are_counted_or_owned_up_to(lab, load):
    tracer = lab.trace("calls", "--format=json", "--children", "--func", STEP, load.pid)
    load.go("brood 20 10")
    result = tracer.stop()
    counted, late = result.summary()["events"], result.summary()["losses"]["late_processes"]
    assert result.summary()["processes"] == 21
    assert 200 - 10 * late <= counted <= 200
    assert sum(row["calls"] for row in result.json("call")) == counted


def test_the_run_outlives_a_parent_that_leaves_a_child(lab, load):
    tracer = lab.trace("slow", "-m", 0, "--children", "-p", load.pid, STEP)
    child = int(load.go("daemonize"))
    wait_until(lambda: load.go("storm 1 1") and f" {child} " in tracer.stdout.text, "a call")
    load.close_stdin()
    assert {row.pid for row in tracer.wait().slow_rows()} == {child}


@pytest.mark.parametrize("same_file", [True, False])
def test_the_target_is_followed_through_exec(lab, load, tmp_path, same_file):
    program = fixture("run/load") if same_file else shutil.copy(fixture("run/load"), tmp_path)
    tracer = lab.trace("slow", "-m", 0, "-a", 1, "-U", "-p", load.pid, STEP)
    load.send(f"exec {program}")
    load.expect("^ready")
    wait_until(lambda: load.go("storm 1 1") and "storm_thread" in tracer.stdout.text, "a call")
    load.go("storm 1 8")
    result = tracer.stop()
    assert [row.arguments[0] for row in result.slow_rows() if row.arguments[0]] == [*range(1, 8)]
    assert same_file or "1 process ran without probes" in result.stderr


@pytest.mark.guest_only
def test_a_process_that_is_gone_before_it_is_heard_of_has_names(lab):
    program = fixture("run/load")
    tracer = lab.trace("slow", "-m", 0, "-f", "-U", f"{program}:descend")
    tracer.signal(signal.SIGSTOP)
    subprocess.run([program], input=b"deep 1\n", check=True, capture_output=True)
    tracer.signal(signal.SIGCONT)
    assert tracer.stop().folded_total("main", "deep", "descend") == 1


@pytest.mark.guest_only
def test_exe_finds_native_programs_old_and_new(lab, load):
    tracer = lab.trace("alloc", "-v", "-s", 1, "--format=json", "--exe", fixture("run/load"))
    later = lab.start(fixture("run/load"))
    tracer.expect(f"tracing process {later.pid}")
    other = lab.start(fixture("harness/steps"))
    load.go("stacks 2")
    later.go("stacks 3")
    other.go()
    rows = tracer.stop().json("alloc")
    assert {row["pid"] for row in rows} == {load.pid, later.pid}
    pids = [row["pid"] for row in rows if "fork_left" in row["stack"]]
    assert (pids.count(load.pid), pids.count(later.pid)) == (4, 8)


@pytest.mark.once
@pytest.mark.host_only
def test_the_default_limit_stops_a_ruinous_run_unless_it_is_lifted(lab, load):
    lifted = lab.trace("calls", "--max-overhead", 100, "--func", STEP, load.pid)
    default = lab.trace("calls", "--format=json", "--func", STEP, load.pid)
    load.go("spin")
    result = default.wait(status=3)
    assert result.summary()["end"] == "overhead" and result.summary()["elapsed_ns"] >= 5e9
    assert "--max-overhead 100" in result.stderr and lifted.alive


@pytest.mark.once
@pytest.mark.parametrize("text, seconds", [("200ms", 0.2), ("0.2s", 0.2), ("0.005m", 0.3)])
def test_a_duration_may_have_a_unit(lab, load, text, seconds):
    summary = lab.run("profile", "--format=json", "-d", text, load.pid).summary()
    assert summary["end"] == "duration" and summary["elapsed_ns"] >= seconds * 1e9
    assert "such as 500ms" in lab.run("profile", "-d", "10 days", load.pid, status=2).stderr
