"""A run's helpers die or its data directory fails, and its work goes on being kept, or waits."""

import os
import signal

import pytest

from harness import execute, linux, process, wait_until
from planned.changes.saves import Turns, await_saved, saved
from planned.checkout import Checkout
from planned.stress.test_full_disks import Disk
from planned.workspace import Workspace
from released.mishaps import kill_supervisor

WAITS = "cannot be stored yet"


@pytest.fixture
def checkout(runtime, bundle):
    made = Checkout(runtime, bundle)
    made.commit({"other": "old\n"})
    return made


@pytest.fixture(params=["runtime", "rootless_runtime"])
def on_disk(request, bundle):
    """A workspace, and the disk of its data directory."""
    runtime = request.getfixturevalue(request.param)
    disk = Disk(runtime.directory / "data", runtime.user)
    return Workspace(runtime, bundle), disk


def helpers(workspace, name):
    """The supervisor's children of that name: first the one for the end, then that for saves."""
    names = workspace.runtime.processes()
    return sorted(pid for pid in names if names[pid] == name
                  and names.get(int(linux.status(pid)["PPid"])) == "runwax-watch")


def commit(name):
    return f"touch {name}; git add {name}; git commit -qm {name}"


def await_commits(workspace, count):
    wait_until(lambda: (saved(workspace)["commits"] or {}).get("count") == count, "a bundle")


@pytest.mark.parametrize("which", [0, 1], ids=["for-the-end", "for-saves"])
@pytest.mark.parametrize("name", ["runwax-differ", "runwax-git"])
def test_saves_and_the_end_outlive_a_helper(checkout, name, which):
    turns = Turns(checkout, commit("a"), commit("b"), commit("c"))
    await_commits(checkout, 1)
    process.kill(helpers(checkout, name)[which])
    turns.next()
    await_commits(checkout, 2)
    await_saved(checkout, "a", "b")
    assert (turns.finish(), turns.container.stderr) == (0, "")
    assert (checkout.changed(), checkout.summary()["commits"]["count"]) == (["a", "b", "c"], 3)


@pytest.mark.parametrize("name, note, files", [
    ("runwax-differ", "no later change of this run can be saved", ["a"]),
    ("runwax-git", "no later commit is kept", ["a", "b"])])
def test_the_user_is_told_when_no_helper_is_left(checkout, name, note, files):
    turns = Turns(checkout, commit("a"), commit("b"), "true")
    await_commits(checkout, 1)
    for pid in helpers(checkout, name):
        process.kill(pid)
    turns.next()
    wait_until(lambda: note in turns.container.stderr, "the note")
    turns.finish()
    assert (checkout.changed(), checkout.summary()["commits"]["count"]) == (files, 1)


@pytest.mark.parametrize("name", ["runwax-differ", "runwax-git"])
def test_a_helper_that_is_late_is_named_and_then_catches_up(checkout, name):
    turns = Turns(checkout, commit("a"), commit("b"), "true")
    await_commits(checkout, 1)
    late = helpers(checkout, name)[1]
    late = [*linux.children(late), late][0]
    os.kill(late, signal.SIGSTOP)
    turns.next()
    wait_until(lambda: "is not being saved" in turns.container.stderr, "the note")
    if name == "runwax-git":
        await_saved(checkout, "a", "b")
    os.kill(late, signal.SIGCONT)
    wait_until(lambda: "is being saved again" in turns.container.stderr, "the second note")
    kill_supervisor(turns.container)
    assert (checkout.changed(), saved(checkout)["commits"]["count"]) == (["a", "b"], 2)


def test_a_save_bundles_only_when_a_ref_has_moved(checkout, scratch):
    turns = Turns(checkout, commit("a"), "touch b", commit("c"), "true")
    await_commits(checkout, 1)
    [helper] = linux.children(helpers(checkout, "runwax-git")[1])
    trace = scratch / "trace"
    tracer = process.spawn(["strace", "-qfv", "-o", trace, "--trace=execve", f"--attach={helper}"])
    try:
        wait_until(lambda: linux.status(helper)["TracerPid"] != "0", "strace")
        turns.next()
        await_saved(checkout, "a", "b")
        assert "for-each-ref" in trace.read_text() and "pack-objects" not in trace.read_text()
        turns.next()
        await_commits(checkout, 2)
        assert trace.read_text().count("pack-objects") == 1
    finally:
        tracer.terminate()
        process.finish(tracer)


@pytest.mark.parametrize("unit", ["blocks", "inodes"])
def test_the_end_waits_for_room(on_disk, unit):
    workspace, disk = on_disk
    turns = Turns(workspace, "true", "echo more >> file; exit 7")
    disk.leave(0, unit)
    turns.next()
    wait_until(lambda: WAITS in turns.container.stderr, "the note")
    assert "no space left on device" in turns.container.stderr
    disk.relieve()
    assert turns.container.wait() == 7
    assert "+more" in workspace.call("diff", "last").lines and not saved(workspace)["incomplete"]


def test_work_that_waits_is_not_cut_down_to_the_first_bit_of_room(on_disk):
    workspace, disk = on_disk
    turns = Turns(workspace, "true", "echo more >> file; seq 300000 > work")
    disk.leave(0, "blocks")
    turns.next()
    wait_until(lambda: WAITS in turns.container.stderr, "the note")
    disk.leave(256, "blocks")
    await_saved(workspace, "file")
    watcher = workspace.runtime.spawn("watch", turns.container.id)
    assert any("not stored yet" in line for line in watcher.stdout)
    disk.relieve()
    assert turns.container.wait() == 0 and process.finish(watcher).code == 0
    assert [file["path"] for file in saved(workspace)["files"]] == ["file", "work"]


@pytest.mark.parametrize("stop", ["TERM", "KILL"])
def test_work_that_waits_for_room_outlives_delete_and_prune(on_disk, stop):
    workspace, disk = on_disk
    turns = Turns(workspace, "true", "echo more >> file")
    disk.leave(0, "blocks")
    turns.next()
    wait_until(lambda: WAITS in turns.container.stderr, "the note")
    turns.container.kill(stop)
    assert turns.container.wait() == {"TERM": 125, "KILL": 137}[stop]
    turns.container.delete()
    workspace.call("prune", "--older-than", "0s", "--unapplied")
    disk.relieve()
    wait_until(lambda: not workspace.runtime.processes(), "the supervisor's end")
    workspace.call("apply", "last")
    assert (workspace.project / "file").read_text() == "content\nmore\n"


def test_a_disk_that_fills_up_keeps_the_save_that_it_has(on_disk):
    workspace, disk = on_disk
    turns = Turns(workspace, "seq 100000 > early", "echo more >> file", "true")
    await_saved(workspace, "early")
    disk.leave(20, "blocks")
    turns.next()
    wait_until(lambda: "is not being saved" in turns.container.stderr, "the note")
    turns.next()
    wait_until(lambda: WAITS in turns.container.stderr, "the second note")
    await_saved(workspace, "early")
    disk.relieve()
    assert turns.container.wait() == 0
    await_saved(workspace, "early", "file")


def test_commits_that_find_no_room_wait_for_it(runtime, bundle):
    disk = Disk(runtime.directory / "data")
    checkout = Checkout(runtime, bundle)
    checkout.commit({"other": "old\n"})
    turns = Turns(checkout, "true", "head -c 3000000 /dev/urandom > large; git add large; "
                                    "git commit -qm large; rm large; echo more >> file")
    disk.leave(256, "blocks")
    turns.next()
    wait_until(lambda: WAITS in turns.container.stderr, "the note")
    await_saved(checkout, "file")
    disk.relieve()
    assert turns.container.wait() == 0 and checkout.summary()["commits"]["count"] == 1


@pytest.mark.parametrize("has_saved", [False, True], ids=["early", "after-a-save"])
@pytest.mark.parametrize("mishap, remedy", [
    ("chmod -R g+rX data", "chmod -R g-rX data"), ("cp -al data backup", "rm -r backup"),
    ("chmod 640 config/signing.key", "chmod 600 config/signing.key")],
    ids=["chmod", "backup", "key"])
def test_work_waits_until_the_operators_files_are_mended(runtime, bundle, mishap, remedy,
                                                         has_saved):
    workspace = Workspace(runtime, bundle)
    turns = Turns(workspace, "touch early" if has_saved else "true", "echo more >> file")
    if has_saved:
        await_saved(workspace, "early")
    execute("sh", "-c", mishap, cwd=runtime.directory)
    turns.next()
    wait_until(lambda: any(word in turns.container.stderr for word in ("chmod", "hard link")),
               "the remedy")
    runtime.call("delete", "--force", turns.container.id, check=False)
    workspace.call("prune", "--older-than", "0s", "--unapplied", check=False)
    execute("sh", "-c", remedy, cwd=runtime.directory)
    wait_until(lambda: not runtime.processes(), "the supervisor's end")
    workspace.call("apply", "last", "--allow-failure")
    assert (workspace.project / "file").read_text() == "content\nmore\n"
