"""The flame graph and the timeline, used in a browser. Screenshots go to build/screenshots."""

import re

import pytest

from browser import Browser
from cli_work import MARKUP, function, start_collector, start_work, traced

pytestmark = [pytest.mark.once, pytest.mark.host_only]

ROW = 18


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    instance = Browser(tmp_path_factory.mktemp("chromium"))
    yield instance
    instance.close()


@pytest.fixture
def show(lab, browser, tmp_path):
    def trace_and_open(*words):
        traced(lab, *words, "-o", tmp_path / "page.html")
        browser.open(tmp_path / "page.html")

    yield trace_and_open
    browser.assert_clean()


def tip(browser, x, y):
    browser.mouse("graph", x, y)
    return browser.text("tip")


def row_of(browser, name):
    """The height of the row whose middle is this frame."""
    heights = range(ROW // 2, browser.evaluate("graph.clientHeight"), ROW)
    return next(y for y in heights if tip(browser, 0.5, y).startswith(f"{name}\n"))


def test_the_flame_graph_switches_searches_and_zooms(lab, browser, show):
    target = start_work(lab)
    target.go("rename")
    show(target, "allocate 1", "alloc", "-s1")
    assert browser.text("status") == "Total: 40"
    y = row_of(browser, "small_site")
    assert "<b>" in tip(browser, 0.5, ROW * 1.5)
    assert tip(browser, 0.1, y) == f"{MARKUP}\nallocations: 8 (20.00%)\nbytes: 8 KiB (48.58%)"

    browser.click("value1")
    assert browser.text("status") == "Total: 16.5 KiB"
    assert tip(browser, 0.7, y).startswith("large_site\n")
    browser.search("(SMALL|large)_site")
    assert browser.text("status") == "Matched: 8.47 KiB (51.42%)"
    tip(browser, 0.3, y)
    browser.screenshot("flames")
    browser.search("main|malloc")
    assert browser.text("status").endswith("(100.00%)"), "nested matches count once"
    browser.search("(")
    assert browser.text("status") == "Matched: 0 B (0.00%)"

    browser.click("graph", 0.1, y)
    assert tip(browser, 0.7, y).startswith(MARKUP)
    browser.press("Escape")
    assert tip(browser, 0.7, y).startswith("large_site\n")


def test_slow_calls_are_drawn_by_time_or_count(lab, browser, show):
    show(start_work(lab), "errand 30", "slow", function("nap"))
    assert re.fullmatch(r"Total: [\d.]+ m?s", browser.text("status"))
    assert row_of(browser, "nap") == row_of(browser, "errand") + ROW
    browser.click("value0")
    assert browser.text("status") == "Total: 2"


def test_empty_pages_say_why(lab, browser, show):
    show(start_work(lab), "tick 1", "alloc", "-s1")
    assert browser.text("status") == "Nothing was recorded." and "No events" in browser.text(
        "notes"
    )
    show(start_collector(lab), "0", "gc", "-F", "nothing")
    assert browser.text("status") == "0 rows in view"


def test_the_timeline_shows_filters_and_zooms(lab, browser, show):
    show(start_collector(lab), "200, 300", "gc")
    assert "502 GC pauses" in browser.text("notes") and browser.text("status") == "502 rows in view"
    assert sum(int(row.split("\t")[1]) for row in browser.text("histogram").splitlines()) == 502
    assert browser.text("longest").count("gen 2 GC") == 2
    x = browser.evaluate("xOf(pauses.at(-1).start + 25e6)")
    assert tip(browser, x, 200).startswith("gen 2 GC")
    browser.screenshot("timeline")

    browser.search("gen 2")
    assert browser.text("status") == "2 rows in view"
    browser.mouse("graph", x - 3, 100, "mousePressed")
    browser.mouse("graph", 0.999, 100, "mouseReleased")
    assert browser.text("status") == "1 row in view"
    browser.click("reset")
    assert browser.text("status") == "2 rows in view"


@pytest.mark.long
def test_the_drawing_of_100000_stacks_is_bounded_by_the_screen(lab, browser, show):
    show(start_work(lab), "stacks 120000", "alloc", "-s1", "--stack-size", 2048)
    total = int(re.sub(r"\D", "", browser.text("status")))
    lost = sum(map(int, re.findall(r"(\d+) events? w\w+ lost", browser.text("notes"))))
    assert 100000 <= total == 120000 - lost
    assert browser.evaluate("rows.flat().length") < 20000 < browser.evaluate("tree.count") / 10
    browser.search("right")
    browser.screenshot("flames-100000")
    assert browser.text("status") == f"Matched: {total - 1:,} (100.00%)"
