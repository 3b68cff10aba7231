"""Connects the harness to pytest: the lab fixture, the markers and the closing account."""

import os
import signal
from typing import Any, Generator, Iterator

import pytest

from harness import Lab, selection

LEFT_OUT = pytest.StashKey[dict[str, list[str]]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--suite", choices=("short", "long", "all"), default="short")
    parser.addoption(
        "--paths",
        choices=("auto", "native", "old", "both"),
        default="auto",
        help="run oldtrace natively, with --as-kernel 4.5, or both",
    )


def pytest_configure() -> None:
    # Under nohup the tests' children would inherit SIGHUP as ignored. A handler is not inherited.
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda number, frame: None)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "lab" in metafunc.fixturenames:
        kernels = selection.kernels_to_mimic(metafunc.definition, metafunc.config.option.paths)
        names = [f"as-{kernel}" if kernel else "native" for kernel in kernels]
        metafunc.parametrize("lab", kernels, ids=names, indirect=True)


@pytest.fixture
def lab(request: Any) -> Iterator[Lab]:
    assert os.geteuid() == 0, "the live tests attach probes, so they need root"
    instance = Lab(request.param)
    yield instance
    instance.close()


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    left_out: dict[str, list[str]] = {}
    config.stash[LEFT_OUT] = left_out
    reasons = {item: selection.reason_to_leave_out(item, config.option.suite) for item in items}
    for item, reason in reasons.items():
        if reason:
            left_out.setdefault(reason, []).append(item.nodeid)
    if selection.NO_CONDA in left_out and os.environ.get("CI"):
        raise pytest.UsageError(f"CI must run every test, but some {selection.NO_CONDA}")
    config.hook.pytest_deselected(items=[item for item in items if reasons[item]])
    items[:] = [item for item in items if not reasons[item]]


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    report = (yield).get_result()
    if report.skipped:
        report.outcome = "failed"
        report.longrepr = f"a test may not skip; use a marker: {report.longrepr}"
    if report.failed and (instance := getattr(item, "funcargs", {}).get("lab")):
        report.sections += [("process", str(child)) for child in instance.children[-6:]]


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    for reason, names in config.stash.get(LEFT_OUT, {}).items():
        if reason == selection.NO_CONDA:
            terminalreporter.write_sep("!", f"NOT RUN: {len(names)} tests {reason}", red=True)
            terminalreporter.write_line("\n".join(names))
        else:
            terminalreporter.write_line(f"left out: {len(names)} tests that {reason}")
