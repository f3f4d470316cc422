"""create, start, state, kill, delete, run and list."""

import json
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone

import pytest

from harness import is_alive, linux, wait_until
from harness.process import finish

WAIT_FOR_SIGNAL = "trap 'exit 42' {}; echo ready; while :; do sleep 3600 & wait; done"


def test_a_container_goes_from_created_through_running_to_stopped(runtime, bundle):
    bundle.sh("touch /ran; echo ready; exec sleep 3600")
    container = runtime.create(bundle)
    assert container.status == "created"
    assert not (bundle.rootfs / "ran").exists()
    container.start().expect("ready")
    assert container.status == "running"
    assert container.state()["pid"] == container.pid
    container.kill()
    assert container.wait() == 137
    assert container.status == "stopped"
    assert container.state()["pid"] == 0
    container.delete()
    runtime.assert_clean()


def test_the_leftover_check_sees_a_live_container(runtime, bundle):
    runtime.start(bundle.idle())
    assert {entry.split()[0] for entry in runtime.leftovers()} >= {"process", "cgroup", "state"}


def test_successful_verbs_print_nothing(runtime, bundle):
    container = runtime.create(bundle.idle())
    for words in (["start", container.id], ["kill", container.id, "KILL"],
                  ["delete", "--force", container.id]):
        result = runtime.call(*words)
        assert (result.stdout, result.stderr) == ("", "")
    assert (container.stdout, container.stderr) == ("", "")


def test_state_describes_the_container(runtime, bundle):
    annotations = {"org.example.key": 'a "quoted"\nvalue é', "empty": ""}
    container = runtime.create(bundle.annotate(annotations))
    state = container.state()
    assert state.pop("ociVersion").startswith("1.")
    age = datetime.now(timezone.utc) - datetime.fromisoformat(state.pop("created"))
    assert timedelta(0) <= age < timedelta(minutes=10)
    assert isinstance(state.pop("owner"), str)
    assert state == {"id": container.id, "pid": container.pid, "status": "created",
                     "bundle": str(bundle.path), "rootfs": str(bundle.rootfs),
                     "annotations": annotations}


def test_the_bundle_defaults_to_the_working_directory(runtime, bundle):
    result = runtime.call("run", runtime.new_id(), cwd=bundle.sh("echo here").save())
    assert result.stdout == "here\n"


@pytest.mark.parametrize("flag", [["-b", "bundle1"], ["--bundle=./bundle1/"]], ids=" ".join)
def test_a_relative_bundle_is_made_absolute(runtime, bundle, flag):
    id = runtime.new_id()
    runtime.call_to_files("create", *flag, id, cwd=bundle.save().parent).check()
    assert runtime.state(id)["bundle"] == str(bundle.path)


def test_later_verbs_do_not_read_the_config_again(runtime, bundle):
    container = runtime.create(bundle.sh("echo first"))
    bundle.sh("echo second").save()
    assert container.start().wait() == 0
    assert container.stdout == "first\n"
    (bundle.path / "config.json").unlink()
    assert container.status == "stopped"
    container.delete()


def test_an_id_in_use_is_refused_and_its_container_is_unharmed(runtime, bundle):
    container = runtime.start(bundle.idle())
    assert "exist" in runtime.refuse(bundle, id=container.id)
    assert container.exec("echo", "alive").stdout == "alive\n"


def test_an_id_is_free_again_after_delete(runtime, bundle):
    container = runtime.create(bundle)
    container.delete()
    assert runtime.run(bundle.sh("echo again"), id=container.id).stdout == "again\n"


@pytest.mark.needs_runc("1.2")
def test_one_of_several_racing_creates_wins(runtime, bundle):
    words = runtime.bundle_words(bundle.idle())
    with ThreadPoolExecutor(4) as pool:
        codes = pool.map(lambda _: runtime.call_to_files("create", *words).code, range(4))
    assert sorted(codes) == [0, 1, 1, 1]
    runtime.call("start", words[-1])
    assert runtime.state(words[-1])["status"] == "running"


@pytest.mark.runwax_only("the test holds create at runwax's own lock")
def test_a_create_that_is_overtaken_spares_the_container_that_got_its_id(runtime, bundle, scratch):
    words = runtime.bundle_words(bundle.idle())
    id, trace = words[-1], scratch / "trace"
    # The first flock is interrupted, and the process stops before it tries again.
    slow = runtime.spawn("create", *words, wrapper=[
        "strace", "-D", "-o", trace, "-e", "trace=flock",
        "-e", "inject=flock:error=EINTR:signal=STOP:when=1"])
    wait_until(lambda: trace.exists() and "stopped by SIGSTOP" in trace.read_text())
    runtime.call("delete", "--force", id)
    winner = runtime.start(bundle, id=id)
    slow.send_signal(signal.SIGCONT)
    result = finish(slow)
    assert winner.status == "running"
    assert result.code == 1 and "already exists" in result.stderr


def test_containers_run_side_by_side_from_one_bundle(runtime, bundle):
    calls = [runtime.bundle_words(bundle.sh("echo $$")) for _ in range(6)]
    processes = [runtime.spawn("run", *words) for words in calls]
    assert [finish(process).check().stdout for process in processes] == ["1\n"] * 6


@pytest.mark.parametrize("suffix", ["_A.b+c-9", "f" * 64])
def test_usual_ids_are_accepted(runtime, bundle, suffix):
    assert runtime.create(bundle, id=runtime.prefix + suffix).status == "created"


@pytest.mark.parametrize("id", ["", ".", "..", "../x", "a/b", "a b", "a\nb", "é"])
def test_an_invalid_id_is_refused(runtime, bundle, id):
    assert runtime.refuse(bundle, id=id)
    assert not (runtime.directory / "x").exists()


@pytest.mark.parametrize("verb", ["start", "state", "kill", "delete", "pause", "resume", "ps"])
def test_a_verb_on_an_unknown_container_says_so(runtime, verb):
    result = runtime.call(verb, "absent", check=False)
    assert (result.code, result.stdout) == (1, "")
    assert "container does not exist" in result.stderr


def test_a_container_starts_once(runtime, bundle):
    container = runtime.start(bundle.idle())
    assert runtime.call("start", container.id, check=False).code == 1
    assert container.status == "running"
    container.kill()
    container.wait()
    assert runtime.call("start", container.id, check=False).code == 1
    assert container.status == "stopped"


@pytest.mark.parametrize("name, code", [("KILL", 137), ("TERM", 143), ("INT", 130)])
def test_a_container_killed_before_start_never_runs(runtime, bundle, name, code):
    container = runtime.create(bundle.sh("touch /ran"))
    container.kill(name)
    # Go's runtime exits with 2 if it cannot die of the signal.
    assert container.wait() == (2 if runtime.name == "runc" and name != "KILL" else code)
    assert container.status == "stopped"
    assert runtime.call("start", container.id, check=False).code == 1
    assert not (bundle.rootfs / "ran").exists()


@pytest.mark.parametrize("name, words", [
    ("TERM", []), ("USR1", ["USR1"]), ("USR1", ["SIGUSR1"]), ("HUP", ["hup"]), ("USR2", ["12"]),
    ("37", ["37"]), ("TERM", [""])])
def test_kill_sends_the_named_signal(runtime, bundle, name, words):
    container = runtime.start(bundle.sh(WAIT_FOR_SIGNAL.format(name)))
    container.expect("ready")
    runtime.call("kill", container.id, *words)
    assert container.wait() == 42


@pytest.mark.parametrize("name", ["NOSUCH", "999"])
def test_kill_refuses_an_unknown_signal(runtime, bundle, name):
    container = runtime.start(bundle.idle())
    assert runtime.call("kill", container.id, name, check=False).code == 1
    assert container.status == "running"


def test_signal_zero_only_asks_whether_the_container_runs(runtime, bundle):
    container = runtime.start(bundle.idle())
    container.kill(0)
    assert container.status == "running"
    container.kill()
    container.wait()
    result = runtime.call("kill", container.id, 0, check=False)
    assert result.code == 1
    assert "container not running" in result.stderr


def test_a_container_stopped_by_a_signal_still_counts_as_running(runtime, bundle):
    container = runtime.start(bundle.idle())
    container.kill("STOP")
    wait_until(lambda: linux.status(container.pid)["State"].startswith("T"))
    assert container.status == "running"


@pytest.mark.parametrize("flag", ["--all", "-a"])
def test_kill_all_reaches_every_process(runtime, bundle, flag):
    if runtime.name == "runc" and runtime.version >= (1, 2):
        pytest.skip("since 1.2 runc ignores --all")
    container = runtime.start(bundle.idle())
    other = container.exec_detached("sh", "-c", WAIT_FOR_SIGNAL.format("USR1"))
    other.expect("ready")
    runtime.call("kill", flag, container.id, "USR1")
    assert other.wait() == 42


def test_kill_reaches_the_first_process_alone(runtime, bundle):
    container = runtime.start(bundle.sh(
        "trap 'echo got' USR1; echo ready; while :; do sleep 3600 & wait; done"))
    container.expect("ready")
    other = container.exec_detached("sleep", "3600")
    container.kill("USR1")
    container.expect("got")
    os.kill(other.pid, signal.SIGKILL)
    assert other.wait() == 128 + signal.SIGKILL


def test_delete_takes_a_created_container_without_force(runtime, bundle):
    container = runtime.create(bundle.sh("touch /ran"))
    container.delete()
    assert container.wait() == 137
    runtime.assert_clean()
    assert not (bundle.rootfs / "ran").exists()


@pytest.mark.parametrize("flag", ["--force", "-f"])
def test_delete_takes_a_running_container_only_by_force(runtime, bundle, flag):
    container = runtime.start(bundle.idle())
    assert runtime.call("delete", container.id, check=False).code == 1
    assert container.status == "running"
    container.delete(flag)
    assert not is_alive(container.pid)
    runtime.assert_clean()


def test_forced_delete_of_an_unknown_container_succeeds(runtime):
    assert runtime.call("delete", "--force", "absent", check=False).code == 0


def test_delete_keeps_the_bundle_and_what_was_mounted_into_it(runtime, bundle, scratch):
    (scratch / "data").mkdir()
    bundle.bind(scratch / "data", "/data").sh("echo a >/data/file; echo b >/file")
    container = runtime.start(bundle)
    container.wait()
    container.delete()
    assert (scratch / "data/file").read_text() == "a\n"
    assert (bundle.rootfs / "file").read_text() == "b\n"


@pytest.mark.parametrize("code", [0, 1, 42, 255])
def test_run_exits_as_the_workload_does_and_leaves_nothing(runtime, bundle, code):
    result = runtime.run(bundle.sh(f"echo out; echo err >&2; exit {code}"), check=False)
    assert (result.code, result.stdout, result.stderr) == (code, "out\n", "err\n")
    runtime.assert_clean()


def test_run_reports_a_fatal_signal(runtime, bundle):
    bundle.without_namespace("pid").sh("kill -USR1 $$")
    assert runtime.run(bundle, check=False).code == 128 + signal.SIGUSR1


def test_run_passes_input_and_output_unchanged(runtime, bundle):
    data = "".join(map(chr, range(14, 128))) * 10000 + "\0\udcff"
    assert runtime.run(bundle.args("cat"), input=data).stdout == data


@pytest.mark.parametrize("name", ["TERM", "INT", "HUP", "USR1", "QUIT"])
def test_run_forwards_signals(runtime, bundle, name):
    process = runtime.spawn("run", *runtime.bundle_words(bundle.sh(WAIT_FOR_SIGNAL.format(name))))
    assert process.stdout.readline() == "ready\n"
    process.send_signal(signal.Signals["SIG" + name])
    assert finish(process).code == 42
    runtime.assert_clean()


def test_other_verbs_reach_a_container_that_runs_in_the_foreground(runtime, bundle, scratch):
    words = runtime.bundle_words(bundle.sh("echo ready; exec sleep 3600"))
    process = runtime.spawn("run", "--pid-file", scratch / "pid", *words)
    assert process.stdout.readline() == "ready\n"
    wait_until((scratch / "pid").exists)
    state = runtime.state(words[-1])
    assert (state["status"], state["pid"]) == ("running", int((scratch / "pid").read_text()))
    assert runtime.call("exec", words[-1], "echo", "in").stdout == "in\n"
    runtime.call("kill", words[-1], "KILL")
    assert finish(process).code == 137
    runtime.assert_clean()


@pytest.mark.parametrize("flag", ["--detach", "-d"])
def test_a_detached_run_returns_while_the_workload_runs(runtime, bundle, flag):
    container = runtime.create(bundle.sh("echo ready; exec sleep 3600"), flag, verb="run")
    container.expect("ready")
    assert container.status == "running"


def test_run_keep_leaves_the_stopped_container(runtime, bundle):
    id = runtime.new_id()
    assert runtime.run(bundle.sh("exit 3"), "--keep", id=id, check=False).code == 3
    assert runtime.state(id)["status"] == "stopped"
    runtime.call("delete", id)
    runtime.assert_clean()


def test_run_takes_no_subreaper(runtime, bundle):
    assert runtime.run(bundle.sh("exit 3"), "--no-subreaper", check=False).code == 3


def test_list_shows_every_container_in_order(runtime, bundle):
    ids = [f"{runtime.prefix}-{letter}" for letter in "abc"]
    stopped = runtime.start(bundle, id=ids[2])
    created = runtime.create(bundle.idle().annotate({"a": "b"}), id=ids[0])
    running = runtime.start(bundle, id=ids[1])
    stopped.wait()
    expected = [(ids[0], created.pid, "created"), (ids[1], running.pid, "running"),
                (ids[2], 0, "stopped")]

    header, *rows = map(str.split, runtime.call("list").lines)
    assert header == ["ID", "PID", "STATUS", "BUNDLE", "CREATED", "OWNER"]
    assert [(row[0], int(row[1]), row[2]) for row in rows] == expected
    assert {(row[3], row[5]) for row in rows} == {(str(bundle.path), "root")}

    listed = runtime.containers()
    assert [(entry["id"], entry["pid"], entry["status"]) for entry in listed] == expected
    assert listed[0] == created.state() | {"owner": "root"}
    assert json.loads(runtime.call("list", "-f", "json").stdout) == listed
    assert runtime.call("list", "-q").lines == runtime.call("list", "--quiet").lines == ids


@pytest.mark.runwax_only("the test fills the state directory itself")
def test_a_long_list_is_whole_and_in_order(runtime, bundle):
    running = runtime.start(bundle.idle())
    copies = [runtime.root / f"{running.id}-{number:03}" for number in range(200)]
    for copy in copies:
        shutil.copytree(runtime.root / running.id, copy, ignore=shutil.ignore_patterns("*.fifo"))
    (copies[150] / "state.json").write_text("{")
    result = runtime.call("list")
    for copy in copies:
        shutil.rmtree(copy)
    assert [line.split()[:3] for line in result.lines[1:]] == [
        [name, str(running.pid), "running"]
        for name in [running.id, *(copy.name for copy in copies if copy != copies[150])]]
    assert result.stderr.count("\n") == 1 and copies[150].name in result.stderr


def test_list_of_nothing(runtime):
    runtime.root.mkdir(mode=0o700)
    assert len(runtime.call("list").lines) == 1
    assert runtime.call("list", "--quiet").stdout == ""
    assert runtime.containers() == []
    assert runtime.call("list", "--format", "xml", check=False).code == 1
