"""A run with a rich plan under an Interposer, and the verdict on it: refused, or correct."""

import base64
import contextlib
import json
import os
import shutil
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from harness import Bundle, Result, Runtime, cgroups, linux, network
from harness.bundle import Json, static_program
from harness.console import ConsoleSocket
from harness.process import TIMEOUT, Word, kill
from planned.policy_site import Site, plan
from planned.stress.interposer import Answer, Interposer, Stop, obstacle
from planned.workspace import sha256, tree_digest, write_files

# As in witness.cpp.
_MARKED_CALL, _MARK, _EXIT_CODE = "getpgid", 0x77697473, 7
_PTRACE_DETACH = 17
LOSS = "part of the output is lost"

SECRET, VARIABLE = b"the secret in a file\n", b"the-secret-in-a-variable"
_MEMORY, _PIDS, _DISK = 64 << 20, 20, 8 << 20
# Where mknod is denied, the host's node is bound instead.
_DEVICES = {f"/dev/{name}" for name in ("null", "zero", "full", "random", "urandom", "tty")}
_FILES = {"file": "content\n", "old": "old\n", "sub/inner": "inner\n"}


@dataclass
class Trial:
    """What was seen of one run."""

    earlier_receipts: int
    released: bool = False
    began: bool = False
    views: dict[str, str] = field(default_factory=dict)  # their digests, by alias
    surroundings: Json = field(default_factory=dict)  # the same in every run
    relays: int = 0
    succeeded: set[str] | None = None  # the witness's attempts, if it got through them
    verbs: list[Result] = field(default_factory=list)
    exit_code: int | None = None
    stdout: str = ""
    stderr: str = ""
    receipts: list[Json] = field(default_factory=list)

    @property
    def message(self) -> str:
        return self.stderr + "".join(result.stderr for result in self.verbs[1:])

    @property
    def is_whole(self) -> bool:
        return self.exit_code == _EXIT_CODE


def _rights(pid: int) -> dict[str, str]:
    return {name: value for name, value in linux.status(pid).items()
            if name.startswith(("Uid", "Gid", "Groups", "Cap", "NoNewPrivs", "Seccomp"))}


def _surroundings(pid: int, start: Json) -> Json:
    """What the workload has been given, whether or not a control names it."""
    status, own = linux.status(pid), Path(f"/proc/{pid}")
    devices = cgroups.directories(pid).get("devices")
    return {
        "rights": _rights(pid), "guard's rights": _rights(int(status["PPid"])),
        "signals": (status["SigBlk"], status["SigIgn"]), "umask": status["Umask"],
        "limits": linux.limits(pid),
        "variables": (own / "environ").read_bytes(),
        "mounts": [(mount.point, mount.type, mount.flags) for mount in linux.mounts(pid)
                   if not (str(mount.point) in _DEVICES and "ro" in mount.flags)],
        "cgroups": (own / "cgroup").read_text().replace(start["container"], ""),
        "devices": devices and (devices / "devices.list").read_text(),
        "home": (own / "root/root/.profile").exists(),
        **{key: start[key] for key in ("plan", "controls", "user", "capabilities", "env", "image")}}


def _count_unprivileged_relays() -> int:
    count = 0
    for child in linux.children(os.getpid()):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            for status in map(linux.status, linux.children(child)):
                if status["Name"] == "runwax-egress":
                    assert "0" not in status["Uid"].split() and int(status["CapPrm"], 16) == 0, \
                        "the egress relay is privileged"
                    count += 1
    return count


class Witnessed(Site):
    """Grants `sealed`, `work` (retained) and `live`, limits, two secrets and egress."""

    def __init__(self, runtime: Runtime, bundle: Bundle, internet: network.Internet) -> None:
        if obstacle():
            pytest.skip(f"this needs a seccomp listener and pidfd_getfd: {obstacle()}")
        super().__init__(runtime)
        self.bundle = bundle
        self.project = self.within / "group/checkout"
        self.sealed, self.live = self.within / "sealed", self.within / "live"
        self.direct = self.within / "direct"
        self.permitted = {"allowed name", "work"}
        self.patience = TIMEOUT  # the witness's, with its network
        self.floods = False
        write_files(self.direct, {".git/HEAD": ""})
        for source in (self.sealed, self.live, self.project):
            write_files(source, _FILES)
            (source / "link").symlink_to("file")
        write_files(self.project, {".env": "hidden\n"})
        write_files(bundle.rootfs, {"root/.profile": ""})
        write_files(runtime.directory, {"outside": "outside\n"})
        self._write_policy()
        self._write_config()
        internet.names["bad.test"] = [network.OTHER_PUBLIC]
        internet.serve(network.PUBLIC, 80)
        internet.serve(network.OTHER_PUBLIC, 80)
        internet.serve("127.0.0.1", 81)
        if runtime.user:
            runtime.user.own(self.within)
            bundle.rootless(runtime.user)
        self._image = set(bundle.rootfs.iterdir())
        self.patch: bytes | None = None  # that of the first whole run

    def _write_policy(self) -> None:
        self.policy["paths"] = {"work": {"within": str(self.within), "target": "/work",
                                         "access": ["retain"], "hide": [".env"]}}
        may_lack_limits = bool(self.runtime.user) or cgroups.layout() == "v2" and not (
            {"memory", "pids"} <= {*(cgroups.ROOT / "cgroup.controllers").read_text().split()})
        self.template.update(
            paths=["work"], allow=["cap:SYS_ADMIN"], stdin="close",
            optional_controls=["limit.cpu", "limit.memory", "limit.pids"] * may_lack_limits,
            limits={"wall": "1h", "idle": "1h", "cpu": "1h", "memory": _MEMORY, "pids": _PIDS,
                    "disk": _DISK})
        self.add_path("sealed", source=self.sealed)
        self.add_path("live", source=self.live, access=["read"])
        self.add_secret("token", SECRET)
        self.add_secret("key", VARIABLE, env="KEY")
        self.add_egress("api", "api.test:80")
        self.save()

    def _write_config(self) -> None:
        bundle = self.bundle.capabilities("SYS_ADMIN").bind(self.project, "/work", "ro")
        shutil.copy(static_program(Path(__file__).with_name("witness.cpp")), bundle.rootfs / "bin")
        bundle.process.update(noNewPrivileges=False,
                              env=["PATH=/bin", "HOME=/root", "TOKEN=dropped"])
        bundle.linux.update(
            maskedPaths=["/proc/version"], readonlyPaths=["/proc/sys"],
            seccomp={"defaultAction": "SCMP_ACT_ALLOW",
                     "syscalls": [{"names": ["getsid"], "action": "SCMP_ACT_ERRNO"}]})
        bundle.annotate(plan(grant_sealed="sealed", grant_work="retain", grant_live="read",
                             plan_egress="api", plan_secrets="token key"))

    def make_interactive(self) -> None:
        """Adds a terminal, a measured scratch image, a `direct` grant and `exec`; unsets HOME."""
        self.template.update(rootfs="scratch", images="measure", stdin="inherit")
        self.template["allow"].append("exec")
        self.add_path("direct", source=self.direct, access=["direct"])
        self.save()
        self.bundle.process["terminal"] = True
        self.bundle.process["env"].remove("HOME=/root")
        self.bundle.annotate(plan(grant_direct="direct"))
        self.permitted |= {"rootfs", "direct"}

    def forget(self) -> None:
        """Takes away what runs have stored, so that the next makes the same calls."""
        for path in [*self.data.glob("journal/*.jsonl"), *self.data.glob("journal/last-segment"),
                     *self.direct.glob("new"), *self.bundle.rootfs.glob("etc/resolv.conf")]:
            path.unlink()
        for path in [self.data / "changes", self.data / "open-runs", self.runtime.root,
                     *set(self.bundle.rootfs.iterdir()) - self._image]:
            shutil.rmtree(path, ignore_errors=True)

    def stored_receipts(self) -> list[Json]:
        return [json.loads(base64.b64decode(json.loads(line)["payload"]))["predicate"]
                for segment in sorted(self.data.glob("journal/*.jsonl"))
                for line in segment.read_bytes().split(b"\n")[:-1]]

    def attempt(self, names: Collection[str] | None = (), answer: Answer = lambda _: None,
                *flags: str, before_exit: Callable[[], object] = lambda: None) -> Trial:
        """`create`, `start` and `delete --force`. `answer` gets runwax's calls of these names."""
        trial = Trial(earlier_receipts=len(self.stored_receipts()))

        def answer_or_observe(stop: Stop) -> int | None:
            if stop.call.name == _MARKED_CALL and stop.arguments[0] == _MARK:
                if trial.began:
                    before_exit()
                return self._meet_witness(trial, stop)
            result = answer(stop) if stop.call.role != "workload" and (
                names is None or stop.call.name in names) else None
            if (stop.call.name, stop.arguments[0], result) == ("ptrace", _PTRACE_DETACH, None):
                trial.released = True
            return result

        self.bundle.args("witness", os.getpid(), 81, int(self.patience * 1000),
                         *["flood"] * self.floods)
        words = self.runtime.bundle_words(self.bundle)
        stopped = None if names is None else {*names, _MARKED_CALL, "ptrace"}
        try:
            with contextlib.closing(Interposer(stopped, answer_or_observe,
                                               self.runtime.user)) as interposer:
                self._run(trial, interposer, [*flags, *words])
            self.runtime.call("delete", "--force", words[-1])
            self.runtime.assert_clean()
        except AssertionError:
            for pid in self.runtime.processes():
                kill(pid)
            self.runtime.call("delete", "--force", words[-1], check=False)
            cgroups.destroy(cgroups.named(self.runtime.prefix))
            raise
        return trial

    def run_undisturbed(self, names: Collection[str] | None = (),
                        watch: Callable[[Stop], None] = lambda _: None) -> Trial:
        trial = self.attempt(names, watch)
        assert self.judge(trial) == "whole" and trial.succeeded == self.permitted, trial
        assert trial.views["sealed"] == tree_digest(self.sealed) and trial.relays == 1
        return trial

    def _run(self, trial: Trial, interposer: Interposer, words: list[Word]) -> None:
        stem = self.runtime.directory / "trial"
        files = [stem.with_suffix(end) for end in (".pid", ".out", ".err", ".sock")]
        for path in files:
            path.unlink(missing_ok=True)
        pid_file, stdout, stderr, socket = files
        console = ConsoleSocket(socket) if self.bundle.process.get("terminal") else None
        if console:
            words = ["--console-socket", socket, *words]
        with self.runtime.adopting() as adopted:
            trial.verbs.append(self.runtime.call_to_files(
                "create", "--pid-file", pid_file, *words, stem=stem,
                **interposer.options("create")))
        terminal = console.receive() if console and trial.verbs[0].code == 0 else None
        if console:
            console.close()
        if trial.verbs[0].code == 0:
            trial.verbs.append(self.runtime.call("start", words[-1], check=False,
                                                 **interposer.options("start")))
            if trial.verbs[1].code == 0:
                trial.exit_code = adopted[int(pid_file.read_text())].wait()
        trial.stdout, trial.stderr = stdout.read_text(), stderr.read_text()
        if terminal:
            with terminal.master:
                # After a failed `start` the container may live on until `delete`.
                text = "" if trial.exit_code is None else terminal.read_to_end()
            trial.stdout, _, notes = text.partition("\nrunwax: ")
            trial.stderr += notes

    def _meet_witness(self, trial: Trial, stop: Stop) -> int:
        if trial.began:
            trial.succeeded = set(stop.read(*stop.arguments[1:3]).decode().splitlines())
            return 0
        trial.began = True
        try:
            if "annotations" in self.bundle.config:
                self._observe(trial, stop.pid)
        finally:
            if not stop.is_pending():  # what is seen of a dying process counts for nothing
                trial.views, trial.surroundings = {}, {}
        outside = os.open(self.runtime.directory, os.O_RDONLY)
        try:
            return stop.hand_over(outside)
        finally:
            os.close(outside)

    def _observe(self, trial: Trial, pid: int) -> None:
        """Holds the start receipt against the workload, which has done nothing yet."""
        start = self.stored_receipts()[-1]
        assert start["event"] == "start", "the workload runs without a start receipt"
        controls, root = start["controls"], Path(f"/proc/{pid}/root")

        def place(target: str) -> str:
            link = root / target[1:]
            return os.readlink(link) if link.is_symlink() else target

        for grant in start["grants"]:
            if grant["access"] not in ("read", "direct"):
                trial.views[grant["alias"]] = tree_digest(root / place(grant["target"])[1:])
                assert trial.views[grant["alias"]] == grant["digest"], \
                    f"the view {grant['alias']} does not have its digest"
        assert start["executable"]["digest"] == "sha256:" + sha256(
            Path(f"/proc/{pid}/exe").read_bytes())
        trial.surroundings = _surroundings(pid, start)
        trial.relays = _count_unprivileged_relays()
        assert all(control["achieved"] for control in controls.values() if control["required"])
        for name in ("user", "mnt", "pid", "ipc", "uts", "cgroup", "net"):
            assert linux.namespace(pid, name) != linux.namespace("thread-self", name), name
        assert sorted(os.listdir(f"/proc/{pid}/fd")) == ["0", "1", "2"]
        assert (root / place("/run")[1:] / "secrets/token").read_bytes() == SECRET
        assert b"KEY=" + VARIABLE in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
        flags = {str(mount.point): mount.flags for mount in linux.mounts(pid)}
        for target in (place("/sealed"), "/live", place("/run") + "/secrets"):
            assert flags[target] >= {"ro", "nosuid", "nodev", "noexec"}, target
        assert "ro" in flags["/proc/sys"] and ("ro" in flags["/"]) != ("rootfs" in self.permitted)
        for controller, limit in (("memory", _MEMORY), ("pids", _PIDS + 1)):
            if controls[f"limit.{controller}"]["achieved"]:
                files = (cgroups.directory(pid, controller) / f"{controller}.{name}"
                         for name in ("max", "limit_in_bytes"))
                assert [file.read_text() for file in files if file.exists()] == [f"{limit}\n"]

    def read_receipts(self, trial: Trial) -> list[str]:
        """Verifies the journal, and gives the events of this run."""
        if list(self.data.glob("journal/*.jsonl")):
            self.runtime.call("receipt", "verify")
        trial.receipts = self.stored_receipts()[trial.earlier_receipts:]
        events = [receipt["event"] for receipt in trial.receipts]
        assert events in ([], ["refusal"], ["start", "exit"], ["start", "lost"]), events
        return events

    def judge(self, trial: Trial) -> str:
        """One of "refused", "whole" and "cut short", or an AssertionError."""
        events = self.read_receipts(trial)
        if not trial.released and not trial.began:
            assert trial.exit_code != 0, "nothing ran, and yet all seems well"
            assert trial.message, f"nothing ran, and nothing says why: {events}"
            return "refused"
        assert events[:1] == ["start"], "a refusal was signed for a workload that ran"
        assert (trial.succeeded or set()) <= self.permitted, f"it got through: {trial.succeeded}"
        assert not (self.bundle.rootfs / "bin/new").exists(), "the image was changed"
        if events[1] == "exit":
            self._judge_exit(trial, trial.receipts[1])
        if not trial.is_whole:
            assert trial.exit_code in (None, 125, 137), trial.exit_code
            return "cut short"
        assert events[1] == "exit" and trial.receipts[1]["outcome"]["cause"] == "exited"
        said = {line for line in trial.stdout.splitlines() if "runwax: refused" not in line}
        if said != trial.succeeded:
            assert LOSS in trial.stderr, "output was lost in silence"
            return "cut short"
        return "whole"

    def _judge_exit(self, trial: Trial, receipt: Json) -> None:
        outcome, egress = receipt["outcome"], receipt["egress"]
        assert outcome["exit_code"] in (_EXIT_CODE, None) and not outcome["limits_hit"], outcome
        if egress["complete"] and "allowed name" in (trial.succeeded or ()):
            assert [(one["name"], one["bytes_sent"]) for one in egress["reached"]] == [
                ("api.test", 4)], egress
        if outcome["cause"] == "exited":
            patch = (self.data / "changes" / receipt["run"] / "work.patch").read_bytes()
            assert receipt["changes"][0]["digest"] == "sha256:" + sha256(patch)
            self.patch = self.patch or patch
            assert patch == self.patch, "the change set is not what the workload did"
