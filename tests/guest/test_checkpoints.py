"""Checkpoints with the systemd driver and with AppArmor."""

import contextlib
from pathlib import Path

import pytest

from harness import IMAGE, Podman, cgroups, execute, wait_until
from harness.criu import COUNTER, Counter, require_criu

pytestmark = pytest.mark.usefixtures("systemd")

PROFILE = "profile {} flags=(attach_disconnected) {{ file, signal, ptrace, unix, capability, }}\n"


@pytest.fixture(autouse=True)
def criu():
    require_criu()


def test_the_restored_container_is_a_scope_with_its_limits(runtime, bundle):
    runtime.flags.append("--systemd-cgroup")
    counter = Counter(runtime, bundle)
    bundle.linux["resources"]["pids"] = {"limit": 77}
    restored = counter.round_trip()
    execute("systemctl", "daemon-reload")
    cgroup = cgroups.directory(restored.pid, "pids")
    assert cgroup.name == f"{runtime.name}-{restored.id}.scope"
    assert (cgroup / "pids.max").read_text() == "77\n"


def test_the_profile_is_kept_unless_another_is_named(runtime, bundle):
    profiles = PROFILE.format("runwax-saved") + PROFILE.format("runwax-other")
    execute("apparmor_parser", "--replace", "--skip-cache", input=profiles)
    bundle.process["apparmorProfile"] = "runwax-saved"
    counter = Counter(runtime, bundle)
    counter.checkpoint()
    for flags, name in (([], "saved"), (["--lsm-profile=apparmor:runwax-other"], "other")):
        restored = counter.restore(*flags)
        label = Path(f"/proc/{restored.pid}/attr/current").read_text()
        assert label == f"runwax-{name} (enforce)\n"
        restored.delete("--force")
    execute("apparmor_parser", "--remove", "--skip-cache", input=profiles)


def test_podman_builds_on_a_pre_checkpoint(runtime_path):
    def count(expected):
        podman.call("kill", "--signal=USR1", name)
        wait_until(lambda: f"count {expected}" in podman.call("logs", name).stdout)

    with contextlib.closing(Podman(runtime_path, cgroup_manager="systemd")) as podman:
        name = podman.run("--detach", "--tty", IMAGE, "sh", "-c", COUNTER).stdout.strip()
        wait_until(lambda: "ready" in podman.call("logs", name).stdout)
        podman.call("container", "checkpoint", "--pre-checkpoint", name)
        count(1)
        podman.call("container", "checkpoint", "--with-previous", name)
        podman.call("container", "restore", name)
        count(2)
        podman.remove_containers()
