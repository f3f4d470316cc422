"""checkpoint and restore, with the real CRIU."""

import fcntl
import json
import os
import shutil
import signal
import socket
import stat
from pathlib import Path

import pytest

from harness import cgroups, linux, make_rootfs, process, syscalls, wait_until
from harness.console import ConsoleSocket, UserTerminal
from harness.criu import COUNTER, Counter, require_criu, saves_networks, saves_other_users
from harness.observe import host_tmpfs

MIB = 1 << 20
LOCK = "exec 7>/tmp/lock; " + syscalls.call("flock", 7, fcntl.LOCK_EX)
# These run by default. The others run with --long, and in the guest.
QUICK = {"test_a_checkpoint_ends_the_container_and_a_restore_continues_it",
         "test_every_verb_works_after_a_restore", "test_the_restraints_hold_after_a_restore",
         "test_a_restraint_that_the_checkpoint_lacks_is_refused", "test_a_damaged_one",
         "test_a_mount_or_namespace_that_the_checkpoint_lacks_is_refused",
         "test_a_failure_spares_the_earlier_checkpoint",
         "test_only_the_earlier_checkpoints_files_go",
         "test_a_kill_while_the_files_are_moved_loses_nothing",
         "test_the_workloads_names_are_made_printable"}


@pytest.fixture(autouse=True)
def criu(request, long):
    in_guest = request.config.pluginmanager.has_plugin("guest.prebuilt")
    if not (long or in_guest or request.node.originalname in QUICK):
        pytest.skip("all of these together take a minute: give --long")
    require_criu()


@pytest.fixture
def bundle(new_bundle):
    return new_bundle() if saves_networks() else new_bundle().without_namespace("network")


@pytest.fixture
def counter(runtime, bundle):
    return Counter(runtime, bundle)


def refusal(counter, *flags):
    """The message of a restore that fails and leaves nothing."""
    words = ["--detach", "--image-path", counter.images, *flags]
    result = counter.runtime.call("restore", *words, *counter.runtime.bundle_words(counter.bundle),
                                  check=False)
    assert result.code == 1
    counter.runtime.assert_clean()
    return result.stderr


def memory_limit(container):
    name = "memory.max" if cgroups.layout() == "v2" else "memory.limit_in_bytes"
    return int((cgroups.directory(container.pid, "memory") / name).read_text())


def test_a_checkpoint_ends_the_container_and_a_restore_continues_it(counter, runtime):
    first = counter.count().container
    counter.checkpoint()
    assert first.wait() == 137
    runtime.assert_clean()
    restored = counter.restore(id=first.id)
    counter.count()
    assert (restored.status, restored.state()["pid"]) == ("running", restored.pid)
    restored.kill("TERM")
    assert restored.wait() == 7
    restored.delete()
    runtime.assert_clean()


def test_every_verb_works_after_a_restore(runtime, bundle):
    bundle.linux["resources"]["memory"] = {"limit": 128 * MIB, "swap": 128 * MIB}
    counter = Counter(runtime, bundle)
    bundle.linux["resources"]["memory"] = {"limit": 64 * MIB, "swap": 64 * MIB}
    restored = counter.round_trip()
    assert memory_limit(restored) == 64 * MIB
    assert restored.exec("probe", "allocate", 8).stdout == "ok\n"
    assert restored.exec("probe", "allocate", 96, check=False).code == 137
    assert restored.exec("hostname").stdout == "box\n"
    pids = json.loads(runtime.call("ps", "--format", "json", restored.id).stdout)
    assert len(pids) == 2 and restored.pid in pids
    runtime.call("update", "--memory=48M", "--memory-swap=48M", restored.id)
    assert memory_limit(restored) == 48 * MIB
    runtime.call("pause", restored.id)
    assert restored.status == "paused"
    runtime.call("resume", restored.id)
    counter.round_trip().delete("--force")
    runtime.assert_clean()


@pytest.mark.runwax_only("under runc, CRIU 3.17 loses noNewPrivileges")
def test_the_restraints_hold_after_a_restore(runtime, bundle):
    bundle.as_user(1000 if saves_other_users() else 0).config["root"]["readonly"] = True
    bundle.config["linux"] |= {
        "maskedPaths": ["/etc/group", "/proc/uptime", "/home", "/sys/kernel", "/absent"],
        "readonlyPaths": ["/proc/sys"],
        "devices": [{"path": "/dev/kmsg", "type": "c", "major": 1, "minor": 11, "fileMode": 0o666}],
        "seccomp": {"defaultAction": "SCMP_ACT_ALLOW",
                    "syscalls": [{"names": ["sethostname"], "action": "SCMP_ACT_ERRNO"}]}}
    counter = Counter(runtime, bundle)

    def restraints(container):
        status = linux.status(container.pid)
        return ([status[key] for key in ("Uid", "CapBnd", "CapEff", "NoNewPrivs", "Seccomp")],
                {(mount.point, "ro" in mount.options) for mount in linux.mounts(container.pid)},
                container.exec("sh", "-c", "cat /etc/group /proc/uptime; ls /home; "
                               "probe open /dev/kmsg w; probe open /tmp r; true").lines)

    before = restraints(counter.container)
    assert before[2] == ["EPERM", "ok"]
    assert restraints(counter.round_trip()) == before


@pytest.mark.runwax_only("runc leaves it to CRIU")
@pytest.mark.parametrize("wanted", [False, True])
def test_the_config_can_forbid_new_privileges(runtime, bundle, wanted):
    bundle.process["noNewPrivileges"] = False
    counter = Counter(runtime, bundle)
    bundle.process["noNewPrivileges"] = wanted
    assert linux.status(counter.round_trip().pid)["NoNewPrivs"] == str(int(wanted))


@pytest.mark.parametrize("flags, paused", [
    (["--leave-running"], False), (["--leave-running"], True), ([], True)])
def test_a_running_or_paused_container(counter, runtime, flags, paused):
    first = counter.count().container
    if paused:
        runtime.call("pause", first.id)
    counter.checkpoint(*flags)
    if flags:
        assert first.status == ("paused" if paused else "running")
        first.delete("--force")
    runtime.assert_clean()
    assert counter.restore().status == "running"
    counter.count()


def test_a_restore_in_the_foreground_waits_and_deletes(counter, runtime, bundle):
    counter.count().checkpoint()
    id = runtime.new_id()
    call = runtime.spawn("restore", "--no-subreaper", "--image-path", counter.images,
                         *runtime.bundle_words(bundle, id))
    wait_until(lambda: call.poll() or '"running"' in runtime.call("state", id, check=False).stdout)
    runtime.call("kill", id, "USR1")
    assert call.stdout.readline() == "count 2\n"
    runtime.call("kill", id, "TERM")
    assert process.finish(call).code == 7
    runtime.assert_clean()


def test_the_default_and_the_work_directory(counter, runtime, bundle, scratch):
    runtime.call("checkpoint", "--work-path=work", counter.count().container.id, cwd=scratch)
    counter.images = scratch / "checkpoint"
    counter.restore("--work-path", scratch / "work")
    counter.count()
    assert {path.name for path in scratch.glob("work/*.log")} == {"dump.log", "restore.log"}
    assert not list(counter.images.glob("*.log"))


@pytest.mark.runwax_only("runc leaves the modes to CRIU and the umask")
def test_a_checkpoint_is_private(counter):
    counter.checkpoint("--leave-running", umask=0)
    (counter.images / "pages-1.img").chmod(0o644)
    counter.checkpoint(umask=0)
    files = list(counter.images.iterdir())
    assert counter.images / "inventory.img" in files
    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}
    assert stat.S_IMODE(counter.images.stat().st_mode) == 0o700


def test_a_terminal(runtime, bundle, scratch):
    bundle.args("sh").process["terminal"] = True
    first = runtime.start(bundle)
    first.terminal.type("kept=4; echo set$kept\n")
    first.terminal.expect("set4")
    runtime.call("checkpoint", "--image-path", scratch / "images", first.id)
    restored = runtime.create(bundle, "--detach", "--image-path", scratch / "images",
                              verb="restore")
    restored.terminal.type("echo got$kept $(tty); exit $kept\n")
    restored.terminal.expect("got4 /dev/pts/0")
    assert restored.wait() == 4


def test_a_terminal_in_the_foreground(runtime, bundle, scratch):
    bundle.sh("echo ready; read -r line; echo got$line; exit 3").process["terminal"] = True
    first = runtime.start(bundle)
    first.terminal.expect("ready")
    words = ["--image-path", scratch / "images"]
    runtime.call("checkpoint", *words, first.id)
    terminal = UserTerminal()
    call = runtime.spawn("restore", *words, *runtime.bundle_words(bundle), **terminal.popen_options)
    terminal.type("this\n")
    terminal.expect("gotthis")
    assert process.finish(call).code == 3


@pytest.mark.runwax_only("runc's restore lacks the flag")
def test_a_restore_sends_a_pidfd(counter, scratch):
    counter.checkpoint()
    receiver = ConsoleSocket(scratch / "pidfd")
    restored = counter.restore("--pidfd-socket", receiver.path)
    with open(receiver.receive_descriptor(), "rb", buffering=0) as pidfd:
        signal.pidfd_send_signal(pidfd.fileno(), signal.SIGTERM)
    assert restored.wait() == 7


@pytest.mark.runwax_only("runc can save only pipes")
def test_output_to_a_file_goes_on_in_the_new_file(runtime, bundle, scratch):
    first = runtime.start(bundle.sh(COUNTER))
    first.expect("ready")
    words = ["--image-path", scratch / "images"]
    runtime.call("checkpoint", *words, first.id)
    piped = runtime.call("restore", *words, *runtime.bundle_words(bundle), check=False)
    assert "stdout was a file" in piped.stderr
    for _ in range(2):
        restored = runtime.create(bundle, "--detach", *words, verb="restore")
        restored.kill("USR1")
        restored.expect("count")
        runtime.call("checkpoint", *words, restored.id)
    assert (first.stdout, restored.stdout) == ("ready\n", "count 2\n")


def test_a_workload_that_filters_its_own_output(runtime, bundle):
    counter = Counter(runtime, bundle, "exec > >(while read -r l; do echo $l; echo seen; done)")
    counter.checkpoint()
    counter.restore().kill("USR1")
    counter.expect("count 1\nseen\n")


@pytest.mark.runwax_only("runc has CRIU bind a symlink that is a source")
def test_mounts_are_found_anew_in_a_fresh_rootfs(runtime, bundle, scratch):
    for name in ("old", "new", "inner"):
        (scratch / name).mkdir()
        (scratch / name / "name").write_text(name)
    (bundle.rootfs / "link").symlink_to("/home")
    (scratch / "source").symlink_to("inner/name")
    bundle.bind(scratch / "source", "/link/a file", "ro").mount("tmpfs", "/memory")
    bundle.bind(scratch / "old", "/outer").bind(scratch / "inner", "/outer/inner")
    counter = Counter(runtime, bundle, "echo kept >/memory/file")
    counter.count().checkpoint()
    shutil.rmtree(bundle.rootfs)
    (make_rootfs(bundle.rootfs) / "link").symlink_to("/home")
    bundle.config["mounts"][-2]["source"] = str(scratch / "new")
    restored = counter.restore()
    assert restored.exec("cat", "/home/a file", "/outer/name", "/outer/inner/name",
                         "/memory/file").stdout == "innernewinnerkept\n"
    assert restored.exec("probe", "open", "/home/a file", "w", check=False).lines == ["EROFS"]
    counter.count()


@pytest.mark.runwax_only("runc does not tell CRIU of the mounts beneath a source")
def test_a_mount_beneath_a_bind_stays_the_hosts(runtime, bundle, scratch):
    (scratch / "volume").mkdir()
    host_tmpfs(scratch / "volume/below")
    restored = Counter(runtime, bundle.bind(scratch / "volume", "/volume", "rbind")).round_trip()
    restored.exec("touch", "/volume/below/new")
    assert (scratch / "volume/below/new").exists()


@pytest.mark.parametrize("namespace", [
    pytest.param(False, marks=pytest.mark.runwax_only("runc binds its caller's cgroup")), True])
def test_a_cgroup_mount_shows_the_new_cgroup(runtime, bundle, namespace):
    if cgroups.layout() == "v2" and not namespace:
        pytest.skip("on v2 only a cgroup namespace narrows the mount")
    if namespace:
        bundle.namespace("cgroup")
    counter = Counter(runtime, bundle.mount("cgroup", "/sys/fs/cgroup", "ro"))
    bundle.linux["resources"]["pids"] = {"limit": 77}
    path = "/sys/fs/cgroup/" + ("pids.max" if cgroups.layout() == "v2" else "pids/pids.max")
    assert counter.round_trip().exec("cat", path).stdout == "77\n"


@pytest.mark.runwax_only("runc 1.1 lacks the mode ignore")
@pytest.mark.parametrize("mode", ["soft", "full", "ignore"])
def test_each_cgroup_mode_restores_into_the_new_cgroup(runtime, bundle, mode):
    counter = Counter(runtime, bundle)
    old = cgroups.directory(counter.container.pid, "pids")
    cgroups.make(old / "child")
    cgroups.join(old / "child", *linux.children(counter.container.pid))
    restored = counter.round_trip("--manage-cgroups-mode", mode)
    now = cgroups.directory(*linux.children(restored.pid), "pids")
    assert (now.name == "child") == (mode != "ignore")
    assert restored.id in now.parts and not old.exists()


@pytest.mark.runwax_only("runc would restore some processes outside the cgroup")
def test_a_first_process_that_has_left_its_cgroup_needs_a_namespace(runtime, bundle):
    def moved():
        counter = Counter(runtime, bundle)
        child = cgroups.directory(counter.container.pid, "pids") / "child"
        cgroups.make(child)
        cgroups.join(child, counter.container.pid)
        return counter

    assert "needs a cgroup namespace" in moved().checkpoint(check=False)
    bundle.namespace("cgroup")
    restored = moved().round_trip()
    assert cgroups.directory(restored.pid, "pids").parts[-2:] == (restored.id, "child")
    assert cgroups.directory(*linux.children(restored.pid), "pids").name == restored.id


def test_joined_namespaces_are_those_of_the_new_config(runtime, bundle, new_bundle):
    kinds = {"ipc": "ipc", "uts": "uts", "pid": "pid"} | (
        {"network": "net"} if saves_networks() else {})

    def join(holder):
        for kind, name in kinds.items():
            bundle.namespace(kind, f"/proc/{holder.pid}/ns/{name}")
        return bundle

    old, new = (runtime.start(new_bundle().idle()) for _ in range(2))
    del bundle.config["hostname"]
    counter = Counter(runtime, join(old))
    join(new)
    restored = counter.round_trip()
    for name in kinds.values():
        assert linux.namespace(restored.pid, name) == linux.namespace(new.pid, name), name


@pytest.mark.runwax_only("runc has CRIU block that namespace twice")
def test_a_joined_network_carries_traffic_again_after_a_restore(runtime, bundle, new_bundle):
    require_criu("networks")
    holder = runtime.start(new_bundle().capabilities("NET_RAW").idle())
    counter = Counter(runtime, bundle.namespace("network", f"/proc/{holder.pid}/ns/net"))
    counter.checkpoint()
    assert holder.exec("ping", "-c1", "-W1", "127.0.0.1", check=False).code == 1
    counter.restore()
    holder.exec("ping", "-c1", "127.0.0.1")


@pytest.mark.runwax_only("runc leaves a restored network namespace as the kernel makes it")
def test_the_network_is_set_up_again(runtime, bundle):
    require_criu("networks")
    bundle.linux["sysctl"] = {"net.ipv4.ip_default_ttl": "33"}
    restored = Counter(runtime, bundle).round_trip("--empty-ns", "network")
    assert restored.exec("cat", "/proc/sys/net/ipv4/ip_default_ttl").stdout == "33\n"
    assert "LOOPBACK,UP" in restored.exec("ip", "link", "show", "lo").stdout


@pytest.mark.runwax_only("runc gives the restored processes its caller's keyring")
def test_the_restored_container_has_a_keyring_of_its_own(counter):
    counter.checkpoint()
    for flags in ([], ["--no-new-keyring"]):
        restored = counter.restore(*flags)
        assert (f"_ses.{restored.id}:" in Path("/proc/keys").read_text()) == (not flags)


def test_hooks_of_the_runtime_run_in_a_restore(runtime, bundle, scratch):
    counter = Counter(runtime, bundle)
    counter.checkpoint()
    for stage in ("prestart", "createRuntime", "createContainer", "poststop"):
        bundle.hook(stage, f"cat >{scratch}/{stage}.json")
    restored = counter.restore()
    states = {path.stem: json.loads(path.read_text()) for path in scratch.glob("*.json")}
    assert {stage: state["pid"] for stage, state in states.items()} == {
        "prestart": restored.pid, "createRuntime": restored.pid}
    restored.delete("--force")
    assert (scratch / "poststop.json").exists()
    bundle.hook("prestart", "echo no way >&2; exit 1")
    assert "no way" in refusal(counter)


@pytest.mark.parametrize("flag, first", [
    ("--file-locks", LOCK),
    pytest.param("--link-remap", "exec 7>/tmp/a; ln /tmp/a /tmp/b; rm /tmp/a",
                 marks=pytest.mark.needs_runc("1.3"))])
def test_what_needs_a_flag_fails_without_it_and_the_container_goes_on(runtime, bundle, flag, first):
    counter = Counter(runtime, bundle, first)
    message = counter.checkpoint(check=False)
    assert "failed" in message and (runtime.name != "runwax" or flag[2:] in message)
    assert counter.count().container.status == "running"
    counter.checkpoint(flag)
    counter.restore(*[flag] * (flag == "--file-locks"))
    counter.count()


@pytest.mark.runwax_only("runc drops the process")
def test_a_process_of_exec_must_end_first(counter):
    other = counter.container.exec_detached("sleep", "3600")
    assert f"process {other.pid} does not descend" in counter.checkpoint(check=False)
    process.kill(other.pid)
    other.wait()
    counter.round_trip()


@pytest.mark.runwax_only("runc leaves loopback down, and lacks --tcp-close")
class TestConnections:
    """The container sends what it reads from a FIFO through a connection to itself."""

    @pytest.fixture
    def counter(self, runtime, bundle):
        require_criu("networks")
        os.mkfifo(bundle.rootfs / "tmp/in")
        counter = Counter(runtime, bundle, "nc -l -p 8000 -e cat &\n"
                          "until netstat -ltn | grep -q :8000; do :; done\n"
                          "exec 7<>/tmp/in; nc 127.0.0.1 8000 <&7 &")
        self.echo(counter, "before\n")
        return counter

    @staticmethod
    def echo(counter, text):
        (counter.bundle.rootfs / "tmp/in").write_text(text)
        counter.expect(text)

    def test_a_connection_lasts(self, counter):
        assert "tcp-established" in counter.checkpoint(check=False)
        counter.round_trip("--tcp-established")
        self.echo(counter, "after\n")

    def test_a_connection_is_closed_on_request(self, counter):
        counter.checkpoint("--tcp-established")
        restored = counter.restore("--tcp-close")
        wait_until(lambda: "ESTABLISHED" not in restored.exec("netstat", "-tn").stdout)


@pytest.mark.runwax_only("it reads the command line that CRIU gets")
def test_the_program_of_the_global_flag_gets_the_other_flags(counter, runtime, scratch):
    script = scratch / "recorder"
    script.write_text(f'#!/bin/sh\necho "$@" >>{scratch}/calls\nexec criu "$@"\n')
    script.chmod(0o755)
    runtime.flags += ["--criu", script]
    flags = ["--ext-unix-sk", "--shell-job", "--auto-dedup"]
    counter.count().checkpoint(*flags, "--tcp-skip-in-flight")
    counter.restore(*flags)
    counter.count()
    dump, restore = (set(line.split()) for line in (scratch / "calls").read_text().splitlines())
    assert {*flags, "--skip-in-flight"} <= dump and set(flags) <= restore


@pytest.mark.runwax_only("runc restores the freed pages as zeros")
def test_a_checkpoint_that_a_restore_used_up_is_refused(counter):
    counter.count().checkpoint()
    counter.restore("--auto-dedup")
    counter.count().container.delete("--force")
    assert "used up" in refusal(counter)


def test_the_annotation_names_settings_for_criu(runtime, bundle, scratch):
    (settings := scratch / "config/criu/locks.conf").parent.mkdir(parents=True)
    settings.write_text("file-locks\n")
    runtime.flags += ["--config", scratch / "config"] * (runtime.name == "runwax")
    bundle.annotate({"org.criu.config": str(settings)})
    Counter(runtime, bundle, LOCK).round_trip()


def test_a_checkpoint_builds_on_a_pre_dump(counter, runtime):
    require_criu("mem_dirty_track")
    earlier = counter.images.with_name("earlier")
    runtime.call("checkpoint", "--pre-dump", "--image-path", earlier, counter.container.id)
    counter.count().checkpoint("--parent-path", "../earlier")
    sizes = [sum(path.stat().st_size for path in images.glob("pages-*"))
             for images in (counter.images, earlier)]
    assert sizes[0] < sizes[1]
    counter.restore()
    counter.count()


@pytest.fixture
def page_server(scratch):
    """Its process, and the flag that leads to it. It writes to `far`."""
    (scratch / "far").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    reader, writer = os.pipe()
    server = process.spawn(["criu", "page-server", "-D", scratch / "far", "--address=127.0.0.1",
                            "--port", port, "--status-fd", writer], pass_fds=[writer])
    os.close(writer)
    with open(reader, "rb") as status:
        assert status.read(1) == b"\0", process.finish(server).stderr
    yield server, f"--page-server=127.0.0.1:{port}"
    server.kill()
    server.wait()


def test_memory_goes_to_a_page_server(counter, page_server, scratch):
    server, flag = page_server
    counter.count().checkpoint(flag)
    process.finish(server).check()
    assert list(scratch.glob("far/pages-*")) and not list(counter.images.glob("pages-*"))
    shutil.copytree(scratch / "far", counter.images, dirs_exist_ok=True)
    counter.restore()
    counter.count()


@pytest.mark.runwax_only("runc's CRIU dies with it")
def test_a_kill_spares_the_container_and_the_earlier_checkpoint(counter, runtime, page_server):
    counter.checkpoint("--leave-running")
    server, flag = page_server
    server.send_signal(signal.SIGSTOP)
    call = runtime.spawn("checkpoint", "--image-path", counter.images, flag, counter.container.id)
    criu = wait_until(lambda: int(linux.status(counter.container.pid)["TracerPid"]))
    call.kill()
    call.wait()
    server.send_signal(signal.SIGCONT)
    wait_until(lambda: not process.is_alive(criu))
    counter.count().container.delete("--force")
    counter.restore().kill("USR1")
    counter.expect("count 1\n")
    counter.checkpoint()
    assert not list(counter.images.glob(".*"))


def contents(directory):
    return {path.name: path.is_file() and path.read_bytes() for path in directory.iterdir()
            if path.suffix != ".log"}


@pytest.mark.runwax_only("runc has CRIU write over the earlier checkpoint")
class TestReplacing:
    """The container takes a lock at SIGUSR2, after which a checkpoint needs --file-locks."""

    @pytest.fixture
    def counter(self, runtime, bundle):
        counter = Counter(runtime, bundle, f"lock() {{ {LOCK}; echo locked; }}; trap lock USR2")
        counter.count().checkpoint("--leave-running")
        counter.container.kill("USR2")
        counter.expect("locked\n")
        return counter

    def test_a_failure_spares_the_earlier_checkpoint(self, counter):
        before = contents(counter.images)
        assert "file-locks" in counter.checkpoint(check=False)
        assert "would replace the whole" in counter.checkpoint("--pre-dump", check=False)
        assert "needs the checkpoint in" in counter.checkpoint("--parent-path=.", check=False)
        assert contents(counter.images) == before
        counter.container.delete("--force")
        counter.restore()
        counter.count()

    def test_only_the_earlier_checkpoints_files_go(self, counter):
        stale = [counter.images / name for name in ("core-999.img", "pages-99.img", "parent")]
        for path in stale[:2]:
            shutil.copy(counter.images / "pstree.img", path)
        stale[2].symlink_to("../absent")
        (counter.images / "disk.img").write_text("the user's")
        counter.count().checkpoint("--file-locks")
        assert not any(map(os.path.lexists, stale))
        assert (counter.images / "disk.img").read_text() == "the user's"
        counter.restore("--file-locks")
        counter.count()

    @pytest.mark.parametrize("moves", [1, 5])
    def test_a_kill_while_the_files_are_moved_loses_nothing(self, counter, runtime, scratch, moves):
        calls = "renameat,renameat2"
        committed = counter.images / ".runwax-committed"
        process.execute("strace", "-o", scratch / "trace", "-P", committed,
                        f"--inject={calls}:signal=KILL:when={moves}",
                        *runtime.command("checkpoint", "--file-locks", "--image-path",
                                         counter.images, counter.count().container.id), check=False)
        assert list(committed.iterdir()) and not (counter.images / "descriptors.json").exists()
        counter.container.delete("--force")
        counter.restore("--file-locks")
        counter.count()

    def test_the_link_to_a_parent_is_the_one_given(self, counter, runtime, scratch):
        # Without that flag, and with an empty parent, CRIU needs no kernel that tracks changes.
        script = scratch / "untracked"
        script.write_text('#!/bin/bash\nexec criu "${@/--track-mem/--file-locks}"\n')
        script.chmod(0o755)
        runtime.flags += ["--criu", script]
        counter.images.with_name("empty").mkdir()
        counter.count().checkpoint("--parent-path=../empty")
        assert os.readlink(counter.images / "parent") == "../empty"
        counter.restore("--file-locks")
        counter.count()

    def test_a_parent_is_spent_by_a_failure(self, counter):
        counter.images = counter.images.with_name("later")
        assert "CRIU failed" in counter.checkpoint("--parent-path=../images", check=False)
        assert "no longer counted" in counter.checkpoint("--parent-path=../images", "--file-locks",
                                                         check=False)
        counter.images.with_name("failed").mkdir()
        assert "no finished checkpoint" in counter.checkpoint("--parent-path=../failed",
                                                              check=False)
        counter.round_trip("--file-locks")


@pytest.mark.runwax_only("runc ignores these settings in a restore")
def test_a_restraint_that_the_checkpoint_lacks_is_refused(counter, bundle):
    counter.count().checkpoint()
    for section, key, value in [
            ("linux", "seccomp", {"defaultAction": "SCMP_ACT_LOG"}),
            ("linux", "maskedPaths", ["/etc/group"]), ("linux", "readonlyPaths", ["/tmp"]),
            ("root", "readonly", True), ("process", "user", {"uid": 7, "gid": 7}),
            ("process", "capabilities", {"bounding": ["CAP_MKNOD"]}),
            ("process", "rlimits", [{"type": "RLIMIT_NOFILE", "soft": 9, "hard": 9}])]:
        saved = bundle.config[section]
        bundle.config[section] = saved | {key: value}
        assert f"{section}.{key}: the checkpoint was made with another" in refusal(counter)
        bundle.config[section] = saved
    bundle.process["user"] = {"additionalGids": []} | dict(reversed(bundle.process["user"].items()))
    counter.restore()
    counter.count()


@pytest.mark.runwax_only("runc ignores these settings in a restore")
def test_a_mount_or_namespace_that_the_checkpoint_lacks_is_refused(runtime, bundle, scratch):
    (scratch / "data").mkdir()
    bundle.linux["namespaces"] = [
        entry for entry in bundle.linux["namespaces"] if entry["type"] != "ipc"]
    counter = Counter(runtime, bundle.bind(scratch / "data", "/data", "rw"))
    counter.count().checkpoint()
    mounts, namespaces = bundle.config["mounts"], bundle.linux["namespaces"]
    for entries, added, key in [
            (mounts, mounts[-1] | {"options": ["remount", "bind", "ro"]}, "mounts: /data"),
            (mounts, {"destination": "/new", "type": "tmpfs", "source": "tmpfs"}, "mounts: /new"),
            (namespaces, {"type": "ipc"}, "linux.namespaces: ipc")]:
        entries.append(added)
        assert f"{key}: the checkpoint was made with another" in refusal(counter)
        entries.pop()
    mounts[-1]["options"].append("ro")
    assert "mounts: /data: the checkpoint was made with another" in refusal(counter)
    (counter.images / "runwax.json").unlink()
    counter.restore()
    counter.expect("without a comparison")


@pytest.mark.runwax_only("runc quotes no cause")
class TestBadCheckpoints:
    @pytest.mark.parametrize("pattern, content, cause", [
        ("inventory.img", b"not a checkpoint", "agic"), ("pstree.img", b"", "CRIU failed"),
        ("pages-*.img", b"", "has 0 of its"),
        ("descriptors.json", b"{", "is damaged: descriptors.json"),
        ("runwax.json", b"{", "is damaged: runwax.json")])
    def test_a_damaged_one(self, counter, pattern, content, cause):
        counter.checkpoint()
        for path in counter.images.glob(pattern):
            path.write_bytes(content)
        message = refusal(counter)
        assert cause in message and message.count("\n") == 1

    def test_one_that_lacks_a_file_or_part_of_its_parent(self, counter):
        counter.checkpoint()
        (counter.images / "parent").symlink_to("../earlier")
        assert "parent leads nowhere" in refusal(counter)
        earlier = shutil.copytree(counter.images, counter.images.with_name("earlier"),
                                  ignore=shutil.ignore_patterns("parent"))
        os.truncate(earlier / "pages-1.img", 1)
        assert "earlier is damaged: pages-1.img has 1 of" in refusal(counter)
        (counter.images / "seccomp.img").unlink()
        assert "seccomp.img is missing" in refusal(counter)

    def test_one_of_another_image(self, counter, bundle):
        counter.checkpoint()
        with open(bundle.rootfs / "bin/busybox", "ab") as program:
            program.write(b"newer")
        assert "bin/busybox has bad size" in refusal(counter)

    def test_one_of_another_config(self, runtime, bundle, scratch):
        (scratch / "volume").mkdir()
        counter = Counter(runtime, bundle.bind(scratch / "volume", "/volume"))
        counter.checkpoint()
        bundle.without_mount("/volume")
        assert "No mapping for" in refusal(counter)

    def test_the_workloads_names_are_made_printable(self, runtime, bundle):
        counter = Counter(runtime, bundle, "exec 7>'/tmp/\x1b[2J'")
        counter.checkpoint()
        (bundle.rootfs / "tmp/\x1b[2J").unlink()
        message = refusal(counter)
        assert "\x1b" not in message and "x1b[2J" in message

    def test_a_file_cannot_stand_for_a_pipe(self, counter, runtime, bundle):
        counter.checkpoint()
        result = runtime.call_to_files("restore", "--detach", "--image-path", counter.images,
                                       *runtime.bundle_words(bundle))
        assert "stdout was a pipe" in result.stderr

    def test_a_restore_that_fails_last_never_runs(self, counter, scratch):
        counter.checkpoint()
        assert "--pid-file" in refusal(counter, "--pid-file", scratch / "absent/pid")
