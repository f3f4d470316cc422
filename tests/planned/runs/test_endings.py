"""Whichever of our processes is killed, nothing lives on and the journal closes the run."""

import os
import signal
from pathlib import Path

import pytest

from harness import IMAGE, is_alive, linux, wait_until
from harness.podman import require
from harness.process import finish, kill
from planned.engine import processes_of
from planned.policy_site import plan

FAMILY = "setsid sleep 3600 & sleep 3600 & echo ready; wait"


def family_of(workload):
    return {workload, *wait_until(lambda: len(found := linux.children(workload)) == 2 and found)}


def supervisor_of(site):
    [pid] = [pid for pid, name in site.runtime.processes().items() if name == "runwax-watch"]
    return pid


def assert_all_end(pids):
    wait_until(lambda: not any(map(is_alive, pids)), "the end of the run's processes")


@pytest.mark.parametrize("victim, event", [("supervisor", "lost"), ("guard", "exit"),
                                           ("monitor", "exit")])
def test_sigkill_under_podman(engine, victim, event):
    container = engine.start(IMAGE, "sh", "-c", FAMILY)
    processes = engine.processes(container)
    family = family_of(processes.workload)
    kill(getattr(processes, victim))
    assert_all_end([*family, processes.guard, processes.supervisor])
    engine.podman.call("rm", "--force", "--time=0", container, check=victim != "monitor")
    assert engine.site.events() == ["start", event]
    if event == "exit":
        assert engine.site.last("exit")["outcome"]["signal"] == 9


def test_sigkill_of_the_runtime_in_the_foreground(any_site, job):
    any_site.save()
    run = any_site.runtime.spawn("run", *any_site.runtime.bundle_words(job.sh(FAMILY)))
    assert run.stdout.readline() == "ready\n"
    [guard] = [pid for pid in linux.children(run.pid)
               if linux.status(pid)["Name"] not in ("runwax-watch", "runwax-signer")]
    processes = processes_of(guard)
    family = family_of(processes.workload)
    run.kill()
    finish(run)
    assert_all_end([*family, guard, processes.supervisor])
    assert any_site.events() == ["start", "exit"]


def test_sigkill_of_start_while_the_hook_works(own_install, job, scratch):
    hook = scratch / "install/libexec/runwax/runwax-receipt-hook"
    real = hook.rename(hook.with_name("real"))
    os.mkfifo(scratch / "gate")
    hook.write_text(f"#!/bin/sh\ncat >{scratch}/state\ncat {scratch}/gate\n"
                    f"exec {real} <{scratch}/state\n")
    hook.chmod(0o755)
    container = own_install.create(job.args("echo", "ran"))
    start = own_install.runtime.spawn("start", container.id)
    with open(scratch / "gate", "w"):
        start.kill()
        finish(start)
    assert container.wait() == 137 and container.stdout == ""
    assert own_install.events() == ["start", "exit"]


def test_a_supervisor_that_is_asked_to_stop_signs_the_exit(site, job):
    container = site.create(job.idle()).start()
    supervisor = supervisor_of(site)
    os.kill(supervisor, signal.SIGTERM)
    assert container.wait() == 137 and site.events() == ["start", "exit"]


@pytest.mark.parametrize("verb", ["state", "delete"])
def test_the_next_verb_that_meets_a_lost_run_signs_it(site, job, verb):
    container = site.create(job.idle()).start()
    kill(supervisor_of(site))
    assert container.wait() == 125
    site.runtime.flags = site.runtime.flags[:2]  # engines leave --config off these calls
    site.runtime.call(verb, container.id)
    [segment] = (site.data / "journal").glob("*.jsonl")
    assert len(segment.read_text().splitlines()) == 2


def test_a_run_that_loses_its_supervisor_while_paused_never_runs_again(site, job):
    container = site.create(job.sh("while echo; do sleep 0.01; done")).start()
    assert "use pause" in site.runtime.call("kill", container.id, "STOP", check=False).stderr
    site.runtime.call("pause", container.id)
    kill(supervisor := supervisor_of(site))
    assert_all_end([supervisor])
    assert site.runtime.call("resume", container.id, check=False).code == 1
    assert container.wait() == 137 and site.events() == ["start", "lost"]


def test_delete_waits_for_the_receipt_of_a_created_or_running_container(site, job):
    site.create(job).delete()
    site.create(job.idle()).start().delete("--force")
    site.runtime.assert_clean()
    assert site.events() == ["refusal", "start", "exit"]


def test_the_supervisor_holds_nothing_of_the_engines(site, job, scratch):
    with open(scratch / "leaked", "w") as leaked:
        site.create(job.idle(), pass_fds=[leaked.fileno()], cwd=job.rootfs)
    supervisor = supervisor_of(site)
    held = [os.stat(path) for path in Path(f"/proc/{supervisor}/fd").iterdir()]
    assert not any(os.path.samestat(one, os.stat(path))
                   for one in held for path in (scratch / "leaked", job.rootfs))
    assert os.readlink(f"/proc/{supervisor}/cwd") == "/"


def test_the_hooks_file_fails_a_plan_under_another_runtime(engine, runtime_path):
    hooks = ["--hooks-dir", runtime_path.parents[1] / "share/containers/oci/hooks.d"]
    assert engine.run(*hooks, IMAGE, "echo", "ran").stdout == "ran\n"
    words = ["--rm", "--runtime", require("runc"), IMAGE, "echo", "ran"]
    assert engine.podman.run(*words, annotations=plan()).stdout == "ran\n"
    assert engine.podman.run(*hooks, *words).stdout == "ran\n"
    result = engine.podman.run(*hooks, *words, annotations=plan(), check=False)
    assert result.stdout == "" and "its runtime is not runwax" in result.stderr
    assert engine.site.events() == ["start", "exit"]
