"""slow --args, and pairs of USDT probes."""

import pytest

import java
from harness import fixture

TEXT = 'SELECT "größe"\n\t\x1b[2J?'


@pytest.fixture
def target(lab):
    return lab.start(fixture("code/arguments"))


def slow(lab, target, *options):
    return lab.observe(target, "slow", "-p", target.pid, *options)


def test_arguments_are_as_they_were_when_the_call_began(lab, target):
    result = slow(lab, target, "--args", "int,str,uint", "--format=json", "arguments:query")
    first, long, longer, null = (row["arguments"] for row in result.json("slow"))
    assert first == [-7, TEXT, 2**64 - 1] and long[1] == "x" * 1000 and null[1] is None
    assert 1000 <= len(longer[1]) and {*longer[1]} == {"y"}


@pytest.mark.once
def test_text_is_quoted_and_cannot_drive_the_terminal(lab, target):
    lines = slow(lab, target, "--args", "-, STR ,hex", "arguments:query").lines[1:]
    assert lines[0].endswith(r' "SELECT \"größe\"\n\t\x1b[2J\xff" 0xffffffffffffffff')
    assert lines[2].endswith('yyy"... 0x2') and lines[3].endswith(" NULL 0x2")


def test_a_go_string_has_its_length(lab):
    target = lab.start(fixture("code/goarguments-debian-stripped"))
    tracer = lab.trace(
        "slow", "-p", target.pid, "--args=str,int,str", f"{target.command[0]}:main.lookUp"
    )
    target.go("orders and more")
    assert tracer.stop().lines[1].endswith('main.lookUp "orders" -3 ""')


def test_a_pair_of_probes_is_timed_with_the_arguments_of_the_first(lab, target):
    rows = slow(lab, target, "--usdt", "shop:begin,end", "--args=str,int", "--format=json").json(
        "slow"
    )
    assert len(rows) == 4 and rows[0]["arguments"] == [TEXT, -7]
    assert all(row["duration_ns"] >= 20e6 for row in rows)


def test_calls_times_a_pair_and_gives_a_lone_probe_no_time(lab, target):
    words = "calls", "-L", "--usdt", "shop:begin,end", "--usdt", "shop:end", target.pid
    text = lab.trace(*words)
    rows = {row["name"]: row for row in lab.observe(target, *words, "--format=json").json("call")}
    assert rows["shop:begin,end"]["calls"] == 4 and rows["shop:begin,end"]["time_ns"] >= 80e6
    assert (rows["shop:end"]["calls"], rows["shop:end"]["time_ns"]) == (4, None)
    assert ["shop:end", "4", "-"] in [line.split() for line in text.stop().lines]


@pytest.mark.once
def test_a_name_of_the_wrong_kind_gets_the_right_command(lab, target):
    def error(target, *words, status=1):
        return lab.run(*words, "-p", target.pid, status=status).stderr

    assert "--usdt shop:begin,END" in error(target, "slow", "shop:begin")
    assert "PROVIDER:BEGIN,END" in error(target, "slow", "--usdt", "shop:begin", status=2)
    assert "hex, int, uint, str" in error(target, "slow", "--args", "string", "c:read", status=2)
    jvm = java.start(lab)
    assert f"oldtrace profile --wall {jvm.pid}" in error(jvm, "slow", "java:fixture.Workload.nap")
    assert f"oldtrace profile {jvm.pid}" in error(jvm, "slow", "--method", "*.nap")
    assert "-XX:+DTraceMonitorProbes" in error(jvm, "calls", "--usdt", "hotspot:monitor__wait")
