"""Rules that keep an image or a workload from reaching the host through the runtime.

What stands for the host here is always a file of the test's own.
"""

import errno
import glob
import json
import os
import stat
import sys

import pytest

from harness import ConsoleSocket, execute, linux, wait_until
from harness.observe import host_tmpfs, own_status
from planned import faults

PR_SET_MM = 35


@pytest.fixture
def outside(scratch):
    (scratch / "outside").mkdir()
    return scratch / "outside"


def refusing(call, *conditions):
    return [sys.executable, faults.__file__, call, errno.EPERM, json.dumps(conditions)]


@pytest.mark.parametrize("wrapper", [
    pytest.param([], id="usual"),
    pytest.param(refusing("prctl", faults.equals(0, PR_SET_MM)), id="exe-is-fixed")])
def test_the_binary_cannot_be_written_through_a_process_of_the_container(runtime, bundle, wrapper):
    def exposes_binary(path):
        return os.path.samefile(path, runtime.path) and not os.statvfs(path).f_flag & os.ST_RDONLY

    if not exposes_binary(runtime.path):
        pytest.skip("the runtime is installed on a read-only mount")
    process = f"/proc/{runtime.create(bundle, wrapper=wrapper).pid}"
    ways = [f"{process}/exe", *glob.glob(f"{process}/map_files/*")]
    assert len(ways) > 1 and not any(map(exposes_binary, ways))


@pytest.mark.runwax_only("the first process of runc is dumpable while it waits")
def test_a_waiting_process_of_the_runtime_is_closed_to_the_container(runtime, bundle):
    container = runtime.create(bundle.idle())
    assert container.exec("readlink", "/proc/1/exe", check=False).code == 1
    assert container.exec("cat", "/proc/1/environ", check=False).code == 1
    container.start()
    wait_until(lambda: container.exec("readlink", "/proc/1/exe", check=False).code == 0)


@pytest.mark.parametrize("destination", ["/proc", "/proc/sys", "/proc/self/attr"])
def test_nothing_is_mounted_over_what_the_runtime_trusts_in_proc(
        runtime, bundle, outside, destination):
    assert "/proc" in runtime.refuse(bundle.bind(outside, destination), key="mounts[5]")


def test_a_symlink_does_not_lead_a_mount_into_proc(runtime, bundle, outside):
    (bundle.rootfs / "volume").symlink_to("/proc/sys")
    assert "/proc" in runtime.refuse(bundle.bind(outside, "/volume"))


def test_files_that_lxcfs_replaces_may_be_mounted_in_proc(runtime, bundle, outside):
    (outside / "meminfo").write_text("replaced")
    bundle.bind(outside / "meminfo", "/proc/meminfo").args("cat", "/proc/meminfo")
    assert runtime.run(bundle).stdout == "replaced"


@pytest.mark.needs_runc("1.2.8")
def test_a_sysctl_is_not_written_to_a_file_that_imitates_proc(runtime, bundle):
    imitation = bundle.rootfs / "proc/sys/kernel/msgmax"
    imitation.parent.mkdir(parents=True)
    imitation.write_text("unchanged")
    bundle.without_mount("/proc").linux["sysctl"] = {"kernel.msgmax": "4321"}
    runtime.run(bundle, check=False)
    assert imitation.read_text() == "unchanged"


@pytest.mark.parametrize("name", ["proc", "sys"])
def test_proc_and_sys_may_not_be_symlinks(runtime, bundle, name):
    (bundle.rootfs / name).rename(bundle.rootfs / "elsewhere")
    (bundle.rootfs / name).symlink_to("elsewhere")
    assert f"/{name}" in runtime.refuse(bundle)


@pytest.mark.parametrize("relative", [False, True])
def test_mount_points_and_devices_are_never_made_outside_the_rootfs(
        runtime, bundle, outside, scratch, relative):
    target = os.path.relpath(outside, bundle.rootfs) if relative else outside
    (bundle.rootfs / "link").symlink_to(target)
    (scratch / "file").touch()
    bundle.mount("tmpfs", "/link/directory").bind(scratch / "file", "/link/file")
    bundle.mount("tmpfs", "/../../outside/dotted")
    bundle.linux["devices"] = [{"path": "/link/device", "type": "c", "major": 1, "minor": 3}]
    assert {"device", "directory", "file"} <= set(runtime.run(bundle.args("ls", "/link/")).lines)
    assert os.listdir(outside) == []


@pytest.mark.runwax_only("runc follows such a link")
def test_a_dev_that_is_a_symlink_makes_nothing_outside_the_rootfs(runtime, bundle, outside):
    (outside / "ptmx").write_text("kept")
    (bundle.rootfs / "dev").rmdir()
    (bundle.rootfs / "dev").symlink_to(outside)
    runtime.run(bundle, check=False)
    assert os.listdir(outside) == ["ptmx"]
    assert (outside / "ptmx").read_text() == "kept"


def test_tmpcopyup_copies_nothing_from_outside_the_rootfs(runtime, bundle, outside):
    (outside / "private").touch()
    (bundle.rootfs / "link").symlink_to(outside)
    assert runtime.run(bundle.mount("tmpfs", "/link", "tmpcopyup").args("ls", "/link/")).lines == []


@pytest.mark.parametrize("field", ["source", "destination"])
def test_a_nul_in_a_path_is_refused_and_cuts_nothing_short(runtime, bundle, outside, field):
    bundle.bind(outside, "/data").config["mounts"][-1][field] += "\0/more"
    runtime.refuse(bundle, key=f"mounts[5].{field}")


def test_a_long_value_is_not_cut_short_on_its_way_into_the_container(runtime, bundle):
    bundle.process["env"] += [f"V{number}={'x' * 70000}" for number in range(10)]
    container = runtime.start(bundle.sh("echo ${#V0} ${#V9}; exec sleep 3600"))
    container.expect("70000 70000\n")
    assert container.exec("sh", "-c", "echo ${#V9}").stdout == "70000\n"


def test_inheritable_capabilities_of_the_caller_are_not_passed_on(runtime, bundle):
    generous = ["setpriv", "--inh-caps=+chown,+kill", "--ambient-caps=+chown,+kill"]
    assert linux.parse_status(
        execute(*generous, "cat", "/proc/self/status").stdout)["CapAmb"].endswith("21")
    container = runtime.start(bundle.idle(), wrapper=generous)
    joined = container.exec("cat", "/proc/self/status", wrapper=generous).stdout
    for status in (linux.status(container.pid), linux.parse_status(joined)):
        assert int(status["CapInh"], 16) == int(status["CapAmb"], 16) == 0


def test_a_working_directory_outside_the_root_is_refused(runtime, bundle, outside):
    holding = ["sh", "-c", f'exec "$@" 3<{outside}', "sh"]
    bundle.process["cwd"] = "/proc/self/fd/3"
    result = runtime.run(bundle.sh("touch file"), "--preserve-fds=1", wrapper=holding, check=False)
    assert result.code == 1
    bundle.process["cwd"] = "/"
    container = runtime.start(bundle.idle())
    assert container.exec("touch", "file", flags=["--preserve-fds=1", "--cwd=/proc/self/fd/3"],
                          wrapper=holding, check=False).code == 255
    assert os.listdir(outside) == []


def test_no_descriptor_of_the_runtime_serves_as_a_working_directory(runtime, bundle):
    container = runtime.start(bundle.idle())
    for number in range(3, 16):
        result = container.exec("true", flags=[f"--cwd=/proc/self/fd/{number}"], check=False)
        assert result.code == 255, number


@pytest.mark.needs_runc("1.2.8")
def test_a_false_dev_null_masks_nothing(runtime, bundle, scratch):
    dev = host_tmpfs(scratch / "dev")
    (dev / "null").symlink_to("/etc/passwd")
    bundle.without_mount("/dev", "/dev/pts", "/dev/shm").bind(dev, "/dev")
    bundle.linux["maskedPaths"] = ["/etc/group"]
    assert runtime.run(bundle.args("cat", "/etc/group"), check=False).stdout == ""
    (dev / "null").unlink()
    os.mknod(dev / "null", stat.S_IFCHR | 0o666, os.makedev(1, 3))
    assert runtime.run(bundle).stdout == ""


@pytest.mark.needs_runc("1.2.8")
def test_the_terminal_is_not_opened_by_its_name(runtime, bundle, outside):
    container = runtime.start(bundle.capabilities("SYS_ADMIN").idle())
    # With the name of the next terminal covered, only the master still leads to it.
    container.exec("sh", "-c", "touch /tmp/ptmx && mount -o bind /dev/pts/ptmx /tmp/ptmx && "
                               "mount -t tmpfs none /dev/pts && touch /dev/pts/0 /dev/pts/ptmx && "
                               "mount -o bind /tmp/ptmx /dev/pts/ptmx")
    console = ConsoleSocket(outside / "socket")
    runtime.call_to_files("exec", "--detach", "--tty", "--console-socket", console.path,
                          container.id, "echo", "text")
    wait_until(lambda: list(runtime.processes()) == [container.pid])
    assert container.exec("cat", "/dev/pts/0").stdout == ""


@pytest.mark.runwax_only("runc waits for ever")
def test_a_fifo_in_place_of_passwd_does_not_hang_the_runtime(runtime, bundle):
    (bundle.rootfs / "etc/passwd").unlink()
    os.mkfifo(bundle.rootfs / "etc/passwd")
    assert own_status(runtime, bundle)["Uid"].split()[0] == "0"
