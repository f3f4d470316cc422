"""The `mounts` of the config."""

import os

import pytest

from harness import cgroups, execute, linux
from harness.observe import host_tmpfs, mount_table


@pytest.fixture
def source(scratch):
    """A mount with another mount, `inner`, beneath it."""
    outer = host_tmpfs(scratch / "outer")
    host_tmpfs(outer / "inner")
    return outer


def test_the_container_has_the_listed_mounts_and_no_others(runtime, bundle):
    table = mount_table(runtime, bundle.mount("mqueue", "/dev/mqueue"))
    del table["/"]
    assert {point: mount.type for point, mount in table.items()} == {
        "/proc": "proc", "/dev": "tmpfs", "/dev/pts": "devpts", "/dev/shm": "tmpfs",
        "/sys": "sysfs", "/dev/mqueue": "mqueue"}
    assert {"ro", "nosuid", "nodev", "noexec"} <= table["/sys"].flags
    assert {"mode=620", "ptmxmode=666"} <= table["/dev/pts"].options


def test_mounts_do_not_show_on_the_host(runtime, bundle, source):
    runtime.start(bundle.bind(source, "/data", "rbind").idle())
    assert linux.mounts_beneath(bundle.path) == []


def test_mounts_are_made_in_order(runtime, bundle, source):
    bundle.bind(source, "/a/hidden").mount("tmpfs", "/a").bind(source, "/a/b/c")
    assert runtime.run(bundle.sh("ls /a; cat /a/b/c/marker")).lines == ["b", "outer"]


def test_many_mounts(runtime, bundle, source):
    for number in range(300):
        bundle.bind(source, f"/many/{number}")
    assert sum(point.startswith("/many/") for point in mount_table(runtime, bundle)) == 300


@pytest.mark.parametrize("kind", ["tmpfs", "bind"])
@pytest.mark.parametrize("options, present, absent", [
    ("ro", "ro", "nosuid nodev noexec"), ("nosuid nodev noexec", "rw nosuid nodev noexec", ""),
    ("noatime", "noatime", "relatime"), ("nodiratime", "nodiratime", ""),
    ("strictatime nodev", "", "relatime noatime"), ("nosymfollow", "nosymfollow", ""),
    ("ro noexec nosuid nodev rw exec suid dev", "rw", "noexec nosuid nodev")])
def test_options_become_flags(runtime, bundle, source, kind, options, present, absent):
    if kind == "bind":
        bundle.bind(source, "/data", *options.split())
    else:
        bundle.mount(kind, "/data", *options.split())
    flags = mount_table(runtime, bundle)["/data"].flags
    assert flags >= set(present.split())
    assert not flags & set(absent.split())


def test_other_options_reach_the_file_system(runtime, bundle):
    bundle.mount("tmpfs", "/data", "size=64k", "nr_inodes=9", "uid=7", "sync", "dirsync",
                 source="label")
    mount = mount_table(runtime, bundle)["/data"]
    assert mount.options >= {"size=64k", "nr_inodes=9", "uid=7", "sync", "dirsync"}
    assert mount.source == "label"


def test_one_option_may_hold_several_for_the_file_system(runtime, bundle):
    bundle.mount("tmpfs", "/data", "size=64k,uid=7")
    assert mount_table(runtime, bundle)["/data"].options >= {"size=64k", "uid=7"}


def test_proc_takes_options(runtime, bundle):
    bundle.without_mount("/proc").mount("proc", "/proc", "hidepid=2")
    assert "hidepid=invisible" in mount_table(runtime, bundle)["/proc"].options


def test_remount_changes_an_earlier_mount(runtime, bundle):
    bundle.mount("tmpfs", "/data").mount("tmpfs", "/data", "remount", "noexec", "size=128k")
    mount = mount_table(runtime, bundle)["/data"]
    assert "noexec" in mount.flags and "size=128k" in mount.options


def test_overlay(runtime, bundle, scratch):
    layers = host_tmpfs(scratch / "layers")
    for name in ("lower", "upper", "work"):
        (layers / name).mkdir()
    (layers / "lower/old").write_text("old")
    bundle.mount("overlay", "/data", *(f"{name}dir={layers / name}"
                                       for name in ("lower", "upper", "work")))
    runtime.run(bundle.sh("cp /data/old /data/new"))
    assert (layers / "upper/new").read_text() == "old"


@pytest.mark.parametrize("existing, options, mode", [
    (None, [], "1777"), (0o750, [], "750"), (0o1770, [], "1770"),
    pytest.param(0o750, ["mode=711"], "711", marks=pytest.mark.needs_runc("1.2"))])
def test_the_mode_of_a_tmpfs(runtime, bundle, existing, options, mode):
    if existing:
        (bundle.rootfs / "data").mkdir()
        (bundle.rootfs / "data").chmod(existing)
    bundle.mount("tmpfs", "/data", *options).args("stat", "-c", "%a", "/data")
    assert runtime.run(bundle).stdout == mode + "\n"


@pytest.mark.parametrize("options", [[], ["ro"]], ids=str)
@pytest.mark.needs_runc("1.2")
def test_tmpcopyup_starts_a_tmpfs_with_what_it_covers(runtime, bundle, options):
    data = bundle.rootfs / "data"
    (data / "directory").mkdir(parents=True)
    (data / "directory").chmod(0o775)
    (data / "directory/file").write_text("content\n")
    (data / "directory/file").chmod(0o754)
    os.chown(data / "directory/file", 7, 8)
    (data / "link").symlink_to("/nowhere")
    bundle.mount("tmpfs", "/data", "tmpcopyup", *options).sh(
        "cd /data; stat -fc %T .; stat -c '%a %u %g' directory directory/file; "
        "cat directory/file; readlink link; touch new && echo writable; true")
    assert runtime.run(bundle).lines == [
        "tmpfs", "775 0 0", "754 7 8", "content", "/nowhere", *([] if options else ["writable"])]
    assert not (data / "new").exists()


def test_a_bind_mount_is_live_in_both_directions(runtime, bundle, source):
    container = runtime.start(bundle.bind(source, "/data").idle())
    (source / "in").write_text("text")
    container.exec("cp", "/data/in", "/data/out")
    assert (source / "out").read_text() == "text"


def test_a_read_only_bind_leaves_the_source_writable(runtime, bundle, source):
    container = runtime.start(bundle.bind(source, "/ro", "ro").bind(source, "/rw").idle())
    assert container.exec("probe", "open", "/ro/marker", "w", check=False).stdout == "EROFS\n"
    assert container.exec("probe", "open", "/rw/marker", "w").stdout == "ok\n"
    (source / "marker").write_text("still")


@pytest.mark.parametrize("destination", ["/etc/passwd", "/new/deep/file", "/with space\\é"])
def test_a_file_is_bound_onto_a_file(runtime, bundle, source, destination):
    bundle.bind(source / "marker", destination).args("cat", destination)
    assert runtime.run(bundle).stdout == "outer"


@pytest.mark.parametrize("destination", ["/new/", "/etc/group//", "/new/."])
def test_the_destination_of_a_file_may_end_like_a_directory(runtime, bundle, source, destination):
    bundle.bind(source / "marker", destination).args("cat", os.path.normpath(destination))
    assert runtime.run(bundle).stdout == "outer"


@pytest.mark.parametrize("name, destination", [("marker", "/root"), (".", "/etc/group")])
def test_a_bind_of_the_wrong_kind_fails_in_words_that_docker_matches(runtime, bundle, source, name,
                                                                     destination):
    bundle.bind(source / name, destination)
    assert "not a directory" in runtime.refuse(bundle, key="mounts[5]")


@pytest.mark.runwax_only("runc is silent on v1")
def test_an_option_that_a_cgroup_mount_cannot_take_is_pointed_out(runtime, bundle):
    assert runtime.run(bundle.mount("cgroup", "/a", "ro")).stderr == ""
    assert "mounts[6].options" in runtime.run(bundle.mount("cgroup", "/b", "memory")).stderr


def test_a_fifo_can_be_bound(runtime, bundle, scratch):
    os.mkfifo(scratch / "fifo")
    bundle.bind(scratch / "fifo", "/fifo").args("stat", "-c", "%F", "/fifo")
    assert runtime.run(bundle).stdout == "fifo\n"


def test_new_mount_points_are_open_to_all(runtime, bundle, source):
    bundle.bind(source, "/new/deep/data").as_user(1000).args("cat", "/new/deep/data/marker")
    assert runtime.run(bundle).stdout == "outer"


def test_a_source_may_be_relative_to_the_bundle_or_a_symlink(runtime, bundle, source):
    (bundle.path / "link").symlink_to(source)
    assert runtime.run(bundle.bind("link", "/data").args("cat", "/data/marker")).stdout == "outer"


@pytest.mark.parametrize("keys", [{"type": "none"}, {"type": "ext4"}, {}], ids=str)
def test_the_bind_option_makes_a_bind_mount_whatever_the_type(runtime, bundle, source, keys):
    bundle.config["mounts"].append(
        {"destination": "/data", "source": str(source), "options": ["bind"]} | keys)
    assert runtime.run(bundle.args("cat", "/data/marker")).stdout == "outer"


@pytest.mark.parametrize("destination", ["data", "/data/", "/etc/../data", "//data/."])
def test_a_destination_need_not_be_in_normal_form(runtime, bundle, source, destination):
    assert "/data" in mount_table(runtime, bundle.bind(source, destination))


def test_only_rbind_takes_the_mounts_beneath(runtime, bundle, source):
    table = mount_table(runtime, bundle.bind(source, "/flat").bind(source, "/deep", "rbind"))
    assert "/deep/inner" in table
    assert "/flat/inner" not in table


@pytest.mark.parametrize("flag", ["ro", "nosuid", "nodev", "noexec", "noatime", "nodiratime",
                                  "nosymfollow"])
def test_a_recursive_option_reaches_the_mounts_beneath(runtime, bundle, source, flag):
    bundle.bind(source, "/top", "rbind", flag).bind(source, "/all", "rbind", "r" + flag)
    table = mount_table(runtime, bundle)
    assert [flag in table[point].flags for point in ("/top", "/top/inner", "/all", "/all/inner")] \
        == [True, False, True, True]


@pytest.mark.parametrize("flag, option", [
    ("ro", "rrw"), ("nosuid", "rsuid"), ("nodev", "rdev"), ("noexec", "rexec"),
    ("nodiratime", "rdiratime"), ("noatime", "rstrictatime"),
    pytest.param("noatime", "rrelatime", marks=pytest.mark.needs_runc("1.4.1"))])
def test_a_recursive_option_clears_a_flag_beneath(runtime, bundle, source, flag, option):
    execute("mount", "-o", f"remount,bind,{flag}", source / "inner")
    table = mount_table(
        runtime, bundle.bind(source, "/kept", "rbind").bind(source, "/all", "rbind", option))
    assert flag in table["/kept/inner"].flags
    assert flag not in table["/all/inner"].flags


def test_a_bind_without_options_keeps_the_flags_of_its_source(runtime, bundle, scratch):
    bundle.bind(host_tmpfs(scratch / "data", "nosuid", "noexec", "noatime"), "/data")
    assert mount_table(runtime, bundle)["/data"].flags >= {"nosuid", "noexec", "noatime"}


@pytest.mark.parametrize("locked", ["nosuid", "nodev", "noexec", "noatime", "nodiratime"])
@pytest.mark.needs_runc("1.2")
def test_a_read_only_bind_keeps_a_flag_that_is_locked(runtime, bundle, scratch, locked):
    bundle.user_namespace().bind(host_tmpfs(scratch / "data", locked), "/data", "ro")
    assert mount_table(runtime, bundle)["/data"].flags >= {"ro", locked}


@pytest.mark.needs_runc("1.2")
def test_nosymfollow_is_never_locked(runtime, bundle, scratch):
    source = host_tmpfs(scratch / "data", "nodev", "nosymfollow")
    flags = mount_table(runtime, bundle.user_namespace().bind(source, "/data", "ro"))["/data"].flags
    assert flags & {"ro", "nodev", "nosymfollow"} == {"ro", "nodev"}


@pytest.mark.parametrize("given, option, result", [
    ("noatime", "norelatime", "noatime"), ("noatime", "atime", "noatime"),
    ("noatime", "relatime", "relatime"), ("nodiratime", "diratime", "nodiratime relatime"),
    ("noatime", "nodiratime", "nodiratime relatime"), ("nodiratime", "strictatime", "")])
@pytest.mark.needs_runc("1.2")
def test_a_bind_keeps_its_atime_mode_unless_another_is_named(
        runtime, bundle, scratch, given, option, result):
    bundle.bind(host_tmpfs(scratch / "data", given), "/data", option)
    flags = mount_table(runtime, bundle)["/data"].flags
    assert {flag for flag in flags if "atime" in flag} == set(result.split())


@pytest.mark.runwax_only("runc 1.1 drops such an option silently, and 1.4 refuses each")
def test_an_option_that_a_bind_cannot_take_is_refused(runtime, bundle, source):
    assert runtime.run(bundle.bind(source, "/a", "z", "U")).stderr == ""
    for word in ("size=1k", "readonly", "rsync"):
        bundle.without_mount("/b").bind(source, "/b", word)
        assert f'"{word}"' in runtime.refuse(bundle, key="mounts[6].options")


@pytest.mark.runwax_only("runc quotes all the options, or none")
def test_the_option_that_a_filesystem_refuses_is_named(runtime, bundle):
    for kind, word, cause in [("tmpfs", "sise=1m", 'option "sise"'),
                              ("tmpfs", "size=big", 'option "size", or its value'),
                              ("tmpfs", "noswop", 'option "noswop"'),
                              ("proc", "hidepid=some", 'option "hidepid"'),
                              ("devpts", "ptmxmod=666", '"ptmxmod"')]:
        usual = ["mode=755", "uid=0"] if kind == "tmpfs" else []
        message = runtime.refuse(bundle.without_mount("/x").mount(kind, "/x", *usual, word))
        assert cause in message and '"uid"' not in message
    bundle.without_mount("/x").mount("tmpfs", "/dev/shm", "remount", "sise=1m")
    assert '"sise"' in runtime.refuse(bundle, key="mounts[5]")


@pytest.mark.runwax_only("runc lets the kernel drop them")
def test_flags_of_a_filesystem_are_pointed_out_on_a_bind(runtime, bundle, source):
    bundle.bind(source, "/a", "sync", "lazytime").bind(source, "/a", "remount", "dirsync")
    warnings = runtime.run(bundle).stderr
    assert all(f'"{word}\\" has no effect' in warnings for word in ("sync", "lazytime", "dirsync"))


@pytest.mark.runwax_only("the specification wants the map applied, or an error")
def test_a_remount_takes_no_id_map(runtime, bundle, source):
    bundle.user_namespace().bind(source, "/a").bind(source, "/a", "remount", "idmap")
    assert "remount cannot add an id map" in runtime.refuse(bundle, key="mounts[6]")


@pytest.mark.needs_runc("1.2")
def test_a_destination_may_be_written_as_the_host_sees_it(runtime, bundle, source):
    assert "/data" in mount_table(runtime, bundle.bind(source, bundle.rootfs / "data"))


@pytest.mark.parametrize("target", ["/real", "../../../../real", "/dangling/../real"])
def test_a_symlink_in_a_destination_resolves_inside_the_rootfs(runtime, bundle, source, target):
    (bundle.rootfs / "real").mkdir()
    (bundle.rootfs / "dangling").mkdir()
    (bundle.rootfs / "link").symlink_to(target)
    assert "/real/data" in mount_table(runtime, bundle.bind(source, "/link/data"))


def test_a_file_is_bound_through_a_dangling_symlink(runtime, bundle, source):
    (bundle.rootfs / "etc/resolv.conf").symlink_to("../run/resolver/resolv.conf")
    bundle.bind(source / "marker", "/etc/resolv.conf").args("cat", "/etc/resolv.conf")
    assert runtime.run(bundle).stdout == "outer"


class TestPropagation:
    @pytest.mark.parametrize("option, tags", [
        ("private", set()), ("slave", {"master"}), ("unbindable", {"unbindable"})])
    @pytest.mark.parametrize("recursive", ["", "r"])
    def test_the_option_sets_the_kind(self, runtime, bundle, source, option, tags, recursive):
        table = mount_table(runtime, bundle.bind(source, "/data", "rbind", recursive + option))
        assert table["/data"].propagation == tags
        assert table["/data/inner"].propagation == (tags if recursive else {"master"})

    @pytest.mark.parametrize("option, seen", [("rslave", True), ("rprivate", False)])
    def test_later_mounts_of_the_host_reach_a_slave(self, runtime, bundle, source, option, seen):
        container = runtime.start(bundle.bind(source, "/data", "rbind", option).idle())
        host_tmpfs(source / "later")
        assert container.exec("ls", "/data/later").lines == (["marker"] if seen else [])

    @pytest.mark.parametrize("option, seen", [("rshared", True), ("rslave", False)])
    def test_mounts_of_the_workload_reach_the_host_if_shared(
            self, runtime, bundle, source, option, seen):
        bundle.linux["rootfsPropagation"] = "rshared"
        bundle.capabilities("SYS_ADMIN").bind(source, "/data", "rbind", option)
        runtime.run(bundle.sh("mkdir /data/own && mount -t tmpfs none /data/own"))
        assert (source / "own").is_mount() == seen

    @pytest.mark.parametrize("kind, tag", [
        ("private", None), ("rprivate", None),
        pytest.param("shared", "shared", marks=pytest.mark.needs_runc("1.2")),
        pytest.param("rshared", "shared", marks=pytest.mark.needs_runc("1.2")),
        pytest.param("unbindable", "unbindable", marks=pytest.mark.needs_runc("1.2"))])
    def test_the_root(self, runtime, bundle, kind, tag):
        bundle.linux["rootfsPropagation"] = kind
        assert mount_table(runtime, bundle)["/"].propagation - {"master"} == {tag} - {None}

    @pytest.mark.parametrize("kind, seen", [
        ("", False), ("shared", False),
        pytest.param("rslave", True, marks=pytest.mark.runwax_only("runc 1.4 makes it private"))])
    @pytest.mark.needs_runc("1.4")
    def test_mounts_of_the_host_reach_the_root_only_if_it_is_a_slave(
            self, runtime, bundle, kind, seen):
        bundle.linux["rootfsPropagation"] = kind
        container = runtime.start(bundle.idle())
        host_tmpfs(bundle.rootfs / "later")
        assert container.exec("ls", "/later").lines == (["marker"] if seen else [])
        linux.unmount_beneath(bundle.rootfs)


@pytest.mark.needs_runc("1.2")
@pytest.mark.skipif(linux.kernel_version() < (6, 3), reason="tmpfs is id-mappable since Linux 6.3")
class TestIdMappedMounts:
    @staticmethod
    def maps(host_id):
        extents = [{"containerID": 0, "hostID": host_id, "size": 65536}]
        return {"uidMappings": extents, "gidMappings": extents}

    @staticmethod
    def owners(runtime, bundle):
        bundle.args("stat", "-c", "%u:%g", "/data/marker", "/data/inner/marker")
        return runtime.run(bundle).lines

    @pytest.mark.parametrize("options, inner", [
        ([], "0:0"), (["idmap"], "0:0"), (["ridmap"], "5000:5000")])
    def test_a_mount_has_maps_of_its_own(self, runtime, bundle, source, options, inner):
        bundle.bind(source, "/data", "rbind", *options, **self.maps(5000))
        assert self.owners(runtime, bundle) == ["5000:5000", inner]

    def test_without_maps_those_of_the_container_apply(self, runtime, bundle, source):
        bundle.user_namespace().bind(source, "/data", "rbind", "idmap")
        assert self.owners(runtime, bundle) == ["0:0", "65534:65534"]

    def test_new_files_are_mapped_back(self, runtime, bundle, source):
        bundle.user_namespace().as_user(7).bind(source, "/data", "rbind", **self.maps(100000))
        runtime.run(bundle.args("touch", "/data/new"))
        assert (source / "new").stat().st_uid == 7

    def test_the_source_may_be_an_earlier_mount(self, runtime, bundle, source):
        bundle.bind(source, "/first", "rbind")
        bundle.bind(bundle.rootfs / "first", "/data", "rbind", **self.maps(5000))
        assert self.owners(runtime, bundle) == ["5000:5000", "0:0"]

    def test_there_must_be_some_map(self, runtime, bundle, source):
        runtime.refuse(bundle.bind(source, "/data", "idmap"), key="mounts[5]")


class TestCgroupMount:
    @staticmethod
    def own_processes():
        return "/sys/fs/cgroup/" + ("" if cgroups.layout() == "v2" else "pids/") + "cgroup.procs"

    def test_it_shows_the_cgroup_of_the_container(self, runtime, bundle):
        bundle.mount("cgroup", "/sys/fs/cgroup", "ro").namespace("cgroup")
        assert runtime.run(bundle.args("cat", self.own_processes())).stdout == "1\n"

    @pytest.mark.skipif(cgroups.layout() == "v2", reason="on v2 the whole hierarchy is mounted")
    def test_on_v1_it_does_so_without_a_cgroup_namespace(self, runtime, bundle):
        bundle.mount("cgroup", "/sys/fs/cgroup", "ro")
        assert runtime.run(bundle.args("cat", self.own_processes())).stdout == "1\n"

    @pytest.mark.parametrize("namespace", [False, True])
    @pytest.mark.parametrize("option", ["ro", "rw"])
    def test_its_options_hold_for_every_hierarchy(self, runtime, bundle, option, namespace):
        if namespace:
            bundle.namespace("cgroup")
        table = mount_table(runtime, bundle.mount("cgroup", "/sys/fs/cgroup", option, "nosuid"))
        hierarchies = [mount for mount in table.values() if mount.type.startswith("cgroup")]
        assert hierarchies
        assert all({option, "nosuid"} <= mount.flags for mount in hierarchies)


@pytest.mark.runwax_only("runc lets the kernel drop the last ones")
def test_options_that_the_kernel_would_cut_short_are_refused(runtime, bundle):
    page = os.sysconf("SC_PAGESIZE")
    # With their commas, 512 of them fill a page of any size.
    options = ["size=" + size.zfill(page // 512 - len("size=,")) for size in ["2m"] * 511 + ["1m"]]
    bundle.mount("tmpfs", "/data", *options)
    assert "size=1024k" in runtime.run(bundle.args("grep", "/data", "/proc/mounts")).stdout
    (bundle.rootfs / "data").rmdir()
    bundle.config["mounts"][-1]["options"].append("size=4k")
    assert f"limit of {page - 1} bytes" in runtime.refuse(bundle, key="mounts[5]")
