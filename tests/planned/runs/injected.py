"""Makes a waiting process of ours call the kernel, as a flaw in its parsers could."""

import contextlib
import ctypes
import os
import platform
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import pytest

from harness import linux, syscalls

_SINGLESTEP, _DETACH, _SEIZE, _INTERRUPT = 9, 17, 0x4206, 0x4207
_GETREGSET, _SETREGSET, _GENERAL_REGISTERS = 0x4204, 0x4205, 1

Call = Callable[..., int]


class _Machine(NamedTuple):
    """Its instruction for a call, its count of registers, and which of them holds what."""

    opcode: bytes
    registers: int
    number: int
    arguments: tuple[int, ...]
    result: int
    instruction: int
    stack: int
    interrupted: int | None  # the number of the call that the kernel would restart


_MACHINES = {"x86_64": _Machine(b"\x0f\x05", 27, 10, (14, 13, 12, 7, 9, 8), 10, 16, 19, 15),
             "aarch64": _Machine(b"\x01\0\0\xd4", 34, 8, (0, 1, 2, 3, 4, 5), 0, 32, 31, None)}


def _ptrace(request: int, pid: int, address: int = 0, data: object = None) -> None:
    if ctypes.CDLL(None, use_errno=True).ptrace(request, pid, ctypes.c_long(address), data) < 0:
        raise OSError(ctypes.get_errno(), "ptrace")


def _await_stop(pid: int) -> None:
    """Not with waitpid, for which the harness's reaper competes."""
    deadline = time.monotonic() + 10
    while not linux.status(pid)["State"].startswith("t"):
        assert time.monotonic() < deadline, "it does not stop"


def _transfer(request: int, pid: int, registers: list[int]) -> list[int]:
    words = (ctypes.c_int64 * len(registers))(*registers)
    _ptrace(request, pid, _GENERAL_REGISTERS,
            (ctypes.c_size_t * 2)(ctypes.addressof(words), ctypes.sizeof(words)))
    return list(words)


def _find_opcode(memory: int, opcode: bytes, stopped_at: int) -> int:
    """It lies just behind, unless arm64 has already stepped back to restart the call."""
    for address in (stopped_at - len(opcode), stopped_at):
        if os.pread(memory, len(opcode), address) == opcode:
            return address
    raise AssertionError("it is busy")


@contextlib.contextmanager
def calls_of(pid: int) -> Iterator[Call]:
    """`call(name, *arguments)` gives the result, or the negative errno. It takes one string."""
    if platform.machine() not in _MACHINES:
        pytest.skip("calls are injected on x86-64 and arm64 only")
    machine = _MACHINES[platform.machine()]
    _ptrace(_SEIZE, pid)
    _ptrace(_INTERRUPT, pid)
    _await_stop(pid)
    saved = _transfer(_GETREGSET, pid, [0] * machine.registers)
    memory = os.open(f"/proc/{pid}/mem", os.O_RDWR)
    text = saved[machine.stack] - 2048

    def call(name: str, *arguments: int | str | os.PathLike[str]) -> int:
        registers = saved.copy()
        registers[machine.instruction] = _find_opcode(memory, machine.opcode,
                                                      saved[machine.instruction])
        registers[machine.number] = syscalls.number(name)
        if machine.interrupted is not None:
            registers[machine.interrupted] = -1
        for index, argument in zip(machine.arguments, arguments, strict=False):
            if not isinstance(argument, int):
                os.pwrite(memory, os.fsencode(argument) + b"\0", text)
            registers[index] = argument if isinstance(argument, int) else text
        _transfer(_SETREGSET, pid, registers)
        _ptrace(_SINGLESTEP, pid)
        _await_stop(pid)
        return _transfer(_GETREGSET, pid, registers)[machine.result]

    try:
        yield call
    finally:
        os.close(memory)
        _transfer(_SETREGSET, pid, saved)
        _ptrace(_DETACH, pid)
