"""Each system call of a planned run fails in turn. The run is refused or correct.

RUNWAX_TEST_CALLS is a pattern for the calls to fail, such as `guard:poll:3` or `hook:.*`.
"""

import collections
import errno
import os
import re
import signal
import time
import zlib

import pytest

from harness.process import TIMEOUT
from planned.stress.witnessed import LOSS, Witnessed

# These cannot fail. `close` can, but frees the descriptor even then, which a filter cannot mimic.
INFALLIBLE = {"brk", "close", "exit", "exit_group", "futex", "getegid", "geteuid", "getgid",
              "getpid", "getppid", "gettid", "getuid", "restart_syscall", "rt_sigreturn",
              "sched_yield", "set_tid_address", "umask"}
# What a shortage, a bad disk or a security module gives. ENOENT and its like would be lies.
ERRORS = [errno.ENOMEM, errno.EIO, errno.EPERM, errno.EACCES]
ROLES = {"create", "helper", "guard", "child", "supervisor", "hook", "signer", "egress", "differ",
         "start"}
SAMPLE_PER_ROLE = 4
OUTPUT_LIMIT = 1000


def seed_of(call):
    return zlib.crc32(f"{call} {os.environ.get('RUNWAX_TEST_SEED', '')}".encode())


def crashed_the_loader(call, trial):
    """glibc's does not check its first mmap, so the program dies before it could say why."""
    return (call == ("create", "mmap", 1) and trial.verbs[0].code == -signal.SIGSEGV
            and not trial.released and not trial.began)


def fail_in_turn(witnessed, calls, judge):
    """One run for each call. How often a process polls or reads varies, so some are not made."""
    began, verdicts, wrong = time.monotonic(), collections.Counter(), []
    for call in calls:
        error, made = ERRORS[seed_of(call) % len(ERRORS)], []

        def answer(stop):
            if stop.call == call:
                made.append(call)
                return -error

        witnessed.forget()
        # A relay that has lost a packet does not answer, and none of the verdict needs its answer.
        witnessed.patience = 0.3 if call.role == "egress" else TIMEOUT
        try:
            trial = witnessed.attempt([call.name], answer)
            verdict = "loader crashed" if crashed_the_loader(call, trial) else judge(trial)
            verdicts[verdict if made else "not made"] += 1
        except AssertionError as failure:
            wrong.append(f"{call} with {errno.errorcode[error]}: {failure}")
            print(wrong[-1], flush=True)
    print(f"{len(calls)} calls; {dict(verdicts)}; {time.monotonic() - began:.0f} s")
    assert not wrong, "\n".join(wrong)
    assert verdicts["not made"] < len(calls)


def is_delicate(stop):
    """Calls whose failure is easily overlooked: it looks like an absence, or leaves one waiting."""
    role, name, _ = stop.call
    return (name in ("kill", "ptrace", "sendto", "statfs", "unlinkat")
            or (role, name) in (("guard", "wait4"), ("guard", "poll"), ("supervisor", "write"))
            or name == "newfstatat" and stop.path(1).startswith("/proc/self/ns/")
            or (role, name) == ("create", "flock")
            or name == "openat2" and stop.path(1) == "/root")


def choose(calls, long, with_delicate):
    if pattern := os.environ.get("RUNWAX_TEST_CALLS"):
        return [call for call in calls if re.fullmatch(pattern, str(call))]
    shuffled = sorted((call for call in calls if call.name not in INFALLIBLE), key=seed_of)
    sample = [call for role in ROLES
              for call in [call for call in shuffled if call.role == role][:SAMPLE_PER_ROLE]]
    return [call for call in shuffled if long or call in sample or with_delicate and calls[call]]


@pytest.mark.parametrize("caller, interactive", [
    ("runtime", False), ("rootless_runtime", False), ("runtime", True)],
    ids=["root", "rootless", "interactive"])
def test_a_run_is_refused_or_correct_whichever_call_fails(request, bundle, internet, long, caller,
                                                          interactive):
    witnessed = Witnessed(request.getfixturevalue(caller), bundle, internet)
    if interactive:
        witnessed.make_interactive()
    witnessed.forget()
    calls = {}
    undisturbed = witnessed.run_undisturbed(
        None, lambda stop: calls.update({stop.call: is_delicate(stop)}))
    assert {call.role for call in calls} == ROLES

    def judge(trial):
        verdict = witnessed.judge(trial)
        assert trial.views.items() <= undisturbed.views.items(), "a view lacks part of its source"
        differing = [key for key, value in trial.surroundings.items()
                     if value != undisturbed.surroundings[key]]
        assert not differing, f"the workload got other {differing}"
        return verdict

    fail_in_turn(witnessed, choose(calls, long, caller == "runtime" and not interactive), judge)


def test_a_limit_ends_the_run_whichever_call_fails(runtime, bundle, internet, long):
    """The witness prints until it is killed or its output is closed, and `attempt` awaits that."""
    witnessed = Witnessed(runtime, bundle, internet)
    witnessed.template["limits"]["output"] = OUTPUT_LIMIT
    witnessed.save()
    witnessed.floods = True

    def judge(trial):
        witnessed.read_receipts(trial)
        assert len(trial.stdout) <= OUTPUT_LIMIT
        if trial.is_whole:
            assert LOSS in trial.stderr and not trial.stdout, "it ended as if within its limit"
        else:
            assert trial.exit_code in (None, 125, 137), trial.exit_code
        last = trial.receipts[-1]
        return last["outcome"]["cause"] if last["event"] == "exit" else last["event"]

    calls = {}
    witnessed.forget()
    undisturbed = witnessed.attempt(None, lambda stop: calls.update({stop.call: False}),
                                    before_exit=calls.clear)
    assert judge(undisturbed) == "output"
    fail_in_turn(witnessed, choose(calls, long, with_delicate=False), judge)


def test_without_a_plan_each_attempt_of_the_witness_succeeds(runtime, bundle, internet):
    witnessed = Witnessed(runtime, bundle, internet)
    del bundle.config["annotations"], bundle.linux["seccomp"], bundle.linux["maskedPaths"]
    bundle.without_mount("/work").bind(witnessed.project, "/work").bind(witnessed.direct, "/direct")
    bundle.bind(witnessed.sealed, "/sealed").bind("/etc/resolv.conf", "/etc/resolv.conf", "ro")
    bundle.without_namespace("pid").without_namespace("network").without_mount("/sys")
    bundle.capabilities("SYS_ADMIN", "NET_ADMIN")

    def open_a_fourth(stop):
        if stop.call == ("create", "set_tid_address", 1):
            stop.hand_over(0)

    trial = witnessed.attempt(["set_tid_address"], open_a_fourth, "--preserve-fds=1")
    assert trial.succeeded == witnessed.permitted | {
        "descriptors", "landlock", "user_namespace", "pid_namespace", "network_namespace",
        "rootfs", "views", "capabilities", "rlimits", "no_new_privileges", "environment",
        "limit.disk", "masked path", "hidden file", "engine's filter", "other name",
        "mount_namespace", "seccomp", "direct", "direct .git", "direct setuid"}


@pytest.mark.parametrize("role, bytes, complaint", [
    ("create", b"inner\n", "does not have its digest"),
    ("supervisor", b"allowed name\nwork\n", "output was lost")], ids=["view", "output"])
def test_the_verdict_catches_a_write_that_only_seems_to_succeed(
        runtime, bundle, internet, role, bytes, complaint):
    def pretend(stop):
        if stop.call.role == role and stop.read(*stop.arguments[1:3]) == bytes:
            return len(bytes)

    witnessed = Witnessed(runtime, bundle, internet)
    with pytest.raises(AssertionError, match=complaint):
        witnessed.judge(witnessed.attempt(["write"], pretend))


def test_an_io_error_of_a_terminal_that_is_still_there_is_reported(runtime, bundle, internet):
    def fail(stop):
        if stop.call.role == "supervisor" and b"allowed name" in stop.read(*stop.arguments[1:3]):
            return -errno.EIO

    witnessed = Witnessed(runtime, bundle, internet)
    witnessed.make_interactive()
    trial = witnessed.attempt(["write"], fail)
    assert witnessed.judge(trial) == "cut short"
    assert f"{LOSS}: input/output error" in trial.stderr.lower()
