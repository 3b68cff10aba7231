"""The commands of docs/symptoms.md, as it has them, on real servers with planted causes."""

import fcntl
import re
import shlex
import time

import pytest

import fpm
import go_builds
import servers
from harness import ROOT, fixture, wait_until
from servers import get, load

pytestmark = [pytest.mark.long, pytest.mark.once, pytest.mark.host_only]
PAGE = ROOT / "docs/symptoms.md"


def commands():
    """For each heading of the page, the commands under it."""
    sections = [section.split("\n", 1) for section in PAGE.read_text().split("\n## ")[1:]]
    return {heading: re.findall(r"(?m)^\$ sudo oldtrace (.*)", text) for heading, text in sections}


def words(heading, server, index=0):
    """The page's command for this server. It runs for two seconds at most."""
    command = re.sub(r"-d \S+", "-d 2", commands()[heading][index])
    return shlex.split(re.sub(r"\b4711\b", str(server.pid), command))


def largest(result):
    return [line.split(maxsplit=2)[2] for line in result.lines if re.match(r" +\d+\.\d +\d", line)][
        -1
    ]


def test_each_command_of_the_page_has_a_test():
    source = open(__file__).read()
    for heading, found in commands().items():
        for index in range(len(found)):
            assert re.search(
                rf'words\("{heading}", [\w.]+{f", {index}" * bool(index)}\)', source
            ), heading


@pytest.mark.parametrize(
    "start, path, cause",
    [
        (servers.flask, "/report", r"dedupe \(.*shop.py:1[56]\)"),
        (servers.puma, "/", r"Catalogue.rank \(.*shop.ru:5\)"),
        (servers.node, "/", r"rank \(.*shop.js:4\)"),
        (servers.tomcat, "/", r"Shop.rank \(Shop.java:1[23]\)"),
    ],
)
def test_high_cpu(lab, tmp_path, start, path, cause):
    server, port = start(lab, tmp_path)
    with load(lambda: get(port, path)):
        assert re.fullmatch(cause, largest(lab.run(*words("High CPU", server))))


def test_high_cpu_in_php_fpm(lab, tmp_path):
    pool = fpm.Pool(lab, tmp_path, requests_each=20)
    with load(lambda: pool.request("servers/shop.php")):
        result = lab.run(*words("High CPU", pool.master))
    assert re.fullmatch(r"Catalogue.rank \(.*shop.php:7\)", largest(result))


def test_a_spin_and_a_deadlock_in_c(lab):
    server = lab.start(fixture("profile/threads-O2"), "deadlock", "spin")
    assert largest(lab.run(*words("High CPU", server))) == "spin"
    assert re.search(
        r"(?s)2 threads, waiting in futex.*debit", lab.run(*words("Hung", server)).stdout
    )


def test_slow_requests(lab, tmp_path):
    server, port = servers.flask(lab, tmp_path)
    with load(lambda: get(port, "/report")):
        assert "dedupe" in lab.run(*words("Slow requests", server)).stdout
        assert re.search(r"shop.py.report \n", lab.run(*words("Slow requests", server, 1)).stdout)


def test_a_view_that_waits_for_a_lock(lab, tmp_path):
    server, port = servers.flask(lab, tmp_path)

    def hold():
        with open(tmp_path / "ledger") as ledger:
            fcntl.flock(ledger, fcntl.LOCK_EX)
            time.sleep(0.1)
        time.sleep(0.01)

    with load(hold), load(lambda: get(port, "/checkout")):
        result = lab.run(*words("Lock contention", server))
    assert re.search(r"    flock\n    checkout \(.*shop.py\)", result.stdout)


def test_a_contended_monitor_in_a_jvm(lab, tmp_path):
    server, port = servers.tomcat(lab, tmp_path)
    with load(lambda: get(port), clients=4):
        result = lab.run(*words("Lock contention", server, 1))
    assert re.search(r"(?s)\[waiting: futex\]\n.*Shop.rank\n    Shop.doGet\n", result.stdout)


def test_a_contended_lock_in_a_jvm_is_not_hidden_by_idle_workers(lab, tmp_path):
    server, port = servers.tomcat(lab, tmp_path)
    command = words("Lock contention", server, 1)
    command[command.index("-i") + 1] = re.search(r"`-i '(.*park)'`", PAGE.read_text())[1]
    with load(lambda: get(port, "/pay"), clients=3):
        assert "ReentrantLock.lock\n    Shop.pay\n" in lab.run(*command).stdout


def test_gc_pauses(lab):
    server = lab.start(go_builds.program("debian-stripped"))
    tracer = lab.trace(*words("GC pauses", server))
    go_builds.work(server, "collect 3")
    assert re.search(r"(?s)6 GC pauses.*The collector", tracer.wait().stderr)


def test_a_leak_in_flask(lab, tmp_path):
    server, port = servers.flask(lab, tmp_path)
    with load(lambda: get(port, "/visit") and time.sleep(0.01)):
        stacks = lab.run(*words("Growing memory", server)).alloc_stacks()
    assert "remember" in str(stacks[-1].frames)


def test_a_leak_in_c_and_in_go(lab):
    for server, work, cause in (
        (lab.start(fixture("alloc/leaks"), 20_000), "go", "keep_small"),
        (lab.start(go_builds.program("debian-stripped")), "leak 100", "main.siteLeak"),
    ):
        tracer = lab.trace(*words("Growing memory", server))
        server.go(work)
        assert cause in tracer.wait().alloc_stacks()[-1].frames


def test_a_slow_query(lab):
    with servers.postgresql(lab) as (server, client):
        session = lab.spawn(*client)
        session.send("SELECT 'connected';")
        session.expect("^connected")
        tracer = lab.trace(*words("A slow SQL query", server))
        session.send("SELECT 1; SELECT pg_sleep(0.3), 'old session';")
        session.expect("old session")
        lab.output(*client, "-c", "SELECT pg_sleep(0.2), 'new session'")
        wait_until(lambda: "new session" in tracer.stdout.text, "the second row", 5)
        rows = [re.search(r" (\d+\.\d\d) .* (\".*\")$", line) for line in tracer.stop().lines[1:]]
    assert [row[2] for row in rows] == [
        "\"SELECT pg_sleep(0.3), 'old session';\"",
        "\"SELECT pg_sleep(0.2), 'new session'\"",
    ]
    assert float(rows[0][1]) >= 300 and float(rows[1][1]) >= 200
