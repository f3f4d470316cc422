"""Watches from outside which programs open the files of a directory, in any namespace."""

import collections
import contextlib
import ctypes
import os
import select
import struct
import threading
from collections.abc import Iterator
from pathlib import Path

import pytest

_CLOEXEC, _CLASS_CONTENT, _MARK_ADD, _ALLOW = 0x1, 0x4, 0x1, 0x1
_OPEN_PERMISSION, _ON_CHILD = 0x10000, 0x08000000
_EVENT = struct.Struct("=16xii")


@contextlib.contextmanager
def watch_opens(directory: Path) -> Iterator[dict[str, set[str]]]:
    """The names of the programs that have opened each file. Each waits until it is noted."""
    libc = ctypes.CDLL(None, use_errno=True)
    group = libc.fanotify_init(_CLOEXEC | _CLASS_CONTENT, os.O_RDONLY | os.O_CLOEXEC)
    if group < 0 or libc.fanotify_mark(group, _MARK_ADD,
                                       ctypes.c_uint64(_OPEN_PERMISSION | _ON_CHILD), -1,
                                       bytes(directory)) < 0:
        pytest.skip(f"this needs fanotify's permission events: {os.strerror(ctypes.get_errno())}")
    openers: dict[str, set[str]] = collections.defaultdict(set)
    closed, closer = os.pipe()

    def name_of(link: str) -> str:
        try:
            return os.path.basename(os.readlink(link)).removesuffix(" (deleted)")
        except OSError:
            return "a process that was killed"

    def note() -> None:
        try:
            while select.select([group, closed], [], [])[0] == [group]:
                for file, pid in _EVENT.iter_unpack(os.read(group, 4096)):
                    openers[name_of(f"/proc/self/fd/{file}")].add(name_of(f"/proc/{pid}/exe"))
                    os.write(group, struct.pack("iI", file, _ALLOW))
                    os.close(file)
        finally:
            os.close(group)

    thread = threading.Thread(target=note, daemon=True)
    thread.start()
    try:
        yield openers
    finally:
        os.close(closer)
        thread.join()
        os.close(closed)
