"""What crun adds to the specification: annotations, mount options and a flag.

With --runtime=crun, the tests that are not marked as ours show that crun does the same.
"""

import os
from pathlib import Path

import pytest

from harness import cgroups, linux
from harness.observe import mount_table

KEEP_GROUPS = "run.oci.keep_original_groups"
ours = pytest.mark.runwax_only("other runtimes ignore what they cannot do")


@pytest.fixture(autouse=True)
def not_for_runc(runtime):
    if runtime.name == "runc":
        pytest.skip("runc has none of crun's extensions")


@pytest.fixture
def link(scratch):
    """A link to a file beside it."""
    (scratch / "file").write_text("host")
    (scratch / "link").symlink_to("file")
    return scratch / "link"


@pytest.fixture
def linked(bundle):
    """A bundle in which /etc/link leads to /etc/file."""
    (bundle.rootfs / "etc/file").write_text("image")
    (bundle.rootfs / "etc/link").symlink_to("/etc/file")
    return bundle


@pytest.mark.parametrize("value, groups", [("1", "77 78"), ("yes", "77 78"), ("0", "5")])
def test_the_groups_of_the_caller_are_kept_on_request(runtime, bundle, value, groups):
    bundle.annotate({KEEP_GROUPS: value}).process["user"]["additionalGids"] = [5]
    container = runtime.start(bundle.idle(), extra_groups=[77, 78])
    assert linux.status(container.pid)["Groups"] == groups


@ours
def test_exec_keeps_the_groups_of_its_own_caller_and_adds_none(runtime, bundle):
    container = runtime.start(bundle.annotate({KEEP_GROUPS: "1"}).idle())
    assert container.exec("id", "-G", extra_groups=[79]).stdout == "0 79\n"
    assert KEEP_GROUPS in container.exec("true", flags=["-g", "5"], check=False).stderr


def test_an_unknown_system_call_is_refused_on_request(runtime, bundle):
    key = "run.oci.seccomp_fail_unknown_syscall"
    rule = {"names": ["mkdirat", "nonesuch"], "action": "SCMP_ACT_ERRNO"}
    bundle.linux["seccomp"] = {"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [rule]}
    runtime.run(bundle.annotate({key: "0"}))
    assert "nonesuch" in runtime.refuse(bundle.annotate({key: "1"}), key=key)
    rule["names"].pop()
    runtime.run(bundle)


@ours
def test_an_annotation_that_cannot_be_honoured_is_refused(runtime, bundle, scratch):
    named = str(scratch / "named")
    for key, value, advice in [
            ("run.oci.handler", "wasm", "use crun"), ("krun.cpus", "2", "use crun"),
            ("module.wasm.image/variant", "compat", "use crun"),
            ("run.oci.hooks.stdout", named, "redirect"),
            ("run.oci.hooks.stderr", named, "redirect"),
            ("run.oci.pidfd_receiver", named, "--pidfd-socket"),
            ("run.oci.seccomp.receiver", named, "listenerPath"),
            ("run.oci.seccomp.plugins", named, "listenerPath"),
            ("run.oci.seccomp_bpf_data", "BgAAAAAA/38=", "linux.seccomp"),
            ("run.oci.systemd.force_cgroup_v1", "/sys/fs/cgroup", "bind-mount"),
            ("run.oci.systemd.subgroup", "container", "own cgroup"),
            ("run.oci.delegate-cgroup", "payload", "own cgroup"),
            ("run.oci.timens_offset", "monotonic 1 0", "linux.timeOffsets"),
            ("run.oci.mount_context_type", "none", "rootcontext"),
            ("run.oci.keep_original_group", "1", "does not know"),
            ("org.systemd.property.MemoryMax", "uint64 1000000", "--systemd-cgroup")]:
        bundle.config["annotations"] = {key: value}
        assert advice in runtime.refuse(bundle, key=key)
    assert not os.path.exists(named)


@ours
def test_annotations_that_ask_for_the_usual_pass(runtime, bundle):
    bundle.annotate({
        "run.oci.systemd.subgroup": "", "run.oci.delegate-cgroup": "",
        "run.oci.mount_context_type": "rootcontext", "module.wasm.image/variant": "compat-smart",
        "org.systemd.property.KillSignal": "15", "org.example.run.oci.handler": "x"})
    assert runtime.run(bundle).stderr == ""
    runtime.refuse(bundle.args("/main.wasm"), key="module.wasm.image/variant")


@pytest.mark.parametrize("option", ["copy-symlink", pytest.param("no-dereference", marks=ours)])
def test_a_link_is_copied_and_anything_else_is_mounted(runtime, bundle, link, option):
    bundle.bind(link, "/new/link", option, "ro", "rprivate")
    bundle.bind(link.with_name("file"), "/plain", option).bind(link, "/followed")
    bundle.sh("readlink /new/link; cat /plain /followed; grep -c /new /proc/self/mountinfo; true")
    for _ in range(2):  # the second finds the link there
        assert runtime.run(bundle).stdout == "file\nhosthost0\n"


@pytest.mark.parametrize("destination", ["/etc/file", "/etc/link"])
def test_a_copied_link_replaces_nothing(runtime, linked, link, destination):
    runtime.refuse(linked.bind(link, destination, "copy-symlink"), key=destination)
    assert os.readlink(linked.rootfs / "etc/link") == "/etc/file"
    assert (linked.rootfs / "etc/file").read_text() == "image"


@pytest.mark.parametrize("options, seen", [
    ("", "/etc/file host"), ("dest-nofollow", "none image"),
    ("src-nofollow dest-nofollow", "../bin/sh image")])
def test_either_end_of_a_bind_may_be_the_link_itself(runtime, linked, link, options, seen):
    if "src-nofollow" in options:
        link.unlink()
        link.symlink_to("../bin/sh")
    linked.bind(link, "/etc/link", *options.split())
    linked.sh("echo $(readlink /etc/link || echo none) $(cat /etc/file)")
    assert runtime.run(linked).stdout == seen + "\n"


@ours
@pytest.mark.parametrize("user_namespace", [False, True])
def test_the_flags_of_a_bound_link_are_not_given_to_its_target(
        runtime, bundle, scratch, user_namespace):
    (scratch / "closed").mkdir(mode=0o700)
    (scratch / "closed/link").symlink_to("/dev/shm")
    if user_namespace:
        bundle.user_namespace()
    bundle.bind(scratch / "closed/link", "/link", "src-nofollow", "rro", "rprivate")
    table = mount_table(runtime, bundle)
    assert "ro" in table["/link"].flags and "rw" in table["/dev/shm"].flags
    assert runtime.run(bundle.args("readlink", "/link")).stdout == "/dev/shm\n"


@ours
def test_an_option_for_links_is_refused_where_it_cannot_hold(runtime, linked, link, scratch):
    usual = list(linked.config["mounts"])
    for spoil, cause in [
            (lambda: linked.mount("tmpfs", "/etc/link", "dest-nofollow"), "dest-nofollow applies"),
            (lambda: linked.bind(link, "/a", "copy-symlink", "src-nofollow"), "exclude each other"),
            (lambda: linked.bind(scratch, "/etc/link", "dest-nofollow"), "directory on a symlink"),
            (lambda: linked.bind(link, "/proc/self", "dest-nofollow"), "inside /proc")]:
        linked.config["mounts"] = list(usual)
        assert cause in runtime.refuse(spoil(), key="mounts[5]")


@pytest.fixture
def owned(scratch):
    """A filesystem that can be id-mapped, with a file of the ids 1 and 2."""
    path = scratch / "owned"
    path.mkdir()
    (path / "file").touch()
    os.chown(path / "file", 1, 2)
    return path


@pytest.mark.parametrize("value, seen", [
    ("uids=0-100020-10;gids=0-100030-10", "21 32"),
    ("uids=0-100000-1#1-100050-1;gids=@0-40-10", "50 42"),
    pytest.param("uids=@0-7-10", "8 2", marks=ours)])
def test_idmap_takes_its_own_ranges(runtime, bundle, owned, value, seen):
    bundle.user_namespace().bind(owned, "/data", f"idmap={value}")
    assert runtime.run(bundle.args("stat", "-c", "%u %g", "/data/file")).stdout == seen + "\n"


@ours
def test_a_wrong_idmap_is_refused(runtime, bundle, owned):
    for value, cause in [
            ("uids=0-1-10", "needs both"), ("", "needs both"), ("users=0-1-10", "users=0-1-10"),
            ("uids=", "neither"), ("uids=0-1;gids=0-1-1", '"0-1"'), ("uids=0-1-0", '"0-1-0"'),
            ("uids=0--1-1", '"0--1-1"'), ("uids=@0-1-1;gids=0-1-1", "no one range"),
            ("gids=0-1-1;uids=" + "0-1-1#" * 341, "limit of 340")]:
        bundle.without_mount("/data").bind(owned, "/data", f"idmap={value}")
        assert cause in runtime.refuse(bundle, key="mounts[5].options: idmap")


def test_root_makes_the_devices_of_a_user_namespace(runtime, bundle):
    bundle.user_namespace().linux["devices"] = [
        {"path": f"/dev/{name}", "type": "c", "major": 1, "minor": 5, "fileMode": 0o640,
         "uid": uid, "gid": 7} for name, uid in (("mine", 0), ("theirs", 1000))]
    bundle.sh("stat -c '%a %u %g' /dev/mine /dev/theirs; head -c2 /dev/mine; head -c1 /dev/theirs")
    result = runtime.run(bundle, check=False)
    assert result.stdout == "640 0 7\n640 1000 7\n\0\0" and "denied" in result.stderr
    assert mount_table(runtime, bundle)["/"].type != "tmpfs"


@ours
def test_a_user_gets_a_device_of_the_host_under_another_name(rootless_runtime, bundle, user):
    bundle.rootless(user).linux["devices"] = [
        {"path": "/dev/foo", "type": "c", "major": 1, "minor": 5}]
    assert rootless_runtime.run(bundle.args("head", "-c2", "/dev/foo")).stdout == "\0\0"


def test_a_container_may_stay_in_the_cgroups_of_its_caller(runtime, bundle):
    assert cgroups.directories(runtime.start(bundle.idle()).pid) != cgroups.directories()
    runtime.flags += ["--cgroup-manager", "disabled"]
    container = runtime.start(bundle)
    own = Path("/proc/self/cgroup").read_text()
    assert cgroups.directories(container.pid) == cgroups.directories()
    assert container.exec("cat", "/proc/self/cgroup").stdout == own
    assert runtime.call("pause", container.id, check=False).code == 1
    container.delete("--force")


@ours
def test_without_cgroups_a_limit_is_refused_and_those_of_the_caller_are_safe(runtime, bundle):
    assert "nonesuch" in runtime.call("--cgroup-manager=nonesuch", "list", check=False).stderr
    runtime.flags += ["--systemd-cgroup", "--cgroup-manager=disabled"]
    table = mount_table(runtime, bundle.mount("cgroup", "/sys/fs/cgroup", "rw"))
    assert {"ro" in mount.flags for mount in table.values() if "cgroup" in mount.type} == {True}
    bundle.linux["resources"]["pids"] = {"limit": 5}
    assert "disabled" in runtime.refuse(bundle, key="linux.resources.pids.limit")
    bundle.linux.update(resources={}, cgroupsPath="/some")
    assert "disabled" in runtime.refuse(bundle, key="linux.cgroupsPath")


@ours
def test_features_names_the_options_and_the_annotations(runtime):
    features = runtime.call("features").stdout
    for word in ("copy-symlink", "src-nofollow", "dest-nofollow", "no-dereference", "run.oci."):
        assert f'"{word}"' in features
