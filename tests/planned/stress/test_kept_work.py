"""After each kill and each full disk, every edit that was ten seconds old is in `diff`.

The runs mostly sleep, so many go on at once.
"""

import collections
import contextlib
import copy
import itertools
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor

from harness import Runtime, linux, process, wait_until
from planned.checkout import Checkout
from planned.stress.edits import COMMIT, MOST_SECONDS_LOST, STEADY_EDITS, assert_kept, due_at, now
from planned.stress.test_full_disks import Disk
from planned.stress.tripwire import SEED
from planned.workspace import Workspace, write_files

NAMES = {"supervisor": "runwax-watch", "differ": "runwax-differ", "git": "runwax-git",
         "signer": "runwax-signer"}
HELPERS = [None, "differ", "git", "signer"]
ENDINGS = ["supervisor", "guard", "all", "supervisor and guard", "differs and guard"]
AT_ONCE = 50


def descendants(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return [one for child in sorted(linux.children(pid))
                for one in (child, *descendants(child))]
    return []


def named(pids, role):
    found = []
    for pid in pids:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            found += [pid] * (linux.status(pid)["Name"] == NAMES[role])
    return found


def await_save(directory):
    """Returns as the next save begins to write, which a moment drawn by the clock seldom meets."""
    before, deadline = directory.stat().st_mtime_ns, now() + 7
    while directory.stat().st_mtime_ns == before and now() < deadline:
        time.sleep(0.001)


class Trials:
    """Each run loses a helper early on, or none, and is ended over ten seconds later."""

    def __init__(self, shared, bundle):
        # A site of its own, or all would queue to declare the same runs lost.
        self.runtime = copy.copy(shared)
        self.runtime.flags, self.runtime.directory = list(shared.flags), bundle.path / "site"
        self.checkout = Checkout(self.runtime, bundle)
        self.checkout.commit({"other": "old\n"})
        self.plain = self.checkout.within / "plain"
        write_files(self.plain, {"file": "content\n"})

    def start(self, has_git):
        self.checkout.mount["source"] = str(self.checkout.project if has_git else self.plain)
        words = self.runtime.bundle_words(
            self.checkout.prepare(f"{COMMIT if has_git else ':'}; {STEADY_EDITS}"))
        stem = self.runtime.directory / words[-1]
        with stem.with_suffix(".out").open("w") as output:
            run = self.runtime.spawn("run", "--pid-file", stem.with_suffix(".pid"), *words,
                                     stdout=output, env=self.checkout.env)
        wait_until(lambda: stem.with_suffix(".out").read_text() or run.poll(), "the first edit")
        assert run.poll() is None, process.finish(run)
        return run, stem

    def __call__(self, number, helper, ending):
        dice = random.Random(f"{SEED} {number}")
        has_git = helper == "git" or dice.random() < 0.1
        run, stem = self.start(has_git)
        time.sleep(dice.uniform(0, 3))
        if helper:
            process.kill(dice.choice(named(descendants(run.pid), helper)))
        time.sleep(MOST_SECONDS_LOST + dice.uniform(1, 3))
        everyone = descendants(run.pid)
        victims = [run.pid, *everyone] if ending == "all" else [
            *(named(everyone, "differ") if "differs" in ending else []),
            *(named(everyone, "supervisor") if "supervisor" in ending else []),
            *([int(stem.with_suffix(".pid").read_text())] if "guard" in ending else [])]
        if dice.random() < 0.5:
            shown = json.loads(self.runtime.call("diff", stem.name, "--json").stdout)
            await_save(self.checkout.data / "changes" / shown["run"])
            time.sleep(dice.uniform(0, 0.002))
        moment = now()
        for pid in victims:
            process.kill(pid)
        process.finish(run)
        self.runtime.call("delete", "--force", stem.name)
        assert_kept(self.runtime, stem.name, due_at(stem.with_suffix(".out").read_text(), moment),
                    commits=has_git)


def test_edits_outlast_each_kill(runtime, new_bundle, long, capsys):
    began = now()
    kinds = list(itertools.product(HELPERS, ENDINGS))
    random.Random(SEED).shuffle(kinds)
    drawn = list(itertools.islice(itertools.cycle(kinds), 1000 if long else len(kinds)))

    sites = [Trials(runtime, new_bundle()) for _ in drawn[:AT_ONCE]]
    failures = []

    def take_turns(first):
        for number in range(first, len(drawn), len(sites)):
            try:
                sites[first](number, *drawn[number])
            except AssertionError as failure:
                failures.append(f"seed {SEED}, run {number}, {drawn[number]}: {failure}")
        sites[first].runtime.call("receipt", "verify")

    with ThreadPoolExecutor(len(sites)) as pool:
        list(pool.map(take_turns, range(len(sites))))
    assert not failures, "\n".join(failures)
    with capsys.disabled() if long else contextlib.nullcontext():
        print(f"\n{len(drawn)} runs in {now() - began:.0f} s; killed:",
              dict(collections.Counter(filter(None, itertools.chain(*drawn)))))


def test_edits_outlast_each_full_disk(runtime_path, scratch, new_bundle, long):
    dice = random.Random(SEED)
    kinds = list(itertools.product(["blocks", "inodes"], ["room comes back", "killed"]))
    with contextlib.ExitStack() as stack:
        runs = []
        for number, (unit, ending) in enumerate(kinds * (10 if long else 1)):
            runtime = stack.enter_context(
                contextlib.closing(Runtime(runtime_path, scratch / str(number))))
            disk = Disk(runtime.directory / "data")
            stack.callback(disk.relieve)
            container = runtime.start(Workspace(runtime, new_bundle()).prepare(STEADY_EDITS))
            runs.append((container, disk, unit, ending))
        time.sleep(MOST_SECONDS_LOST + 1)
        filled = {}
        for container, disk, unit, _ in runs:
            time.sleep(dice.uniform(0, 0.5))
            filled[container.id] = now()
            disk.leave(dice.choice([0, 0, 1, 2, 3]), unit)
        time.sleep(5)
        for container, disk, _, ending in runs:
            due = due_at(container.stdout, filled[container.id])
            assert_kept(container.runtime, "last", due)
            if ending == "killed":
                for pid in container.runtime.processes():
                    process.kill(pid)
            else:
                due = container.stdout.split("\n")[:-1]
                container.kill("TERM")
                wait_until(lambda: "wait" in container.stderr or container.status == "stopped")
            disk.relieve()
            container.wait()
            container.delete()
            assert_kept(container.runtime, "last", due)
