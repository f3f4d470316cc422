"""Checkpoints through podman and containerd."""

import pytest

from harness import IMAGE, cgroups, wait_until
from harness.criu import COUNTER, require_criu, saves_networks
from harness.node import image_archive

pytestmark = pytest.mark.long


@pytest.fixture(autouse=True)
def criu():
    require_criu()


def start(podman, *flags, first=""):
    flags += () if saves_networks() else ("--network=host",)
    name = podman.run("--detach", *flags, IMAGE, "sh", "-c", f"{first}\n{COUNTER}").stdout.strip()
    wait_until(lambda: "ready" in podman.call("logs", name).stdout)
    return count(podman, name, 1)


def count(podman, name, expected):
    podman.call("kill", "--signal=USR1", name)
    wait_until(lambda: f"count {expected}" in podman.call("logs", name).stdout)
    return name


@pytest.mark.parametrize("engine", ["podman", "podman5"])
@pytest.mark.parametrize("flags", [["--tty"], ["--init", "--read-only"]],
                         ids=" ".join)
def test_podman_checkpoints_and_restores(request, engine, flags):
    podman = request.getfixturevalue(engine)
    name = start(podman, "--memory=64m", *flags)
    podman.call("container", "checkpoint", "--leave-running", name)
    count(podman, name, 2)
    both = ["--tcp-established", "--file-locks", "--print-stats", name]
    podman.call("container", "checkpoint", *both)
    assert podman.inspect(name)["State"]["Checkpointed"] and not cgroups.named(f"libpod-{name}")
    podman.call("container", "restore", *both)
    count(podman, name, 3)
    assert podman.call("exec", name, "echo", "inside").stdout == "inside\n"
    podman.call("stop", name)
    assert podman.inspect(name)["State"]["ExitCode"] == 7


def test_podman_exports_and_imports(podman, scratch):
    name = start(podman, "--volume=/volume", first="echo a >/file; echo b >/volume/file")
    podman.call("container", "checkpoint", f"--export={scratch}/saved.tar.gz", name)
    podman.call("rm", "--volumes", name)
    podman.call("container", "restore", f"--import={scratch}/saved.tar.gz", "--name=copy")
    count(podman, "copy", 2)
    assert podman.call("exec", "copy", "cat", "/file", "/volume/file").lines == ["a", "b"]


def test_containerd_checkpoints_and_restores(containerd, bundle, scratch):
    def expect(text):
        wait_until(lambda: (scratch / "log").exists() and text in (scratch / "log").read_text())

    first, second = containerd.new_id(), containerd.new_id()
    containerd.call("image", "import", image_archive(bundle.rootfs, IMAGE))
    words = containerd.run_words(
        "--detach", "--null-io", f"--mount=type=bind,src={scratch},dst=/mnt,options=bind:rw", IMAGE,
        first, "/bin/sh", "-c", f"exec >>/mnt/log; PATH=/bin; {COUNTER}")
    words.remove("--rootfs")
    words[1:1] = [] if saves_networks() else ["--net-host"]
    containerd.call(*words)
    expect("ready")
    containerd.call("task", "checkpoint", f"--image-path={scratch}/images", first)
    assert (scratch / "images/inventory.img").exists()
    containerd.call("task", "kill", "--signal=USR1", first)
    expect("count 1")
    containerd.call("container", "checkpoint", "--image", "--rw", "--task", first, "saved")
    containerd.call("task", "delete", "--force", first)
    containerd.call("container", "restore", "--rw", "--live", second, "saved")
    containerd.call("task", "kill", "--signal=USR1", second)
    expect("count 2")
