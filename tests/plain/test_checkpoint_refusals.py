"""What checkpoint and restore refuse before CRIU is started."""

import ctypes.util
import json

import pytest

from harness import linux, process, wait_until

pytestmark = pytest.mark.runwax_only("runc leaves most of this to CRIU, or lets it pass")

MAP = [{"containerID": 0, "hostID": 100000, "size": 1}]


def refused(runtime, *words, **options):
    before = runtime.leftovers()
    result = runtime.call(*words, check=False, cwd=runtime.directory, **options)
    assert result.code == 1 and result.stderr.count("\n") == 1, result
    runtime.assert_clean(tolerated=before)
    return result.stderr


def test_podman_finds_that_checkpoints_are_supported(runtime):
    assert "--leave-running" in runtime.call("checkpoint", "--help").stdout
    annotations = json.loads(runtime.call("features").stdout)["annotations"]
    assert annotations["org.opencontainers.runc.checkpoint.enabled"] == "true"


@pytest.mark.parametrize("call", [
    "checkpoint --empty-ns=pid", "checkpoint --manage-cgroups-mode=strict",
    "checkpoint --parent-path=/absolute", "checkpoint --parent-path=../absent",
    "checkpoint --page-server=nowhere", "checkpoint --page-server=127.0.0.1:65536",
    "checkpoint --lazy-pages", "checkpoint --status-fd=9", "restore --lazy-pages",
    "restore --manage-cgroups-mode=other", "restore --no-pivot", "restore --preserve-fds=0",
    "restore --lsm-mount-context=label"])
def test_a_flag_that_cannot_be_honoured_is_named(runtime, call):
    assert call.split()[-1].partition("=")[0] in refused(runtime, *call.split(), "id")


def test_only_a_container_that_runs_is_checkpointed(runtime, bundle):
    assert "container does not exist" in refused(runtime, "checkpoint", "absent")
    container = runtime.create(bundle)
    assert "in created state" in refused(runtime, "checkpoint", container.id)
    container.start().wait()
    assert "in stopped state" in refused(runtime, "checkpoint", container.id)


@pytest.mark.parametrize("flags, env, message", [
    ([], {"PATH": "/nowhere"}, "install the package criu"),
    (["--criu", "/absent/criu"], {}, "--criu /absent/criu: no such file"),
    (["--criu", "true"], {}, "org.criu.config: /etc/criu/absent")])
def test_what_is_missing_is_named(runtime, bundle, flags, env, message):
    container = runtime.start(bundle.idle().annotate({"org.criu.config": "/etc/criu/absent"}))
    assert message in refused(runtime, *flags, "checkpoint", container.id, env=env)
    assert message in refused(runtime, *flags, "restore", *runtime.bundle_words(bundle), env=env)
    assert container.status == "running"


@pytest.mark.parametrize("way", ["", "/etc/criu/../.."])
def test_an_annotation_cannot_name_settings_that_the_image_brings(runtime, bundle, way):
    (settings := bundle.rootfs / "settings").write_text("file-locks\n")
    container = runtime.start(bundle.idle().annotate({"org.criu.config": f"{way}{settings}"}))
    for words in (["checkpoint", container.id], ["restore", *runtime.bundle_words(bundle)]):
        assert "is no file in /etc/criu" in refused(runtime, "--criu", "true", *words)


def test_a_directory_without_a_checkpoint(runtime, bundle):
    message = refused(runtime, "--criu=true", "restore", *runtime.bundle_words(bundle))
    assert ("no finished checkpoint" if ctypes.util.find_library("criu") else "libcriu2") in message


def test_a_user_is_told_that_it_takes_root(rootless_runtime, bundle, user):
    container = rootless_runtime.start(bundle.idle().rootless(user))
    assert "need root" in refused(rootless_runtime, "checkpoint", container.id)


@pytest.mark.parametrize("key, edit", [
    ("no mount namespace", lambda bundle: bundle.without_namespace("mount")),
    ("joined cgroup namespace", lambda bundle: bundle.namespace("cgroup", "/proc/self/ns/cgroup")),
    ("a user namespace", lambda bundle: bundle.user_namespace()),
    ("propagates", lambda bundle: bundle.bind(bundle.rootfs / "tmp", "/mnt", "rshared")),
    ("src-nofollow", lambda bundle: bundle.bind(bundle.rootfs / "tmp", "/mnt", "src-nofollow"))])
def test_what_could_not_come_back_is_not_checkpointed(runtime, bundle, key, edit):
    container = runtime.start(edit(bundle.idle()))
    assert key in refused(runtime, "checkpoint", container.id)
    assert key in refused(runtime, "restore", *runtime.bundle_words(bundle))
    assert container.status == "running"


@pytest.mark.parametrize("key, edit", [
    ("id-mapped", lambda bundle: bundle.bind("/tmp", "/mnt", uidMappings=MAP, gidMappings=MAP)),
    ("netDevices", lambda bundle: bundle.linux.update(netDevices={"absent0": {}})),
    ("listenerPath", lambda bundle: bundle.linux.update(
        seccomp={"defaultAction": "SCMP_ACT_ALLOW", "listenerPath": "/absent"}))])
def test_a_setting_that_a_restore_would_lose(runtime, bundle, key, edit):
    edit(bundle)
    assert key in refused(runtime, "restore", *runtime.bundle_words(bundle))


def test_a_container_with_a_notify_socket(runtime, bundle, scratch):
    container = runtime.create(bundle.idle(), env={"NOTIFY_SOCKET": str(scratch / "notify")})
    start = runtime.spawn("start", container.id)  # it waits for READY=1, or the container's end
    wait_until(lambda: linux.status(container.pid)["Name"] == "sleep")
    assert "NOTIFY_SOCKET" in refused(runtime, "checkpoint", container.id)
    container.kill()
    process.finish(start)
