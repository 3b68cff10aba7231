"""The flame graph and the timeline, used in a browser. Screenshots go to build/screenshots."""

import os
import re
import time
from xml.etree import ElementTree

import pytest

from browser import Browser
from cli_work import MARKUP, function, start_collector, start_work, traced
from harness import OLDTRACE, fixture, wait_until

pytestmark = [pytest.mark.once, pytest.mark.host_only]

ROW = 18


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    instance = Browser(tmp_path_factory.mktemp("chromium"))
    yield instance
    instance.close()


@pytest.fixture
def show(lab, browser, tmp_path):
    def trace_and_open(*words, phone=False):
        browser.emulate(phone)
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
    assert tip(browser, 0.1, y) == (
        f"{MARKUP}\nallocations: 8 (20.00%), self 8\nbytes: 8 KiB (48.58%), self 8 KiB"
    )

    browser.click("value1")
    assert browser.text("status") == "Total: 16.5 KiB"
    assert tip(browser, 0.7, y).startswith("large_site\n")
    browser.search("[truncated]")
    assert browser.text("status") == "Matched: 0 B (0.00% of the view)", "a search is literal"
    browser.click("regex")
    browser.search("(SMALL|large)_site")
    assert browser.text("status") == "Matched: 8.47 KiB (51.42% of the view)"
    tip(browser, 0.3, y)
    browser.screenshot("flames")
    browser.search("main|site|script")
    assert browser.text("status").endswith("(100.00% of the view)"), "nested matches count once"
    browser.search("(")
    assert "Invalid regular expression" in browser.text("status")

    browser.search("_site")
    browser.click("graph", 0.7, y)
    assert browser.text("status") == "Matched: 8 KiB (100.00% of the view)"
    browser.click("graph", 0.5, y - ROW)
    browser.press("/", "Escape")
    assert tip(browser, 0.1, y).startswith("large_site\n"), "Esc goes back one step"
    browser.press("Escape")
    assert browser.text("status") == "Matched: 8.47 KiB (51.42% of the view)"


def table(browser):
    return [row.split("\t") for row in browser.text("functions").splitlines() if "\t" in row]


def test_the_table_finds_a_function_that_is_spread_over_many_boxes(lab, browser, show, tmp_path):
    show(start_work(lab), "stacks 300, allocate 1", "alloc", "-s1")
    top = table(browser)[0]
    assert sum(int(row[0].split()[0]) for row in table(browser)) == 340
    assert top == ["330 (97.06%)", "330 (97.06%)", "small_site"]
    browser.click("functions")
    y = row_of(browser, top[2])
    assert y == ROW * 1.5 and f"allocations: {top[1]}" in tip(browser, 0.5, y)
    browser.click("inverted")
    browser.click("total")
    assert table(browser)[0][1] == "340 (100.00%)"
    browser.screenshot("flames-inverted")

    drawn = "rows.map((boxes) => boxes.map((box) => nameOf(box.node)))"
    before = browser.evaluate(drawn), table(browser)
    browser.open(tmp_path / "page.html", browser.evaluate("location.hash"))
    assert (browser.evaluate(drawn), table(browser)) == before
    browser.press("Escape")
    browser.click("inverted")
    assert {"small_site", "large_site"} <= {*browser.evaluate(drawn)[1]}


def test_the_keyboard_alone_zooms(lab, browser, show):
    show(start_work(lab), "allocate 1", "alloc", "-s1")
    browser.evaluate("graph.focus()")
    browser.press(*["ArrowDown"] * 20)
    assert browser.text("detail").startswith("small_site; allocations: 30")
    browser.press("ArrowLeft", "Enter")
    assert browser.text("status") == "In view: 2"

    show(start_collector(lab), "200, 300", "gc")
    browser.evaluate("graph.focus()")
    browser.press("+", "+", "ArrowLeft")
    assert browser.evaluate("[from, to].map((end) => Math.round(16 * end / whole[1]))") == [5, 9]


def test_both_pages_work_on_a_dark_phone(lab, browser, show):
    def check_and_record(name):
        assert browser.evaluate("document.documentElement.scrollWidth") <= 400
        assert (
            browser.evaluate("getComputedStyle(document.body).backgroundColor")
            != "rgb(255, 255, 255)"
        )
        browser.screenshot(name)

    show(start_work(lab), "allocate 1", "alloc", "-s1", phone=True)
    browser.touch("graph", (0.9, browser.evaluate("graph.clientHeight") - ROW / 2))
    wait_until(lambda: browser.text("status") == "In view: 30", "the tap to zoom")
    assert browser.text("detail").startswith("small_site; allocations: 30")
    check_and_record("flames-phone")

    show(start_collector(lab), "200, 300", "gc", phone=True)
    browser.touch("graph", (0.3, 100), (0.5, 100), (0.7, 100))
    wait_until(lambda: "range=" in browser.evaluate("location.hash"), "the drag to zoom")
    check_and_record("timeline-phone")


@pytest.mark.parametrize(
    "options, quality",
    [
        ("-s1", "exact"),
        ("-s2 -i site", "estimated, filtered"),
        ("-s1 -d1m --stack-size 256", "counted, incomplete, stopped early"),
    ],
)
def test_a_page_says_where_it_comes_from(lab, browser, show, options, quality):
    show(start_work(lab), "allocate 1", "alloc", *options.split())
    facts = dict(row.split("\t") for row in browser.text("facts").splitlines())
    assert (
        facts["Program"] == f"work: {fixture('cli/work')}" and os.uname().nodename in facts["Host"]
    )
    assert facts["Command"].startswith(f"{OLDTRACE} alloc -p") and options in facts["Command"]
    assert facts["Numbers"] == quality and time.strftime("from %Y-", time.gmtime()) in facts["Time"]


def test_the_svg_is_a_picture_with_no_script(lab, browser, tmp_path):
    traced(lab, start_work(lab), "allocate 1", "alloc", "-s1", "-o", tmp_path / "flames.SVG")
    picture = ElementTree.parse(tmp_path / "flames.SVG").getroot()
    assert {element.tag.split("}")[1] for element in picture.iter()} == {
        *"svg g title rect text".split()
    }
    widths = {box[0].text: float(box[1].get("width")) for box in picture if len(box)}
    assert widths["small_site (30 alloc_objects, 75.00%)"] == 0.75 * 1180 - 1
    assert f"{MARKUP} (8 alloc_objects, 20.00%)" in widths
    browser.emulate(phone=False)
    browser.open(tmp_path / "flames.SVG")
    browser.screenshot("flames-svg")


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
    assert browser.evaluate("rows.flat().length") < 20000 < browser.evaluate("stacks.length") / 4
    browser.search("right")
    browser.screenshot("flames-100000")
    assert browser.text("status") == f"Matched: {total - 1:,} (100.00% of the view)"
