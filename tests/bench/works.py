"""Each row of the table of tests/bench/runtimes."""

import contextlib
import copy
import fcntl
import functools
import json
import os
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rig import (PACES, Bundles, Row, Runtime, Word, finish, new_id, output, require, settled,
                 spawn, take_turns, timed)

KIB, MIB = 1 << 10, 1 << 20
PLAN = {"io.runwax.plan": "bench", "io.runwax.grant.input": "sealed"}
IDLE = ("/bin/sleep", "3600")


def children_of(process: Path) -> list[Path]:
    return [Path("/proc", pid) for task in (process / "task").iterdir()
            for pid in (task / "children").read_text().split()]


def add_up(files: list[Path], key: str) -> int:
    """The numbers of a key in files of /proc."""
    numbers = [int(number) for file in files
               for number in re.findall(rf"^{key}:\s*(\d+)", file.read_text(), re.M)]
    require(numbers, f"/proc does not give {key}")
    return sum(numbers)


class Works:
    def __init__(self, runtimes: dict[str, Runtime], bundles: Bundles, filler: Path,
                 rounds: int) -> None:
        self.runtimes = runtimes
        self.runwax = runtimes["runwax"]
        self.bundles = bundles
        self.filler = filler
        self.rounds = rounds
        self.few = max(rounds // 20, min(rounds, 3))

    def each(self, measure: Callable[[Runtime], float]) -> dict[str, Callable[[], float]]:
        return {name: functools.partial(measure, one) for name, one in self.runtimes.items()}

    def compare(self, work: str, measure: Callable[[Runtime], float]) -> Iterator[Row]:
        contenders = self.each(measure)
        contenders["crun again"] = contenders["crun"]
        for pause, words in PACES:
            yield Row(f"{work}, {words}", "ms", "crun", take_turns(contenders, self.rounds, pause))

    def site(self, receipts: int = 0) -> Runtime:
        """runwax with a policy, a sealed input of 1 MiB and a journal of that length."""
        place = self.bundles.place / new_id()
        (place / "input").mkdir(parents=True)
        for number in range(16):
            (place / "input" / str(number)).write_bytes(os.urandom(64 * KIB))
        runtime = Runtime("planned", [*self.runwax.command, "--config", place / "config"])
        runtime.timed("setup", "--within", place / "input", "--data", place / "data")
        (place / "config/policy.json").write_text(json.dumps({
            "version": 1, "data_dir": str(place / "data"),
            "paths": {"input": {"source": str(place / "input"), "target": "/input",
                                "access": ["sealed"]}},
            "templates": {"bench": {"paths": ["input"], "limits": {"output": "2GiB"}}}}))
        if receipts:
            runtime.run(self.bundles.make(annotations=PLAN))
            timed(self.filler, place / "config", place / "data", str(receipts))
        return runtime

    def run(self, cgroups: str) -> Iterator[Row]:
        bundle = self.bundles.make()
        rootfs = self.bundles.rootfs
        if cgroups == "v2" and not self.runtimes["crun"].can_run(bundle):
            # Device rules need eBPF there, which crun may be built or started without.
            config = copy.deepcopy(self.bundles.default)
            del config["linux"]["resources"]
            bundle, cgroups = self.bundles.make(config=config), "v2 without device rules"
        contenders: dict[str, Callable[[], float]] = {
            name: functools.partial(settled, runtime.run, bundle)
            for name, runtime in self.runtimes.items()
            if cgroups == "v1" or name == "runwax" or runtime.can_run(bundle)}
        for name in self.runtimes.keys() - contenders.keys():
            print(f"{name} cannot run on cgroup {cgroups}, and is left out", file=sys.stderr)
        cruns = [name for name in contenders if name.startswith("crun")]
        require(cruns, "there is no crun to compare with")
        for name in cruns[:1] if cgroups == "v1" else cruns:
            contenders[f"{name} again"] = contenders[name]
        kinds = [namespace["type"].replace("network", "net")
                 for namespace in self.bundles.default["linux"]["namespaces"]]
        contenders["bubblewrap"] = functools.partial(
            settled, timed, "/usr/bin/bwrap",
            *(f"--unshare-{kind}" for kind in kinds if kind != "mount"),
            "--ro-bind", rootfs, "/", "--proc", "/proc", "--dev", "/dev", "/bin/true")
        contenders["unshare"] = functools.partial(
            settled, timed, "/usr/bin/unshare", "--fork", *(f"--{kind}" for kind in kinds),
            rootfs / "bin/true")
        site = self.site() if cgroups == "v1" else None
        if site:
            contenders["runwax planned"] = functools.partial(
                settled, site.run, self.bundles.make(annotations=PLAN))
        for pause, words in PACES:
            row = Row(f"run, cgroup {cgroups}, {words}", "ms", cruns[0],
                      take_turns(contenders, self.rounds, pause))
            if cgroups != "v1":
                row.against = min(cruns, key=lambda name: statistics.median(row.samples[name]))
            yield row
        require(not site or site.count_receipts() == 2 * len(PACES) * (self.rounds + 1),
                "the planned runs did not sign two receipts each")

    def engine_calls(self) -> Iterator[Row]:
        bundle = self.bundles.make(config=self.bundles.podman_config(self.runwax.command[0]))
        pid_file = self.bundles.place / "pid"

        def life(runtime: Runtime) -> None:
            container = new_id()
            runtime.timed("create", "--bundle", bundle, "--pid-file", pid_file, container)
            runtime.timed("start", container)
            finish(int(pid_file.read_text()), [runtime.name, "/bin/true"])
            runtime.timed("delete", container)

        work = "create, start, delete: podman's config"
        yield from self.compare(work, functools.partial(settled, life))
        yield Row(f"{work}, no cache", "ms", "crun", take_turns(
            self.each(lambda runtime: settled(life, runtime.without_caches())), self.rounds))

    def verbs(self) -> Iterator[Row]:
        bundle = self.bundles.make(*IDLE)
        with contextlib.ExitStack() as stack:
            ids = {name: stack.enter_context(runtime.running(bundle))[0]
                   for name, runtime in self.runtimes.items()}
            for verb, *rest in (["exec", "/bin/true"], ["state"], ["kill", "CONT"]):
                yield from self.compare(verb, lambda runtime: runtime.timed(
                    verb, ids[runtime.name], *rest))

    def crowd(self) -> Iterator[Row]:
        bundle = self.bundles.make()

        def run_all(runtime: Runtime) -> None:
            with ThreadPoolExecutor(8) as pool:
                list(pool.map(runtime.run, [bundle] * 200))

        # Without runc, whose `run` has been seen to hang when eight go at once.
        yield Row("200 containers, 8 at a time", "ms", "crun", take_turns(
            {name: functools.partial(settled, run_all, runtime)
             for name, runtime in self.runtimes.items() if name != "runc"}, self.few))

    def memory(self) -> Iterator[Row]:
        bundle = self.bundles.make()
        report, pid_file = self.bundles.place / "peak", self.bundles.place / "pid"

        def peak(runtime: Runtime) -> float:
            """Of `create` or of the process that it leaves waiting, whichever is the larger."""
            container = new_id()
            # A child of ours would count the memory of Python.
            timed("/usr/bin/time", "--format=%M", "--output", report, *runtime.command, "create",
                  "--bundle", bundle, "--pid-file", pid_file, container)
            waiting = add_up([Path("/proc", pid_file.read_text().strip(), "status")], "VmHWM")
            runtime.delete(container)
            return max(int(report.read_text()), waiting)

        yield Row("peak memory of create", "KiB", "crun",
                  take_turns(self.each(peak), self.few, scale=1))
        yield Row("smallest memory limit for /bin/true", "KiB", "crun",
                  {name: [self.smallest_limit(runtime)] for name, runtime in self.runtimes.items()})

    def smallest_limit(self, runtime: Runtime) -> float:
        """In steps of 32 KiB, that at which three runs in a row succeed."""
        def suffices(limit: int) -> bool:
            config = copy.deepcopy(self.bundles.default)
            config["linux"]["resources"]["memory"] = {"limit": limit * KIB, "swap": limit * KIB}
            bundle = self.bundles.make(config=config)
            return all(runtime.can_run(bundle) for _ in range(3))

        low, high = 0, 16384
        require(suffices(high), f"{runtime.name} does not run under a limit of {high} KiB")
        while high - low > 32:
            middle = (low + high) // 2
            low, high = (low, middle) if suffices(middle) else (middle, high)
        require(low, f"{runtime.name} runs under every memory limit, so it applies none")
        return high

    def idle_helpers(self) -> Iterator[Row]:
        count, seconds = 50, 10
        with self.site().running(self.bundles.make(*IDLE, annotations=PLAN), count):
            time.sleep(seconds)
            helpers = children_of(Path("/proc/self"))
            below = [child for helper in helpers for child in children_of(helper)]
            require((len(helpers), len(below)) == (3 * count, count),
                    "expected a guard, a supervisor, a signer and a workload for each container")

            def total(pattern: str, key: str) -> int:
                return add_up([file for helper in helpers for file in helper.glob(pattern)], key)

            before = total("task/*/status", r"\w+_ctxt_switches")
            time.sleep(seconds)
            woken = total("task/*/status", r"\w+_ctxt_switches") - before
            yield Row("idle helpers of a run, proportional memory", "KiB each", None,
                      {"runwax planned": [total("smaps_rollup", "Pss") / count]})
            yield Row(f"idle helpers of a run, wake-ups in {seconds} s", "each", None,
                      {"runwax planned": [woken / count]})

    def metered_output(self) -> Iterator[Row]:
        flood = ("/bin/dd", "if=/dev/zero", "bs=64k", "count=16384", "status=none")

        def rate(runtime: Runtime, bundle: Path, pipe_size: int = 0) -> float:
            reader, writer = os.pipe()
            if pipe_size:
                fcntl.fcntl(reader, fcntl.F_SETPIPE_SZ, pipe_size)
            words: list[Word] = [*runtime.command, "run", "--bundle", bundle, new_id()]
            began = time.perf_counter()
            pid = spawn(words, stdout=writer)
            os.close(writer)
            received, buffer = 0, bytearray(MIB)
            while count := os.readv(reader, [buffer]):
                received += count
            finish(pid, words)
            os.close(reader)
            require(received == 1024 * MIB, f"{runtime.name} delivered {received} bytes")
            return received / MIB / (time.perf_counter() - began)

        site, plain = self.site(), self.bundles.make(*flood)
        planned = self.bundles.make(*flood, annotations=PLAN)
        # The supervisor widens the pipe. Only with that done for both does the meter's cost show.
        for words, pipe_size in (("a pipe", 0), ("a pipe of 1 MiB", MIB)):
            yield Row(f"output, 1 GiB through {words}", "MiB/s", "runwax", take_turns({
                "runwax": functools.partial(rate, self.runwax, plain, pipe_size),
                "runwax planned": functools.partial(rate, site, planned, pipe_size)},
                self.few, scale=1))

    def journal(self) -> Iterator[Row]:
        sites = {receipts: self.site(receipts) for receipts in (100, 100_000)}
        report = self.bundles.place / "peak"
        peaks: dict[str, list[float]] = {}

        def verify(receipts: int) -> float:
            began = time.perf_counter()
            verdict = output("/usr/bin/time", "--format=%M", "--output", report,
                             *sites[receipts].command, "receipt", "verify", "--json")
            seconds = time.perf_counter() - began
            require(json.loads(verdict)["receipts"] == receipts,
                    f"the journal does not hold {receipts} receipts")
            peaks.setdefault(f"{receipts} receipts", []).append(int(report.read_text()))
            return receipts / seconds

        def openssl() -> float:
            return float(output("/bin/sh", "-c", "openssl speed -seconds 2 -elapsed ed25519 "
                                "2>/dev/null").split()[-1])

        verify(100)
        yield Row("receipt verify", "a second", "openssl speed", take_turns(
            {"openssl speed": openssl, "runwax": lambda: verify(100_000)}, self.few, scale=1))
        yield Row("receipt verify, peak memory", "KiB", "100 receipts", peaks)
        bundle = self.bundles.make(annotations=PLAN)
        yield Row("planned run, by the journal's length", "ms", "100 receipts", take_turns(
            {f"{receipts} receipts": functools.partial(settled, site.run, bundle)
             for receipts, site in sites.items()}, self.rounds))

    def growth(self) -> Iterator[Row]:
        def create(runtime: Runtime, bundle: Path) -> float:
            container = new_id()
            seconds = runtime.timed("create", "--bundle", bundle, container)
            runtime.delete(container)
            return seconds

        # crun would lower its own limit on descriptors to the container's.
        config = copy.deepcopy(self.bundles.default)
        del config["process"]["rlimits"]
        for count in (10, 1000):
            bundle = self.bundles.make(config=config, mounts=config["mounts"] + [
                {"destination": f"/tmp/{number}", "type": "bind", "options": ["bind", "ro"],
                 "source": str(self.bundles.rootfs / "etc")} for number in range(count)])
            yield Row(f"create, {count} more mounts", "ms", "crun", take_turns(
                self.each(functools.partial(create, bundle=bundle)), max(self.rounds // 4, 1)))

    def listing(self) -> Iterator[Row]:
        config = copy.deepcopy(self.bundles.default)
        # A network namespace for each would take most of the time to set up.
        config["linux"]["namespaces"] = [{"type": kind} for kind in ("pid", "mount", "uts")]
        bundle = self.bundles.make(*IDLE, config=config)
        with contextlib.ExitStack() as stack:
            pair = [self.runwax, self.runtimes["crun"]]
            for more, count in ((100, 100), (900, 1000)):
                for runtime in pair:
                    stack.enter_context(runtime.running(bundle, more))
                    require(output(*runtime.command, "list").count(" running ") == count,
                            f"{runtime.name} does not list {count} running containers")
                yield Row(f"list, {count} containers", "ms", "crun", take_turns(
                    {one.name: functools.partial(one.timed, "list") for one in pair}, self.rounds))
