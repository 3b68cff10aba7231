"""alloc, with and without --live, on Python, Ruby, PHP and Node."""

import math
import re
import statistics

import pytest

from harness import IN_GUEST, fixture, tool
from releases import MAGLEV, language_of, releases, start, watch
from samples import under

FOLDED_BYTES = "alloc", "--bytes", "-f", "--max-overhead", "100"


@pytest.mark.parametrize("release", releases("python", "ruby", "php"))
def test_a_growing_cache_is_found_and_freed_buffers_are_not(lab, release):
    rounds = "20" if language_of(release) == "ruby" else "300"
    kept, result = watch(lab, start(lab, release, "memory"), rounds, *FOLDED_BYTES, "--live")
    assert under(result, "remember") == pytest.approx(int(kept), rel=0.15)
    assert under(result, "render") < 0.02 * int(kept)


@pytest.mark.parametrize("release", releases("python", "php"))
def test_the_default_counts_what_is_taken_from_below_and_says_so(lab, release):
    # Python 3.8 takes some arenas twice. With this variable, it reports each one that it takes.
    env = {"PYTHONMALLOCSTATS": "1"} if release == "python-3.8" else {}
    target = start(lab, release, "memory", env=env)
    kept, result = watch(lab, target, "300", *FOLDED_BYTES)
    if env:
        kept = target.stderr.text.count("# arenas allocated total") << 18
    assert re.search("^Tracing .* takes from malloc and the kernel", result.stderr, re.MULTILINE)
    assert under(result, "remember") == pytest.approx(int(kept), rel=0.15)
    buffers = 300 * 200_000 if language_of(release) == "python" else 3 * 3_000_000
    assert under(result, "render") == pytest.approx(buffers, rel=0.15)


@pytest.mark.parametrize("release", releases("php"))
def test_php_can_show_every_request(lab, release):
    _, result = watch(lab, start(lab, release, "memory"), "1", "alloc", "-s", "1", "-f")
    assert under(result, "str_repeat") == 1001


@pytest.mark.once
def test_python_shows_every_object_only_without_its_pools(lab):
    target = start(lab, "python", "memory")
    assert "-l c" in lab.run("alloc", "-s", "1", target.pid, status=1).stderr
    target = start(lab, "python", "memory", env={"PYTHONMALLOC": "malloc"})
    _, result = watch(lab, target, "1", "alloc", "-s", "1", "-f", "--stack-size", "2048")
    assert under(result, "remember") >= 2900


@pytest.mark.parametrize("release", releases("ruby"))
def test_ruby_counts_real_slots(lab, release):
    sizes, result = watch(lab, start(lab, release, "memory"), "sizes", *FOLDED_BYTES, "-s", "1")
    string, wide = map(int, sizes.split())
    medium = [
        value
        for stack, value in result.folded().items()
        if stack[0] == "String" and "Object.medium" in str(stack)
    ]
    # Each call also copies the literal.
    assert (sum(medium), result.folded_total("Wide")) == (100 * (40 + string), 100 * wide)


@pytest.mark.parametrize("release", releases("ruby"))
def test_ruby_counts_what_its_objects_malloc(lab, release):
    kept, result = watch(lab, start(lab, release, "memory"), "20", *FOLDED_BYTES)
    assert under(result, "remember") == pytest.approx(int(kept), rel=0.15)


@pytest.mark.parametrize("release", releases("node"))
def test_node_agrees_with_its_collector(lab, release):
    assert_node_agrees(lab, start(lab, release, "memory"))


@pytest.mark.host_only
@pytest.mark.parametrize("release", MAGLEV)
def test_allocations_that_maglev_inlined_keep_their_function(lab, release):
    assert_node_agrees(lab, start(lab, release, "memory", options=["--no-turbofan"]))


def assert_node_agrees(lab, target):
    rounds = "600" if IN_GUEST else "3000"
    allocated, result = watch(lab, target, rounds, *FOLDED_BYTES)
    assert result.folded_total() == pytest.approx(int(allocated), rel=0.2)
    heavy, light = under(result, "heavy"), under(result, "light")
    assert heavy + light > 0.8 * result.folded_total()
    assert heavy / (heavy + light) == pytest.approx(0.75, abs=0.1)


@pytest.mark.once
def test_a_heap_that_moves_is_refused(lab):
    java = lab.start(tool("java"), "-cp", fixture("java"), "fixture.Workload")
    for target in java, start(lab, "node", "memory"):
        error = lab.run("alloc", "--live", target.pid, status=1).stderr
        assert "moves its objects" in error and f"oldtrace gc {target.pid}" in error


@pytest.mark.long
@pytest.mark.once
@pytest.mark.host_only
@pytest.mark.parametrize("release, rounds", [("node", 3000), ("ruby", 20)])
def test_the_intervals_hold_the_truth(lab, release, rounds):
    ratios, held = [], []
    for _ in range(20):
        options = "alloc", "--format=json", "--max-overhead=100"
        truth, result = watch(lab, start(lab, release, "memory"), str(rounds), *options)
        rows = [row for row in result.json("alloc") if "render" not in str(row["stack"])]
        found = sum(row["bytes"] for row in rows)
        ratios.append(found / int(truth))
        held.append(abs(found - int(truth)) <= math.hypot(*(row["bytes_error"] for row in rows)))
    assert sum(held) >= 17 and statistics.mean(ratios) == pytest.approx(1, abs=0.05), ratios
