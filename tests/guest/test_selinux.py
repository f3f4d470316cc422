"""Containers under a confined label, in a kernel that enforces it.

A test fails if the kernel denies a container or the runtime anything that the test has not taken
from `audit.denials()`.
"""

import contextlib
import json
import shutil
import socket
from pathlib import Path

import pytest

from guest.selinux import (MOUNTED, PROCESS, STRANGER, Audit, as_after_login, confine,
                           is_enforcing, label_of, visit)
from harness import IMAGE, TIMEOUT, Podman, Runtime, execute, linux, network, new_user, process
from planned.broker.rig import Run
from planned.checkout import Checkout
from planned.engine import Engine
from planned.policy_site import Site, plan
from planned.workspace import Workspace

OWN_LABEL = "tr -d '\\0' </proc/self/attr/current; echo"


@pytest.fixture(autouse=True)
def audit():
    if not is_enforcing():
        pytest.skip("SELinux does not enforce here: use tests/guest/run --selinux")
    with contextlib.closing(Audit()) as listener:
        yield listener
        assert listener.denials() == []


@pytest.fixture
def user():
    return new_user()


@pytest.fixture(params=["runtime", "rootless_runtime"])
def any_runtime(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def internet():
    with network.own_internet() as made:
        yield made


def workload_of(container):
    return min(linux.children(container.pid))


def labels_in(pid, paths):
    return {path: label_of(f"/proc/{pid}/root{path}") for path in paths}


def assert_private(pid, paths, audit):
    """Each has the label, and can be read with the container's categories and with no others."""
    assert labels_in(pid, paths) == dict.fromkeys(paths, MOUNTED)
    script = f"for path in {' '.join(paths)}; do probe open $path r; done"
    assert visit(pid, PROCESS, script).lines == ["ok"] * len(paths)
    assert audit.denials() == []
    assert visit(pid, STRANGER, script).lines == ["EACCES"] * len(paths)
    assert len(audit.denials()) >= len(paths)


@pytest.mark.parametrize("kind", ["rootful", "user namespace", "rootless"])
def test_a_plain_containers_filesystems_are_its_own(request, bundle, audit, kind):
    runtime = request.getfixturevalue("rootless_runtime" if kind == "rootless" else "runtime")
    bundle.mount("mqueue", "/dev/mqueue").mount("tmpfs", "/etc", "tmpcopyup")
    bundle.linux["maskedPaths"] = ["/sys/firmware"]
    if kind == "rootless":
        bundle.rootless(runtime.user)
    elif kind == "user namespace":
        bundle.user_namespace()
    container = runtime.start(confine(bundle).sh(
        f"touch /dev/mqueue/queue /dev/shm/file; {OWN_LABEL}; exec sleep 3600"))
    container.expect(PROCESS)
    assert_private(container.pid, ["/dev", "/dev/pts", "/dev/shm/file", "/dev/mqueue",
                                   "/dev/mqueue/queue", "/etc/passwd", "/sys/firmware"], audit)


@pytest.mark.parametrize("no_new_privileges", [True, False])
def test_exec_has_the_label_and_the_keyring(runtime, bundle, audit, no_new_privileges):
    bundle.process["noNewPrivileges"] = no_new_privileges
    container = runtime.start(confine(bundle).idle())
    assert container.exec("sh", "-c", OWN_LABEL).lines == [PROCESS]
    assert container.id in container.exec("probe", "keyring").stdout
    assert audit.denials() == []
    stranger = [f"--process-label={STRANGER}"]
    assert container.exec("sh", "-c", OWN_LABEL, flags=stranger).lines == [STRANGER]
    assert container.exec("probe", "keyring", flags=stranger, check=False).lines == ["EACCES"]
    assert audit.denials()


def test_the_hosts_message_queues_keep_their_label(runtime, bundle):
    before = label_of("/dev/mqueue")
    runtime.run(confine(bundle).mount("mqueue", "/dev/mqueue").without_namespace("ipc"))
    assert label_of("/dev/mqueue") == before != MOUNTED


def test_a_mount_can_be_read_only_or_have_a_label_of_its_own(runtime, bundle):
    shared = "system_u:object_r:container_file_t:s0"
    bundle.mount("tmpfs", "/shared", f"context={shared}").mount("mqueue", "/dev/mqueue", "ro")
    container = runtime.start(confine(bundle).idle())
    assert labels_in(container.pid, ["/shared", "/dev/mqueue"]) == {
        "/shared": shared, "/dev/mqueue": MOUNTED}
    assert "Read-only" in container.exec("touch", "/dev/mqueue/queue", check=False).stderr


def test_an_annotation_chooses_the_option_that_carries_the_label(runtime, bundle):
    key = "run.oci.mount_context_type"
    confine(bundle).args("grep", " /dev/shm ", "/proc/self/mounts")
    assert f',context="{MOUNTED}"' in runtime.run(bundle).stdout
    bundle.annotate({key: "rootcontext"})
    assert f',rootcontext="{MOUNTED}"' in runtime.run(bundle).stdout
    runtime.refuse(bundle.annotate({key: "size"}), key=key)


@pytest.mark.parametrize("label", ["system_u:object_r:absent_t:s0", f'{MOUNTED}",size="1'])
def test_a_label_that_the_policy_lacks_is_refused_by_its_key(runtime, bundle, label):
    confine(bundle).linux["mountLabel"] = label
    assert "has no label" in runtime.refuse(bundle, key="linux.mountLabel")
    confine(bundle).process["selinuxLabel"] = label
    assert "has no label" in runtime.refuse(bundle, key="process.selinuxLabel")


def test_a_container_can_say_that_it_is_ready(runtime, bundle, scratch):
    env = {"NOTIFY_SOCKET": str(scratch / "notify")}
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(env["NOTIFY_SOCKET"])
        manager.settimeout(TIMEOUT)
        confine(bundle).sh("probe send $NOTIFY_SOCKET READY=1; exec sleep 3600")
        container = runtime.create(bundle, env=env)
        start = runtime.spawn("start", container.id, env=env)
        assert manager.recv(99) == b"READY=1\n"
        while manager.recv(99) != b"BARRIER=1":
            pass
        process.finish(start).check()


def back_with_disk(checkout):
    """Root then gets an ext4 image, and a user a directory."""
    checkout.rule["backing"] = "disk"
    checkout.template.update(limits={"disk": "64MiB"}, optional_controls=["limit.disk"])


@pytest.mark.parametrize("caller, backing", [
    ("runtime", "tmpfs"), ("runtime", "ext4"),
    ("rootless_runtime", "tmpfs"), ("rootless_runtime", "measured")])
def test_a_runs_files_are_its_own_and_its_work_is_kept(request, bundle, audit, caller, backing):
    checkout = Checkout(request.getfixturevalue(caller), bundle)
    if backing != "tmpfs":
        back_with_disk(checkout)
    checkout.rule["borrow"] = ["node_modules"]
    checkout.add_path("sealed", source=checkout.project / "deep")
    checkout.add_secret("token", b"a value of some length")
    checkout.commit({".gitignore": "node_modules\n", "node_modules/tool": "", "deep/er/file": ""})
    (bundle.rootfs / "root/.profile").touch()
    (bundle.rootfs / "run").mkdir()
    (bundle.rootfs / "var/tmp").mkdir(parents=True)
    (bundle.rootfs / "var/tmp/large").write_bytes(bytes(1 << 20))  # which gets it a layer
    confine(bundle).mount("tmpfs", "/sized", "size=1m").mount("mqueue", "/dev/mqueue")
    checkout.prepare(f"""set -e
        trap 'exit 0' USR1
        touch /tmp/new ~/new /run/new /var/tmp/new /sized/new /dev/shm/new node_modules/new
        echo more >>node_modules/tool
        git log --format=%s; echo fixed >file; echo new >new; git add new; git commit -qam fix
        {OWN_LABEL}; sleep 3600 & wait""", grant_sealed="sealed", plan_secrets="token")
    container = checkout.runtime.start(bundle, env=checkout.env)
    container.expect(f"more\n{PROCESS}")
    workload = workload_of(container)
    history = Path(f"/proc/{workload}/root/run/runwax/git/workspace")
    pack = next(history.rglob("*.pack")).relative_to(f"/proc/{workload}/root")
    assert_private(workload, [
        "/workspace", "/workspace/deep/er/file", "/workspace/.git/config", f"/{pack}",
        "/workspace/node_modules/tool", "/workspace/node_modules/new", "/sealed/er/file", "/tmp",
        "/root/.profile", "/run", "/var/tmp/large", "/sized/new", "/dev", "/dev/pts", "/dev/shm",
        "/dev/mqueue", "/run/secrets/token", "/proc/1", "/sys/firmware"], audit)
    container.kill("USR1")
    assert container.wait() == 0
    container.delete()

    stored = list(checkout.data.rglob("*.pack"))
    assert stored and MOUNTED not in map(label_of, stored)
    assert checkout.changed() == ["file", "new"]
    checkout.call("branch", "last", "work")
    assert checkout.host("git log -1 --format=%s work") == "fix\n"
    checkout.call("apply", "last")
    assert {label_of(checkout.project / name).split(":", 2)[2]
            for name in (".", "file", "new", "node_modules/tool")} == {"tmp_t:s0"}
    start, end = checkout.receipts()
    assert backing in start["controls"]["limit.disk"]["mechanism"]
    assert "selinux" not in json.dumps([start, end]).lower()


def test_a_run_continues_another_that_had_other_categories(rootless_runtime, bundle):
    checkout = Checkout(rootless_runtime, bundle)
    back_with_disk(checkout)
    checkout.commit({"file": "broken\n"})
    confine(bundle)
    checkout.sh("echo fixed >file; git commit -qam fix")
    bundle.process["selinuxLabel"] = STRANGER
    bundle.linux["mountLabel"] = MOUNTED.replace("c1,c2", "c3,c4")
    seen = checkout.sh("cat file; git log --format=%s", plan_continues="last")
    assert seen.lines == ["fixed", "fix", "more"]


def test_the_programs_of_a_borrowed_directory_can_be_loaded(any_runtime, bundle, audit):
    checkout = Checkout(any_runtime, bundle)
    checkout.rule["borrow"] = ["node_modules"]
    checkout.commit({".gitignore": "node_modules\n", "node_modules/bin/text": ""})
    program = Path(shutil.copy("/bin/busybox", checkout.project / "node_modules/bin"))
    before = program.stat()
    confine(bundle)
    script = "node_modules/bin/busybox echo ran"
    ran = checkout.sh(script)
    assert (ran.lines, ran.stderr, audit.denials()) == (["ran"], "", [])
    assert program.stat().st_mtime_ns == before.st_mtime_ns and ":tmp_t:" in label_of(program)

    checkout.template["limits"] = {"disk": "4MiB"}  # too little for a copy
    denied = checkout.sh(script, check=False)
    assert denied.lines == [] and "chcon -R -t container_file_t" in denied.stderr
    assert audit.denials()
    execute("chcon", "-R", "-t", "container_file_t", checkout.project / "node_modules")
    ran = checkout.sh(script)
    assert (ran.lines, ran.stderr) == (["ran"], "")


def test_a_scratch_root_has_the_label(any_runtime, bundle):
    work = Workspace(any_runtime, bundle)
    work.template["rootfs"] = "scratch"
    confine(bundle)
    container = any_runtime.start(work.prepare("echo new | tee -a /etc/group /new; sleep 3600"))
    container.expect("new")
    paths = ["/bin/busybox", "/etc/group", "/new"]
    assert labels_in(workload_of(container), paths) == dict.fromkeys(paths, MOUNTED)


def test_a_live_view_keeps_the_hosts_label(runtime, bundle, audit):
    work = Workspace(runtime, bundle)
    work.rule["access"] = ["read"]
    confine(bundle).process["cwd"] = "/"
    script = "probe open /workspace/file r"
    assert work.sh(script, "read", check=False).lines == ["EACCES"]
    assert audit.denials() and ":tmp_t:" in label_of(work.project / "file")
    execute("chcon", "-R", MOUNTED, work.project)  # as -v with :Z does
    assert work.sh(script, "read").lines == ["ok"]


def test_exec_in_a_run_has_its_label_and_no_other(any_runtime, bundle):
    work = Workspace(any_runtime, bundle)
    work.template["allow"] = ["exec"]
    confine(bundle)
    container = any_runtime.start(work.prepare("exec sleep 3600"))
    assert container.exec("sh", "-c", f"{OWN_LABEL}; cat file").lines == [PROCESS, "content"]
    refused = container.exec("true", flags=[f"--process-label={STRANGER}"], check=False)
    assert "process.selinuxLabel is not the container's" in refused.stderr


def test_a_run_has_a_terminal_and_cannot_read_about_its_guard(runtime, bundle, audit):
    work = Workspace(runtime, bundle)
    work.template["stdin"] = "inherit"
    confine(bundle).process["terminal"] = True
    container = runtime.start(work.prepare("tty; stty size >/dev/tty; ps -o comm; echo ended $?"))
    container.terminal.expect("ended 0")
    assert "/dev/pts/0" in container.terminal.text and "ps" in container.terminal.text
    denied = audit.denials()
    assert denied and all('dev="proc"' in one and "container_runtime_t" in one for one in denied)


def test_a_workload_that_the_guard_may_not_hold_does_not_run(runtime, bundle, audit):
    work = Workspace(runtime, bundle)
    assert work.runtime.run(confine(work.prepare("echo ran"))).lines == ["ran"]
    bundle.process["selinuxLabel"] = "system_u:system_r:untraceable_t:s0"
    refused = work.sh("echo ran", check=False)
    assert refused.code != 0 and refused.stdout == ""
    assert work.events() == ["start", "exit", "refusal"]
    assert any("{ ptrace }" in one for one in audit.denials())


def test_the_cover_of_a_nested_sandbox_has_the_label(rootless_runtime, bundle):
    work = Workspace(rootless_runtime, bundle)
    work.template["allow"] = ["nested-sandbox"]
    confine(bundle)
    assert work.sh("ls -A /dev/.nested && unshare -U echo nested").lines == ["nested"]


def test_egress_and_the_brokers_certificate(any_runtime, bundle, internet, scratch, audit):
    if any_runtime.user:
        bundle.rootless(any_runtime.user)
    site = Site(any_runtime)
    site.template["allow"] = ["exec"]
    with contextlib.closing(Run(site, confine(bundle), internet, scratch)) as run:
        internet.serve(network.PUBLIC, 80, lambda peer: peer.sendall(b"hello " + peer.recv(99)))
        run.start("api.test:443", "open.test:80")
        seen = run.container.exec("sh", "-c", "echo you | nc open.test 80; echo $SSL_CERT_FILE")
        assert seen.lines[0] == "hello you"
        assert_private(run.workload, [seen.lines[1], "/etc/resolv.conf"], audit)


@pytest.mark.parametrize("rootless", [False, True], ids=["rootful", "rootless"])
def test_podman_runs_plain_and_planned_containers(runtime_path, scratch, user, rootless):
    caller = user if rootless else None
    login = {"preexec_fn": as_after_login}
    level = "--security-opt=label=level:s0:c1,c2"
    script = f"{OWN_LABEL}; touch /tmp/new /dev/shm/new /dev/mqueue/new; cat /etc/hosts >/dev/null"
    with contextlib.closing(Podman(runtime_path, caller)) as podman:
        # As container-selinux labels podman's own storage.
        execute("chcon", "-hR", "-t", "container_file_t", podman.directory / "root/overlay")
        plain = podman.run("--rm", level, IMAGE, "sh", "-ec", script, **login)
        assert plain.lines == [PROCESS]

        engine = Engine(podman, Site(Runtime(runtime_path, scratch / "site", caller)))
        engine.site.policy["paths"]["workspace"]["access"] = ["retain"]
        engine.site.template["allow"] = ["exec"]
        engine.site.save()
        container = podman.run(
            "--detach", level, *engine.workspace, IMAGE, "sleep", "3600",
            annotations=plan(grant_workspace="retain"),
            runtime_flags=[f"config={engine.site.config}"], **login).stdout.strip()
        planned = podman.call("exec", container, "sh", "-ec",
                              f"{script}; echo fixed >/workspace/file", **login)
        assert planned.lines == [PROCESS]
        podman.call("stop", container)
        assert "+fixed" in engine.site.runtime.call("diff", "last").lines
        podman.remove_containers()
