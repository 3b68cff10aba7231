"""Worker pools: repeated -p and --children, on php-fpm and on a forking Python server."""

from collections import Counter

import pytest

from fpm import Pool, connect
from harness import PYTHON, fixture, tracefs_probes, wait_until

JSON = ("--format", "json")
REQUESTS = 8
BLOCK = 123457


def inherits(lab, tracer):
    """Whether a child has its parent's probes from the start. Otherwise it gets its own, later."""
    # Long-term kernels got the fix of 4.14 too, at some point that only a trial can tell.
    backported = lab.kernel >= (4, 9) and "tracefs, inherited" in tracer.stderr.text
    return lab.kernel >= (4, 14) or backported


def await_probes(tracer, pid):
    wait_until(lambda: f"process {pid} is traced" in tracer.stderr.text, f"probes in {pid}")


def serve(lab, pool, tracer):
    """Makes the requests, and returns who answered each."""
    answered = []
    for _ in range(REQUESTS):
        if not inherits(lab, tracer):
            for worker in pool.fresh_workers(answered):
                await_probes(tracer, worker)
        answered.append(pool.request())
    return answered


def ask(server, tracer=None):
    """Has the Python server fork and work, once any tracer has caught up. Returns the child."""
    with connect(int(server.ready)) as link, link.makefile("rwb", 0) as stream:
        pid = int(stream.readline())
        if tracer:
            await_probes(tracer, pid)
        stream.write(b"\n")
        assert stream.read() == b"done\n"
    return pid


def counts(result):
    return {row["name"]: row["calls"] for row in result.json("call")}


def test_php_calls_sum_over_workers_that_are_replaced(lab, tmp_path):
    pool = Pool(lab, tmp_path)
    tracer = lab.trace("calls", *JSON, "-vL", "--children", pool.master.pid)
    workers = set(serve(lab, pool, tracer))
    result = tracer.stop()
    assert len(workers) >= REQUESTS // 2
    assert counts(result)["Cart.fib"] == 465 * REQUESTS
    assert result.summary()["processes"] > len(workers)
    assert "USE_ZEND_DTRACE" not in result.stderr
    assert pool.request()


def test_php_slow_calls_name_their_worker(lab, tmp_path):
    pool = Pool(lab, tmp_path)
    tracer = lab.trace("slow", "-vm", "15", "--children", "-p", pool.master.pid, "c:usleep")
    workers = serve(lab, pool, tracer)
    assert [row.pid for row in tracer.stop().slow_rows()] == workers


def test_php_workers_by_repeated_pids(lab, tmp_path):
    pool = Pool(lab, tmp_path, requests_each=0)
    first, second = pool.workers()
    both = lab.trace("calls", *JSON, "-p", first, "-p", second)
    one = lab.trace("calls", *JSON, "-p", first)
    served = Counter(pool.request() for _ in range(REQUESTS))
    assert counts(both.stop()) == {"Cart.fib": 465 * REQUESTS, "main": REQUESTS}
    assert counts(one.stop()).get("Cart.fib", 0) == 465 * served[first]


def test_the_master_alone_points_to_its_workers(lab, tmp_path):
    pool = Pool(lab, tmp_path, requests_each=REQUESTS)
    tracer = lab.trace("calls", *JSON, pool.master.pid)
    for _ in range(5):
        pool.request()
    result = tracer.stop()
    assert not counts(result)
    assert "its 2 child processes, add --children" in result.summary()["silence"]


def check_gc(result, pids):
    assert [row["pid"] for row in result.json("gc")] == pids


def check_calls(result, pids):
    assert counts(result)[f"{fixture('pool/server.py')}.fib"] == 465 * len(pids)


def check_syscalls(result, pids):
    assert counts(result)["getppid"] == 10 * len(pids)


def check_slow(result, pids):
    assert [row["pid"] for row in result.json("slow")] == pids


def check_alloc(result, pids):
    blocks = [row for row in result.json("alloc") if row["bytes"] == row["objects"] * BLOCK]
    assert sum(row["objects"] for row in blocks) == 10 * len(pids)
    assert all("ffi_call" in row["stack"] for row in blocks), "names must outlive the worker"


TOOLS = {
    "gc": (("gc",), check_gc),
    "calls": (("calls",), check_calls),
    "syscalls": (("calls", "-S"), check_syscalls),
    "slow": (("slow", "-m", "15", "c:usleep"), check_slow),
    "alloc": (("alloc", "-l", "c", "-s", "1"), check_alloc),
}


@pytest.mark.parametrize("name", TOOLS)
def test_a_forking_python_server(lab, name):
    arguments, check = TOOLS[name]
    server, stranger = (lab.start(PYTHON, "-S", fixture("pool/server.py")) for _ in range(2))
    tracer = lab.trace(*arguments, *JSON, "-v", "--children", "-p", server.pid)
    # Events for system calls are inherited on every kernel.
    late = not inherits(lab, tracer) and name != "syscalls"
    ask(stranger)
    pids = [ask(server, tracer if late else None) for _ in range(4)]
    result = tracer.stop()
    check(result, pids)
    assert result.summary()["losses"]["late_processes"] == (4 if late else 0)
    assert ask(server)


@pytest.mark.parametrize("name", TOOLS)
def test_python_workers_by_repeated_pids(lab, name):
    arguments, check = TOOLS[name]
    server = lab.start(PYTHON, "-S", fixture("pool/server.py"))
    streams = [connect(int(server.ready)).makefile("rwb", 0) for _ in range(3)]
    pids = [int(stream.readline()) for stream in streams]
    tracer = lab.trace(*arguments, *JSON, "-p", pids[0], "-p", pids[1])
    for stream in reversed(streams):
        with stream:
            stream.write(b"\n")
            assert stream.read() == b"done\n"
    result = tracer.wait()
    check(result, [pids[1], pids[0]])
    assert result.summary()["end"] == "target_exit"


@pytest.mark.host_only
def test_a_pool_shares_its_probes_and_counts_exactly(lab):
    workers = [lab.start(fixture("host/subject")) for _ in range(50)]
    pids = [word for worker in workers for word in ("-p", worker.pid)]
    tracer = lab.trace("calls", "--func", "take_step", *pids)
    assert len(tracefs_probes(tracer.pid)) <= 1
    for worker in workers:
        worker.go()
    assert tracer.stop().calls() == {"take_step": 50 * 25}
