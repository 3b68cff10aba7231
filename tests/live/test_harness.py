"""The harness itself: a mistake here would let every other test pass for nothing."""

import pytest

from harness import Result, fixture

pytestmark = pytest.mark.once


def printed(text):
    return Result(0, text.encode(), "")


def test_fixture_protocol(lab):
    target = lab.start(fixture("harness/steps"))
    assert [target.go(), target.go()] == ["25", "25"]
    target.finish()


def test_a_run_that_never_traces_fails_with_its_message(lab):
    with pytest.raises(AssertionError, match="no such pid"):
        lab.trace("-c", "echo no such pid >&2", program="/bin/sh")


def test_a_wrong_exit_status_fails(lab):
    with pytest.raises(AssertionError, match="exit status 3, not 0"):
        lab.run("-c", "exit 3", program="/bin/sh")


def test_a_stray_line_fails_every_parser():
    result = printed("COMM           PID    LAT(ms)             RVAL FUNC\nstray\n")
    for parse in (Result.gc_rows, Result.calls, Result.slow_rows, Result.folded):
        with pytest.raises(AssertionError, match="unexpected output"):
            parse(result)


def test_folded_total_matches_whole_adjacent_frames():
    result = printed("p;main;a;malloc 3\np;main;ab;malloc 5\np;main;a;b;malloc 7\n")
    assert result.folded_total("a", "malloc") == 3
    assert result.folded_total("a") == 10
    assert result.folded_total() == 15
