"""Worker pools: repeated -p and --children, on php-fpm and on a forking Python server."""

import re
import socket
import struct
from collections import Counter
from pathlib import Path

import pytest

from harness import PYTHON, fixture, scaled, tool, wait_until

JSON = ("--format", "json")
REQUESTS = 8
BLOCK = 123457


def connect(port):
    return socket.create_connection(("127.0.0.1", port), timeout=scaled(30))


class Pool:
    """php-fpm with two workers, each of which is replaced after two requests."""

    def __init__(self, lab, folder, requests_each=2):
        # The socket is handed over already bound, so no other program can have its port.
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
            address = f"127.0.0.1:{self.port}"
            config = folder / "fpm.conf"
            config.write_text(
                f"[global]\nerror_log = {folder}/log\ndaemonize = no\n"
                f"[pool]\nlisten = {address}\npm = static\npm.max_children = 2\n"
                f"pm.max_requests = {requests_each}\n"
            )
            env = {"USE_ZEND_DTRACE": "1", "FPM_SOCKETS": f"{address}={listener.fileno()}"}
            command = tool("php-fpm8.2"), "-n", "-R", "-y", config
            self.master = lab.spawn(*command, env=env, pass_fds=[listener.fileno()])
        wait_until(lambda: len(self.workers()) == 2, "the workers")

    def workers(self):
        pids = []
        for stat in Path("/proc").glob("[0-9]*/stat"):
            try:
                if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == self.master.pid:
                    pids.append(int(stat.parent.name))
            except OSError:
                continue
        return pids

    def fresh_workers(self, answered):
        """Both workers, once those that have had their two requests are replaced."""

        def both():
            pids = [pid for pid in self.workers() if answered.count(pid) < 2]
            return len(pids) == 2 and pids

        return wait_until(both, "two fresh workers")

    def request(self):
        """Speaks FastCGI, and returns the pid of the worker that answered."""
        begin, parameters, body = 1, 4, 5
        values = {b"REQUEST_METHOD": b"GET", b"SCRIPT_FILENAME": bytes(fixture("pool/page.php"))}
        pairs = b"".join(
            struct.pack(">II", len(name) | 1 << 31, len(value) | 1 << 31) + name + value
            for name, value in values.items()
        )
        records = [
            (begin, struct.pack(">H6x", 1)),
            (parameters, pairs),
            (parameters, b""),
            (body, b""),
        ]
        with connect(self.port) as link, link.makefile("rb") as answer:
            for kind, data in records:
                link.sendall(struct.pack(">BBHH2x", 1, kind, 1, len(data)) + data)
            return int(re.search(rb"worker (\d+)", answer.read())[1])


def inherits(lab, tracer):
    """Whether a child has its parent's probes from the start. Otherwise it gets its own, later."""
    # Long-term kernels got the mend of 4.14 too, at some point that only a trial can tell.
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
