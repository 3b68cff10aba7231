"""Writes the archives that Linux unpacks into its first root. It reads several in a row."""

import os
import stat
from pathlib import Path
from typing import IO


class Archive:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._names = {"/"}

    def copy(self, source: Path, name: str) -> None:
        """Adds one file, link or empty directory. It keeps its time, which .pyc files check."""
        status = source.lstat()
        if source.is_symlink():
            data = os.fsencode(os.readlink(source))
        else:
            data = source.read_bytes() if source.is_file() else b""
        self.add(name, status.st_mode, data, int(status.st_mtime))

    def link(self, name: str, target: str) -> None:
        self.add(name, stat.S_IFLNK | 0o777, os.fsencode(target))

    def add(self, name: str, mode: int, data: bytes = b"", time: int = 0) -> None:
        if name not in self._names:
            self._names.add(name)
            self.add(os.path.dirname(name), stat.S_IFDIR | 0o755)
            self._write(name.lstrip("/"), mode, data, time)

    def finish(self) -> None:
        self._write("TRAILER!!!", 0, b"", 0)
        self._file.flush()

    def _write(self, name: str, mode: int, data: bytes, time: int) -> None:
        path = os.fsencode(name) + b"\0"
        # Inode, mode, owner, group, links, time, size, four device numbers, name size, checksum.
        fields = (len(self._names), mode, 0, 0, 1, time, len(data), 0, 0, 0, 0, len(path), 0)
        header = b"070701" + b"".join(b"%08x" % field for field in fields) + path
        for part in (header, data):
            self._file.write(part)
            self._file.write(bytes(-len(part) % 4))
