"""A name stands for every copy of its function, however the toolchain or the loader spells it."""

import os
import shutil

import pytest
from harness import fixture

pytestmark = pytest.mark.once
GO_BUILDS = [
    "debian-plain",
    pytest.param("1.26-stripped", marks=pytest.mark.conda),
    pytest.param("1.20-stripped", marks=[pytest.mark.conda, pytest.mark.long]),
]


def count(lab, target, *specs, option="--func"):
    words = [word for spec in specs for word in (option, spec)]
    return lab.observe(target, "calls", *words, target.pid).calls()


def count_own(lab, program, *names):
    target = lab.start(fixture(f"names/{program}"))
    counts = count(lab, target, *(f"{target.command[0]}:{name}" for name in names))
    return {spec.split(":", 1)[1]: calls for spec, calls in counts.items()}


def load_copies(lab, *paths):
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        shutil.copy(fixture("names/libwork.so"), path)
    return lab.start(fixture("names/loader"), *paths)


def listed(lab, target, glob="work"):
    return lab.run("list", target.pid, glob, "--only", "function").stdout.splitlines()


def test_every_file_that_fits_is_probed(lab, tmp_path):
    target = load_copies(lab, tmp_path / "a/libwork.so.1", tmp_path / "b/libwork.so.1.2")
    assert count(lab, target, "libwork.so.1:work") == {"libwork.so.1:work": 110}
    assert count(lab, target, "names:work", option="--usdt") == {"names:work": 110}
    first, second = sorted(listed(lab, target))
    assert count(lab, target, first, second) == {first: 10, second: 100}


def test_a_path_with_a_colon(lab, tmp_path):
    target = load_copies(lab, tmp_path / "12:30/a:b")
    spec = f"{tmp_path}/12:30/a:b:work"
    assert listed(lab, target) == [spec]
    assert listed(lab, target, spec) == [spec]
    assert count(lab, target, spec) == {spec: 10}


def test_what_list_prints_for_a_memfd_is_accepted(lab):
    with open(os.memfd_create("work"), "wb") as memory:
        memory.write(fixture("names/libwork.so").read_bytes())
        memory.flush()
        target = lab.start(fixture("names/loader"), f"/proc/{os.getpid()}/fd/{memory.fileno()}")
        [spec] = listed(lab, target)
        assert "memfd:" in spec and count(lab, target, spec) == {spec: 10}


@pytest.mark.parametrize("build", ["lto", "unique"])
def test_static_functions_that_were_renamed(lab, build):
    assert sorted(count_own(lab, f"statics-{build}", "helper").values()) == [10, 100]


@pytest.mark.parametrize("build", GO_BUILDS)
def test_generic_go_functions(lab, build):
    expected = {"main.Same": 20, "main.(*Stack).Push": 20}
    assert count_own(lab, f"gogenerics-{build}", *expected) == expected


@pytest.mark.parametrize("mangling", ["legacy", "v0"])
def test_generic_and_non_ascii_rust_functions(lab, mangling):
    expected = {"generics::same": 20, "generics::Stack::push": 20, "generics::größe": 10}
    assert count_own(lab, f"generics-{mangling}", *expected) == expected


@pytest.mark.parametrize("build", ["gcc", "clang", "compressed", "separate"])
def test_code_with_only_debug_frame_unwinds(lab, build):
    target = lab.start(fixture(f"names/nested-{build}"))
    result = lab.observe(target, "slow", "-m0", "-Uf", "-p", target.pid, "c:malloc")
    assert result.folded_total("main", "outer", "inner", "malloc") == 10
    assert "[truncated]" not in result.stdout
