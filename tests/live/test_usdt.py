"""USDT: operand forms, strings, sites, offsets and semaphores."""

import shutil

import pytest

from harness import PYTHON, fixture, wait_until

BUILDS = ["pie", "fixed", "prelinked"]
# In the order of tests/fixtures/usdt/forms.c. The last two need a fixed address.
OPERANDS = [
    *(0x1122334455667788, -2, 0xFFFFFFFE, -3, 0xFE, -5),
    *(-5, 0x123456789),
    *(100, -104, 101, 102, 103),
    *(100, 101, -104),
    *(16, 17),
    *(103, 102),
]


@pytest.mark.parametrize("build", BUILDS)
def test_each_site_reads_its_own_operand(lab, build):
    target = lab.start(fixture(f"usdt/forms-{build}"))
    rows = lab.observe(target, "gc", target.pid).gc_rows()
    values = OPERANDS if build == "fixed" else OPERANDS[:-2]
    assert [row.description for row in rows] == [
        f"gen {site} GC collected {value} objects" for site, value in enumerate(values)
    ]


@pytest.mark.parametrize("options", [(), ("-L",)])
def test_strings_are_read_wherever_they_lie(lab, options):
    target = lab.start(fixture("usdt/forms-pie"))
    result = lab.observe(target, "calls", *options, "--format", "json", target.pid)
    calls = {row["name"]: row["calls"] for row in result.json("call")}
    (long_name,) = [name for name in calls if name.startswith("f." + "x" * 249)]
    assert calls == {
        "f.end": 1,
        "f.across": 1,
        "f.[unreadable]": 1,
        "f.same_name": 8,
        "f.?[2Jwipe": 1,
        long_name: 1,
    }
    assert sorted(n for n in result.summary()["losses"].values() if n) == [1, 1]


@pytest.mark.parametrize("build", BUILDS)
def test_a_semaphore_is_raised_and_lowered(lab, build):
    target = lab.start(fixture(f"usdt/forms-{build}"))
    tracer = lab.trace("calls", "--usdt", "shop:tick", target.pid)
    assert int(target.go()) > 0
    assert tracer.stop().calls() == {"shop:tick": 20}
    assert target.go() == "0"


@pytest.mark.once
@pytest.mark.parametrize(
    "options, way",
    [
        pytest.param(
            ("--as-kernel", "4.20"), r"PMU.*by the kernel", marks=pytest.mark.kernel(since="4.20")
        ),
        pytest.param(
            ("--as-kernel", "4.20", "--children"),
            r"tracefs.*by the kernel",
            marks=pytest.mark.kernel(since="4.20"),
        ),
        (("--as-kernel", "4.19"), r"through /proc/PID/mem"),
        (("--as-kernel", "4.5"), r"tracefs.*through /proc/PID/mem"),
    ],
)
def test_each_way_of_raising_a_semaphore(lab, options, way):
    target = lab.start(fixture("usdt/forms-pie"))
    tracer = lab.trace("calls", "-v", *options, "--usdt", "shop:tick", target.pid)
    tracer.expect(way, timeout=5)
    target.go()
    assert tracer.stop().calls() == {"shop:tick": 20}
    assert target.go() == "0"


def test_patterns_that_overlap_and_folded_notes_count_once(lab):
    target = lab.start(fixture("usdt/forms-pie"))
    result = lab.observe(target, "calls", "--usdt", "shop:*", "--usdt", "shop:tick", target.pid)
    assert result.calls() == {"shop:folded": 5, "shop:tick": 20}


@pytest.mark.once
@pytest.mark.parametrize(
    "probe, status, message",
    [
        ("shop:tock", 1, "no USDT probe shop:tock"),
        ("shop:damaged", 1, "no USDT probe shop:damaged"),
        ("tick", 2, "PROVIDER:NAME"),
    ],
)
def test_a_probe_that_is_not_there_is_refused(lab, probe, status, message):
    target = lab.start(fixture("usdt/forms-pie"))
    assert message in lab.run("calls", "--usdt", probe, target.pid, status=status).stderr


@pytest.mark.once
def test_an_unreadable_argument_matters_only_if_it_is_needed(lab):
    target = lab.start(fixture("usdt/unreadable"))
    refusal = lab.run("gc", target.pid, status=1).stderr
    assert "argument 1 of python:gc__done" in refusal and "%xmm0" in refusal
    result = lab.observe(target, "calls", "--usdt", "python:gc__done", target.pid)
    assert result.calls() == {"python:gc__done": 1}


def test_a_semaphore_in_bss(lab):
    target = lab.start(fixture("usdt/guarded-bss"))
    assert lab.observe(target, "calls", "--usdt", "guarded:tick", target.pid).calls() == {
        "guarded:tick": 100
    }


def test_a_semaphore_on_a_page_that_is_mapped_twice_is_raised_after_exec(lab):
    program = fixture("usdt/guarded-lld")
    shell = lab.start("sh", "-c", f"echo ready; read line; exec {program}")
    first = lab.start(program)
    tracer = lab.trace(
        "calls", "-v", "--children", "--usdt", "guarded:tick", "-p", first.pid, "-p", shell.pid
    )
    shell.send()
    shell.expect("^ready")
    wait_until(
        lambda: f"process {shell.pid} is traced" in tracer.stderr.text,
        "its probes",
    )
    shell.go()
    assert tracer.stop().calls() == {"guarded:tick": 100}


def test_a_probe_that_is_also_in_a_library_that_is_loaded_later(lab, tmp_path):
    copies = [
        shutil.copy(fixture("names/libwork.so"), tmp_path / name) for name in ("a.so", "b.so")
    ]
    script = """import ctypes, sys
first = ctypes.CDLL(sys.argv[1])
print("ready", flush=True), input()
second = ctypes.CDLL(sys.argv[2])
print("done", flush=True), input()
print("done", [library.work(0) for library in [first, second] * 50], flush=True), input()"""
    target = lab.start(PYTHON, "-c", script, *copies)
    tracer = lab.trace("calls", "-v", "-l", "none", "--usdt", "names:work", target.pid)
    target.go()
    tracer.expect("the new library of process .* is traced")
    target.go()
    assert tracer.stop().calls() == {"names:work": 100}
