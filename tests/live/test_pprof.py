"""Profiles as Go's own pprof reads them."""

import re

import pytest

from cli_work import SITES, function, start_work, traced
from harness import tool, wait_until

pytestmark = [pytest.mark.once, pytest.mark.host_only]


def pprof(lab, *words):
    child = lab.spawn(tool("go"), "tool", "pprof", *words)
    assert child.wait_exit() == 0, str(child)
    assert not re.search("(?i)symboliz|fail|error", child.stderr.text)
    return child.stdout.text


def cumulative(lab, *words):
    text = pprof(lab, "-top", "-nodefraction=0", *words)
    rows = re.findall(r"^ *\S+ +\S+% +\S+% +(\d+)\w* +\S+% +(.*)$", text, re.M)
    return {name: int(value) for value, name in rows}


def test_profiles_hold_both_values_and_merge(lab, tmp_path):
    one, other, merged = (tmp_path / f"{name}.pb.gz" for name in ("one", "other", "merged"))
    traced(lab, start_work(lab), "allocate 1", "alloc", "-s1", "-o", one)
    traced(lab, start_work(lab), "allocate 2", "alloc", "-s1", "--bytes", "-o", other)
    assert "alloc_objects/count[dflt] alloc_space/bytes\n" in pprof(lab, "-raw", one)
    pprof(lab, "-proto", "-output", merged, one, other)

    objects = cumulative(lab, "-sample_index=alloc_objects", one)
    sizes = cumulative(lab, "-sample_index=alloc_space", "-unit=B", merged)
    for site, (count, size) in SITES.items():
        assert (objects[site], sizes[site]) == (count, 3 * size)
    assert objects["main"] == 40
    # Two processes had their code at different addresses, and still each stack is there once.
    traces = pprof(lab, "-traces", merged)
    assert len(re.findall(r"comm: +work\n.*\n +allocate\n +main\n", traces)) == 3
    assert "malloc" not in objects, "-top is to blame the allocator's callers"


def test_a_profile_of_slow_calls_holds_their_time(lab, tmp_path):
    path = tmp_path / "slow.pb.gz"
    traced(lab, start_work(lab), "errand 20", "slow", function("nap"), "-o", path)
    assert cumulative(lab, "-sample_index=calls", path)["errand"] == 2
    assert 40 * 10**6 <= cumulative(lab, "-unit=ns", path)["nap"] < 40 * 10**9


def test_intervals_keep_the_file_up_to_date_and_lose_nothing(lab, tmp_path):
    target, path = start_work(lab), tmp_path / "profile.pb.gz"
    tracer = lab.trace("alloc", "-s1", "-p", target.pid, "--interval", 0.1, "-o", path)
    target.go("allocate 1")
    wait_until(lambda: path.exists() and cumulative(lab, path).get("main") == 40, "an interval")
    target.go("allocate 1")
    tracer.stop()
    assert cumulative(lab, path)["main"] == 80
