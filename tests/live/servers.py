"""Real servers on loopback, each with a planted cause of slowness, and clients that load them."""

import contextlib
import glob
import http.client
import re
import shutil
import signal
import socket
import tempfile
import threading
from pathlib import Path

from harness import PYTHON, fixture, scaled, tool, wait_until
from subject import NOBODY, as_nobody, children_of

POSTGRESQL = Path("/usr/lib/postgresql/15/bin")


def get(port, path="/"):
    with contextlib.closing(
        http.client.HTTPConnection("127.0.0.1", port, timeout=scaled(60))
    ) as link:
        link.request("GET", path)
        reply = link.getresponse()
        assert reply.status == 200
        return reply.read()


@contextlib.contextmanager
def load(request, clients=1):
    """Repeats the request meanwhile."""
    finished = threading.Event()

    def repeat():
        while not finished.is_set():
            request()

    request()
    threads = [threading.Thread(target=repeat) for _ in range(clients)]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        finished.set()
        for thread in threads:
            thread.join()


def on_own_socket(lab, command, **options):
    """{} in the command stands for a socket that is bound. Gives the server and its port."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        words = [str(word).format(listener.fileno()) for word in command]
        return lab.spawn(*words, pass_fds=[listener.fileno()], **options), listener.getsockname()[1]


def flask(lab, folder):
    (folder / "ledger").touch()
    command = PYTHON, "-B", tool("gunicorn"), "-w2", "-b", "fd://{}", "shop:app"
    server, port = on_own_socket(
        lab, command, cwd=fixture("servers"), env={"LOCK": str(folder / "ledger")}
    )
    wait_until(lambda: len(children_of(server.pid)) == 2, "the workers")
    return server, port


def puma(lab, folder):
    server = lab.spawn(
        tool("puma"), "-w2", "-b", "tcp://127.0.0.1:0", fixture("servers/shop.ru"), cwd=folder
    )
    port = int(server.expect("Listening on").rpartition(":")[2])
    server.expect("Worker . .* booted")
    return server, port


def node(lab, folder):
    return on_own_socket(lab, [tool("node"), fixture("servers/shop.js"), "{}"], cwd=folder)


def tomcat(lab, folder):
    jars = ":".join(
        jar for jar in glob.glob("/usr/share/java/tomcat10-*.jar") if not re.search(r"\d\.jar", jar)
    )
    lab.output(tool("javac"), "-cp", jars, "-d", folder, fixture("servers/Shop.java"))
    server = lab.start(tool("java"), "-cp", f"{jars}:{folder}", "Shop", folder)
    return server, int(server.ready)


@contextlib.contextmanager
def postgresql(lab):
    """Gives the server, and the command of a client of it."""
    # It will not run as root, and pytest's own folders are closed to others.
    with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
        spare.close()
        shutil.chown(folder, NOBODY)
        lab.output(
            *as_nobody(), POSTGRESQL / "initdb", "-N", "-Atrust", "-Ushop", folder, cwd=folder
        )
        options = "-D", folder, "-k", folder, "-h", "127.0.0.1", "-p", port
        server = lab.spawn(
            *as_nobody(), POSTGRESQL / "postgres", *options, cwd=folder, env={"LC_ALL": "C"}
        )
        server.expect("ready to accept connections")
        yield server, (
            POSTGRESQL / "psql",
            "-XAt",
            "-h127.0.0.1",
            f"-p{port}",
            "-Ushop",
            "postgres",
        )
        server.signal(signal.SIGINT)
        server.wait_exit()
