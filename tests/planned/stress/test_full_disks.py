"""A disk has no room, then one block or inode, then two, and so on until the work succeeds."""

import contextlib
import itertools
import json
import os
import threading

import pytest

from harness import execute, wait_until
from planned.policy_site import Site
from planned.stress.witnessed import Witnessed
from planned.workspace import Workspace, tree_at, write_files

CAUSE = "no space left on device"
MOST_ROOM = 60

each_shortage = pytest.mark.parametrize("unit", ["blocks", "inodes"])


class Disk:
    """A tmpfs of the caller's."""

    def __init__(self, path, user=None):
        self.path = path
        owner = f",uid={user.uid},gid={user.gid}" if user else ""
        execute("mount", "--mkdir", "-t", "tmpfs", "-o", f"mode=700,size=64m,nr_inodes=9999{owner}",
                "tmpfs", path)
        # A size of 0 would mean no limit.
        (path / ".ballast").write_text("x")

    def leave(self, room, unit):
        def shrink():
            status = os.statvfs(self.path)
            return self._remount(
                f"nr_blocks={status.f_blocks - status.f_bfree + room}" if unit == "blocks"
                else f"nr_inodes={status.f_files - status.f_ffree + room}").code == 0

        wait_until(shrink, "a moment without a write")

    def relieve(self):
        self._remount("size=64m,nr_inodes=9999").check()

    def _remount(self, options):
        return execute("mount", "--options-mode=ignore", "-o", f"remount,{options}", self.path,
                       check=False)


def assert_nothing_lost(before, directory):
    """The index is a cache, which is rewritten."""
    now = tree_at(directory)
    assert [name for name, (_, content) in before.items() if not name.startswith("index/")
            and (name not in now or not now[name][1].startswith(content))] == []


def run_with_room(witnessed, disk, room, unit, moment):
    def fill():
        disk.leave(room, unit)

    def fill_as_start_begins(stop):
        if moment == "start" and stop.call == ("start", "set_tid_address", 1):
            fill()

    def relieve_if_the_run_waits():
        errors = witnessed.runtime.directory / "trial.err"
        while not has_ended.wait(0.02):
            with contextlib.suppress(FileNotFoundError):
                if "cannot be stored yet" in errors.read_text():
                    disk.relieve()

    (witnessed.runtime.directory / "trial.err").unlink()
    has_ended = threading.Event()
    operator = threading.Thread(target=relieve_if_the_run_waits)
    operator.start()
    if moment == "create":
        fill()
    try:
        return witnessed.attempt(["set_tid_address"], fill_as_start_begins,
                                 before_exit=fill if moment == "exit" else lambda: None)
    finally:
        has_ended.set()
        operator.join()
        disk.relieve()


@each_shortage
@pytest.mark.parametrize("directory", ["data", "state"])
@pytest.mark.parametrize("caller", [
    "runtime", pytest.param("rootless_runtime", marks=pytest.mark.long)])
def test_a_run_is_refused_or_correct(request, bundle, internet, caller, directory, unit):
    runtime = request.getfixturevalue(caller)
    disk = Disk(runtime.directory / ("data" if directory == "data" else "run"), runtime.user)
    if directory == "state":
        runtime.flags[1] = runtime.root = disk.path / "state"
    witnessed = Witnessed(runtime, bundle, internet)
    witnessed.run_undisturbed()
    troubled = set()
    for moment in ("create", "start", "exit"):
        for room in itertools.count():
            before = tree_at(witnessed.data)
            trial = run_with_room(witnessed, disk, room, unit, moment)
            verdict = witnessed.judge(trial)
            assert_nothing_lost(before, witnessed.data)
            if verdict == "whole" and CAUSE in trial.message:
                troubled.add(moment)
            if verdict == "whole":
                break
            assert CAUSE in trial.message and room < MOST_ROOM, (moment, room, trial.message)
            troubled.add(moment)
    assert troubled == ({"create", "start", "exit"} if directory == "data" else {"create"})
    assert not list(witnessed.data.glob("open-runs/*"))


def test_output_that_finds_no_room_is_reported(site, job):
    job.args("echo", "lost")
    with open("/dev/full", "w") as full:
        detached = site.create(job, stdout=full).start()
        detached.wait()
        assert site.run(job, stdout=full).stderr == detached.stderr == (
            f"runwax: part of the output is lost: {CAUSE}\n")


def failures_of(disk, unit, runtime, *words):
    """Repeats the call with ever more room, and yields after each failure, the disk still full."""
    for room in range(MOST_ROOM):
        disk.leave(room, unit)
        result = runtime.call(*words, check=False)
        if result.code == 0:
            assert room > 0, "the call needs no room"
            disk.relieve()
            return
        assert result.code == 1 and CAUSE in result.stderr, result
        yield
    raise AssertionError("no room is enough")


def temporary_files(directory):
    return list(directory.rglob(".*.tmp"))


@each_shortage
def test_setup_goes_on_where_it_stopped(runtime, job, scratch, unit):
    disk = Disk(scratch / "disk")
    runtime.flags += ["--config", disk.path / "config"]
    before = {}
    for _ in failures_of(disk, unit, runtime, "setup", "--within", job.rootfs, "--data",
                         disk.path / "data"):
        assert_nothing_lost(before, disk.path)
        before = tree_at(disk.path)
    assert_nothing_lost(before, disk.path)
    runtime.run(job)
    runtime.call("receipt", "verify")


@each_shortage
@pytest.mark.parametrize("room_comes_back", [False, True], ids=["stays-full", "relieved"])
def test_key_rotate_leaves_a_key_that_the_journal_knows(runtime, job, unit, room_comes_back):
    disk = Disk(runtime.directory / "config")
    site = Site(runtime)
    site.run(job)
    for _ in failures_of(disk, unit, runtime, "key", "rotate"):
        if room_comes_back:
            disk.relieve()
        site.run(job)
        assert site.events()[-2:] == ["start", "exit"]
        assert not temporary_files(disk.path)
    site.run(job)
    assert site.events().count("rotate") == 1


@each_shortage
def test_library_add_stores_all_of_a_tree_or_nothing(runtime, unit):
    disk = Disk(runtime.directory / "data")
    site = Site(runtime)
    first = runtime.call("library", "add", site.project).stdout.strip()
    write_files(site.project, {"sub/large": "x" * 10_000, "other": "y"})
    before = tree_at(disk.path)
    for _ in failures_of(disk, unit, runtime, "library", "add", site.project):
        assert tree_at(disk.path) == before
    second = runtime.call("digest", site.project).stdout.strip()
    listed = json.loads(runtime.call("library", "list", "--json").stdout)
    assert [item["digest"] for item in listed] == [first, second]
    assert tree_at(site.data / "library" / second.partition(":")[2] / "tree") == tree_at(
        site.project)


@each_shortage
@pytest.mark.parametrize("full", ["src", "data"], ids=["target", "data"])
def test_apply_changes_all_or_nothing(runtime, bundle, unit, full):
    disk = Disk(runtime.directory / full)
    workspace = Workspace(runtime, bundle)
    write_files(workspace.project, {"doomed": "old\n"})
    workspace.sh("echo more >> file; rm doomed; mkdir sub; seq 2000 > sub/new; ln -s file link")
    before = tree_at(workspace.project)
    for _ in failures_of(disk, unit, runtime, "apply", workspace.last("exit")["run"]):
        assert tree_at(workspace.project) == before
        assert sorted(os.listdir(workspace.project)) == ["doomed", "file"]
    assert tree_at(workspace.project) == {
        "file": ("f", b"content\nmore\n"), "link": ("l", b"file"),
        "sub/new": ("f", "".join(f"{line + 1}\n" for line in range(2000)).encode())}


@each_shortage
def test_a_full_data_disk_can_be_read_and_pruned(runtime, bundle, unit):
    disk = Disk(runtime.directory / "data")
    workspace = Workspace(runtime, bundle)
    workspace.sh("seq 9999 > new")
    anchor = json.loads(workspace.call("receipt", "verify", "--json").stdout)["anchor"]
    disk.leave(0, unit)
    assert workspace.events() == ["start", "exit"]
    assert "+9999" in workspace.call("diff", "last").lines
    assert CAUSE in workspace.failure("receipt", "ack", anchor)
    workspace.call("prune", "--unapplied", "--older-than", "0s")
    workspace.call("receipt", "ack", anchor)
    assert workspace.events() == ["start", "exit"]
