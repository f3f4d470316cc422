"""Kills one of the runtime's processes, or holds it up, just before a chosen system call.

A seccomp filter, which all descendants inherit, has each call that can change something wait for
the test's consent. ptrace would keep the guard from holding the workload.
"""

import collections
import contextlib
import ctypes
import fcntl
import functools
import hashlib
import itertools
import os
import random
import select
import signal
import socket
import struct
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pytest

from harness import User, linux
from planned.stress.interposer import obstacle

EVERYONE = "all"
NOBODY = "nobody"  # the caller waits for `Tripwire.resume`
SEED = os.environ.get("RUNWAX_TEST_SEED", "1")

# A kill before one of these leaves the same as a kill before the next call.
_WITHOUT_EFFECT = """read pread64 readlink readlinkat getdents64 lseek fstat newfstatat statx statfs
    fstatfs access faccessat faccessat2 getxattr mmap munmap mprotect madvise brk futex rseq close
    fcntl getpid gettid getuid geteuid getgid getegid getrandom capget uname sysinfo arch_prctl
    set_tid_address set_robust_list rt_sigaction rt_sigprocmask rt_sigreturn prlimit64 umask
    clock_gettime sched_getaffinity"""
_ON_A_PATH = ("openat", "openat2", "unlinkat", "renameat")
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_MASKED_EQUAL = 7
_SETS_NO_NEW_PRIVILEGES = 3
_RECEIVE, _ANSWER = 0xC0502100, 0xC0182101
_NOTIFICATION_BYTES = 80
_CONTINUE = 1
# Marks the one message that must pass unasked: the one that brings the listener.
_HANDING_OVER = socket.MSG_DONTROUTE
_HELPERS = {"runwax-watch": "supervisor", "runwax-receipt-": "hook", "runwax-egress": "relay",
            "runwax-signer": "signer", "runwax-differ": "differ"}


class _Argument(ctypes.Structure):
    _fields_ = [("index", ctypes.c_uint), ("operator", ctypes.c_int),
                ("mask", ctypes.c_uint64), ("value", ctypes.c_uint64)]


@functools.cache
def _filter(with_reads: bool) -> tuple[ctypes.CDLL, ctypes.c_void_p]:
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    library.seccomp_syscall_resolve_num_arch.restype = ctypes.c_char_p
    context = ctypes.c_void_p(library.seccomp_init(_NOTIFY))
    assert library.seccomp_attr_set(context, _SETS_NO_NEW_PRIVILEGES, 0) == 0

    def allow(name: str, *arguments: _Argument) -> None:
        number = library.seccomp_syscall_resolve_name(name.encode())
        assert library.seccomp_rule_add(context, _ALLOW, number, len(arguments), *arguments) == 0

    for name in _WITHOUT_EFFECT.split():
        allow(name)
    if not with_reads:
        allow("openat", _Argument(2, _MASKED_EQUAL, os.O_ACCMODE | os.O_CREAT, os.O_RDONLY))
    allow("sendmsg", _Argument(2, _MASKED_EQUAL, _HANDING_OVER, _HANDING_OVER))
    return library, context


@functools.cache
def _call_name(number: int) -> str:
    return (_filter(False)[0].seccomp_syscall_resolve_num_arch(0, number) or b"unknown").decode()


def _read_file_name(thread: int, address: int) -> str:
    with contextlib.suppress(OSError), open(f"/proc/{thread}/mem", "rb", buffering=0) as memory:
        path = os.pread(memory.fileno(), 512, address).partition(b"\0")[0]
        return os.path.basename(os.fsdecode(path))
    return ""  # it has died


def _let_pass(listener: int, cookie: int) -> None:
    with contextlib.suppress(FileNotFoundError):  # a signal has ended the call
        fcntl.ioctl(listener, _ANSWER, struct.pack("QqiI", cookie, 0, 0, _CONTINUE))


@dataclass(frozen=True)
class Call:
    stage: str  # what the test was doing
    origin: str  # the stage in which the caller, or its ancestor, was started
    role: str
    name: str
    count: int  # among the calls of this origin, role and name
    file: str  # the last part of its path, if it is one of _ON_A_PATH
    alive: frozenset[str]  # roles

    @property
    def place(self) -> tuple[str, str, str, int]:
        return self.origin, self.role, self.name, self.count


@dataclass(frozen=True)
class Moment:
    call: Call
    victim: str  # a role, EVERYONE or NOBODY


class Tripwire:
    """Records the calls of whatever is started with `options`, and fires once, at `moment`.

    `with_reads` also counts each open for reading, before which a rival can change the file.
    """

    def __init__(self, moment: Moment | None, planned: bool, with_reads: bool = False) -> None:
        if obstacle():
            pytest.skip(f"this needs a seccomp listener: {obstacle()}")
        self.stage = ""
        self.calls: list[Call] = []
        self.fired: Moment | None = None
        self._moment = moment
        self._planned = planned
        self._with_reads = with_reads
        self._held: tuple[int, int] | None = None
        self._counts: collections.Counter[tuple[str, str, str]] = collections.Counter()
        self._processes: dict[int, tuple[str, int]] = {}  # each one's role and pidfd
        self._launched: set[str] = set()  # the stages whose command has replaced Python
        self._executed = False
        self._depth = len(linux.status(os.getpid())["NSpid"].split())
        self._inbox, self._outbox = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def options(self, stage: str, user: User | None) -> dict[str, Any]:
        """Begins a stage, and gives the options of Popen for its one command."""
        self.stage = stage
        library, context = _filter(self._with_reads)

        # As root, who can load a filter without barring setuid programs such as newuidmap.
        def enter() -> None:
            assert library.seccomp_load(context) == 0
            listener = struct.pack("i", library.seccomp_notify_fd(context))
            self._outbox.sendmsg([stage.encode()],
                                 [(socket.SOL_SOCKET, socket.SCM_RIGHTS, listener)], _HANDING_OVER)
            if user:
                os.setgroups([])
                os.setgid(user.gid)
                os.setuid(user.uid)

        return {"preexec_fn": enter, "user": None, "group": None, "extra_groups": None}

    def disarm(self) -> None:
        self._moment = None

    def resume(self) -> None:
        if self._held:
            _let_pass(*self._held)

    def kill(self, victim: str) -> None:
        for pidfd, role in self.alive().items():
            if victim in (role, EVERYONE):
                with contextlib.suppress(ProcessLookupError):
                    signal.pidfd_send_signal(pidfd, signal.SIGKILL)
                if victim == "differ":
                    return  # the other is its spare

    def alive(self) -> dict[int, str]:
        """The role of each process that has made a call and has not ended, by its pidfd."""
        roles = {pidfd: role for role, pidfd in list(self._processes.values())}
        ends = select.poll()
        for pidfd in roles:
            ends.register(pidfd, select.POLLIN)
        for pidfd, _ in ends.poll(0):
            del roles[pidfd]
        return roles

    def close(self) -> None:
        self._outbox.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._inbox.close()
        self._outbox.close()
        for _, pidfd in self._processes.values():
            os.close(pidfd)

    def _serve(self) -> None:
        origins: dict[int, str] = {}
        waiting = select.poll()
        waiting.register(self._inbox, select.POLLIN)
        try:
            while True:
                for fd, events in waiting.poll():
                    if fd not in origins:
                        origin, listeners, _, _ = socket.recv_fds(self._inbox, 64, 1)
                        if not listeners:
                            return
                        origins[listeners[0]] = origin.decode()
                        waiting.register(listeners[0], select.POLLIN)
                    elif events & select.POLLIN:
                        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # it died
                            self._answer(fd, origins[fd])
                    elif events & select.POLLHUP:
                        waiting.unregister(fd)
        finally:
            for listener in origins:
                os.close(listener)

    def _answer(self, listener: int, origin: str) -> None:
        notification = bytearray(_NOTIFICATION_BYTES)
        fcntl.ioctl(listener, _RECEIVE, notification)
        cookie, thread, number, path = struct.unpack_from("QI4xi20xQ", notification)
        name = _call_name(number)
        if origin not in self._launched:
            if name == "execve":
                self._launched.add(origin)
            _let_pass(listener, cookie)
            return
        role = self._identify(thread, origin)
        if role != "workload":
            self._counts[origin, role, name] += 1
            call = Call(self.stage, origin, role, name, self._counts[origin, role, name],
                        _read_file_name(thread, path) if name in _ON_A_PATH else "",
                        frozenset(self.alive().values()) - {"workload"})
            self.calls.append(call)
            if (moment := self._moment) and moment.call.place == call.place:
                if moment.victim == NOBODY:
                    self._moment, self._held, self.fired = None, (listener, cookie), moment
                    return
                self._kill(Moment(call, moment.victim))
        self._executed |= role == "held" and name == "execve"
        _let_pass(listener, cookie)

    def _identify(self, thread: int, origin: str) -> str:
        status = linux.status(thread)
        pid, parent, inner = int(status["Tgid"]), int(status["PPid"]), status["NStgid"].split()
        known, pidfd = self._processes.get(pid) or ("", os.pidfd_open(pid))
        if len(inner) > self._depth:
            is_guard = self._planned and inner[-1] == "1"
            role = "guard" if is_guard else "workload" if self._executed else "held"
        elif parent == os.getpid():
            role = "cli"
        else:
            role = _HELPERS.get(status["Name"], "mover" if origin == "apply" else "helper")
            if role == "supervisor" and known != role and role in self.alive().values():
                role = "helper"  # its child, which has yet to execute
        self._processes[pid] = role, pidfd
        return role

    def _kill(self, moment: Moment) -> None:
        if moment.victim in {*self.alive().values(), EVERYONE}:
            # First, so that whoever sees the death also sees its cause.
            self._moment, self.fired = None, moment
            self.kill(moment.victim)


def last_call(calls: Sequence[Call], words: str) -> Call:
    """By "STAGE ROLE NAME", with or without " FILE"."""
    found = [call for call in calls
             if f"{call.stage} {call.role} {call.name} {call.file} ".startswith(words + " ")]
    assert found, f"no call is {words!r}"
    return found[-1]


def moments(calls: Sequence[Call], chance: random.Random) -> Iterator[Moment]:
    """Without end, and in turn for each stage and each victim that lives in it.

    A victim dies before a call of its own two times in three, and otherwise before another's.
    """
    salt = chance.random()

    # By each one's own lot, since the order and the count of calls differ from life to life.
    def lot(*key: object) -> bytes:
        return hashlib.sha256(repr((salt, key)).encode()).digest()

    def shuffled(some: list[Call], victim: str) -> Iterator[Call]:
        return itertools.cycle(sorted(some, key=lambda call: lot(call.place, victim)))

    def of_one_kind(stage: str, victim: str) -> Iterator[Moment]:
        fitting = [call for call in calls
                   if call.stage == stage and victim in call.alive | {EVERYONE}]
        own = shuffled([call for call in fitting if call.role == victim] or fitting, victim)
        others = shuffled([call for call in fitting if call.role != victim] or fitting, victim)
        return (Moment(next(source), victim) for source in itertools.cycle([own, own, others]))

    kinds = {(call.stage, victim) for call in calls
             for victim in call.alive | ({EVERYONE} if len(call.alive) > 1 else set())}
    sources = [of_one_kind(*kind) for kind in sorted(kinds, key=lot)]
    return (next(source) for source in itertools.cycle(sources))


def tabulate(kills: Sequence[Moment], outcomes: Sequence[str]) -> str:
    counts = collections.Counter((kill.call.stage, kill.victim) for kill in kills)
    places = {kill.call.place for kill in kills}
    lines = [f"{len(kills)} kills, at {len(places)} places, before "
             f"{len({kill.call.name for kill in kills})} kinds of call"]
    for stage, cells in itertools.groupby(sorted(counts), lambda cell: cell[0]):
        lines.append(f"  {stage}: " + ", ".join(f"{cell[1]} {counts[cell]}" for cell in cells))
    lines += (f"  {count:3} times: {outcome}"
              for outcome, count in collections.Counter(outcomes).most_common())
    return "\n".join(lines)
