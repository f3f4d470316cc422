"""Stops the system calls of a runtime and all its descendants, and lets a test answer them.

It is a seccomp filter with a listener, since a tracer would keep the guard from tracing.
"""

import collections
import contextlib
import ctypes
import fcntl
import functools
import os
import select
import socket
import struct
import sys
import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from harness import User, execute, linux, wait_until
from planned import faults

_RECEIVE, _SEND, _IS_PENDING, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103
_CONTINUE = 1
_NOTIFICATION = struct.Struct("=QI4xi12x6Q")
_PIDFD_GETFD = 438
_libc = ctypes.CDLL(None)

# Takes a copy of its own listener. The rest of what is used is older than runwax's oldest kernel.
_PROBE = f"""
import ctypes, faults, os
own = os.pidfd_open(os.getpid())
os.close(listener := os.dup(own))
faults.load_filter(faults.ALLOW, [(faults.NOTIFY, "acct", [])])
libc = ctypes.CDLL(None, use_errno=True)
if libc.syscall({_PIDFD_GETFD}, own, listener, 0) < 0:
    raise OSError("pidfd_getfd: " + os.strerror(ctypes.get_errno()))
"""

_ROLES_BY_NAME = {"runwax-watch": "supervisor", "runwax-receipt-": "hook",
                  "runwax-egress": "egress", "runwax-signer": "signer", "runwax-differ": "differ"}


class Call(NamedTuple):
    """Numbered for each process and name, which is the same however the processes interleave."""

    role: str
    name: str
    number: int

    def __str__(self) -> str:
        return f"{self.role}:{self.name}:{self.number}"


@dataclass
class Stop:
    """A thread that waits at the start of a call."""

    call: Call
    pid: int
    arguments: list[int]
    listener: int
    id: int

    def is_pending(self) -> bool:
        """False once the thread has been killed."""
        with contextlib.suppress(FileNotFoundError):
            return fcntl.ioctl(self.listener, _IS_PENDING, struct.pack("Q", self.id)) is not None
        return False

    def read(self, address: int, size: int) -> bytes:
        with open(f"/proc/{self.pid}/mem", "rb", buffering=0) as memory:
            return os.pread(memory.fileno(), size, address)

    def path(self, argument: int) -> str:
        address = self.arguments[argument]
        return os.fsdecode(self.read(address, 4096).partition(b"\0")[0]) if address else ""

    def hand_over(self, descriptor: int) -> int:
        """Gives the process a copy, and returns its number there."""
        request = bytearray(struct.pack("QIIII", self.id, 0, descriptor, 0, 0))
        return fcntl.ioctl(self.listener, _ADD_DESCRIPTOR, request)


# Gives the call's result, an errno as its negative, or None to let the kernel make the call.
Answer = Callable[[Stop], int | None]


@functools.cache
def obstacle() -> str:
    """Why calls cannot be stopped here, if so: a process may be under only one listener."""
    result = execute(sys.executable, "-Bc", _PROBE, cwd=Path(faults.__file__).parent, check=False)
    return result.stderr.splitlines()[-1] if result.code else ""


@functools.cache
def _name_of(number: int) -> str:
    name = faults.libseccomp().seccomp_syscall_resolve_num_arch(0, number)
    return os.fsdecode(name) if name else str(number)


def _fetch(pid: int, descriptor: int) -> int:
    """A copy of another process's descriptor, once it exists."""
    process = os.pidfd_open(pid)

    def copy() -> int:
        return max(int(_libc.syscall(_PIDFD_GETFD, process, descriptor, 0)), 0)

    try:
        return wait_until(copy, "the filter's listener")
    finally:
        os.close(process)


class Interposer:
    """Stops the calls of these names, or all. Pass `options(verb)` to a call of a Runtime."""

    def __init__(self, names: Collection[str] | None, answer: Answer, user: User | None) -> None:
        self._names = names
        self._answer = answer
        self._user = user
        self._own_name = linux.status(os.getpid())["Name"]
        self._counts: collections.Counter[tuple[str, str]] = collections.Counter()
        self._closed, self._closer = os.pipe()
        self._threads: list[threading.Thread] = []
        self._channels: list[socket.socket] = []
        self._failures: list[BaseException] = []
        faults.libseccomp()

    def options(self, verb: str) -> dict[str, Any]:
        ours, theirs = socket.socketpair()
        self._channels += [ours, theirs]
        self._threads.append(threading.Thread(target=self._serve, args=[verb, ours], daemon=True))
        self._threads[-1].start()
        return {"preexec_fn": lambda: self._enter(theirs), "user": None, "group": None,
                "extra_groups": None}

    def close(self) -> None:
        os.close(self._closer)
        for channel in self._channels:
            channel.shutdown(socket.SHUT_RD)
        for thread in self._threads:
            thread.join()
        os.close(self._closed)
        for channel in self._channels:
            channel.close()
        if self._failures:
            raise self._failures[0]

    def _enter(self, channel: socket.socket) -> None:
        """Root loads the filter, because a user would have to set no-new-privileges for it."""
        # Said beforehand: once the filter is loaded, any call may wait for the listener.
        os.close(next_descriptor := os.dup(channel.fileno()))
        channel.send(b"%d %d" % (os.getpid(), next_descriptor))
        faults.load_filter(faults.NOTIFY if self._names is None else faults.ALLOW,
                           [(faults.NOTIFY, name, []) for name in self._names or []])
        channel.recv(1)
        if self._user:
            os.setgroups([])
            os.setgid(self._user.gid)
            os.setuid(self._user.uid)

    def _role(self, pid: int, verb: str, verb_pid: int) -> str | None:
        status = linux.status(pid)
        outside, *inside = map(int, status["NStgid"].split())
        if status["Name"] == self._own_name:
            return None
        if outside == verb_pid:
            return verb
        if inside:
            is_ours = status["Name"].startswith("runwax")
            return "guard" if inside == [1] and is_ours else "child" if is_ours else "workload"
        return _ROLES_BY_NAME.get(status["Name"], "helper")

    def _serve(self, verb: str, channel: socket.socket) -> None:
        if not (greeting := channel.recv(32)):
            return
        verb_pid, descriptor = map(int, greeting.split())
        listener = _fetch(verb_pid, descriptor)
        channel.send(b"+")
        waiting = select.poll()
        waiting.register(listener, select.POLLIN)
        waiting.register(self._closed, select.POLLIN)
        try:
            while waiting.poll() == [(listener, select.POLLIN)]:
                # The thread may be killed at any moment.
                with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                    self._answer_one(listener, verb, verb_pid)
        finally:
            os.close(listener)

    def _answer_one(self, listener: int, verb: str, verb_pid: int) -> None:
        notification = bytearray(_NOTIFICATION.size)
        fcntl.ioctl(listener, _RECEIVE, notification)
        id, pid, number, *arguments = _NOTIFICATION.unpack(notification)
        result = None
        if role := self._role(pid, verb, verb_pid):
            name = _name_of(number)
            self._counts[role, name] += 1
            stop = Stop(Call(role, name, self._counts[role, name]), pid, arguments, listener, id)
            try:
                result = self._answer(stop)
            except Exception as failure:
                if stop.is_pending():
                    self._failures.append(failure)
        response = (0, 0, _CONTINUE) if result is None else (max(result, 0), min(result, 0), 0)
        fcntl.ioctl(listener, _SEND, bytearray(struct.pack("QqiI", id, *response)))
