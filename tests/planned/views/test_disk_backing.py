"""Writable views on disk, and how their limit is held."""

from pathlib import Path

import pytest

from harness import process, wait_until
from planned.changes.saves import Turns
from planned.policy_site import plan
from planned.stress.test_full_disks import Disk
from planned.workspace import Workspace, tree_at

FILL = "dd if=/dev/zero bs=1M count={} of={}"


def on_disk(runtime, bundle):
    workspace = Workspace(runtime, bundle)
    workspace.rule["backing"] = "disk"
    workspace.template["limits"] = {"disk": "32MiB"}
    return workspace


@pytest.fixture
def imaged(runtime, bundle):
    if not Path("/dev/loop-control").exists():
        pytest.skip("this machine has no loop devices")
    return on_disk(runtime, bundle)


@pytest.fixture
def measured(rootless_runtime, bundle):
    workspace = on_disk(rootless_runtime, bundle)
    workspace.template["optional_controls"] = ["limit.disk"]
    return workspace


def disk_control(workspace):
    control = workspace.last("start")["controls"]["limit.disk"]
    return control["achieved"], control["mechanism"]


def images_of(workspace):
    return [file for file in Path("/sys/block").glob("loop*/loop/backing_file")
            if str(workspace.data) in read_or_nothing(file)]


def read_or_nothing(file):
    try:
        return file.read_text()
    except OSError:
        return ""  # another test's, and gone


def test_root_gets_a_filesystem_of_the_limits_size(imaged):
    container = imaged.runtime.create(imaged.prepare(
        f"stat -fc %T . /tmp; {FILL.format(20, '/tmp/big')} && echo new > file"))
    assert images_of(imaged)
    assert container.start().wait() == 0
    assert container.stdout.split() == ["ext2/ext3"] * 2
    container.delete()
    wait_until(lambda: not images_of(imaged), "the loop device to be freed")
    achieved, mechanism = disk_control(imaged)
    assert achieved and "ext4" in mechanism
    assert imaged.last("exit")["outcome"]["limits_hit"] == []
    imaged.call("apply", "last")
    assert tree_at(imaged.project) == {"file": ("f", b"new\n")}

    result = imaged.sh(f"{FILL.format(20, '/tmp/big')} && {FILL.format(20, 'big')}", "scratch",
                       check=False)
    assert "No space left" in result.stderr
    assert imaged.last("exit")["outcome"]["limits_hit"] == ["disk"]


def test_an_image_has_its_room_whatever_becomes_of_the_data_disk(runtime, bundle):
    if not Path("/dev/loop-control").exists():
        pytest.skip("this machine has no loop devices")
    disk = Disk(runtime.directory / "data")
    imaged = on_disk(runtime, bundle)
    turns = Turns(imaged, "echo early >> file; sync file",
                  f"{FILL.format(20, '/tmp/big conv=fsync')}; echo late >> file; sync file", "true")
    disk.leave(0, "blocks")
    turns.next()
    wait_until(lambda: "turn 1" in turns.container.stdout or "error" in turns.container.stderr)
    disk.relieve()
    assert "turn 1" in turns.container.stdout and turns.finish() == 0, turns.container.stderr
    assert imaged.call("diff", "last").lines[-2:] == ["+early", "+late"]
    imaged.template["limits"] = {"disk": "64MiB"}
    assert "no room to reserve" in imaged.refusal()


def test_a_build_may_be_larger_than_its_memory(imaged):
    imaged.template["limits"] = {"disk": "128MiB", "memory": "32MiB"}
    script = "for part in $(seq 16); do " + FILL.format(4, "$part conv=fsync") + " || exit; done"
    imaged.sh(script, "scratch")
    imaged.rule["backing"] = "memory"
    assert imaged.sh(script, "scratch", check=False).code != 0
    assert "memory" in imaged.last("exit")["outcome"]["limits_hit"]


def test_a_limit_that_is_only_measured_needs_consent_and_is_not_claimed(measured):
    measured.sh("echo new > file")
    achieved, mechanism = disk_control(measured)
    assert not achieved and "measured" in mechanism
    measured.call("apply", "last")
    assert tree_at(measured.project) == {"file": ("f", b"new\n")}
    del measured.template["optional_controls"]
    assert "optional_controls" in measured.refusal()


def test_a_measured_run_ends_past_its_limit_and_leaves_no_file(measured):
    deep = "d/" * 500
    result = measured.sh(
        f"mkdir -p /tmp/{deep}; chmod 0 /tmp/d/d; {FILL.format(40, 'big')}; sleep 100", "scratch",
        check=False)
    assert result.code == 137
    outcome = measured.last("exit")["outcome"]
    assert (outcome["cause"], outcome["limits_hit"]) == ("disk", ["disk"])
    wait_until(lambda: not any((measured.data / "scratch").iterdir()), "the files to go")


def test_prune_removes_the_files_of_a_killed_run_alone(measured):
    container = measured.runtime.start(measured.prepare("touch new; echo ready; sleep 100"))
    container.expect("ready")
    measured.call("prune")
    assert list(measured.data.glob("scratch/*/*/new"))
    for pid in measured.runtime.processes():
        process.kill(pid)
    wait_until(lambda: not measured.runtime.processes(), "the run to die")
    measured.call("prune")
    assert not any((measured.data / "scratch").iterdir())


def test_a_scratch_root_on_disk_through_podman(engine):
    site = engine.site
    site.policy["paths"]["workspace"].update(access=["retain"], backing="disk")
    site.template.update(rootfs="scratch", optional_controls=["limit.disk"])
    engine.sh("echo new > /etc/new; cp /etc/new /bin/busybox /workspace; /workspace/busybox true",
              *engine.workspace, annotations=plan(grant_workspace="retain"))
    site.runtime.call("apply", "last", cwd=site.project)
    assert (site.project / "new").read_text() == "new\n"
    assert not any((site.data / "scratch").iterdir())
