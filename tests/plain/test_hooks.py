"""OCI hooks: when they run, where, with what, and what their failure does."""

import json
import signal

import pytest

from harness import linux

CREATE_STAGES = ["prestart", "createRuntime", "createContainer"]
STAGES = [*CREATE_STAGES, "startContainer", "poststart", "poststop"]
poststart_in_start = pytest.mark.runwax_only("runc calls poststart hooks in create")


@pytest.fixture
def notes(bundle, scratch):
    """A directory that has the same path on the host and in the container."""
    path = scratch / "notes"
    path.mkdir()
    bundle.bind(path, path)
    return path


@pytest.mark.parametrize("stages", [
    pytest.param(STAGES, marks=poststart_in_start),
    [stage for stage in STAGES if stage != "poststart"]], ids=["all", "without poststart"])
def test_hooks_run_in_order_at_their_steps(runtime, bundle, notes, stages):
    for stage in reversed(stages):
        for number in (1, 2):
            bundle.hook(stage, f"echo {stage}{number} >>{notes}/order")

    def ran():
        return (notes / "order").read_text().split()

    expected = [f"{stage}{number}" for stage in stages for number in (1, 2)]
    container = runtime.create(bundle.idle())
    assert ran() == expected[:6]
    container.start().kill()
    container.wait()
    container.delete()
    assert ran() == expected


@poststart_in_start
def test_poststart_runs_while_the_workload_does_and_before_start_returns(runtime, bundle, notes):
    bundle.hook("poststart", f"until [ -e {notes}/ran ]; do sleep 0.01; done; >{notes}/hooked")
    runtime.start(bundle.sh(f">{notes}/ran; exec sleep 3600"))
    assert (notes / "hooked").exists()


def test_run_calls_every_hook_once(runtime, bundle, notes):
    for stage in STAGES:
        bundle.hook(stage, f"echo {stage} >>{notes}/order")
    runtime.run(bundle)
    assert sorted((notes / "order").read_text().split()) == sorted(STAGES)


@pytest.mark.parametrize("stage, statuses", [
    ("prestart", "creating created"), ("createRuntime", "creating created"),
    ("createContainer", "creating created"), ("startContainer", "created"),
    pytest.param("poststart", "running", marks=poststart_in_start),
    ("poststop", "stopped")])
def test_a_hook_reads_the_state(runtime, bundle, notes, stage, statuses):
    container = runtime.start(
        bundle.annotate({"key": "value"}).hook(stage, f"cat >{notes}/state").sh(
            "echo ready; exec sleep 3600"))
    container.expect("ready")
    container.delete("--force")
    state = json.loads((notes / "state").read_text())
    assert state["ociVersion"].startswith("1.")
    assert (state["id"], state["bundle"]) == (container.id, str(bundle.path))
    assert state["annotations"] == {"key": "value"}
    assert state["status"] in statuses.split()
    if stage != "poststop":
        assert state["pid"] == (1 if stage.endswith("Container") else container.pid)


def test_hooks_run_in_the_namespaces_of_the_runtime_or_of_the_container(runtime, bundle, notes):
    for stage in STAGES:
        bundle.hook(stage, f"readlink /proc/self/ns/net >{notes}/{stage}; "
                           f"readlink /proc/self/ns/mnt >>{notes}/{stage}")
    container = runtime.start(bundle.sh("echo ready; exec sleep 3600"))
    container.expect("ready")
    inside = [linux.namespace(container.pid, name) for name in ("net", "mnt")]
    outside = [linux.namespace("self", name) for name in ("net", "mnt")]
    container.delete("--force")
    assert {stage: (notes / stage).read_text().split() for stage in STAGES} == {
        stage: inside if stage.endswith("Container") else outside for stage in STAGES}


def test_create_container_sees_the_mounts_before_the_pivot_and_may_add_one(runtime, bundle):
    bundle.config["root"]["readonly"] = True
    bundle.hook("createContainer", f"cd {bundle.rootfs} && test -c dev/null && "
                                   "mount -t tmpfs none root && echo added >root/file")
    assert runtime.run(bundle.args("cat", "/root/file")).stdout == "added\n"


def test_start_container_is_a_program_of_the_rootfs(runtime, bundle):
    (bundle.rootfs / "hook").write_text("#!/bin/sh\necho hooked >/tmp/file\n")
    (bundle.rootfs / "hook").chmod(0o755)
    bundle.config["hooks"] = {"startContainer": [{"path": "/hook"}]}
    assert runtime.run(bundle.args("cat", "/tmp/file")).stdout == "hooked\n"


def test_hooks_find_loopback_up_and_have_the_last_word_on_it(runtime, bundle, notes):
    bundle.hook("createContainer", f"ip -o link show lo >{notes}/seen && ip link set lo down",
                env=["PATH=/usr/sbin:/usr/bin:/sbin:/bin"])
    assert runtime.run(bundle.args("cat", "/sys/class/net/lo/operstate")).stdout == "down\n"
    assert "<LOOPBACK,UP" in (notes / "seen").read_text()


def test_prestart_can_set_up_the_network_of_the_container(runtime, bundle):
    # This is how Docker attaches a container to its network.
    bundle.hook("prestart", r"""pid=$(sed -n 's/.*"pid": *\([0-9]*\).*/\1/p') &&
                                nsenter --net=/proc/$pid/ns/net ip link set lo mtu 1234""",
                env=["PATH=/usr/sbin:/usr/bin:/sbin:/bin"])
    assert runtime.run(bundle.args("cat", "/sys/class/net/lo/mtu")).stdout == "1234\n"


@pytest.mark.parametrize("stage", STAGES)
def test_a_hook_gets_its_own_arguments_and_environment(runtime, bundle, notes, stage):
    script = f'echo "$0|$1|$OWN|$CALLERS" >{notes}/seen'
    bundle.hook(stage, "", args=["sh", "-c", script, "zero", "o n e"], env=["OWN=a=b"])
    runtime.run(bundle, env={"CALLERS": "leaked"})
    assert (notes / "seen").read_text() == "zero|o n e|a=b|\n"


@pytest.mark.parametrize("keys, seen", [({}, "inherited"), ({"env": []}, "")])
def test_an_empty_environment_is_not_a_missing_one(runtime, bundle, notes, keys, seen):
    for stage in ("createRuntime", "poststop"):
        bundle.hook(stage, f'echo "$CALLERS" >>{notes}/seen', **keys)
    runtime.run(bundle, env={"CALLERS": "inherited"})
    assert (notes / "seen").read_text().splitlines() == [seen, seen]


@poststart_in_start
def test_hooks_succeed_though_the_caller_ignores_children(runtime, bundle):
    container = runtime.create(bundle.hook("poststart", "true").hook("poststop", "true").idle())
    for words in (["start"], ["delete", "--force"]):
        result = runtime.call(*words, container.id,
                              preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN))
        assert result.stderr == ""


def test_start_container_runs_under_a_profile_that_denies_pidfds(runtime, bundle):
    bundle.linux["seccomp"] = {"defaultAction": "SCMP_ACT_ALLOW",
                               "syscalls": [{"names": ["pidfd_open"], "action": "SCMP_ACT_ERRNO"}]}
    bundle.hook("startContainer", "cat >/dev/null && echo hooked >/tmp/file")
    assert runtime.run(bundle.args("cat", "/tmp/file")).stdout == "hooked\n"


@pytest.mark.parametrize("stage", STAGES)
def test_a_hook_need_not_read_a_large_state(runtime, bundle, stage):
    bundle.annotate({"large": "x" * 200000}).hook(stage, "exec <&-; true")
    assert runtime.run(bundle.sh("echo ran")).stdout == "ran\n"


def test_what_hooks_print_is_not_the_output_of_the_container(runtime, bundle):
    for stage in STAGES:
        bundle.hook(stage, "seq 50000; seq 50000 >&2")
    assert runtime.run(bundle.sh("echo ran")).stdout == "ran\n"


@pytest.mark.parametrize("stage", CREATE_STAGES)
def test_a_failing_hook_fails_create(runtime, bundle, notes, stage):
    bundle.hook(stage, "echo the reason >&2; exit 3").hook(stage, f"touch {notes}/later")
    message = runtime.refuse(bundle, key=f"hooks.{stage}[0]: error running {stage} hook #0:")
    assert "the reason" in message
    assert not (notes / "later").exists()


@pytest.mark.parametrize("stage", CREATE_STAGES)
def test_poststop_undoes_a_create_that_a_hook_failed(runtime, bundle, notes, stage):
    runtime.refuse(bundle.hook(stage, "false").hook("poststop", f"touch {notes}/undone"))
    assert (notes / "undone").exists()


def test_a_missing_hook_fails_create(runtime, bundle):
    assert "/absent" in runtime.refuse(bundle.hook("createRuntime", "", path="/absent"))


@pytest.mark.parametrize("stage", ["createRuntime", "createContainer"])
def test_a_hook_that_overruns_its_timeout_is_killed(runtime, bundle, stage):
    assert "timeout" in runtime.refuse(bundle.hook(stage, "exec sleep 3600", timeout=1)).replace(
        "timed out", "timeout")


def test_a_hook_within_its_timeout_passes(runtime, bundle):
    assert runtime.run(bundle.hook("prestart", "sleep 0.1", timeout=3600).sh("echo ran")).stdout


def test_a_failing_start_container_hook_keeps_the_workload_from_running(runtime, bundle):
    result = runtime.run(bundle.hook("startContainer", "exit 3").sh("echo ran"), check=False)
    assert result.code > 0
    assert result.stdout == ""
    runtime.assert_clean()


def test_a_failing_poststart_hook_stops_the_container(runtime, bundle):
    assert runtime.run(bundle.hook("poststart", "exit 3").idle(), check=False).code == 1
    runtime.assert_clean()


@pytest.mark.runwax_only("as the specification orders; runc calls poststart hooks in create")
@pytest.mark.parametrize("stage", ["startContainer", "poststart"])
@pytest.mark.parametrize("keys", [{}, {"path": "/absent"}], ids=["fails", "is missing"])
def test_a_hook_that_fails_in_start_destroys_the_container(runtime, bundle, notes, stage, keys):
    bundle.hook(stage, "exit 3", **keys).hook("poststop", f"echo once >>{notes}/undone")
    container = runtime.create(bundle.idle())
    result = runtime.call("start", container.id, check=False)
    assert result.code == 1 and f"hooks.{stage}[0]" in result.stderr
    assert runtime.containers() == []
    runtime.call("delete", "--force", container.id)
    assert (notes / "undone").read_text() == "once\n"


def test_a_failing_poststop_hook_does_not_keep_the_container(runtime, bundle):
    container = runtime.start(bundle.hook("poststop", "echo the reason >&2; exit 3"))
    container.wait()
    assert "the reason" in runtime.call("delete", container.id, check=False).stderr
    runtime.assert_clean()


@pytest.mark.runwax_only("as the specification orders; runc skips the rest and fails delete")
def test_a_failing_poststop_hook_is_only_a_warning(runtime, bundle, notes):
    container = runtime.create(bundle.hook("poststop", "false").hook("poststop", f">{notes}/later"))
    container.delete()
    assert (notes / "later").exists()


def test_exec_runs_no_hooks(runtime, bundle, notes):
    for stage in STAGES:
        bundle.hook(stage, f"echo {stage} >>{notes}/order")
    container = runtime.start(bundle.sh("echo ready; exec sleep 3600"))
    container.expect("ready")
    (notes / "order").unlink()
    container.exec("true")
    assert not (notes / "order").exists()
