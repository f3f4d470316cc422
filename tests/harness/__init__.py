"""What tests use to run containers. docs/testing.md describes it."""

from harness.bundle import Bundle, make_rootfs
from harness.console import ConsoleSocket, Terminal
from harness.containerd import Containerd, Docker
from harness.podman import IMAGE, Buildah, Podman, Podman5
from harness.process import TIMEOUT, Result, execute, is_alive, wait_until
from harness.runtime import Container, Runtime
from harness.users import User, new_user

__all__ = [
    "IMAGE", "TIMEOUT", "Buildah", "Bundle", "ConsoleSocket", "Container", "Containerd", "Docker",
    "Podman", "Podman5", "Result", "Runtime", "Terminal", "User", "execute", "is_alive",
    "make_rootfs", "new_user", "wait_until",
]
