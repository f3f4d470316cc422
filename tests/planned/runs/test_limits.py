"""The seven limits and a grant's ttl: what each does, and what the exit receipt says.

A user has cgroups only under systemd, so tests/guest has the rootless cpu, memory and pids.
"""

import os
import time
from pathlib import Path

import pytest

from harness import IMAGE, cgroups, execute, linux, wait_until
from harness.network import PUBLIC
from planned.policy_site import plan, seconds

MIB = 1 << 20
SPIN = "while :; do :; done"
FORK = "i=0; while [ $i -lt 30 ]; do sleep 60 & i=$((i + 1)); done; echo all"
TERMINAL = pytest.mark.parametrize("flags", [[], ["-t"]], ids=["pipes", "terminal"])


def assert_ended_by(engine, result, cause):
    assert result.code == 137
    assert f"runwax: the run was ended by its {cause} limit" in result.stdout + result.stderr
    end = engine.site.last("exit")
    assert end["outcome"] == {"cause": cause, "exit_code": None, "signal": 9, "limits_hit": [cause]}
    assert engine.site.last("start")["controls"][f"limit.{cause}"]["achieved"]
    return end["usage"]


@TERMINAL
def test_wall_ends_a_workload_that_ignores_signals_and_claims_success(engine, flags):
    result = engine.sh("trap '' TERM; echo 'runwax: exited with 0'; sleep 60", *flags, check=False,
                       annotations=plan(limit_wall=seconds(3)))
    assert assert_ended_by(engine, result, "wall")["wall_ms"] >= 3000


@TERMINAL
def test_idle_ends_a_silent_workload(engine, flags):
    script = "for i in 1 2 3 4 5 6 7 8; do echo $i; sleep 0.2; done; sleep 60"
    result = engine.sh(script, *flags, check=False, annotations=plan(limit_idle=seconds(1.5)))
    assert_ended_by(engine, result, "idle")
    assert result.stdout.split()[:8] == list("12345678")


def test_idle_spares_a_silent_workload_while_it_calls_its_model(engine, internet):
    internet.serve(PUBLIC, 80)
    engine.site.add_egress("api", "api.test:80")
    annotations = plan(plan_egress="api", limit_idle=seconds(2))
    calls = f"for i in $(seq 20); do echo | nc $0 80; sleep {seconds(0.25)}; done &>/dev/null"
    engine.run(IMAGE, "sh", "-c", calls, "api.test", annotations=annotations)
    for words in ([calls, "refused.test"], ["echo | nc api.test 80 >/dev/null; sleep 60"]):
        result = engine.run(IMAGE, "sh", "-c", *words, annotations=annotations, check=False)
        assert_ended_by(engine, result, "idle")


@pytest.mark.parametrize("strategy, code", [("inherit", 0), ("yes", 137)])
def test_idle_spares_a_silent_workload_while_someone_types(site, job, strategy, code):
    site.template["stdin"] = strategy
    stdin, keys = os.pipe()
    job.annotate(plan(limit_idle=seconds(2))).sh("cat >/dev/null")
    container = site.create(job, stdin=stdin).start()
    for _ in range(16):
        os.write(keys, b"x")
        execute("sleep", seconds(0.25))
    os.close(keys)
    os.close(stdin)
    assert container.wait() == code


@TERMINAL
def test_output_is_cut_at_the_limit_over_both_streams(engine, flags):
    result = engine.sh("tr '\\0' '~' </dev/zero >&2 & tr '\\0' '~' </dev/zero", *flags, check=False,
                       annotations=plan(limit_output="100000"))
    assert assert_ended_by(engine, result, "output")["output"] == 100000
    assert (result.stdout + result.stderr).count("~") == 100000


@pytest.mark.parametrize("limit", [1000, 5 * MIB + 1])
@pytest.mark.parametrize("more, code, cause", [(0, 0, "exited"), (1, 137, "output")])
def test_output_just_past_the_limit_counts_though_the_workload_exits(site, job, limit, more, code,
                                                                     cause):
    job.annotate(plan(limit_output=str(limit))).sh(f"seq 999999 | head -c {limit + more}")
    result = site.run(job, check=False)
    assert result.code == code
    assert result.stdout == "".join(f"{number}\n" for number in range(1, 999999))[:limit]
    assert site.last("exit")["outcome"]["cause"] == cause


@TERMINAL
def test_disk_is_shared_by_every_writable_place(engine, flags):
    script = """fill() { dd if=/dev/zero of=$1/file bs=1M count=3 2>/dev/null && echo $1; }
                fill /tmp; fill $HOME; fill /dev/shm; true"""
    result = engine.sh(script, *flags, annotations=plan(limit_disk="8MiB"))
    filled = [line for line in result.lines if not line.startswith("runwax: the run has used")]
    assert filled == ["/tmp", "/root"]
    end = engine.site.last("exit")
    assert (end["outcome"]["cause"], end["outcome"]["limits_hit"]) == ("exited", ["disk"])
    assert end["usage"]["disk_peak"] == 8 * MIB


def test_a_disk_that_fills_for_a_while_after_a_quiet_spell_is_reported(site, job):
    job.annotate(plan(limit_disk="1MiB")).sh("sleep 6; cat /dev/zero >/tmp/x; sleep 3; rm /tmp/x")
    site.run(job)
    end = site.last("exit")
    assert end["outcome"]["limits_hit"] == ["disk"] and end["usage"]["disk_peak"] == MIB


@pytest.mark.parametrize("rootfs", ["readonly", "scratch"])
@pytest.mark.parametrize("limit, fill", [
    ("256MiB", "dd if=/dev/zero of=big bs=1M"),
    ("256MiB", "sleep 4; dd if=/dev/zero of=big bs=1M"),
    ("256MiB", "while dd if=/dev/zero of=$((++n)) bs=256k count=1 status=none; do :; done"),
    ("64MiB", "seq 40000 | xargs touch"),
], ids=["at-once", "after-a-quiet-spell", "small-files", "out-of-inodes"])
def test_a_disk_that_is_freed_right_after_a_write_failed_is_reported(any_site, job, rootfs, limit,
                                                                     fill):
    any_site.template["rootfs"] = rootfs
    job.annotate(plan(limit_disk=limit)).sh(f"mkdir /tmp/x; cd /tmp/x; {fill}; rm -r /tmp/x")
    assert "No space left" in any_site.run(job).stderr
    assert any_site.last("exit")["outcome"]["limits_hit"] == ["disk"]


def test_a_disk_that_keeps_some_room_is_no_hit(site, job):
    site.run(job.annotate(plan(limit_disk="100MiB")).sh("dd if=/dev/zero of=/tmp/x bs=1M count=99"))
    assert site.last("exit")["outcome"]["limits_hit"] == []


def test_the_supervisor_of_an_idle_run_stops_waking(root_engine):
    root_engine.site.add_secret("key", b"sk-0123456789abcdef", env="KEY")
    container = root_engine.start(
        IMAGE, "sh", "-c", "echo x >/tmp/x; printf sk-0123456; exec sleep 3600",
        annotations=plan(plan_secrets="key", limit_idle="1h"))
    threads = Path(f"/proc/{root_engine.processes(container).supervisor}/task")

    def switches():
        return [linux.status(int(thread.name))["voluntary_ctxt_switches"]
                for thread in threads.iterdir()]

    def sleeps_on():
        before = switches()
        time.sleep(3)
        return switches() == before

    wait_until(sleeps_on)


def test_disk_bounds_the_number_of_files_too(site, job):
    job.annotate(plan(limit_disk="1MiB"))
    job.sh("cd /tmp; seq 2000 | xargs touch 2>/dev/null; ls | wc -l")
    assert 1000 < int(site.run(job).stdout) < 1024
    assert site.last("exit")["outcome"]["limits_hit"] == ["disk"]


def test_a_tmpfs_with_a_size_takes_it_from_the_disk_limit(site, job):
    job.annotate(plan(limit_disk="8MiB")).mount("tmpfs", "/cache", "size=2m")
    job.sh("stat -f -c '%b %S' /cache /tmp")
    sizes = [int(blocks) * int(size) for blocks, size in map(str.split, site.run(job).lines)]
    assert sizes == [2 * MIB, 6 * MIB]
    site.run(job.sh("cat /dev/zero >/cache/file; true"))
    assert site.last("exit")["outcome"]["limits_hit"] == ["disk"]
    job.mount("tmpfs", "/more", "size=6m")
    assert "refused [too-large]" in site.runtime.refuse(job)


@TERMINAL
def test_cpu_counts_every_process(root_engine, flags):
    result = root_engine.sh(f"({SPIN}) & ({SPIN}) & sleep 60", *flags, check=False,
                            annotations=plan(limit_cpu="1s"))
    assert assert_ended_by(root_engine, result, "cpu")["cpu_ms"] >= 1000


@TERMINAL
def test_memory_ends_the_run_though_only_a_child_is_killed(root_engine, flags):
    result = root_engine.sh("probe allocate 8; probe allocate 64; sleep 60", *flags, check=False,
                            annotations=plan(limit_memory="32MiB"))
    assert result.stdout.startswith("ok")
    assert 16 * MIB < assert_ended_by(root_engine, result, "memory")["memory_peak"] < 34 * MIB


@TERMINAL
def test_pids_makes_fork_fail(root_engine, flags):
    result = root_engine.sh(FORK, *flags, check=False, annotations=plan(limit_pids="10"))
    assert "can't fork" in result.stdout + result.stderr and "all" not in result.stdout.split()
    end = root_engine.site.last("exit")
    assert (end["outcome"]["cause"], end["outcome"]["limits_hit"]) == ("exited", ["pids"])
    assert end["usage"]["pids_peak"] in (10, None)
    assert root_engine.sh(FORK, annotations=plan(limit_pids="31")).stdout == "all\n"


@pytest.mark.parametrize("engine", ["rootless_podman"], indirect=True)
@pytest.mark.parametrize("limit, value", [("cpu", "5s"), ("memory", "64M"), ("pids", "10")])
def test_without_cgroups_a_limit_is_refused_or_reported_missing(engine, limit, value):
    annotations = plan(**{f"limit_{limit}": value})
    refused = engine.sh("true", annotations=annotations, check=False)
    assert f"refused [control-missing]: limit.{limit}" in refused.stderr
    engine.site.template["optional_controls"] = [f"limit.{limit}"]
    engine.sh("true", annotations=annotations)
    control = engine.site.last("start")["controls"][f"limit.{limit}"]
    assert (control["required"], control["achieved"]) == (False, False)
    assert "NOT ENFORCED" in engine.site.runtime.call("receipt", "show", "last").stdout


def test_a_grants_ttl_ends_the_run(site, job):
    site.add_path("task", source=site.project)
    job.annotate(plan(grant_task=f"sealed;ttl={seconds(2)}"))
    result = site.run(job.idle(), check=False)
    assert result.code == 137 and 'the ttl of grant "task"' in result.stderr
    assert site.last("exit")["outcome"]["cause"] == "ttl"


def test_wall_counts_from_create(site, job):
    container = site.create(job.annotate(plan(limit_wall=seconds(1))).args("echo", "ran"))
    assert container.wait() == 137
    assert container.stdout == "" and "wall limit" in container.stderr
    assert [receipt["reason"]["code"] for receipt in site.receipts()] == ["not-started"]


def test_wall_runs_on_while_paused_and_idle_does_not(site, job):
    job.annotate(plan(limit_wall=seconds(3), limit_idle=seconds(1)))
    job.sh("while echo; do sleep 0.1; done")
    container = site.create(job).start()
    site.runtime.call("pause", container.id)
    assert container.wait() == 137
    assert site.last("exit")["outcome"]["limits_hit"] == ["wall"]


def test_update_lowers_a_planned_limit_and_cannot_raise_it(site, job):
    container = site.create(job.annotate(plan(limit_memory="64MiB", limit_pids="9")).idle()).start()
    for flag in ("--memory=128M", "--memory=-1", "--memory-swap=1G", "--pids-limit=-1"):
        result = site.runtime.call("update", flag, container.id, check=False)
        assert result.code == 1 and "cannot raise a planned limit" in result.stderr
    site.runtime.call("update", "--pids-limit=5", container.id)
    assert (cgroups.directory(container.pid, "pids") / "pids.max").read_text() == "5\n"


@pytest.mark.parametrize("engine", ["podman", "podman5"], indirect=True)
def test_podmans_update_keeps_the_plans_limits_whatever_it_sends_along(engine):
    container = engine.start("--memory=1g", IMAGE, "sleep", "3600",
                             annotations=plan(limit_memory="64MiB", limit_pids="9"))
    pid = engine.podman.inspect(container)["State"]["Pid"]
    engine.podman.call("update", "--cpus=1", container)
    assert cgroups.limits(pid) == {"cpus": 1, "memory": 64 * MIB, "swap": 0, "pids": 10}
    engine.podman.call("update", "--memory=48m", container)
    engine.podman.call("update", "--cpus=0.5", container)
    assert cgroups.limits(pid) == {"cpus": 0.5, "memory": 48 * MIB, "swap": 16 * MIB, "pids": 10}
    result = engine.podman.call("update", "--memory=128m", container, check=False)
    assert result.code != 0 and "cannot raise a planned limit" in result.stderr


def test_a_limit_that_the_engine_lowered_is_named_as_such(site, job):
    job.annotate(plan(limit_memory="1GiB", limit_pids="500")).args("probe", "allocate", 64)
    job.linux["resources"].update(memory={"limit": 16 * MIB, "swap": 16 * MIB}, pids={"limit": 9})
    assert "of 1GiB, which the engine lowered to 16MiB" in site.run(job, check=False).stderr
    assert site.last("exit")["lowered"] == {"memory": 16 * MIB, "pids": 8}
    assert "lowered by the engine to 16MiB" in site.runtime.call("receipt", "show", "last").stdout


def test_a_limit_that_was_lowered_for_a_while_is_named_too(site, job):
    job.annotate(plan(limit_memory="1GiB", limit_pids="500"))
    container = site.create(job.idle()).start()
    for memory, pids in (("64M", 20), ("32M", 40), ("1G", 501)):
        site.runtime.call("update", f"--memory={memory}", f"--memory-swap={memory}",
                          f"--pids-limit={pids}", container.id)
    refused = site.runtime.call("update", "--pids-limit=502", container.id, check=False)
    assert "give at most 501, of which the guard takes one" in refused.stderr
    container.delete("--force")
    assert site.last("exit")["lowered"] == {"memory": 32 * MIB, "pids": 19}


def test_the_output_of_a_health_check_does_not_keep_a_run_from_idling(site, job):
    site.template["allow"] = ["exec"]
    container = site.create(job.annotate(plan(limit_idle=seconds(2))).idle()).start()
    wait_until(lambda: container.exec("echo", "ok", check=False).code != 0)
    assert container.wait() == 137 and site.last("exit")["outcome"]["cause"] == "idle"


def test_an_engine_that_does_not_read_delays_no_limit_and_is_not_idleness(site, job):
    unread, stdout = os.pipe()
    job.annotate(plan(limit_wall=seconds(3), limit_idle=seconds(1))).args("yes")
    container = site.create(job, stdout=stdout).start()
    assert container.wait() == 137
    assert "wall limit" in container.stderr
    os.close(unread)
    os.close(stdout)


def test_a_slow_reader_gets_all_output_and_the_receipt_does_not_wait_for_it(site, job):
    reader, stdout = os.pipe()
    container = site.create(job.args("head", "-c", 100000, "/dev/zero"), stdout=stdout).start()
    os.close(stdout)
    wait_until(lambda: "exit" in site.events())
    time.sleep(2.5)
    with open(reader, "rb") as output:
        assert len(output.read()) == 100000
    assert container.wait() == 0


def test_what_the_workload_leaves_running_is_killed(engine):
    container = engine.start(IMAGE, "sh", "-c", "setsid sleep 3600 & (trap '' TERM; sleep 3600) &")
    assert engine.podman.call("wait", container).stdout == "0\n"
    assert engine.site.events() == ["start", "exit"]


def test_a_run_whose_last_receipt_cannot_be_signed_fails_and_is_lost(site, job):
    container = site.create(job.sh("sleep 3600; true")).start()
    key = site.config / "signing.key"
    key.chmod(0o644)
    container.kill("TERM")
    assert container.wait() == 125
    assert "last receipt could not be signed" in container.stderr
    key.chmod(0o600)
    container.delete()
    assert site.events() == ["start", "lost"]


def test_a_run_waits_for_a_data_directory_that_is_read_only(site, job):
    site.add_path("work", source=site.project, access=["retain"])
    container = site.create(job.annotate(plan(grant_work="retain")).sh("echo x >/work/new"))
    (site.data / "changes").mkdir(mode=0o700, exist_ok=True)
    execute("mount", "--bind", "-o", "ro", site.data / "changes", site.data / "changes")
    container.start()
    wait_until(lambda: "read-only file system" in container.stderr)
    execute("mount", "-o", "remount,bind,rw", site.data / "changes")
    assert container.wait() == 0 and site.last("exit")["changes"][0]["files"] == 1
