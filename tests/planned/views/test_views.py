"""Copies: what a build needs of them, their repositories, and sources that are hard to copy."""

import hashlib
import itertools
import os
import pty
import socket
import threading

import pytest

from harness import process
from planned.workspace import PRINT_TREE, Workspace, printed_tree, write_files


@pytest.fixture
def workspace(runtime, bundle):
    return Workspace(runtime, bundle)


def test_a_user_other_than_root_can_do_what_a_build_does(workspace):
    write_files(workspace.project, {"src/deep/old": ""})
    os.utime(workspace.project / "file", (0, 1_000_000_000))
    workspace.bundle.as_user(1000)
    assert workspace.sh("""set -e
        stat -c '%u %Y' file
        mv src moved; ln file moved/link; stat -c %h file
        cp /bin/busybox ./echo; ./echo built""", "scratch").lines == [
            "1000 1000000000", "2", "built"]


def test_views_share_the_disk_limit_with_tmp(workspace):
    fill = "dd if=/dev/zero bs=1M count=3 of="
    workspace.sh(f"{fill}big", limit_disk="4MiB")
    result = workspace.sh(f"{fill}/tmp/big && {fill}big", limit_disk="4MiB", check=False)
    assert "No space left" in result.stderr
    assert workspace.last("exit")["outcome"]["limits_hit"] == ["disk"]


def test_a_source_that_is_too_large_is_refused_with_both_sizes(workspace):
    with (workspace.project / "sparse").open("w") as file:
        file.truncate(1 << 40)
    message = workspace.refusal()
    assert "[too-large]" in message and "1 TiB" in message and "limit is 1 GiB" in message
    os.truncate(workspace.project / "sparse", 8 << 20)
    message = workspace.refusal(limit_disk="4MiB")
    assert "8 MiB" in message and "limit is 4 MiB" in message and "disk" in message


def test_a_copy_that_fills_the_disk_is_refused_with_the_limit(workspace):
    write_files(workspace.project, {str(number): "a page each" for number in range(300)})
    message = workspace.refusal(limit_disk="1MiB")
    assert "[too-large]" in message and "the disk limit is 1 MiB" in message
    (workspace.bundle.rootfs / "root/large").write_bytes(bytes(2 << 20))
    message = workspace.refusal("sealed", limit_disk="1MiB")
    assert "the image's /root" in message and "the disk limit is 1 MiB" in message


def test_the_copy_of_home_keeps_its_hard_links(workspace):
    home = workspace.bundle.rootfs / "root"
    write_files(home, {"store/tool": "x" * (1 << 20), "other": "y"})
    for number in range(300):
        os.link(home / "store/tool", home / str(number))
    assert workspace.sh("stat -c '%h %s' /root/7 /root/other", "sealed",
                        limit_disk="4MiB").lines == ["301 1048576", "1 1"]


def test_special_files_are_in_neither_the_view_nor_the_digest(workspace):
    (workspace.project / "loop").symlink_to("loop")
    plain = workspace.call("digest", workspace.project).stdout.strip()
    os.mkfifo(workspace.project / "fifo")
    os.mknod(workspace.project / "zero", 0o020666, os.makedev(1, 5))
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(workspace.project / "socket"))
        assert workspace.sh("ls", f"retain;digest={plain}").lines == ["file", "loop"]


def test_a_very_deep_tree_of_the_workloads_does_not_cost_its_other_changes(workspace):
    workspace.sh(f"mkdir -p {'d/' * 1000}; touch new")
    claim, = workspace.last("exit")["changes"]
    assert (claim["files"], claim["omitted"]) == (1, 1)


def test_the_digest_is_of_the_view_while_the_source_changes(workspace):
    write_files(workspace.project, {f"steady{number}": str(number) for number in range(300)})
    done = threading.Event()

    def churn():
        for turn in itertools.cycle(range(256)):
            if done.is_set():
                return
            (workspace.project / "file").write_bytes(bytes([turn]) * turn * 1000)
            (workspace.project / "fleeting").touch()
            (workspace.project / "fleeting").unlink()

    writer = threading.Thread(target=churn)
    writer.start()
    try:
        for _ in range(5):
            view = printed_tree(workspace.sh(PRINT_TREE).stdout)
            records = "".join(f"{kind} {hashlib.sha256(content).hexdigest()} {name}\0"
                              for name, (kind, content) in sorted(view.items()))
            assert workspace.last("start")["grants"][0]["digest"] == (
                "sha256:" + hashlib.sha256(records.encode()).hexdigest())
            assert workspace.last("exit")["changes"][0]["files"] == 0
    finally:
        done.set()
        writer.join()


def test_a_long_hash_shows_progress_on_a_terminal_alone(runtime, scratch):
    with (scratch / "large").open("w") as file:
        file.truncate(1 << 40)
    ours, theirs = pty.openpty()
    calls = [runtime.spawn("digest", scratch / "large"),
             runtime.spawn("digest", scratch / "large", stderr=theirs)]
    os.close(theirs)
    shown = os.read(ours, 1000).decode()
    for call in calls:
        call.kill()
    assert "runwax: hashing" in shown and " of 1 TiB" in shown
    assert [process.finish(call).stderr for call in calls] == ["", ""]
    os.close(ours)


@pytest.mark.parametrize("keys, fault", [
    ({"backing": "disc", "access": ["retain"]}, "backing"),
    ({"backing": "disk"}, "the path offers neither"),
    ({"skip_ignored": True, "access": ["direct"]}, "cannot go with"),
    ({"source": None, "library": True, "hide": ["x"]}, "is checked whole")])
def test_a_key_that_could_not_take_effect_is_refused(site, keys, fault):
    site.add_path("other", **{"source": site.project} | keys)
    problem, = site.check()["problems"]
    assert fault in problem["message"]
