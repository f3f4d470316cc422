"""Each of our processes is killed at seeded moments of each verb, and nothing is lost or left."""

import contextlib
import itertools
import os
import random
import time
from pathlib import Path

import pytest

from harness import execute, wait_until
from planned.stress import stored
from planned.stress.tripwire import EVERYONE, SEED, Moment, Tripwire, last_call, moments, tabulate
from planned.workspace import Workspace, tree_at, write_files


@pytest.fixture
def crash(request, long, capsys):
    """Has `trial(wire)` live undisturbed, and then once for each kill.

    A trial returns its outcome in words. The narrow windows that `always` names come first, so
    that the short form meets them too. With `stage`, every kill falls in that one.
    """
    def attempt(trial, moment, planned):
        with contextlib.closing(Tripwire(moment, planned)) as wire:
            try:
                return wire, trial(wire)
            except AssertionError as failure:
                failure.add_note(f"seed {SEED}: {wire.fired}")
                raise

    def repeat(trial, short, full, always=(), planned=True, stage=None):
        began = time.monotonic()
        attempt(trial, None, planned)  # the first makes directories that the others find
        calls = attempt(trial, None, planned)[0].calls
        calls = [call for call in calls if stage in (None, call.stage)]
        count = full if long else short
        named = [last_call(calls, words) for words in always]
        seeded = moments(calls, random.Random(SEED + request.node.name))
        # A moment may never come, since the count of a process's calls varies.
        chosen = [Moment(call, call.role) for call in named]
        chosen += itertools.islice(seeded, 5 * count)
        attempts = (attempt(trial, moment, planned) for moment in chosen)
        fired = ((wire.fired, outcome) for wire, outcome in attempts if wire.fired)
        kills, outcomes = zip(*itertools.islice(fired, count))
        assert len(kills) == count
        with capsys.disabled() if long else contextlib.nullcontext():
            print(f"\n{request.node.name}, {time.monotonic() - began:.0f} s: "
                  + tabulate(kills, outcomes))
        return kills

    return repeat


def call(wire, site, stage, *words, **options):
    """The exit code of a call that may be killed."""
    runtime = site.runtime
    return runtime.call_to_files(*words, **wire.options(stage, runtime.user), **options).code


def await_everyone(wire):
    wait_until(lambda: not wire.alive(), "the end of all processes")


class Lives:
    """Containers that leave a mark on the host, change their workspace, and wait for stdin.

    In the `end` each "exits", is "deleted" while it runs, or is "lost" with its supervisor.
    """

    def __init__(self, site, planned, end):
        self.site, self.planned, self.end = site, planned, end
        self.mark = site.within / "marks/mark"
        self.mark.parent.mkdir()
        self.lines = []
        self.runs_with_changes = []
        script = ": > /marks/mark; echo new > /workspace/file; read line; exit 0"
        if planned:
            site.add_path("marks", source=self.mark.parent, access=["direct"])
            site.add_egress("api", "api.test:80")
            site.prepare(script, grant_marks="direct", plan_egress="api")
        else:
            site.bundle.bind(self.mark.parent, "/marks").sh(script)

    def __call__(self, wire):
        runtime = self.site.runtime
        for path in [self.mark, *runtime.root.glob("@cache/seccomp-*")]:
            path.unlink(missing_ok=True)
        words = runtime.bundle_words(self.site.bundle)
        reader, writer = os.pipe()
        with open(reader) as stdin, open(writer, "w") as feed:
            started = call(wire, self.site, "create", "create", *words, stdin=stdin) == 0 and \
                call(wire, self.site, "start", "start", words[-1]) == 0
            if started:
                self.see_it_run(wire, feed)
            deleted = call(wire, self.site, "delete", "delete", "--force", words[-1]) == 0
            wire.disarm()
            if not deleted:
                assert wire.fired and wire.fired.victim in ("cli", EVERYONE)
                runtime.call("delete", "--force", words[-1])
            runtime.assert_clean()
        assert wire.fired or (started and self.mark.exists())
        outcome = "ran" if self.mark.exists() else "never ran"
        if self.planned:
            outcome += ", " + self.check_receipts(words[-1], started, wire.fired)
        assert not stored.stray_files(self.site, self.runs_with_changes)
        wait_until(lambda: not self.loop_devices(), "the loop device to be freed")
        return outcome

    def see_it_run(self, wire, feed):
        wait_until(lambda: self.mark.exists() or not wire.alive(), "the workload's mark")
        if self.end == "exits":
            wire.stage = "exit"
            feed.close()
            await_everyone(wire)
        elif self.end == "lost":
            wire.kill("supervisor")
            await_everyone(wire)

    def check_receipts(self, container, started, kill):
        before, self.lines = self.lines, stored.journal_lines(self.site)
        assert self.lines[:len(before)] == before
        receipts = [stored.predicate(line) for line in self.lines[len(before):]]
        assert all(receipt["container"] == container for receipt in receipts)
        allowed = [["start", "lost" if self.end == "lost" else "exit"]]
        if kill and kill.victim in ("supervisor", EVERYONE):
            allowed.append(["start", "lost"])
        if not started and not self.mark.exists():
            allowed += [[], ["refusal"]]
        events = [receipt["event"] for receipt in receipts]
        assert events in allowed
        if kill and kill.victim == kill.call.role == "hook" and kill.call.name == "fdatasync":
            assert not self.mark.exists(), "it ran before its receipt was on the disk"
        if self.lines:
            self.site.call("receipt", "verify", "--anchor", stored.anchor_of(self.lines[-1]))
        if receipts and receipts[-1]["event"] == "lost" and "changes" in receipts[-1]:
            self.runs_with_changes.append(receipts[-1]["run"])
            assert "incomplete" in self.site.call("diff", receipts[-1]["run"]).stderr
        if receipts and receipts[-1]["event"] == "exit":
            self.runs_with_changes.append(receipts[-1]["run"])
            patch = self.site.call("diff", receipts[-1]["run"]).stdout
            assert "+new" in patch or receipts[-1]["outcome"]["exit_code"] != 0
        return " and ".join(events) or "no receipt"

    def loop_devices(self):
        found = []
        for file in Path("/sys/block").glob("loop*/loop/backing_file"):
            with contextlib.suppress(OSError):  # another test's, and gone
                found += [file] * (str(self.site.data) in file.read_text())
        return found


def victims(kills):
    return {kill.victim for kill in kills}


@pytest.mark.parametrize("end", ["exits", "deleted"])
def test_a_plain_container(crash, runtime, bundle, end):
    lives = Lives(Workspace(runtime, bundle), False, end)
    kills = crash(lives, 6, 50, ["create cli setxattr", "create held pivot_root"], planned=False)
    assert victims(kills) >= {"cli", "held"}


def test_a_plain_container_that_mounts_in_its_callers_namespace(crash, runtime, bundle):
    # Other tests look for the cgroups among these mounts.
    bundle.without_namespace("mount").without_mount("/sys", "/sys/fs/cgroup")
    crash(Lives(Workspace(runtime, bundle), False, "deleted"), 4, 50, ["create held chroot"],
          planned=False)


@pytest.mark.parametrize("end", ["exits", "deleted"])
def test_a_planned_run(crash, runtime, bundle, internet, end, long):
    kills = crash(Lives(Workspace(runtime, bundle), True, end), 12, 200,
                  ["start hook fdatasync", "start guard write", "start held execve"])
    assert not long or victims(kills) >= {"cli", "supervisor", "guard", "held", "hook", "signer",
                                          "differ", "relay"}


def test_the_delete_that_declares_a_run_lost(crash, runtime, bundle, internet):
    crash(Lives(Workspace(runtime, bundle), True, "lost"), 2, 40, ["delete cli fdatasync"],
          stage="delete")


def test_a_users_run_with_its_views_on_disk(crash, rootless_runtime, bundle, internet):
    site = Workspace(rootless_runtime, bundle)
    site.rule["backing"] = "disk"
    site.template["optional_controls"] = ["limit.disk"]
    crash(Lives(site, True, "exits"), 6, 200, ["create cli renameat", "create cli fsmount",
                                               "exit supervisor renameat", "exit supervisor flock"])


@pytest.mark.long
def test_roots_run_with_its_views_in_an_image(crash, runtime, bundle, internet):
    if not Path("/dev/loop-control").exists():
        pytest.skip("this machine has no loop devices")
    site = Workspace(runtime, bundle)
    site.rule["backing"] = "disk"
    site.template["limits"] = {"disk": "8MiB"}
    crash(Lives(site, True, "exits"), 0, 50)


def entries(directory):
    """With the directories, which `tree_at` leaves out."""
    return tree_at(directory), sorted(path.relative_to(directory) for path in directory.rglob("*"))


@pytest.mark.parametrize("filesystem", ["the data's", "another"])
def test_apply(crash, runtime, bundle, filesystem):
    site = Workspace(runtime, bundle)
    if filesystem == "another":
        execute("mount", "-t", "tmpfs", "tmpfs", site.project)
    files = dict.fromkeys("file tool gone kept emptied/a turns/a grows".split(), "old\n")
    write_files(site.project, files)
    before = entries(site.project)
    site.sh("echo new > file; chmod +x tool; rm -r gone emptied turns grows; mkdir -p grows/deep;"
            "echo new | tee turns grows/deep/a added; ln -s file link")
    site.call("apply", "last")
    after = entries(site.project)
    assert before != after

    def trial(wire):
        execute("find", site.project, "-mindepth", 1, "-delete")
        write_files(site.project, files)
        applied = call(wire, site, "apply", "apply", runs[0]) == 0
        await_everyone(wire)
        assert applied or wire.fired
        if wire.fired and wire.fired.victim != EVERYONE:
            tree = {name: entry for name, entry in tree_at(site.project).items()
                    if not name.startswith(".runwax-apply-")}
            assert tree in (before[0], after[0])
        site.call("apply", "last", "--dry-run")
        allowed = [after] if applied else [before]
        if wire.fired and wire.fired.victim != "mover":
            allowed.append(after)
        assert entries(site.project) in allowed
        assert not stored.stray_files(site, runs)
        return "all applied" if entries(site.project) == after else "nothing applied"

    runs = [site.last("exit")["run"]]
    kills = crash(trial, 5, 80, ["apply cli renameat", "apply mover renameat2"])
    assert victims(kills) >= {"cli", "mover"}


def test_prune(crash, runtime, bundle, new_bundle):
    history = stored.History(Workspace(runtime, bundle))
    site, plain = history.site, new_bundle()

    def trial(wire):
        history.restore()
        runtime.run(plain, "--keep")
        assert call(wire, site, "prune", "prune") == 0 or wire.fired
        outcome = f"{len(stored.journal_lines(site))} receipts left"
        if wire.fired:
            history.check_nothing_is_lost()
            site.call("prune")
        history.check_nothing_is_lost()
        assert stored.journal_lines(site)[0] == history.lines[4]
        assert history.acknowledged() == stored.anchor_of(history.lines[3])
        runtime.assert_clean()
        assert not stored.stray_files(site, history.runs[2:])
        return outcome

    crash(trial, 6, 90, ["prune cli unlinkat workspace.json", "prune cli renameat"])


def test_ack_and_key_rotate(crash, runtime, bundle):
    history = stored.History(Workspace(runtime, bundle))
    site, old, new = history.site, *(stored.anchor_of(history.lines[index]) for index in (3, 5))
    site.prepare("true", "scratch")

    def trial(wire):
        history.restore()
        acknowledged = call(wire, site, "ack", "receipt", "ack", new) == 0
        assert history.acknowledged() in ([new] if acknowledged else [old, new])
        rotated = call(wire, site, "rotate", "key", "rotate") == 0
        assert wire.fired or (acknowledged and rotated)
        history.check_nothing_is_lost()
        runtime.run(site.bundle)
        assert site.events()[8:] == ["rotate", "start", "exit"] or not rotated
        site.call("receipt", "ack", new)
        site.call("key", "rotate")
        history.check_nothing_is_lost()
        assert not stored.stray_files(site, history.runs)
        return f"{site.events().count('rotate') - 1} rotations before the next"

    crash(trial, 4, 30, ["ack cli renameat", "rotate cli renameat", "rotate signer renameat"])


def test_an_append_that_mends_a_torn_line_and_begins_a_segment(crash, runtime, bundle):
    history = stored.History(Workspace(runtime, bundle))
    site, torn = history.site, history.lines[0][:100]

    def trial(wire):
        history.restore()
        full = stored.segments(site)[-1]
        full.write_bytes((b" " * 1023 + b"\n") * 1024 + full.read_bytes() + torn)
        rotated = call(wire, site, "rotate", "key", "rotate") == 0
        assert rotated or wire.fired
        history.check_nothing_is_lost()
        site.call("key", "rotate")
        history.check_nothing_is_lost()
        assert [path.read_bytes() for path in site.data.glob("journal/torn-*")] == [torn]
        assert stored.segments(site)[-2] == full
        assert not stored.stray_files(site, history.runs)
        rotations = site.events().count("rotate") - 1
        assert rotations in ([1] if rotated else [0, 1])
        return f"{rotations} rotations before the next"

    crash(trial, 3, 30, ["rotate cli ftruncate", "rotate cli openat 0000000000000009.jsonl"])
