"""The flags of podman that ask more of a runtime than the specification has."""

import json
import os

import pytest

from harness import IMAGE, cgroups, execute, is_alive, session
from harness.podman import CONTAINERS_CONF
from harness.process import PATH

DROP_IN = "contrib/podman/50-runwax.conf.in"
ours = pytest.mark.runwax_only("crun ignores it, or has words of its own")


@pytest.fixture(params=["podman", "podman5"])
def engine(request):
    return request.getfixturevalue(request.param)


def test_no_limit_on_processes(engine):
    name = engine.run("--detach", "--pids-limit=-1", IMAGE, "sleep", "3600").stdout.strip()
    limit = cgroups.directory(engine.inspect(name)["State"]["Pid"], "pids") / "pids.max"
    assert limit.read_text() == "max\n"


def test_a_memory_reservation_never_stops_a_container(podman):
    assert podman.run("--rm", "--memory-reservation=32m", IMAGE, "echo", "ran").stdout == "ran\n"


@ours
def test_a_failing_poststart_hook_destroys_the_container(podman, scratch):
    (scratch / "fail.json").write_text(json.dumps({
        "version": "1.0.0", "when": {"always": True}, "stages": ["poststart"],
        "hook": {"path": "/bin/sh", "args": ["sh", "-c", f"cat >{scratch}/state; exit 3"]}}))
    result = podman.run("--name=hooked", f"--hooks-dir={scratch}", IMAGE, "sleep", "3600",
                        check=False)
    assert result.code > 0 and "poststart hook" in result.stderr
    assert not is_alive(json.loads((scratch / "state").read_text())["pid"])
    assert not podman.inspect("hooked")["State"]["Running"]
    podman.call("rm", "hooked")


def test_keep_groups_opens_what_a_group_of_the_user_may_read(rootless_podman, scratch):
    (scratch / "file").write_text("shared")
    os.chown(scratch / "file", 0, 4321)
    (scratch / "file").chmod(0o040)

    def read(*flags):
        return rootless_podman.run("--rm", *flags, f"-v{scratch}:/data", IMAGE, "cat", "/data/file",
                                   extra_groups=[4321], check=False)

    assert read("--group-add=keep-groups").stdout == "shared"
    assert "Permission denied" in read().stderr


def test_no_dereference(podman5, scratch):
    (scratch / "file").touch()
    (scratch / "link").symlink_to("file")
    mount = f"--mount=type=bind,src={scratch}/link,dst=/new/link,no-dereference"
    assert podman5.run("--rm", mount, IMAGE, "readlink", "/new/link").stdout == "file\n"


def test_a_device_under_another_name_in_a_user_namespace(podman):
    result = podman.run("--rm", "--uidmap=0:100000:65536", "--device=/dev/zero:/dev/foo", IMAGE,
                        "sh", "-c", "stat -c '%t:%T %u' /dev/foo; head -c2 /dev/foo")
    assert result.stdout == "1:5 0\n\0\0"


def test_a_volume_with_an_id_map_of_its_own(engine, scratch):
    (scratch / "file").touch()
    mount = f"--mount=type=bind,src={scratch},dst=/data,idmap=uids=0-100005-9;gids=0-100006-9"
    result = engine.run("--rm", "--uidmap=0:100000:65536", mount, IMAGE,
                        "stat", "-c", "%u %g", "/data/file")
    assert result.stdout == "5 6\n"


def test_the_drop_in_lets_cgroups_be_disabled(engine, scratch):
    words = engine.run_words("--detach", "--cgroups=disabled", IMAGE, "sleep", "3600")
    settings = scratch / "containers.conf"
    settings.write_text(CONTAINERS_CONF + (session.TESTS.parent / DROP_IN).read_text())
    command = [word for word in engine.command if not word.startswith("CONTAINERS_CONF=")]
    name = execute(*command, *words, cwd=engine.directory,
                   env={"PATH": PATH, "CONTAINERS_CONF": str(settings)}).lines[0]
    assert cgroups.directories(engine.inspect(name)["State"]["Pid"]) == cgroups.directories()
    assert engine.call("exec", name, "echo", "ran").stdout == "ran\n"


def test_what_podman_makes_of_its_own_mount_options_passes(podman5, scratch):
    (scratch / "part").mkdir()
    (scratch / "part/file").touch()
    podman5.call("volume", "create", "parts")
    podman5.run("--rm", "-vparts:/v", IMAGE, "mkdir", "-p", "/v/part/inner")
    mounts = [f"type=bind,src={scratch}/part,dst=/a,U,relabel=shared,bind-nonrecursive",
              "type=volume,src=parts,dst=/b,subpath=part", "type=tmpfs,dst=/etc,notmpcopyup,U",
              "type=volume,dst=/c,volume-opt=type=tmpfs,volume-opt=device=tmpfs",
              "type=ramfs,dst=/d", "type=devpts,dst=/e",
              f"type=glob,src={scratch}/part/*,dst=/f", f"type=image,src={IMAGE},dst=/g"]
    result = podman5.run("--rm", *(f"--mount={mount}" for mount in mounts), "-vparts:/h:nocopy",
                         f"-v{scratch}/part:/i:O", IMAGE, "sh", "-c",
                         "echo /a/* /b/* /f/* /g/etc/group /h/* /i/* /etc/pass*")
    assert result.stdout == "/a/file /b/inner /f/file /g/etc/group /h/part /i/file /etc/pass*\n"
    assert "runwax" not in result.stderr and "level=" not in result.stderr


def test_what_podman_sends_for_systemd_passes(engine):
    result = engine.run("--rm", "--systemd=always", IMAGE, "touch", "/run/a", "/var/log/journal/b")
    assert result.stderr == ""


@ours
def test_a_refusal_reaches_the_user_with_the_name(engine):
    for flag, name in (("--tmpfs=/x:size=1z", 'option "size"'),
                       ("--annotation=run.oci.handler=wasm", '"run.oci.handler"')):
        result = engine.run("--rm", flag, IMAGE, "true", check=False)
        assert result.code > 0 and name in result.stderr
