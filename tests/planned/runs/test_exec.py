"""exec, health checks and the other verbs on a planned container."""

import json

import pytest

from harness import IMAGE, is_alive, linux, wait_until
from harness.process import kill
from planned.policy_site import plan

NAMESPACES = "for kind in cgroup ipc mnt net pid user uts; do readlink /proc/self/ns/$kind; done"


@pytest.fixture
def running(any_site, job):
    any_site.template["allow"] = ["exec"]
    job.annotate(plan(grant_workspace="sealed", limit_output="100000"))
    job.bind(any_site.project, "/workspace", "ro").sh(f"{NAMESPACES}; exec sleep 3600")
    return any_site.create(job).start()


def test_exec_and_health_checks_are_refused_unless_allowed(engine):
    container = engine.start("--health-cmd=true", "--health-interval=disable", IMAGE, "sleep", 3600)
    result = engine.podman.call("exec", container, "echo", "ran", check=False)
    assert result.code != 0 and result.stdout == "" and "refused [exec-denied]" in result.stderr
    assert engine.podman.call("healthcheck", "run", container, check=False).code != 0
    start, *refusals = engine.site.receipts()
    assert [refusal["exec_in"] for refusal in refusals] == [start["run"]] * 2
    for name in ("last", container):
        assert start["run"] in engine.site.runtime.call("receipt", "show", name).stdout


def test_podmans_verbs_work_on_a_planned_container(engine):
    engine.site.template["allow"] = ["exec"]
    container = engine.start("--health-cmd=true", "--health-interval=disable", IMAGE, "sleep", 3600)
    call = engine.podman.call
    result = call("exec", "-i", "-u", 1000, "-e", "TOKEN=x", container, "sh", "-c",
                  "cat; id -u; echo $TOKEN >&2; exit 5", input="line\n", check=False)
    assert (result.code, result.stdout, result.stderr) == (5, "line\n1000\n", "\n")
    assert call("exec", "-t", container, "tty").stdout.startswith("/dev/pts/")
    call("healthcheck", "run", container)
    assert "sleep 3600" in call("top", container).stdout
    if not engine.podman.user:
        call("pause", container)
        call("unpause", container)
        assert json.loads(call("stats", "--no-stream", "--format=json", container).stdout)
    call(f"--runtime-flag=config={engine.site.config}", "restart", container)
    call("kill", container)
    call("wait", container)
    call("rm", container)
    assert engine.site.events() == ["start", "exec", "exec", "exec", "exit", "start", "exit"]


def test_exec_is_inside_the_same_boundary_with_a_receipt_of_its_own(any_site, running):
    running.expect("uts:")
    assert running.exec("sh", "-c", NAMESPACES).stdout == running.stdout
    attempts = running.exec("sh", "-c", "cat /workspace/file; touch /workspace/new /bin/new; "
                            "unshare -U true; probe descriptors", check=False)
    assert attempts.lines == ["content", "0", "1", "2"]
    assert attempts.stderr.count("Read-only") == 2 and "not permitted" in attempts.stderr
    start, first, second = any_site.receipts()
    assert second["event"] == "exec" and second["run"] == start["run"]
    assert second["executable"] == start["executable"] and second["command"] != first["command"]
    assert second["controls"]["landlock"] == start["controls"]["landlock"]


def test_exec_gets_no_more_than_the_plan_allows(any_site, running):
    result = running.exec("echo", "ran", flags=["--cap=CAP_SYS_ADMIN"], check=False)
    assert result.stdout == "" and "refused [capability-denied]" in result.stderr
    assert any_site.events() == ["start", "refusal"]


def test_exec_does_not_run_without_its_receipt(any_site, running):
    (any_site.config / "signing.key").chmod(0o644)
    result = running.exec("echo", "ran", check=False)
    assert result.stdout == "" and "refused [unsafe-file]" in result.stderr
    (any_site.config / "signing.key").chmod(0o600)
    assert running.exec("echo", "ran").stdout == "ran\n"
    assert any_site.events() == ["start", "exec"]


def test_the_output_of_exec_counts_against_the_limit(any_site, running):
    assert len(running.exec("yes", check=False).stdout) <= 100000
    assert running.wait() == 137
    assert any_site.last("exit")["outcome"]["cause"] == "output"


def test_exec_ends_with_its_guard_and_with_the_run(any_site, running):
    first, second = (running.exec_detached("sleep", 3600) for _ in range(2))
    [process] = linux.children(first.pid)
    kill(first.pid)
    wait_until(lambda: not is_alive(process))
    running.kill("TERM")
    assert (running.wait(), second.wait()) == (143, 137)
    assert any_site.last("exit")["outcome"]["cause"] == "signaled"


def test_exec_returns_though_it_leaves_a_daemon(running):
    assert running.exec("sh", "-c", "sleep 3600 & echo done").stdout == "done\n"


def test_no_other_container_joins_the_processes_of_a_run(site, job, new_bundle):
    def joining(container):
        return new_bundle().namespace("pid", f"/proc/{container.pid}/ns/pid").args("ps")

    planned = site.create(job.idle()).start()
    plain = site.runtime.start(new_bundle().args("sleep", "3600"))
    assert "sleep 3600" in site.runtime.run(joining(plain)).stdout
    result = site.runtime.run(joining(planned), check=False)
    assert (result.code, result.stdout) == (1, "")
    assert f"planned container {planned.id}" in result.stderr


def test_exec_before_start_is_refused(site, job):
    site.template["allow"] = ["exec"]
    result = site.create(job).exec("echo", "ran", check=False)
    assert result.stdout == "" and "refused [exec-denied]" in result.stderr


def test_containerds_verbs_work_on_a_planned_container(containerd, site, job, scratch):
    site.template["allow"] = ["exec"]
    site.save()
    runtime = scratch / "runwax"
    runtime.write_text(f'#!/bin/sh\nexec {site.runtime.path} --config {site.config} "$@"\n')
    runtime.chmod(0o755)
    flags = [f"--runc-binary={runtime}", "--annotation=io.runwax.plan=default",
             "--annotation=io.runwax.grant.workspace=sealed",
             f"--mount=type=bind,src={site.project},dst=/workspace,options=rbind:ro", job.rootfs]
    result = containerd.run("--rm", *flags, containerd.new_id(), "/bin/sh", "-c",
                            "/bin/cat /workspace/file; exit 7", check=False)
    assert (result.code, result.stdout) == (7, "content\n")

    task = containerd.new_id()
    containerd.run("--detach", "--null-io", *flags, task, "/bin/sleep", "3600")
    assert containerd.call("task", "exec", "--exec-id=one", "--fifo-dir", scratch, task,
                           "/bin/cat", "/workspace/file").stdout == "content\n"
    containerd.call("task", "pause", task)
    assert containerd.tasks()[task] == "PAUSED"
    containerd.call("task", "resume", task)
    containerd.call("task", "kill", task)
    wait_until(lambda: containerd.tasks()[task] == "STOPPED")
    containerd.remove_containers()
    assert site.events() == ["start", "exit", "start", "exec", "exit"]
