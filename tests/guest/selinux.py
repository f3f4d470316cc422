"""SELinux as a test sees it: labels, and what the kernel has denied."""

import os
import re
import secrets
import socket
import struct
from pathlib import Path

from harness import TIMEOUT, Bundle, Result, execute

NETLINK_AUDIT = 9
AUDIT_USER_AVC = 1107  # the one kind of record that is passed on while auditing is off
SO_RCVBUFFORCE = 33
MOUNTED = "system_u:object_r:container_file_t:s0:c1,c2"
PROCESS = "system_u:system_r:container_t:s0:c1,c2"
STRANGER = "system_u:system_r:container_t:s0:c3,c4"
# An engine would mount the image with the container's label. This one serves every container.
IMAGE_FILES = "system_u:object_r:container_file_t:s0"


def is_enforcing() -> bool:
    switch = Path("/sys/fs/selinux/enforce")
    return switch.exists() and switch.read_text() == "1"


def label_of(path: Path | str) -> str:
    return os.getxattr(path, "security.selinux", follow_symlinks=False).rstrip(b"\0").decode()


def confine(bundle: Bundle) -> Bundle:
    """Gives it the labels, as an engine would, once its image is complete."""
    execute("chcon", "-hR", IMAGE_FILES, bundle.rootfs)
    bundle.process["selinuxLabel"] = PROCESS
    bundle.linux["mountLabel"] = MOUNTED
    return bundle


def label_next_program(label: str) -> None:
    Path("/proc/thread-self/attr/exec").write_text(label)


def visit(pid: int, label: str, script: str) -> Result:
    """Runs the script among the files of that process, as root and under the label."""
    def enter() -> None:
        label_next_program(label)
        os.chroot(f"/proc/{pid}/root")
        os.chdir("/")

    return execute("/bin/sh", "-c", script, preexec_fn=enter, env={"PATH": "/bin"}, check=False)


def as_after_login() -> None:
    """A `preexec_fn` that gives the program every category."""
    label_next_program("unconfined_u:unconfined_r:container_runtime_t:s0-s0:c0.c1023")


class Audit:
    """Listens to the kernel's audit records."""

    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_AUDIT)
        self._socket.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 16 << 20)
        self._socket.settimeout(TIMEOUT)
        self._socket.bind((0, 1))

    def denials(self) -> list[str]:
        """Those of containers and of the runtime since the last call."""
        # Records come late but in order, so one of our own marks their end.
        mark = secrets.token_hex(8).encode()
        self._socket.send(struct.pack("IHHII", 33, AUDIT_USER_AVC, 1, 0, 0) + mark + b"\0")
        found = []
        while mark not in (record := self._socket.recv(1 << 16)[16:]):
            if re.search(rb"avc: +denied.* scontext=\w+:\w+:container_", record):
                found.append(record[record.index(b"denied"):].decode(errors="replace"))
        return found

    def close(self) -> None:
        self._socket.close()
