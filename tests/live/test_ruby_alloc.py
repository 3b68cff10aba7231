"""alloc on Ruby: by class, and by the line that made the object."""

import signal
from collections import Counter

import pytest

from harness import fixture, tool

SCRIPT = "script/work.rb"


def profile(lab, line, *options):
    target = lab.start(tool("ruby"), "--disable-gems", fixture(SCRIPT))
    tracer = lab.trace("alloc", "-p", target.pid, "-f", *options)
    answer = target.go(line)
    result = tracer.stop()
    target.finish()
    return answer, result


def test_each_way_of_making_an_object_counts_once(lab):
    answer, result = profile(lab, "allocate", "-s", "1", "--lines")
    stacks, made, expected = result.folded(), {}, {}
    for maker, line in (word.split("=") for word in answer.split()):
        place = f"{fixture(SCRIPT)}:{line}"
        made[maker] = Counter()
        for (root, *frames), count in stacks.items():
            if not root.startswith("[") and any(x.endswith(f"({place})") for x in frames):
                made[maker][root] += count
        expected[maker] = {maker.partition("_")[0].title(): 100}
    assert len(made) == 13 and made == expected


def test_bytes_are_heap_slots(lab):
    _, result = profile(lab, "allocate", "-s", "1", "--bytes")
    assert result.folded_total("Point") == 100 * 40


def test_the_estimate_is_close_and_loses_nothing(lab):
    _, result = profile(lab, "flood")
    assert result.folded_total("Point") == pytest.approx(200_000, rel=0.1)
    assert "lost" not in result.stderr


def test_objects_that_get_no_stack_keep_their_class(lab):
    target = lab.start(tool("ruby"), "--disable-gems", fixture("script/work.rb"))
    tracer = lab.trace("alloc", "-f", "-s", "1", "--max-overhead", "100", target.pid)
    tracer.signal(signal.SIGSTOP)
    target.go("flood")
    tracer.signal(signal.SIGCONT)
    result = tracer.stop()
    assert result.folded_total("Point") == 200_000 and "Point;[unattributed]" in result.stdout
