"""gc on Python, Ruby and Node."""

import json
import re
from collections import Counter

import pytest

import releases
from harness import IN_GUEST, PYTHON, download, fixture, tool

SEVEN = "gen 2 GC collected 7 objects"


def descriptions(result):
    return [row.description for row in result.gc_rows()]


def watch(lab, target, line, *options):
    tracer = lab.trace("gc", *options, target.pid)
    answer = target.go(line)
    result = tracer.stop()
    target.finish()
    return answer, result


@pytest.mark.parametrize("python", ["3.11", "3.9", "embedded"])
def test_python_gives_a_row_for_each_collection(lab, python):
    program = {
        "3.11": lambda: PYTHON,
        "3.9": lambda: download("python-3.9/usr/bin/python3.9"),
        "embedded": lambda: fixture("script/embed-linked"),
    }[python]()
    target = lab.start(program, "-S", fixture("script/work.py"))
    _, result = watch(lab, target, "collect")
    assert f"in python process {target.pid}" in result.stdout
    assert descriptions(result) == [SEVEN] * 25
    rows = result.gc_rows()
    assert all(row.duration > 0 for row in rows)
    assert [row.start for row in rows] == sorted(row.start for row in rows)


def test_python_names_the_generation(lab):
    target = lab.start(PYTHON, "-S", fixture("script/work.py"))
    _, result = watch(lab, target, "generations", "-l", "python")
    assert descriptions(result) == [f"gen {n} GC collected 0 objects" for n in range(3)]


def test_ruby_shows_both_stages_and_counts_one_pause(lab):
    target = lab.start(tool("ruby"), "--disable-gems", fixture("script/work.rb"))
    collections, result = watch(lab, target, "collect", "--format", "json")
    assert collections == "25"
    rows = result.json("gc")
    assert [row["description"] for row in rows] == ["GC mark stage", "GC sweep stage"] * 25
    for row, following in zip(rows, rows[1:]):
        assert row["start_ns"] + row["duration_ns"] <= following["start_ns"]
    pauses = result.summary()["pauses"]
    assert pauses["count"] == 25
    assert pauses["total_ns"] >= sum(row["duration_ns"] for row in rows)


def test_ruby_marks_as_often_as_it_says(lab):
    target = lab.start(tool("ruby"), "--disable-gems", fixture("script/work.rb"))
    collections, result = watch(lab, target, "churn")
    stages = Counter(descriptions(result))
    assert stages["GC mark stage"] == int(collections)
    assert stages["GC sweep stage"] > int(collections), "lazy sweeping takes many steps"


def test_node_without_probes_agrees_with_v8(lab):
    target = lab.start(tool("node"), "--expose-gc", fixture("script/work.js"))
    _, result = watch(lab, target, "go")
    assert f"in node process {target.pid}" in result.stdout
    assert descriptions(result) == ["GC mark-sweep-compact"] * 25 + ["GC scavenge"] * 10


@pytest.mark.parametrize("v8", [9, 10])
def test_node_with_probes_names_each_kind(lab, v8):
    _, result = watch(lab, lab.start(fixture(f"usdt/node-{v8}")), "go")
    kinds = ["scavenge", "mark-sweep-compact", "incremental mark", "weak callbacks"]
    assert descriptions(result) == [f"GC {kind}" for kind in kinds]


@pytest.mark.once
@pytest.mark.parametrize(
    "command, remedy",
    [(("python3", "-S", "work.py"), r"gc\.disable"), (("ruby", "work.rb"), r"GC\.disable")],
)
def test_no_collections_are_explained(lab, command, remedy):
    target = lab.start(tool(command[0]), *command[1:-1], fixture(f"script/{command[-1]}"))
    result = lab.run("gc", "-d", "0.05", target.pid)
    assert not result.gc_rows()
    assert re.search(remedy, result.stderr)


@pytest.mark.parametrize("release", releases.releases("python"))
def test_python_agrees_with_its_own_statistics(lab, release):
    answer, result = watch(lab, releases.start(lab, release, "calls"), "collect")
    seen = {"collections": [0, 0, 0], "collected": [0, 0, 0], "uncollectable": [0, 0, 0]}
    for text in descriptions(result):
        generation, objects = map(
            int, re.fullmatch(r"gen (\d) GC collected (\d+) objects", text).groups()
        )
        seen["collections"][generation] += 1
        seen["collected"][generation] += objects
    assert seen == json.loads(answer) and sum(seen["collections"]) > 5


@pytest.mark.parametrize("release", releases.releases("ruby", since=(3, 1)))
def test_ruby_agrees_with_its_own_count_and_time(lab, release):
    target = releases.start(lab, release, "calls")
    answer, result = watch(lab, target, "collect", "--format", "json")
    own, rows = json.loads(answer), result.json("gc")
    assert sum(row["description"].startswith("GC mark stage") for row in rows) == own["count"]
    if not IN_GUEST:
        # Ruby's figure is CPU time, so it leaves out what a busy machine adds to a pause.
        assert 0.5 * own["time_ns"] <= result.summary()["pauses"]["total_ns"] <= own["elapsed_ns"]


@pytest.mark.parametrize("release", releases.releases("php"))
def test_php_agrees_with_its_own_status(lab, release):
    answer, result = watch(lab, releases.start(lab, release, "calls"), "collect")
    found = [
        int(re.fullmatch(r"GC collected (\d+) objects", text)[1]) for text in descriptions(result)
    ]
    assert {"runs": len(found), "collected": sum(found)} == json.loads(answer)
    assert sum(found) > 40_000
