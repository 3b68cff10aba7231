"""Readers that stall or leave, disks that fill, and files that are written whole."""

import gzip
import json
import os
import re
import signal
from contextlib import suppress
from pathlib import Path

import pytest

from cli_work import function, memory_kib, start_work
from harness import OLDTRACE, Result, wait_until

TICK = function("tick")
EVERY_TICK = ["-m", 0, "-a", 6, "--cpu", TICK]
pytestmark = pytest.mark.once


def lost(result):
    return int(re.search(r"and (\d+) lost", result.stderr)[1])


def trace_into_pipe(lab, *words):
    reader, writer = os.pipe()
    tracer = lab.trace(*words, stdout=writer)
    os.close(writer)
    return tracer, open(reader, "rb")


def probes_are_out(tracer):
    for entry in Path(f"/proc/{tracer.pid}/fd").iterdir():
        # oldtrace is closing these as they are read.
        with suppress(FileNotFoundError):
            if "perf_event" in os.readlink(entry):
                return False
    return True


@pytest.mark.host_only
def test_a_stalled_reader_costs_counted_events_and_no_more_memory(lab):
    target = start_work(lab)
    tracer, pipe = trace_into_pipe(lab, "slow", "-p", target.pid, "--format", "json", *EVERY_TICK)
    target.go("tick 30000")
    full = memory_kib(tracer.pid, "RssAnon")
    target.go("tick 30000")
    assert memory_kib(tracer.pid, "RssAnon") - full < 4096
    tracer.signal(signal.SIGINT)
    wait_until(lambda: probes_are_out(tracer), "the probes to go while the reader stalls")
    with pipe:
        result = Result(0, pipe.read(), tracer.wait().stderr)
    summary = result.summary()
    assert summary["losses"]["stalled_reader"] > 0 and "not being read" in result.stderr
    assert len(result.json("slow")) == summary["events"] == 60000 - summary["lost_events"]
    assert lost(result) == summary["lost_events"]


def test_a_second_signal_gives_up_on_a_stalled_reader(lab):
    target = start_work(lab)
    tracer, pipe = trace_into_pipe(lab, "slow", "-p", target.pid, "--format", "json", *EVERY_TICK)
    target.go("tick 1000")
    tracer.signal(signal.SIGINT)
    wait_until(lambda: probes_are_out(tracer), "the probes to go while the reader stalls")
    result = tracer.stop()
    with pipe:
        rows = [row for row in map(json.loads, pipe) if row["type"] == "slow"]
    assert 0 < len(rows) == 1000 - lost(result) < 1000


@pytest.mark.long
def test_sigterm_ends_a_run_whose_stdout_and_stderr_both_stall(lab):
    target = start_work(lab)
    reader, writer = os.pipe()
    tracer = lab.launch("slow", "-p", target.pid, *EVERY_TICK, stdout=writer, stderr=writer)
    os.close(writer)
    with open(reader) as pipe:
        assert pipe.readline().startswith("Target") and pipe.readline().startswith("Tracing")
        target.go("tick 3000")
        for _ in range(20):
            tracer.signal(signal.SIGUSR1)
            target.go("tick 100")
        assert tracer.stop(signal.SIGTERM, status=None).status == 1


@pytest.mark.parametrize("command", ["slow", "calls"])
def test_tracing_ends_when_the_reader_leaves(lab, command):
    target = start_work(lab)
    words = EVERY_TICK if command == "slow" else ["--func", TICK]
    tracer, pipe = trace_into_pipe(lab, command, "-p", target.pid, "--format", "json", *words)
    target.go("tick 1000")
    if command == "slow":
        pipe.readline()
    pipe.close()
    result = tracer.wait()
    assert "not written" in result.stderr
    assert lost(result) in (range(1, 1000) if command == "slow" else [1000])
    target.go("tick 1")


def test_a_stdout_that_is_closed_or_full_from_the_start_is_a_failure(lab):
    target = start_work(lab)
    script = f'exec "{OLDTRACE}" "$@" >&-'
    closed = lab.run("calls", "-S", target.pid, program="sh", prefix=["sh", "-c", script], status=1)
    assert re.fullmatch("oldtrace: cannot write to stdout.*\n", closed.stderr)
    with open("/dev/full", "wb") as full:
        assert "No space" in lab.run("--help", stdout=full, status=1).stderr
        tracer = lab.trace("alloc", "-fs1", "-p", target.pid, stdout=full)
    target.go("allocate 1")
    result = tracer.stop(status=1)
    assert lost(result) == 40 and "No space" in result.stderr


def trace_onto_small_disk(lab, folder, *words):
    """Only this run sees the disk. The descriptor of its root keeps it after the run."""
    script = 'mount -t tmpfs -o size=16k none "$0" && echo old > "$0/out" && exec "$@"'
    prefix = ["unshare", "--mount", "sh", "-c", script, folder]
    tracer = lab.trace(*words, "-o", folder / "out", prefix=prefix)
    root = os.open(f"/proc/{tracer.pid}/root{folder}", os.O_RDONLY)
    return tracer, Path(f"/proc/self/fd/{root}")


def test_on_a_full_disk_written_and_lost_events_add_up(lab, tmp_path):
    target = start_work(lab)
    tracer, disk = trace_onto_small_disk(lab, tmp_path, "slow", "-p", target.pid, "-m0", TICK)
    target.go("tick 1000")
    result = tracer.stop(status=1)
    written = Result(0, (disk / "out").read_bytes(), "")
    assert written.raw.endswith(b"\n") and result.stdout.startswith("Tracing")
    assert 0 < len(written.slow_rows()) == 1000 - lost(result) < 1000
    assert re.search("oldtrace: cannot write .*No space.*make room", result.stderr)


def test_on_a_full_disk_a_report_leaves_the_old_file(lab, tmp_path):
    target = start_work(lab)
    tracer, disk = trace_onto_small_disk(lab, tmp_path, "alloc", "-s1", "-p", target.pid)
    target.go("stacks 300")
    assert lost(tracer.stop(status=1)) == 300
    assert {file.name: file.read_text() for file in disk.iterdir()} == {"out": "old\n"}


def test_a_report_file_is_replaced_only_by_a_whole_report(lab, tmp_path):
    target, path = start_work(lab), tmp_path / "out.folded"
    path.write_text("old\n")
    tracer = lab.trace("alloc", "-s1", "-p", target.pid, "-o", path)
    target.go("allocate 1")
    assert path.read_text() == "old\n"
    tracer.signal(signal.SIGUSR1)
    wait_until(lambda: path.read_text() != "old\n", "the report so far")
    target.go("allocate 1")
    tracer.stop(signal.SIGKILL, status=-signal.SIGKILL)
    assert Result(0, path.read_bytes(), "").folded_total() == 40
    assert list(tmp_path.iterdir()) == [path]


def test_events_stream_into_a_file_and_format_beats_its_ending(lab, tmp_path):
    target, path = start_work(lab), tmp_path / "out.html"
    tracer = lab.trace("slow", "-p", target.pid, "-m0", TICK, "-o", path, "--format", "json")
    target.go("tick 3")
    wait_until(lambda: path.read_text().count('"type":"slow"') == 3, "the events")
    assert not tracer.stop().raw


def test_a_command_does_not_write_into_a_machine_format(lab):
    program = TICK.rpartition(":")[0]
    result = lab.run("alloc", "-s1", "--format", "pprof", "--", program)
    assert b"alloc_space" in gzip.decompress(result.raw)
    assert "\nready\n" in result.stderr and "exited with status 0" in result.stderr


@pytest.mark.once
@pytest.mark.parametrize("planted", ["file", "folder"])
def test_a_link_that_is_planted_during_the_run_is_not_followed(lab, tmp_path, planted):
    for folder in "shared", "private":
        (tmp_path / folder).mkdir()
    (tmp_path / "private/out").write_text("precious")
    target = start_work(lab)
    tracer = lab.trace("alloc", "-s1", "-o", tmp_path / "shared/out", target.pid)
    if planted == "folder":
        (tmp_path / "shared").rename(tmp_path / "moved")
        (tmp_path / "shared").symlink_to("private")
    else:
        (tmp_path / "shared/out").unlink(missing_ok=True)
        (tmp_path / "shared/out").symlink_to(tmp_path / "private/out")
    target.go("allocate 1")
    tracer.stop()
    assert (tmp_path / "private/out").read_text() == "precious"
    assert (
        "small_site"
        in (tmp_path / ("moved/out" if planted == "folder" else "shared/out")).read_text()
    )
