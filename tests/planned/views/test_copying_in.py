"""What an engine's `cp` can do to a run: nothing that its receipts would hide."""

from pathlib import Path

import pytest

from harness import IMAGE, execute, wait_until
from planned.policy_site import plan

PLACES = ["/workspace", "/direct", "/tmp", "/root", "/dev/shm", "/cache", "/etc"]
UNTIL_STOPPED = "trap 'exit 0' TERM; echo ready; while :; do sleep 0.1; done"


@pytest.fixture
def stranger(scratch):
    (scratch / "stranger").write_text("from outside\n")
    (scratch / "stranger").chmod(0o644)
    return scratch / "stranger"


def await_ready(engine, container):
    wait_until(lambda: "ready" in engine.podman.call("logs", container).stdout)
    return container


def test_nothing_can_be_copied_into_a_run_and_all_can_be_copied_out(engine, stranger):
    site, podman = engine.site, engine.podman
    direct = site.within / "direct"
    direct.mkdir()
    if podman.user:
        podman.user.own(direct)
    site.policy["paths"]["workspace"]["access"] = ["retain"]
    site.add_path("direct", source=direct, access=["direct"])
    site.template.update(rootfs="scratch", allow=["exec"])
    write = f"for place in {' '.join(PLACES)}; do echo $0 > $place/$0 || exit; done"
    container = await_ready(engine, engine.start(
        *engine.workspace, "--tmpfs=/cache", IMAGE, "sh", "-c", f"{write}; {UNTIL_STOPPED}", "own",
        annotations=plan(grant_workspace="retain", grant_direct="direct")))
    root = Path(f"/proc/{engine.processes(container).guard}/root")
    for place in PLACES:
        refused = podman.call("cp", stranger, f"{container}:{place}/", check=False)
        assert refused.code != 0 and "read-only file system" in refused.stderr, place
        assert "Read-only" in execute("cp", stranger, f"{root}{place}", check=False).stderr
    for place in set(PLACES) - {"/dev/shm"}:  # podman copies nothing out of any /dev
        podman.call("cp", f"{container}:{place}/own", podman.directory / "out")
        assert (podman.directory / "out").read_text() == "own\n"
        (podman.directory / "out").unlink()
    podman.call("exec", container, "sh", "-c", write, "entered")
    podman.call("stop", container)
    assert [line for line in site.runtime.call("diff", "last").lines if line.startswith("+++")] == [
        "+++ b/entered", "+++ b/own"]
    assert sorted(path.name for path in direct.iterdir()) == ["entered", "own"]

    plain = engine.start(IMAGE, "sh", "-c", UNTIL_STOPPED, annotations={})
    for place in ("/tmp", "/root", "/dev/shm", "/etc"):
        podman.call("cp", stranger, f"{plain}:{place}/")


@pytest.mark.parametrize("target", ["/etc/new", "/etc/group"])
def test_a_copy_into_a_measured_image_before_the_start_is_in_the_receipt(engine, stranger, target):
    engine.site.template["images"] = "measure"
    container = engine.init(IMAGE, "cat", target)
    engine.podman.call("cp", stranger, f"{container}:{target}")
    result = engine.podman.call("start", "--attach", container)
    assert result.stdout == "from outside\n"
    assert "the image's files were changed from outside" in result.stderr
    assert engine.site.last("exit")["image_changed"] is True
    call = engine.site.runtime.call
    assert "CHANGED from outside" in call("receipt", "show", "last").stdout
    verdict = call("gate", "-", "--key", engine.site.config / "signing.pub", check=False,
                   input=call("receipt", "export", "last").stdout)
    assert verdict.code == 1 and "gate failed: image: the image's files" in verdict.stderr


@pytest.mark.parametrize("images, content, changed", [
    ("measure", "from outside\n", True), ("measure", "", True), (None, "from outside\n", None)])
def test_a_copy_into_a_paused_run_reaches_its_image_alone(root_engine, stranger, images, content,
                                                          changed):
    site, podman = root_engine.site, root_engine.podman
    stranger.write_text(content)
    site.policy["paths"]["workspace"]["access"] = ["retain"]
    site.template.update({"images": images} if images else {})
    container = await_ready(root_engine, root_engine.start(
        *root_engine.workspace, IMAGE, "sh", "-c", UNTIL_STOPPED,
        annotations=plan(grant_workspace="retain")))
    podman.call("pause", container)
    podman.call("cp", stranger, f"{container}:/etc/")
    podman.call("cp", stranger, f"{container}:/workspace/", check=False)
    podman.call("unpause", container)
    podman.call("stop", container)
    assert site.last("exit").get("image_changed") is changed
    assert site.runtime.call("diff", "last").stdout == ""


@pytest.mark.parametrize("rootfs", ["readonly", "scratch"])
def test_mount_points_exec_and_copying_out_are_no_change_to_the_image(engine, new_bundle, rootfs):
    site, podman = engine.site, engine.podman
    tree = new_bundle().rootfs
    (tree / "etc/resolv.conf").unlink(missing_ok=True)
    (tree / "etc/resolv.conf").symlink_to("../run/resolver/stub.conf")
    image = podman.import_image(tree, "localhost/linked")
    site.add_path("task", source=site.project / "file", target="/srv/deep/task")
    site.add_secret("token", b"made-up-value")
    site.template.update(images="measure", allow=["exec"], rootfs=rootfs)
    container = await_ready(engine, engine.start(
        *engine.workspace, "--tmpfs=/cache", image, "sh", "-c",
        f"touch /etc/own /bin/probe; {UNTIL_STOPPED}",
        annotations=plan(grant_workspace="sealed", grant_task="sealed", plan_secrets="token")))
    podman.call("exec", "--user=1000", container, "true")
    podman.call("cp", f"{container}:/etc/group", podman.directory / "out")
    podman.call("kill", container)
    podman.call("rm", "--force", container)
    assert "image_changed" not in site.last("exit")
