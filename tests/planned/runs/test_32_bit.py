"""A 32-bit program has system calls of its own, and the kernel holds it to the same filters."""

import os
import platform
import socket
import stat
import termios

import pytest

from planned.runs import narrow
from planned.workspace import Workspace, sha256

CLONE_NEWUSER = 0x10000000
HERE = -100
KEYCTL_GET_KEYRING_ID = 0
PRIO_USER = 2


@pytest.fixture(autouse=True)
def supported(scratch):
    narrow.require_support(scratch)


def script_of(bundle, calls):
    for index, call in enumerate(calls):
        narrow.write_program(bundle.rootfs / f"bin/call{index}", *call)
    return "".join(f"call{index}; echo $?\n" for index in range(len(calls)))


def outcomes(result):
    return [narrow.outcome(int(code)) for code in result.lines]


def test_the_baseline_filter_holds(site, job):
    # For each call, its outcome without a plan and with one.
    calls = {("getuid32",): ("ok", "ok"),
             ("socket", socket.AF_UNIX, socket.SOCK_STREAM): ("ok", "ok"),
             ("unshare", CLONE_NEWUSER): ("ok", "EPERM"),
             ("setns", -1): ("EBADF", "EPERM"),
             ("keyctl", KEYCTL_GET_KEYRING_ID, 1): ("ENOKEY", "EPERM"),
             ("ioctl", -1, termios.TIOCSTI): ("EBADF", "EPERM"),
             ("setpriority", PRIO_USER, 54321): ("ESRCH", "EPERM"),
             ("clone3",): ("EINVAL", "ENOSYS"),
             ("socketpair", socket.AF_TIPC, socket.SOCK_STREAM): ("EFAULT", "EAFNOSUPPORT")}
    if platform.machine() == "aarch64":
        calls["set_tls",] = ("ok", "ok")  # every program needs it, and its number is far above
    planned = outcomes(site.run(job.sh(script_of(job, calls))))
    job.config["annotations"] = {}
    assert dict(zip(calls, zip(outcomes(site.run(job)), planned), strict=True)) == calls


def test_no_call_makes_a_setuid_file_in_a_direct_view(runtime, bundle):
    """arm has the old calls that arm64 lacks."""
    workspace = Workspace(runtime, bundle)
    workspace.rule["access"].append("direct")
    mode, create = 0o4755, os.O_CREAT | os.O_WRONLY
    calls = [("chmod", "file", mode), ("fchmodat", HERE, "file", mode), ("creat", "a", mode),
             ("open", "b", create, mode), ("openat", HERE, "c", create, mode),
             ("mknod", "d", stat.S_IFREG | mode), ("mknodat", HERE, "e", stat.S_IFREG | mode)]
    script = script_of(bundle, calls)
    assert outcomes(workspace.sh(script, "scratch")) == ["ok"] * len(calls)
    assert outcomes(workspace.sh(script, "direct")) == ["EPERM"] * len(calls)
    assert not any(path.stat().st_mode & stat.S_ISUID for path in workspace.project.iterdir())


def test_an_entry_program_is_held_and_measured(site, job):
    program = narrow.write_program(job.rootfs / "bin/entry", "setns", -1)
    assert narrow.outcome(site.run(job.args("entry"), check=False).code) == "EPERM"
    assert site.last("start")["executable"] == {
        "path": "/bin/entry", "script": None, "digest": "sha256:" + sha256(program.read_bytes())}
