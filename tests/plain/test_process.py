"""The `process` object of the config."""

import os
import platform
import resource
import signal
import sys
from pathlib import Path

import pytest

from harness import execute, linux
from harness.observe import host_tmpfs, own_status, stat_field

CHOWN, KILL, NET_BIND_SERVICE = 1 << 0, 1 << 5, 1 << 10
CAPABILITY_FIELDS = ["CapBnd", "CapPrm", "CapEff", "CapInh", "CapAmb"]
CAPABILITY_SETS = ["bounding", "permitted", "effective", "inheritable", "ambient"]


def capabilities(runtime, bundle):
    status = own_status(runtime, bundle)
    return [int(status[field], 16) for field in CAPABILITY_FIELDS]


def environment(runtime, bundle, **options):
    return runtime.run(bundle.args("/bin/env"), **options).lines


def write_program(path, text="#!/bin/sh\necho $0\n", mode=0o755):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    path.chmod(mode)


def test_arguments_arrive_unchanged(runtime, bundle):
    words = ["", "a b", "--flag", "$HOME", 'é"\\\n', "😀", "x" * 100000]
    assert runtime.run(bundle.args("printf", "%s|", *words)).stdout == "|".join(words) + "|"


def test_the_environment_is_the_config_and_a_home(runtime, bundle):
    bundle.process["env"] = ["PATH=/bin", "EMPTY=", "PAIR=a=b c"]
    assert sorted(environment(runtime, bundle, env={"CALLERS": "1"})) == [
        "EMPTY=", "HOME=/root", "PAIR=a=b c", "PATH=/bin"]


def test_the_last_of_two_values_of_a_variable_counts(runtime, bundle):
    bundle.process["env"] += ["TWICE=1", "TWICE=2"]
    assert [line for line in environment(runtime, bundle) if "TWICE" in line] == ["TWICE=2"]


@pytest.mark.parametrize("uid, given, home", [
    (1000, [], "/home/user"), (1234, [], "/"), (1000, ["HOME=/mine"], "/mine"),
    (1000, ["HOME="], "/home/user")])
def test_home_defaults_to_the_one_in_the_rootfs_passwd(runtime, bundle, uid, given, home):
    bundle.as_user(uid).process["env"] += given
    assert [line for line in environment(runtime, bundle) if "HOME" in line] == [f"HOME={home}"]


def test_a_rootfs_needs_no_passwd(runtime, bundle):
    (bundle.rootfs / "etc/passwd").unlink()
    (bundle.rootfs / "etc/group").unlink()
    assert "HOME=/" in environment(runtime, bundle.as_user(1000))


def test_the_program_is_the_first_executable_file_on_the_config_path(runtime, bundle):
    write_program(bundle.rootfs / "a/tool", mode=0o644)
    (bundle.rootfs / "b/tool").mkdir(parents=True)
    write_program(bundle.rootfs / "c/tool")
    write_program(bundle.rootfs / "d/tool")
    bundle.process["env"] = ["PATH=/absent:/a:/b:/c:/d"]
    assert runtime.run(bundle.args("tool")).stdout == "/c/tool\n"


def test_a_program_with_a_slash_is_relative_to_the_working_directory(runtime, bundle):
    write_program(bundle.rootfs / "work/tool")
    bundle.process["cwd"] = "/work"
    assert runtime.run(bundle.args("./tool")).stdout == "./tool\n"


def test_the_program_may_come_from_a_mount(runtime, bundle, scratch):
    write_program(scratch / "tools/tool")
    assert runtime.run(bundle.bind(scratch / "tools", "/opt").args("/opt/tool")).stdout


@pytest.mark.parametrize("program, words", [
    ("absent", "executable file not found in"), ("/absent", "no such file or directory"),
    ("/etc/passwd", "permission denied"), ("/etc", "")])
def test_create_resolves_the_program_in_words_that_engines_match(runtime, bundle, program, words):
    message = runtime.refuse(bundle.args(program))
    assert words in message
    assert program in message


@pytest.mark.needs_runc("1.2")
def test_create_notices_a_program_on_a_noexec_mount(runtime, bundle, scratch):
    write_program(scratch / "tools/tool")
    bundle.bind(scratch / "tools", "/opt", "noexec").args("/opt/tool")
    assert "permission denied" in runtime.refuse(bundle)


@pytest.mark.parametrize("text, words", [
    ("#!/absent\n", "no such file or directory"), ("\0\0\0\0", "exec format error")])
def test_a_program_that_the_kernel_cannot_load_is_reported(runtime, bundle, text, words):
    write_program(bundle.rootfs / "tool", text)
    result = runtime.run(bundle.args("/tool"), check=False)
    assert result.code != 0
    assert words in result.stderr
    runtime.assert_clean()


def test_a_missing_working_directory_is_made(runtime, bundle):
    bundle.process["cwd"] = "/new/place"
    assert runtime.run(bundle.args("pwd")).stdout == "/new/place\n"


@pytest.mark.parametrize("owner", [0, 1000])
def test_a_user_starts_in_a_directory_that_only_root_or_only_it_may_enter(runtime, bundle, owner):
    (bundle.rootfs / "closed").mkdir(mode=0o700)
    os.chown(bundle.rootfs / "closed", owner, owner)
    bundle.as_user(1000).process["cwd"] = "/closed"
    assert runtime.run(bundle.args("readlink", "/proc/self/cwd")).stdout == "/closed\n"


def test_a_user_starts_in_its_directory_that_a_mapped_root_may_not_enter(runtime, bundle):
    bundle.user_namespace().as_user(1000).process["cwd"] = "/closed"
    (bundle.rootfs / "closed").mkdir(mode=0o700)
    os.chown(bundle.rootfs / "closed", 101000, 0)  # an unmapped group voids root's capabilities
    assert runtime.run(bundle.args("readlink", "/proc/self/cwd")).stdout == "/closed\n"


def test_user_and_groups(runtime, bundle):
    bundle.process["user"] = {"uid": 1234, "gid": 2_000_000_000, "additionalGids": [7, 5, 70000]}
    status = own_status(runtime, bundle)
    assert status["Uid"].split() == ["1234"] * 4
    assert status["Gid"].split() == ["2000000000"] * 4
    assert status["Groups"].split() == ["5", "7", "70000"]


def test_the_groups_of_the_caller_are_dropped(runtime, bundle):
    assert runtime.run(bundle.args("id", "-G"), extra_groups=[77]).stdout == "0\n"


@pytest.mark.parametrize("given, expected", [({}, "0022"), ({"umask": 0o27}, "0027"),
                                             ({"umask": 0}, "0000")])
def test_umask(runtime, bundle, given, expected):
    bundle.process["user"] |= given
    assert runtime.run(bundle.sh("umask"), umask=0o77).stdout == expected + "\n"


def test_root_has_exactly_the_listed_capabilities(runtime, bundle):
    bundle.capabilities("CHOWN", "KILL")
    assert capabilities(runtime, bundle) == [CHOWN | KILL] * 3 + [0, 0]


def test_a_capability_decides_what_root_may_do(runtime, bundle):
    bundle.args("chown", "7", "/tmp")
    assert "not permitted" in runtime.run(bundle, check=False).stderr
    runtime.run(bundle.capabilities("CHOWN"))
    assert (bundle.rootfs / "tmp").stat().st_uid == 7


@pytest.mark.parametrize("given", [{}, {kind: [] for kind in CAPABILITY_SETS}], ids=["{}", "[]"])
def test_empty_capabilities_mean_none(runtime, bundle, given):
    bundle.process["capabilities"] = given
    assert capabilities(runtime, bundle) == [0] * 5


@pytest.mark.runwax_only("runc leaves the workload every capability of its caller")
def test_absent_capabilities_mean_none(runtime, bundle):
    del bundle.process["capabilities"]
    assert capabilities(runtime, bundle)[1:] == [0] * 4


def test_every_capability_of_the_caller_can_be_granted(runtime, bundle):
    held = linux.status(os.getpid())["CapBnd"]
    names = execute("capsh", f"--decode={held}").stdout.strip().partition("=")[2].split(",")
    bundle.capabilities(*(name.upper().removeprefix("CAP_") for name in names))
    assert own_status(runtime, bundle)["CapEff"] == held


def test_a_user_keeps_only_ambient_capabilities(runtime, bundle):
    bundle.as_user(1000).capabilities("KILL", "NET_BIND_SERVICE")
    assert capabilities(runtime, bundle) == [KILL | NET_BIND_SERVICE, 0, 0, 0, 0]
    bundle.process["capabilities"] |= {"inheritable": ["CAP_KILL", "CAP_NET_BIND_SERVICE"],
                                       "ambient": ["CAP_KILL"]}
    both = KILL | NET_BIND_SERVICE
    assert capabilities(runtime, bundle) == [both, KILL, KILL, both, KILL]


def test_an_ambient_capability_that_is_not_inheritable_is_not_fatal(runtime, bundle):
    # Older versions of `runc spec` wrote such configs.
    bundle.process["capabilities"]["ambient"] = ["CAP_KILL"]
    assert capabilities(runtime, bundle) == [KILL, KILL, KILL, 0, 0]


def test_an_unknown_capability_is_a_warning(runtime, bundle):
    result = runtime.run(bundle.capabilities("KILL", "FUTURE").args("cat", "/proc/self/status"))
    assert int(linux.parse_status(result.stdout)["CapEff"], 16) == KILL
    assert "CAP_FUTURE" in result.stderr


@pytest.mark.runwax_only("runc fails, or says nothing")
@pytest.mark.parametrize("sets", ["bounding", "effective", "bounding effective permitted"])
def test_a_capability_that_the_caller_lacks_is_named_once(runtime, bundle, sets):
    bundle.process["capabilities"] = {name: ["CAP_WAKE_ALARM"] for name in sets.split()}
    result = runtime.run(bundle, wrapper=["setpriv", "--bounding-set=-wake_alarm"])
    assert result.stderr.count("cannot grant CAP_WAKE_ALARM") == 1


@pytest.mark.parametrize("forbidden, uid", [(True, "1000"), (False, "0")])
def test_no_new_privileges_disarms_setuid_programs(runtime, bundle, scratch, forbidden, uid):
    tools = host_tmpfs(scratch / "tools", "suid")
    execute("install", "-m", "4755", bundle.rootfs / "bin/probe", tools)
    geteuid = {"x86_64": 107, "aarch64": 175}[platform.machine()]
    bundle.as_user(1000).bind(tools, "/opt").process["noNewPrivileges"] = forbidden
    assert runtime.run(bundle.args("/opt/probe", "syscall", geteuid)).stdout == uid + "\n"


def test_rlimits(runtime, bundle):
    names = [name for name in dir(resource) if name.startswith("RLIMIT_") and "OFILE" != name[7:]]
    wanted = {}
    for offset, name in enumerate(names):
        ceiling = resource.getrlimit(getattr(resource, name))[1]
        hard = (1 << 40) + offset if ceiling == resource.RLIM_INFINITY else ceiling
        wanted[name] = (8 << 20 if name == "RLIMIT_STACK" else hard - hard // 4, hard)
    bundle.process["rlimits"] = [{"type": name, "soft": soft, "hard": hard}
                                 for name, (soft, hard) in wanted.items()]
    container = runtime.start(bundle.sh("echo ready; exec sleep 3600"))
    container.expect("ready")
    assert {name: resource.prlimit(container.pid, getattr(resource, name))
            for name in names} == wanted


def test_an_rlimit_may_be_unlimited(runtime, bundle):
    bundle.process["rlimits"] = [{"type": "RLIMIT_CPU", "soft": 2**64 - 1, "hard": 2**64 - 1}]
    result = runtime.run(bundle.sh("ulimit -t"), wrapper=["prlimit", "--cpu=1000:"])
    assert result.stdout == "unlimited\n"


def test_a_low_limit_on_descriptors_binds_the_workload_alone(runtime, bundle):
    bundle.process["rlimits"] = [{"type": "RLIMIT_NOFILE", "soft": 16, "hard": 16}]
    assert runtime.run(bundle.sh("ulimit -n")).stdout == "16\n"


def test_unlisted_rlimits_are_those_of_the_caller(runtime, bundle):
    result = runtime.run(bundle.sh("ulimit -s"), wrapper=["prlimit", f"--stack={4 << 20}:"])
    assert result.stdout == "4096\n"


@pytest.mark.parametrize("given, expected", [({"oomScoreAdj": 700}, "700"), ({}, "300")])
def test_oom_score_is_set_or_inherited(runtime, bundle, given, expected):
    bundle.args("cat", "/proc/self/oom_score_adj").process.update(given)
    assert runtime.run(bundle, wrapper=["choom", "-n", "300", "--"]).stdout == expected + "\n"


@pytest.mark.needs_runc("1.2")
@pytest.mark.parametrize("policy, nice", [
    ("SCHED_OTHER", 5), ("SCHED_BATCH", 7), ("SCHED_IDLE", 0)])
def test_scheduler(runtime, bundle, policy, nice):
    bundle.process["scheduler"] = {"policy": policy, "nice": nice}
    stat = runtime.run(bundle.args("cat", "/proc/self/stat")).stdout
    assert stat_field(stat, 41) == getattr(os, policy)
    assert policy == "SCHED_IDLE" or stat_field(stat, 19) == nice


@pytest.mark.needs_runc("1.2")
def test_scheduler_flags(runtime, bundle):
    bundle.process["scheduler"] = {"policy": "SCHED_BATCH", "flags": ["SCHED_FLAG_RESET_ON_FORK"]}
    container = runtime.start(bundle.sh("echo ready; exec sleep 3600"))
    container.expect("ready")
    assert os.sched_getscheduler(container.pid) == os.SCHED_BATCH | os.SCHED_RESET_ON_FORK


@pytest.mark.needs_runc("1.2")
@pytest.mark.parametrize("kind, level, shown", [
    ("RT", 2, "realtime: prio 2"), ("BE", 6, "best-effort: prio 6"), ("IDLE", 0, "idle")])
def test_io_priority(runtime, bundle, kind, level, shown):
    bundle.process["ioPriority"] = {"class": f"IOPRIO_CLASS_{kind}", "priority": level}
    assert runtime.run(bundle.sh("ionice -p $$")).stdout == shown + "\n"


@pytest.mark.needs_runc("1.4")
@pytest.mark.skipif(not Path("/sys/devices/system/node").exists(), reason="the kernel has no NUMA")
@pytest.mark.parametrize("policy, shown", [
    ({"mode": "MPOL_DEFAULT"}, "0 0"), ({"mode": "MPOL_PREFERRED", "nodes": "0"}, "1 1"),
    ({"mode": "MPOL_INTERLEAVE", "nodes": "0-0"}, "3 1"), ({"mode": "MPOL_LOCAL"}, "4 0"),
    ({"mode": "MPOL_BIND", "nodes": "0", "flags": ["MPOL_F_STATIC_NODES"]}, f"{2 | 1 << 15} 1")])
def test_memory_policy(runtime, bundle, policy, shown):
    bundle.linux["memoryPolicy"] = policy
    container = runtime.start(bundle.sh("probe memory-policy; exec sleep 3600"))
    container.expect("\n")
    assert container.stdout == container.exec("probe", "memory-policy").stdout == shown + "\n"


@pytest.mark.needs_runc("1.2")
@pytest.mark.parametrize("domain, tool", [("LINUX", "linux64"), ("LINUX32", "linux32")])
def test_personality(runtime, bundle, domain, tool):
    wanted = execute(tool, "uname", "-m", check=False)
    if wanted.code != 0:
        pytest.skip("this processor runs no 32-bit programs")
    assert (wanted.lines == [platform.machine()]) == (domain == "LINUX")
    bundle.linux["personality"] = {"domain": domain}
    container = runtime.start(bundle.sh("uname -m; exec sleep 3600"))
    container.expect("\n")
    assert container.stdout == container.exec("uname", "-m").stdout == wanted.stdout


def test_the_workload_leads_a_session_of_its_own(runtime, bundle):
    stat = runtime.run(bundle.args("cat", "/proc/self/stat")).stdout
    assert [stat_field(stat, field) for field in (5, 6)] == [1, 1]


def test_no_signal_is_ignored_or_blocked_in_the_workload(runtime, bundle):
    status = own_status(runtime, bundle)
    assert int(status["SigIgn"], 16) == int(status["SigBlk"], 16) == 0


@pytest.mark.runwax_only("runc passes on some signals that its caller ignored or blocked")
def test_signals_that_the_caller_ignored_or_blocked_are_reset(runtime, bundle):
    def careless():
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGPIPE, signal.SIGRTMIN + 3):
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1, signal.SIGTERM})

    control = linux.parse_status(execute("cat", "/proc/self/status", preexec_fn=careless).stdout)
    assert int(control["SigIgn"], 16) and int(control["SigBlk"], 16)
    container = runtime.start(bundle.idle(), preexec_fn=careless)
    for result in (runtime.run(bundle.args("cat", "/proc/self/status"), preexec_fn=careless),
                   container.exec("cat", "/proc/self/status", preexec_fn=careless)):
        status = linux.parse_status(result.stdout)
        assert int(status["SigIgn"], 16) == int(status["SigBlk"], 16) == 0


def test_run_learns_the_exit_code_though_its_caller_ignores_children(runtime, bundle):
    result = runtime.run(bundle.hook("prestart", "true").sh("exit 9"), check=False,
                         preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN))
    assert result.code == 9


def test_the_session_keyring_is_new_unless_a_flag_keeps_it(runtime, bundle):
    keyctl = {"x86_64": 250, "aarch64": 219}[platform.machine()]
    with_own_keyring = [sys.executable, "-c", "import ctypes, os, sys; "
                        f"ctypes.CDLL(None).syscall({keyctl}, 1, b'{runtime.prefix}.caller'); "
                        "os.execv(sys.argv[1], sys.argv[1:])"]
    bundle.args("probe", "keyring")
    id = runtime.new_id()
    assert runtime.run(bundle, id=id, wrapper=with_own_keyring).stdout.endswith(f";_ses.{id}\n")
    assert runtime.run(bundle, "--no-new-keyring", wrapper=with_own_keyring).stdout.endswith(
        ".caller\n")
