"""A CRIU that works on this kernel, and a workload whose memory shows from outside."""

import functools
import os
import select
import shutil
import socket
from typing import Any

import pytest

from harness import linux, session
from harness.bundle import Bundle
from harness.process import PATH, TIMEOUT, Word, execute
from harness.runtime import Container, Runtime

# contrib/install-packages unpacks Debian 13's here, since Debian 12's fails on recent kernels.
_UNPACKED = session.TESTS.parent / ".cache/criu"
_CAP_SYS_RESOURCE = 24
_IPPROTO_UDPLITE = 136

# Counts each SIGUSR1, in memory alone.
COUNTER = ("trap 'n=$((n+1)); echo count $n' USR1; trap 'exit 7' TERM; sleep 3600 & "
           "echo ready; while :; do wait; done")


def _works(program: Word, *flags: str) -> bool:
    return execute(program, "check", *flags, check=False).code == 0


@functools.cache
def _problem() -> str:
    installed = shutil.which("criu", path=PATH)
    if not installed:
        return "CRIU is not installed"
    with session.exclusively():
        if _works(installed):
            return ""
        for loader in _UNPACKED.glob("usr/lib/*/ld-linux*"):
            script = session.directory() / "criu"
            script.write_text(f"#!/bin/sh\nexec '{loader}' --library-path '{loader.parent}' "
                              f"'{_UNPACKED}/usr/sbin/criu' \"$@\"\n")
            script.chmod(0o755)
            if _works(script):
                execute("mount", "--bind", script, installed)  # in the session alone
                return ""
    return "CRIU does not work on this kernel"


def saves_networks() -> bool:
    """CRIU 4.1 asks for the UDP-Lite sockets of a network namespace, which recent kernels lack."""
    try:
        socket.socket(type=socket.SOCK_DGRAM, proto=_IPPROTO_UDPLITE).close()
    except OSError:
        return False
    return True


def saves_other_users() -> bool:
    """Their rlimits are hidden from a root that lacks CAP_SYS_RESOURCE."""
    return bool(int(linux.status(os.getpid())["CapEff"], 16) >> _CAP_SYS_RESOURCE & 1)


def require_criu(*features: str) -> None:
    """Skips the test unless `criu` works, and has each of these features."""
    if problem := _problem():
        pytest.skip(f"{problem}: run contrib/install-packages criu, or use tests/guest/run")
    for feature in features:
        if not (saves_networks() if feature == "networks" else
                _works("criu", "--feature", feature)):
            pytest.skip(f"CRIU cannot do {feature} here: use tests/guest/run")


class Counter:
    """A container that runs `first` and then COUNTER, with a pipe for its output."""

    def __init__(self, runtime: Runtime, bundle: Bundle, first: str = "", **options: Any) -> None:
        self.runtime, self.bundle = runtime, bundle.sh(f"{first}\n{COUNTER}")
        self.images = runtime.directory / "images"
        self._count = 0
        self.container = self._call("create", **options).start()
        self.expect("ready\n")

    def _call(self, verb: str, *flags: Word, **options: Any) -> Container:
        reader, writer = os.pipe()
        output = open(reader, "rb", buffering=0)
        try:
            container = self.runtime.create(self.bundle, *flags, verb=verb, stdout=writer,
                                            stderr=writer, **options)
        except AssertionError as failure:
            os.set_blocking(reader, False)
            raise AssertionError(f"{failure}{output.read(65536)!r}") from None
        finally:
            os.close(writer)
        self._output = output
        return container

    def expect(self, text: str) -> None:
        seen = b""
        while text.encode() not in seen:
            assert select.select([self._output], [], [], TIMEOUT)[0], f"silent after {seen!r}"
            more = self._output.read(65536)
            assert more, f"the output ended with {seen!r}"
            seen += more

    def count(self) -> "Counter":
        """Fails unless the workload runs, and remembers each earlier call."""
        self._count += 1
        self.container.kill("USR1")
        self.expect(f"count {self._count}\n")
        return self

    def checkpoint(self, *flags: Word, **options: Any) -> str:
        """Gives what it wrote to stderr."""
        return self.runtime.call("checkpoint", "--image-path", self.images, *flags,
                                 self.container.id, **options).stderr

    def restore(self, *flags: Word, **options: Any) -> Container:
        self.container = self._call("restore", "--detach", "--image-path", self.images, *flags,
                                    **options)
        return self.container

    def round_trip(self, *flags: Word) -> Container:
        """Into a container with a new id. The flags are for both verbs."""
        self.count().checkpoint(*flags)
        self.restore(*flags)
        return self.count().container
