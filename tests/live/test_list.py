"""oldtrace list, whose lines the other subcommands must take as they are."""

import pytest

from harness import PYTHON, fixture

pytestmark = pytest.mark.once


def listed(lab, target, *arguments):
    return lab.run("list", target.pid, *arguments).stdout.splitlines()


def test_listed_functions_can_be_traced(lab):
    program = fixture("stacks/mangled")
    target = lab.start(program)
    lines = listed(lab, target, "db::*") + listed(lab, target, "getppid")
    assert lines == [
        f"{program}:db::Table<int>::operator[]",
        f"{program}:db::Table<int>::scan",
        "c:getppid",
    ]
    options = [word for line in lines for word in ("--func", line)]
    assert lab.observe(target, "calls", *options, target.pid).calls() == dict.fromkeys(lines, 1)


def test_a_glob_can_name_the_library(lab):
    target = lab.start(fixture("stacks/frames-O2"))
    everything = listed(lab, target)
    assert len(everything) == len(set(everything)) > 2000
    assert not any(line.endswith(".cold") for line in everything)
    assert listed(lab, target, "c:*") == [line for line in everything if line.startswith("c:")]
    assert listed(lab, target, "libc.so.6:getp?id") == ["c:getpgid", "c:getppid"]
    assert listed(lab, target, "*frames*:spo?") == [f"{fixture('stacks/frames-O2')}:spot"]


def test_usdt_probes_are_listed(lab):
    target = lab.start(PYTHON, fixture("stacks/contexts.py"))
    assert listed(lab, target, "gc__*") == ["python:gc__done", "python:gc__start"]
    assert "python:gc__start" in listed(lab, target, "--only", "usdt")
    assert "python:gc__start" not in listed(lab, target, "--only", "function")
    (record,) = lab.run("list", "--format", "json", target.pid, "python:gc__start").json()
    assert record["type"] == "usdt" and record["name"] == "python:gc__start"
    assert record["file"].startswith(PYTHON) and record["addresses"]


@pytest.mark.host_only
def test_json_gives_the_addresses_that_nm_does(lab):
    program = fixture("stacks/frames-O3")
    target = lab.start(program)
    records = lab.run("list", "--format", "json", target.pid, f"{program}:*").json("function")
    rows = [line.split() for line in lab.output("nm", "--defined-only", program).splitlines()]
    assert {record["name"]: record["addresses"] for record in records} == {
        f"{program}:{name}": [hex(int(address, 16))]
        for address, kind, name in rows
        if kind in "tT" and not name.endswith(".cold")
    }


def test_mistakes_are_explained(lab):
    target = lab.start(fixture("stacks/frames-O2"))
    assert "try '*spo*'" in lab.run("list", target.pid, "spo", status=1).stderr
    assert "--debug-dir" in lab.run("list", target.pid, "no_such*", status=1).stderr
    assert "in quotes" in lab.run("list", target.pid, "a", "b", status=2).stderr
    assert "PID" in lab.run("list", status=2).stderr
    target.finish()
    assert "no process" in lab.run("list", target.pid, status=1).stderr
