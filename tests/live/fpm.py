"""A php-fpm pool on loopback."""

import re
import socket
import struct
from pathlib import Path

from harness import fixture, scaled, tool, wait_until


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
            env = {"FPM_SOCKETS": f"{address}={listener.fileno()}"}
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

    def request(self, page="pool/page.php"):
        """Speaks FastCGI, and returns the pid of the worker that answered."""
        begin, parameters, body = 1, 4, 5
        values = {b"REQUEST_METHOD": b"GET", b"SCRIPT_FILENAME": bytes(fixture(page))}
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
