"""What a planned workload is given: variables, stdin, a terminal, a root and a home."""

import ctypes
import hashlib
import json
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import IMAGE, execute
from harness.console import UserTerminal
from harness.process import finish
from planned.policy_site import Site, plan

CLONE_NEWNET = 0x40000000


def digest_of(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


def test_only_listed_variables_pass_and_the_receipt_has_names_alone(site, job):
    site.template["env"] = ["PATH", "TASK_*", "*_proxy", "FIXED=by the policy"]
    job.process["env"] += ["TASK_ID=4711", "TOKEN=hunter2", "https_proxy=x", "FIXED=by the image"]
    assert dict(line.split("=") for line in site.run(job.args("env")).lines) == {
        "PATH": "/bin", "TASK_ID": "4711", "FIXED": "by the policy", "HOME": "/root",
        "CI": "true", "NO_COLOR": "1", "TERM": "dumb"}
    start = site.last("start")
    assert start["env"]["dropped"] == ["TOKEN", "https_proxy"]
    assert "hunter2" not in json.dumps(start) and "by the" not in json.dumps(start)


def test_a_program_with_a_terminal_is_not_told_that_it_runs_in_ci(engine):
    engine.site.template["env"] = ["*"]
    for flags, seen in (([], "true"), (["-t"], "unset"), (["-t", "-e", "CI=1"], "1")):
        assert engine.sh("echo ${CI-unset}", *flags).stdout.strip() == seen


@pytest.mark.parametrize("terminal", [False, True], ids=["pipes", "terminal"])
@pytest.mark.parametrize("strategy, expected", [
    ("close", []), ("null", ["device"]), ("yes", ["y", "y"]), ("no", ["n", "n"]),
    (["first", "second", "third"], ["first", "second"]), ("inherit", ["typed", "typed"])])
def test_stdin_strategies(site, job, terminal, strategy, expected):
    site.template["stdin"] = strategy
    job.process["terminal"] = terminal
    job.sh("head -n 2 | sed 's/^/got /'; test -c /dev/stdin -a ! -t 0 && echo got device; true")
    if terminal:
        container = site.create(job).start()
        container.terminal.type("typed\ntyped\n")
        output = container.terminal.read_to_end()
    else:
        output = site.run(job, input="typed\ntyped\n").stdout
    assert [line[4:] for line in output.splitlines() if line.startswith("got ")] == expected


def test_a_terminal_follows_the_users_size_and_keys(engine):
    terminal = UserTerminal(rows=30, columns=100)
    script = """trap 'stty size' WINCH; trap 'echo interrupted; exit 3' INT; echo ready
                while :; do sleep 0.1; done"""
    run = engine.spawn("-it", IMAGE, "sh", "-c", script, **terminal.popen_options)
    terminal.expect("ready")
    terminal.resize(41, 123)
    terminal.expect("41 123")
    terminal.type("\x03")
    terminal.expect("interrupted")
    assert finish(run).code == 3


def test_a_resize_arrives_though_a_sigwinch_is_already_pending(site, job):
    job.process["terminal"] = True
    container = site.create(job.sh('until [ "$(stty size)" = "41 123" ]; do sleep 0.05; done'))
    container.start()
    site.runtime.call("pause", container.id)
    container.kill("WINCH")
    container.terminal.resize(41, 123)
    site.runtime.call("resume", container.id)
    assert container.wait() == 0


def test_the_foreground_terminal_starts_with_the_users_size(any_site, job):
    terminal = UserTerminal(rows=33, columns=99)
    job.process["terminal"] = True
    any_site.run(job.sh("stty size; echo $TERM.$NO_COLOR.$CI"), **terminal.popen_options)
    terminal.expect("33 99\n..\n")


def test_a_reader_that_leaves_gives_the_workload_sigpipe(site, job):
    site.template["limits"] = {"output": "none"}
    reader = subprocess.Popen(["head", "-n1"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    container = site.create(job.args("yes"), stdout=reader.stdin).start()
    reader.communicate()
    assert container.wait() == 128 + 13


def test_a_user_can_reopen_its_streams_and_listen_on_a_low_port(engine):
    script = "httpd -p 127.0.0.1:80 -h /etc && wget -qO /dev/stdout 127.0.0.1/group"
    assert engine.sh(script, "--user=1000").stdout.startswith("root:x:0:")


def test_a_scratch_root_is_writable_within_disk_and_leaves_the_image_alone(engine):
    engine.site.template["rootfs"] = "scratch"
    script = """rm /etc/group && mv /bin/probe /probe && echo changed
                dd if=/dev/zero of=/big bs=1M count=9 2>/dev/null || echo full"""
    container = engine.start(IMAGE, "sh", "-c", script, annotations=plan(limit_disk="8MiB"))
    engine.podman.call("wait", container)
    assert engine.podman.call("logs", container).lines == ["changed", "full"]
    assert not {"A /big", "D /etc/group"} & set(engine.podman.call("diff", container).lines)
    assert engine.site.last("start")["rootfs"] == "scratch"
    assert engine.site.last("exit")["outcome"]["limits_hit"] == ["disk"]


def test_home_is_a_private_copy_in_which_grants_may_lie(site, job):
    (job.rootfs / "home/user/.profile").write_text("image\n")
    (job.rootfs / "tmp/stale").touch()
    site.add_path("notes", source=site.project, target="/home/user/.config/agent/notes")
    job.annotate(plan(grant_notes="sealed")).as_user(1000)
    job.sh("cd; echo own >>.profile; touch .config/new; cat .profile .config/*/*/file; ls /tmp")
    assert site.run(job).lines == ["image", "own", "content"]
    assert (job.rootfs / "home/user/.profile").read_text() == "image\n"
    assert site.last("start")["private"] == ["/dev/shm", "/home/user", "/run", "/tmp", "/var/tmp"]


def test_the_engines_own_files_are_replaced(site, job, scratch):
    (scratch / "host").write_text("the host's\n")
    names = ["/etc/hosts", "/etc/hostname", "/etc/resolv.conf"]
    for name in names:
        job.bind(scratch / "host", name)
    job.mount("tmpfs", "/run/secrets")
    assert site.run(job.sh(f"cat {' '.join(names)}; ls /run/secrets")).lines == [
        "127.0.0.1 localhost", "::1 localhost ip6-localhost ip6-loopback", "127.0.0.1 box", "box",
        "nameserver 127.0.0.1"]


def test_a_user_namespace_of_the_engine_is_kept(site, job):
    job.user_namespace().as_user(1000).annotate(plan(grant_workspace="sealed"))
    job.bind(site.project, "/workspace", "ro").sh("touch ~/new; stat -c %u /workspace/file ~/new")
    assert site.run(job).lines == ["1000", "1000"]
    assert site.last("start")["user"] == {"uid": 1000, "gid": 1000, "host_root": False}


def test_a_user_with_subordinate_ids_needs_no_engine(rootless_runtime, user, job):
    site = Site(rootless_runtime)
    job.rootless(user).as_user(7).sh("touch ~/new; stat -c %u ~/new; sleep 3600")
    for key in ("uidMappings", "gidMappings"):
        job.linux[key].append({"containerID": 1, "hostID": user.subid, "size": 100})
    container = site.create(job).start()
    container.expect("7\n")
    assert rootless_runtime.containers()[0]["owner"] == user.name


def test_a_pinned_digest_and_max_size_hold(site, job):
    site.add_path("task", source=site.project)
    right = site.runtime.call("digest", site.project).stdout.strip()
    site.run(job.annotate(plan(grant_task=f"sealed;digest={right};max_size=8")))
    (site.project / "file").write_text("changed\n")
    assert "refused [digest-mismatch]" in site.runtime.refuse(job)
    (site.project / "file").write_text("too long\n")
    assert "refused [too-large]" in site.runtime.refuse(job)
    assert site.events() == ["start", "exit", "refusal", "refusal"]


def test_executables_pins_the_entry_program_or_its_script(site, job):
    script = b"#!/bin/sh\necho script\n"
    (job.rootfs / "bin/tool").write_bytes(script)
    (job.rootfs / "bin/tool").chmod(0o755)
    for pinned, allowed, refused in [(Path("/bin/busybox").read_bytes(), "true", "tool"),
                                     (script, "tool", "true")]:
        site.template["executables"] = [digest_of(pinned)]
        site.run(job.args(allowed))
        result = site.run(job.args(refused), check=False)
        assert (result.code, result.stdout) == (1, "")
        assert "refused [executable-mismatch]" in result.stderr


def test_images_pins_the_rootfs_whatever_the_engine_adds(engine, new_bundle):
    engine.site.template["images"] = "measure"
    engine.sh("true")
    measured = engine.site.last("start")["image"]["digest"]
    engine.site.template["images"] = [measured]
    engine.sh("true", *engine.workspace, "--tmpfs=/cache", "--hostname=other",
              annotations=plan(grant_workspace="sealed"))
    rootfs = new_bundle().rootfs
    (rootfs / "etc/extra").write_text("x")
    other = engine.podman.import_image(rootfs, "localhost/other")
    assert "refused [image-mismatch]" in engine.sh("true", image=other, check=False).stderr


def test_a_plan_that_expires_after_create_starts_nothing(site, job):
    soon = execute("date", "-u", "-d", "+2 seconds", "+%FT%T.%NZ").stdout.strip()
    container = site.create(job.annotate(plan(plan_expires=soon)).args("echo", "ran"))
    execute("sleep", 2)
    assert "refused [plan-expired]" in site.runtime.call("start", container.id, check=False).stderr
    container.wait()
    assert container.stdout == "" and site.events() == ["refusal"]


def test_a_program_that_is_missing_or_broken_is_a_refusal(site, job):
    assert "executable file not found in" in site.runtime.refuse(job.args("absent"))
    shutil.copy("/bin/true", job.rootfs / "bin/dynamic")
    result = site.run(job.args("dynamic"), check=False)
    assert result.code == 1 and "exec /bin/dynamic: no such file" in result.stderr
    assert [receipt["reason"]["code"] for receipt in site.receipts()] == [
        "executable-missing", "not-started"]
    assert "absent" not in json.dumps(site.receipts())


def test_other_ways_for_the_host_to_reach_in_are_refused(site, job):
    for flag in ("--no-pivot", "--no-new-keyring"):
        assert "refused [setting-denied]" in site.runtime.refuse(job, flag)


def test_a_terminal_can_be_opened_again_after_its_last_close(site, job):
    job.process["terminal"] = True
    container = site.create(job.sh("exec >/dev/null 2>&1 <&2; sleep 0.5; seq 30000 >/dev/tty"))
    assert container.start().terminal.read_to_end().endswith("29999\n30000\n")
    assert container.wait() == 0


def test_streams_that_the_engine_merges_keep_their_order(site, job):
    job.sh("for i in $(seq 200); do echo $i; echo $i >&2; done")
    assert site.run(job, stderr=subprocess.STDOUT).lines == [
        str(number // 2) for number in range(2, 402)]


def test_podmans_default_network_passes_and_is_left_out(root_engine):
    """podman sets up its bridge in a network namespace of the test's."""
    def leave_network():
        assert ctypes.CDLL(None).unshare(CLONE_NEWNET) == 0

    words = ["--network=bridge", IMAGE, "ls", "/sys/class/net"]
    assert root_engine.run(*words, preexec_fn=leave_network).lines == ["lo"]
    assert "eth0" in root_engine.run(*words, annotations={}, preexec_fn=leave_network).lines
