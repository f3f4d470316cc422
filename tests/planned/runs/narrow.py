"""Programs for this machine's 32-bit ABI, i386 or arm, that each make one system call.

They are written out here, so that the tests need no second compiler.
"""

import ctypes
import errno
import platform
import struct
from pathlib import Path

import pytest

from harness import execute

_BASE = 0x10000
_HEADERS = 52 + 32
_TEXTS = 256  # where the strings lie in the file
_EABI_5 = 0x05000000


def _i386(number: int, arguments: list[int]) -> bytes:
    loads = zip(b"\xb8\xbb\xb9\xba\xbe", [number, *arguments], strict=True)  # eax to edx, and esi
    # int 0x80; neg eax; mov ebx, eax; mov eax, 1; int 0x80
    return b"".join(struct.pack("<Bi", *load) for load in loads) + bytes.fromhex(
        "cd80 f7d8 89c3 b801000000 cd80")


def _arm(number: int, arguments: list[int]) -> bytes:
    # add r8, pc, #16; ldm r8, {r0-r3, r7}; svc 0; rsb r0, r0, #0; mov r7, #1; svc 0
    return struct.pack("<6I5i", 0xE28F8010, 0xE898008F, 0xEF000000, 0xE2600000, 0xE3A07001,
                       0xEF000000, *arguments, number)


# libseccomp's name for the ABI, its machine and flags in ELF, and its code.
_ABIS = {"x86_64": (b"x86", 3, 0, _i386), "aarch64": (b"arm", 40, _EABI_5, _arm)}
# libseccomp knows i386's own socket calls only as cases of socketcall.
_UNNAMED = {(b"x86", "socket"): 359, (b"x86", "socketpair"): 360}


def write_program(path: Path, call: str, *arguments: int | str) -> Path:
    """It takes up to four arguments, of which one may be a string. `outcome` reads its code."""
    abi, machine, flags, assemble = _ABIS[platform.machine()]
    library = ctypes.CDLL("libseccomp.so.2")
    number = _UNNAMED.get((abi, call)) or library.seccomp_syscall_resolve_name_arch(
        library.seccomp_arch_resolve_name(abi), call.encode())
    assert number >= 0, f"{abi!r} has no system call {call}"
    words = [word if isinstance(word, int) else _BASE + _TEXTS for word in arguments]
    text = "".join(word for word in arguments if isinstance(word, str)).encode() + b"\0"
    body = assemble(number, (words + [0] * 4)[:4]).ljust(_TEXTS - _HEADERS, b"\0") + text
    size = _HEADERS + len(body)
    path.write_bytes(
        struct.pack("<16s2H5I6H", b"\x7fELF\1\1\1", 2, machine, 1, _BASE + _HEADERS, 52, 0, flags,
                    52, 32, 1, 0, 0, 0)
        + struct.pack("<8I", 1, 0, _BASE, _BASE, size, size, 5, _BASE) + body)
    path.chmod(0o755)
    return path


def outcome(code: int) -> str:
    """A program exits with its negated result, so a small one that is no error lies near 256."""
    return "ok" if code == 0 or code > 200 else errno.errorcode[code]


def require_support(directory: Path) -> None:
    if platform.machine() not in _ABIS:
        pytest.skip("the tests lack this machine's 32-bit ABI")
    try:
        execute(write_program(directory / "narrow", "getuid32"))
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
        pytest.skip("this processor or kernel runs no 32-bit programs")
