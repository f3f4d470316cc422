"""Makes a waiting process of ours call the kernel, as a flaw in its parsers could."""

import contextlib
import ctypes
import os
import platform
import struct
import time
from collections.abc import Callable, Iterator

import pytest

from harness import linux, syscalls

_SINGLESTEP, _GETREGS, _SETREGS, _DETACH, _SEIZE, _INTERRUPT = 9, 12, 13, 17, 0x4206, 0x4207
_REGISTERS = struct.Struct("=27q")
_RESULT, _NUMBER, _INSTRUCTION, _STACK = 10, 15, 16, 19
_ARGUMENTS = (14, 13, 12, 7, 9, 8)
_SYSCALL = b"\x0f\x05"

Call = Callable[..., int]


def _ptrace(request: int, pid: int, data: object = None) -> None:
    if ctypes.CDLL(None, use_errno=True).ptrace(request, pid, None, data) < 0:
        raise OSError(ctypes.get_errno(), "ptrace")


def _await_stop(pid: int) -> None:
    """Not with waitpid, for which the harness's reaper competes."""
    deadline = time.monotonic() + 10
    while not linux.status(pid)["State"].startswith("t"):
        assert time.monotonic() < deadline, "it does not stop"


def _registers(pid: int) -> list[int]:
    buffer = ctypes.create_string_buffer(_REGISTERS.size)
    _ptrace(_GETREGS, pid, buffer)
    return list(_REGISTERS.unpack(buffer.raw))


@contextlib.contextmanager
def calls_of(pid: int) -> Iterator[Call]:
    """`call(name, *arguments)` gives the result, or the negative errno. It takes one string."""
    if platform.machine() != "x86_64":
        pytest.skip("calls are injected on x86-64 only")
    _ptrace(_SEIZE, pid)
    _ptrace(_INTERRUPT, pid)
    _await_stop(pid)
    saved = _registers(pid)
    memory = os.open(f"/proc/{pid}/mem", os.O_RDWR)

    def call(name: str, *arguments: int | str | os.PathLike[str]) -> int:
        registers = saved.copy()
        registers[_INSTRUCTION] -= len(_SYSCALL)
        assert os.pread(memory, len(_SYSCALL), registers[_INSTRUCTION]) == _SYSCALL, "it is busy"
        registers[_RESULT], registers[_NUMBER] = syscalls.number(name), -1
        for index, argument in zip(_ARGUMENTS, arguments, strict=False):
            if not isinstance(argument, int):
                os.pwrite(memory, os.fsencode(argument) + b"\0", saved[_STACK] - 2048)
            registers[index] = argument if isinstance(argument, int) else saved[_STACK] - 2048
        _ptrace(_SETREGS, pid, _REGISTERS.pack(*registers))
        _ptrace(_SINGLESTEP, pid)
        _await_stop(pid)
        return _registers(pid)[_RESULT]

    try:
        yield call
    finally:
        os.close(memory)
        _ptrace(_SETREGS, pid, _REGISTERS.pack(*saved))
        _ptrace(_DETACH, pid)
