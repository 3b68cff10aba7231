"""alloc --live on native code: what has not been freed, against what the program keeps."""

import re
from statistics import mean

import pytest

from harness import fixture, tool
from releases import watch

LIBRARIES = "/usr/lib/x86_64-linux-gnu"
ALLOCATORS = {
    "glibc": "",
    "jemalloc": f"{LIBRARIES}/libjemalloc.so.2",
    "mimalloc": f"{LIBRARIES}/libmimalloc.so.2",
    "tcmalloc": f"{LIBRARIES}/libtcmalloc_minimal.so.4",
}
KEPT = {
    "keep_small": (1000, 48_000),
    "keep_zeroed": (1000, 300_000),
    "keep_aligned": (2000, 228_000),
    "keep_huge": (3, 120 << 20),
    "keep_grown": (1000, 800_000),
    "keep_mapped": (3, 116 * 4096),
}
# The ring holds all of these small stacks, however late a busy machine lets oldtrace read them.
EXACT = "alloc", "--live", "-s", "1", "--stack-size", "2048"


def held(rows, function, *fields):
    return tuple(sum(row[field] for row in rows if function in row["stack"]) for field in fields)


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_every_block_is_followed(lab, allocator):
    target = lab.start(fixture("alloc/leaks"), env={"LD_PRELOAD": ALLOCATORS[allocator]})
    _, result = watch(lab, target, "go", *EXACT, "--format", "json")
    rows = result.json("alloc")
    assert {name: held(rows, name, "objects", "bytes") for name in KEPT} == KEPT
    assert held(rows, "free_buffers", "objects") == (0,)
    # What pthread_create() keeps for the next thread is not one of the 200-byte blocks.
    assert all("pthread_create" in str(row["stack"]) for row in rows if "hand_over" in row["stack"])
    assert (
        not any(row["bytes_error"] for row in rows)
        and not result.summary()["losses"]["untracked_blocks"]
    )


def test_the_default_finds_a_leak_among_buffers(lab):
    target = lab.start(fixture("alloc/leaks"), 20_000)
    _, result = watch(
        lab, target, "go", "alloc", "--live", "--bytes", "--format", "json", "--max-overhead", "100"
    )
    leak = result.json("alloc")[-1]
    assert "keep_small" in leak["stack"] and held(
        result.json("alloc"), "free_buffers", "bytes"
    ) == (0,)
    assert leak["bytes"] == pytest.approx(20_000 * 48, abs=2 * leak["bytes_error"])


@pytest.mark.once
def test_each_report_shows_all_that_is_held(lab):
    target = lab.start(fixture("alloc/leaks"))
    tracer = lab.trace(*EXACT, "-f", "--interval", "0.2", target.pid)
    for rounds in 1, 2:
        target.go()
        tracer.expect(rf"keep_small;\S+ {rounds * 1000}$")
    assert max(map(int, re.findall(r"keep_small;\S+ (\d+)", tracer.stop().stdout))) == 2000


@pytest.mark.once
@pytest.mark.host_only
def test_pprof_names_the_values_as_in_use(lab, tmp_path):
    file = tmp_path / "heap.pb.gz"
    watch(lab, lab.start(fixture("alloc/leaks")), "go", "alloc", "--live", "-s", "1", "-o", file)
    top = lab.output(tool("go"), "tool", "pprof", "-top", "-inuse_objects", "-nodefraction=0", file)
    assert re.search(r"^ *2000 .* keep_aligned$", top, re.MULTILINE)


@pytest.mark.host_only
@pytest.mark.once
def test_a_real_program_agrees_with_valgrind(lab):
    command = tool("sed"), "-n", "-E", "s/(a|b)+c/x/p", __file__
    env = {"LC_ALL": "C"}
    judge = lab.spawn(tool("valgrind"), "--run-libc-freeres=no", *command, env=env)
    size, count = re.search(r"([\d,]+) bytes in ([\d,]+)", judge.expect("in use at exit")).groups()
    rows = lab.run("alloc", "--live", "-s", "1", "--format", "json", "--", *command, env=env).json(
        "alloc"
    )
    assert sum(row["objects"] for row in rows) == int(count.replace(",", "")) > 10
    assert sum(row["bytes"] for row in rows) == int(size.replace(",", ""))


@pytest.mark.long
@pytest.mark.host_only
@pytest.mark.once
def test_blocks_that_do_not_fit_are_counted(lab):
    options = "--live", "-s", "1", "--format", "json", "--max-overhead", "100"
    _, result = watch(lab, lab.start(fixture("alloc/leaks"), 1_200_000), "go", "alloc", *options)
    shown = sum(row["objects"] for row in result.json("alloc"))
    assert shown == 1 << 20
    assert result.summary()["losses"]["untracked_blocks"] >= 1_200_000 - shown


@pytest.mark.once
def estimate_from_a_thinned_sample(lab, blocks):
    target = lab.start(fixture("alloc/leaks"), blocks)
    # So little lockable memory leaves room for a few thousand blocks.
    limited = [
        "prlimit",
        f"--memlock={4 << 20}",
        "setpriv",
        "--bounding-set=-ipc_lock,-sys_resource",
    ]
    options = "--live", "--format=json", "--max-overhead=100"
    tracer = lab.trace("alloc", *options, target.pid, prefix=limited)
    target.go()
    result = tracer.stop()
    assert (
        "live blocks instead of" in result.stderr
        and not result.summary()["losses"]["untracked_blocks"]
    )
    return sum(row["objects"] for row in result.json("alloc"))


@pytest.mark.kernel(before="5.11")
def test_a_sample_that_outgrows_its_map_is_thinned_without_bias(lab):
    # One estimate has a standard deviation of 8%, and the mean of six has one of 3.4%.
    estimates = [estimate_from_a_thinned_sample(lab, 20_000) for _ in range(6)]
    assert mean(estimates) == pytest.approx(20_000, rel=0.15)


@pytest.mark.once
def test_an_exec_takes_the_old_blocks_with_it(lab):
    script = f"kept=$(seq 20000); exec {fixture('alloc/leaks')}"
    rows = lab.run(
        "alloc", "--live", "-s", "1", "--format", "json", "--", tool("bash"), "-c", script
    ).json("alloc")
    assert sum(row["bytes"] for row in rows) < 20_000
