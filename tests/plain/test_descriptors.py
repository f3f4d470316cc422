"""What a workload inherits: its streams, preserved descriptors, and systemd's sockets."""

import os
import select
import stat

import pytest

from harness import TIMEOUT, execute, is_alive, wait_until
from harness.observe import host_tmpfs
from harness.process import finish


@pytest.fixture
def opening(scratch):
    """A wrapper that opens files as descriptors from 3 on; each file holds its number."""
    def wrapper(count, exports=""):
        numbers = range(3, 3 + count)
        for number in numbers:
            (scratch / f"file{number}").write_text(f"{number}\n")
        redirections = " ".join(f"{number}<{scratch}/file{number}" for number in numbers)
        return ["sh", "-c", f'{exports} exec "$@" {redirections}', "sh"]

    return wrapper


@pytest.mark.parametrize("preserved", [0, 2])
def test_only_the_streams_and_preserved_descriptors_are_open(runtime, bundle, opening, preserved):
    flags = ["--preserve-fds", preserved] if preserved else []
    expected = [str(number) for number in range(3 + preserved)]
    assert runtime.run(bundle.args("probe", "descriptors"), *flags, wrapper=opening(5)).lines \
        == expected
    container = runtime.start(bundle.idle())
    assert container.exec("probe", "descriptors", flags=flags, wrapper=opening(5)).lines == expected


def test_preserved_descriptors_keep_their_numbers_until_start(runtime, bundle, opening, scratch):
    runtime.flags += ["--log", scratch / "log"]
    container = runtime.start(bundle.sh("cat <&4; cat <&3"), "--preserve-fds=2", wrapper=opening(2))
    assert (container.wait(), container.stdout) == (0, "4\n3\n")


@pytest.mark.needs_runc("1.2")
def test_preserving_a_descriptor_that_is_not_open_passes_none_of_the_runtime(runtime, bundle):
    result = runtime.run(bundle.args("probe", "descriptors"), "--preserve-fds=20", check=False)
    assert (result.code, result.lines) in [(1, []), (0, ["0", "1", "2"])]


def test_socket_activation(runtime, bundle, opening):
    bundle.sh("echo $LISTEN_FDS $LISTEN_PID; probe descriptors; cat <&4")
    result = runtime.run(bundle, "--preserve-fds=1",
                         wrapper=opening(4, "LISTEN_FDS=2 LISTEN_PID=$$"))
    assert result.lines == ["2 1", "0", "1", "2", "3", "4", "5", "4"]


def test_socket_activation_that_is_meant_for_another_process_is_ignored(runtime, bundle, opening):
    bundle.sh("echo $LISTEN_FDS; exec probe descriptors")
    result = runtime.run(bundle, wrapper=opening(2, f"LISTEN_FDS=2 LISTEN_PID={os.getpid()}"))
    assert result.lines == ["", "0", "1", "2"]


NOTIFY = 'probe send "$NOTIFY_SOCKET" READY=1; exec sleep 3600'


def test_start_relays_readiness_and_names_the_main_process(runtime, bundle, manager):
    container = runtime.create(bundle.sh(NOTIFY), env=manager.env)
    runtime.call("start", container.id, env=manager.env)
    wait_until(lambda: {"READY=1", f"MAINPID={container.pid}"} <= set(manager.lines))
    assert container.status == "running"


def test_run_relays_the_readiness_of_any_user(runtime, bundle, manager):
    words = runtime.bundle_words(bundle.as_user(1000).sh(NOTIFY))
    process = runtime.spawn("run", *words, env=manager.env)
    wait_until(lambda: "READY=1" in manager.lines)
    runtime.call("kill", words[-1], "KILL")
    assert finish(process).code == 137


def test_start_returns_if_the_workload_ends_without_notifying(runtime, bundle, manager):
    container = runtime.create(bundle.sh("exit 4"), env=manager.env)
    runtime.call("start", container.id, env=manager.env)
    assert container.wait() == 4
    assert "READY=1" not in manager.lines


@pytest.mark.parametrize("user_namespace", [False, True])
def test_a_user_can_reopen_its_streams(runtime, bundle, user_namespace):
    if user_namespace:
        bundle.user_namespace()
    script = ["sh", "-c", "cat /dev/stdin >/dev/stdout; echo err >/dev/stderr"]
    result = runtime.run(bundle.as_user(1000).args(*script), input="in\n")
    assert (result.stdout, result.stderr) == ("in\n", "err\n")
    container = runtime.start(bundle.as_user(0).idle())
    result = container.exec(*script, flags=["--user=1000"], input="in\n")
    assert (result.stdout, result.stderr) == ("in\n", "err\n")


def test_a_user_can_reopen_the_pipe_that_an_engine_gave(runtime, bundle):
    reader, writer = os.pipe()
    with open(reader) as output:
        with open(writer) as given:
            runtime.start(bundle.as_user(1000).sh("echo out >/dev/stdout"), stdout=given)
        assert output.read() == "out\n"


def test_a_null_device_given_as_a_stream_keeps_its_owner(runtime, bundle, scratch):
    node = host_tmpfs(scratch / "nodes") / "null"
    os.mknod(node, stat.S_IFCHR | 0o666, os.makedev(1, 3))
    with node.open() as null:
        runtime.start(bundle.as_user(1000), stdin=null).wait()
    assert node.stat().st_uid == 0


def test_the_streams_end_when_the_container_does(runtime, bundle):
    reader, writer = os.pipe()
    with open(reader, "rb", buffering=0) as output:
        with open(writer) as given:
            container = runtime.start(bundle, stdout=given, stderr=given)
        container.wait()
        assert select.select([output], [], [], TIMEOUT)[0]
        assert output.read() == b""


def test_a_created_container_holds_no_directory_of_the_caller(runtime, bundle, scratch):
    directory = host_tmpfs(scratch / "cwd")
    container = runtime.create(bundle.idle(), cwd=directory)
    execute("umount", directory)
    assert is_alive(container.start().pid)
