"""Only runwax-signer opens the private key, and a signer's trouble stays with its own run."""

import base64
import contextlib
import fcntl
import hashlib
import json
import os
import platform
import re
import signal
from pathlib import Path

import pytest

from harness import execute, is_alive, linux, syscalls, wait_until
from harness.process import finish, kill
from planned.policy_site import Site, plan
from planned.receipts.opens import watch_opens

SIGNER = "runwax-signer"
KEY, STAGED, IMPORTED = "signing.key", "signing.key.next", "mine.pem"


def processes_named(site, name):
    return [pid for pid, found in site.runtime.processes().items() if found == name]


def only_process(site, name):
    return wait_until(lambda: len(found := processes_named(site, name)) == 1 and found[0])


def program_of(site):
    return site.runtime.path.parents[1] / "libexec/runwax" / SIGNER


def put_before_the_signer(site, script):
    """Each signer that starts from now on first runs these commands. Returns the real one."""
    program = program_of(site)
    real = program.rename(program.with_name("real"))
    program.write_text(f"#!/bin/sh\n{script}\nexec {real}\n")
    program.chmod(0o755)
    return real


def stopped_processes(site):
    return [pid for pid in site.runtime.processes() if is_stopped(pid)]


def is_stopped(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return linux.status(pid)["State"].startswith("T")


@pytest.mark.parametrize("caller", ["runtime", "rootless_runtime"], ids=["root", "rootless"])
def test_only_the_signer_opens_the_key(request, caller, job):
    runtime = request.getfixturevalue(caller)
    config = runtime.directory / "config"
    config.mkdir(mode=0o700)
    execute("openssl", "genpkey", "-algorithm", "ed25519", "-out", config / IMPORTED)
    if runtime.user:
        runtime.user.own(config)
        job.rootless(runtime.user)

    with watch_opens(config) as openers:
        @contextlib.contextmanager
        def opening(*names):
            openers.clear()
            yield
            private = {name: openers[name] for name in {KEY, STAGED, IMPORTED} & openers.keys()}
            assert private == dict.fromkeys(names, {SIGNER})

        with opening(KEY, IMPORTED):
            runtime.call("--config", config, "setup", "--key", config / IMPORTED,
                         "--within", job.path, "--data", runtime.directory / "data")
        with opening(KEY):
            site = Site(runtime)
        site.template["allow"] = ["exec"]
        with opening(KEY):
            site.check()
        with opening(KEY):
            runtime.call("doctor", check=False)
        with opening(KEY):
            container = site.create(job.idle())
        with opening(KEY):
            container.start()
        with opening(KEY):
            container.exec("true")
        with opening(KEY):
            assert container.exec("true", flags=["--cap", "CAP_SYS_ADMIN"], check=False).code
        with opening(KEY):
            container.delete("--force")
        container = site.create(job).start()
        with opening(KEY):
            kill(only_process(site, "runwax-watch"))
            container.wait()
            container.delete()
        lost = site.last("lost")["run"]
        with opening(KEY):
            runtime.refuse(job.annotate(plan("unknown")))
        with opening(KEY, STAGED):
            anchor = json.loads(runtime.call("key", "rotate", "--json").stdout)["anchor"]
        with opening(KEY):
            exported = runtime.call("receipt", "export", lost).lines
        assert [len(json.loads(line)["signatures"]) for line in exported] == [2, 2]
        with opening():
            assert site.events() == "start exec refusal exit start lost refusal rotate".split()
            runtime.call("receipt", "ack", anchor)
        with opening(KEY):
            runtime.call("prune")
        assert site.events() == ["prune"]

        execute("cat", config / KEY)
        assert "cat" in openers[KEY]


def test_no_other_program_has_the_code_for_private_keys(runtime_path):
    words = b"it must be a key with no passphrase"
    programs = [runtime_path, *(runtime_path.parents[1] / "libexec/runwax").iterdir()]
    assert [path.name for path in programs if words in path.read_bytes()] == [SIGNER]


def test_a_key_is_imported_from_a_pipe(runtime):
    pem = execute("openssl", "genpkey", "-algorithm", "ed25519").stdout
    config = runtime.directory / "config"
    runtime.call("--config", config, "setup", "--key", "/dev/stdin", "--within", "/usr",
                 "--data", runtime.directory / "data", input=pem)
    assert (config / KEY).read_text() == pem


def writable_memory(pid):
    regions = re.findall(r"^(\w+)-(\w+) rw", Path(f"/proc/{pid}/maps").read_text(), re.MULTILINE)
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        return b"".join(os.pread(memory.fileno(), int(end, 16) - int(start, 16), int(start, 16))
                        for start, end in regions)


def test_an_idle_signer_holds_no_key_and_nothing_of_the_engines(any_site, job, scratch):
    with open(scratch / "leaked", "w") as leaked:
        any_site.create(job, pass_fds=[leaked.fileno()])
    # The supervisor's has read the key, and the hook's has not yet.
    signers = wait_until(lambda: len(found := processes_named(any_site, SIGNER)) == 2 and found)
    text = (any_site.config / KEY).read_text().splitlines()[1]
    seed = base64.b64decode(text)[-32:]
    expanded = hashlib.sha512(seed).digest()
    secrets = [seed[:16], seed[16:], expanded[1:17], expanded[32:48], text[-20:].encode()]
    for pid in signers:
        own = Path(f"/proc/{pid}")
        wait_until(lambda: (own / "wchan").read_text() != "0")
        wait_until(lambda: len({os.readlink(fd) for fd in (own / "fd").iterdir()}) == 1)
        assert os.readlink(own / "fd/0").startswith("socket:") and os.readlink(own / "cwd") == "/"
        assert (own / "environ").read_bytes() == b""
        memory = writable_memory(pid)
        assert bytes(program_of(any_site)) in memory, "this reads its memory"
        assert not [secret for secret in secrets if secret in memory]


def test_its_own_user_cannot_look_into_the_signer(rootless_runtime):
    config = rootless_runtime.directory / "config"
    user = rootless_runtime.user
    reader, writer = os.pipe()
    os.fchown(reader, user.uid, user.gid)
    with open(reader) as stdin, open(writer, "w"):
        setup = rootless_runtime.spawn("--config", config, "setup", "--key", "/dev/stdin",
                                       "--within", "/usr", "--data", config.with_name("data"),
                                       stdin=stdin)
        [signer] = wait_until(lambda: linux.children(setup.pid))
        wait_until(lambda: Path(f"/proc/{signer}/fd/6").exists(), "the signer to read the pipe")
        for pid, code in [(setup.pid, 0), (signer, 1)]:
            assert execute("cat", f"/proc/{pid}/maps", check=False,
                           **user.popen_options).code == code
        setup.kill()
        finish(setup)
        wait_until(lambda: not is_alive(signer), "the signer to follow its caller")


@pytest.mark.parametrize("trouble", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
def test_a_signer_is_replaced(any_site, job, trouble):
    container = any_site.create(job.idle())
    for pid in wait_until(lambda: len(found := processes_named(any_site, SIGNER)) == 2 and found):
        os.kill(pid, trouble)
    container.start().delete("--force")
    assert any_site.events() == ["start", "exit"]
    any_site.runtime.assert_clean()


def test_a_stopped_signer_stalls_no_other_run(own_install, job, scratch):
    site = own_install
    container = site.create(job.idle()).start()
    real = put_before_the_signer(site, "kill -STOP $$")
    kill(only_process(site, SIGNER))
    container.kill()
    [stopped] = wait_until(lambda: stopped_processes(site), "the next signer")
    os.link(real, scratch / "real")
    os.rename(scratch / "real", program_of(site))

    with contextlib.ExitStack() as held:
        held.callback(os.close, journal := os.open(site.data / "journal", os.O_RDONLY))
        fcntl.flock(journal, fcntl.LOCK_EX | fcntl.LOCK_NB)
    site.run(job.args("true"))
    site.runtime.call("key", "rotate")
    assert site.events() == ["start", "start", "exit", "rotate"] and is_stopped(stopped)

    # What it was asked to sign no longer follows the journal's end, and names a retired key.
    os.kill(stopped, signal.SIGCONT)
    assert container.wait() == 137
    assert wait_until(lambda: site.events()[4:]) == ["exit"]
    assert site.last("exit")["container"] == container.id


def poll_timeout(pid):
    """In seconds, if the process is in `poll`, or in the `ppoll` that stands for it on arm64."""
    number, *arguments = Path(f"/proc/{pid}/syscall").read_text().split()
    if platform.machine() == "x86_64":
        in_poll = number == str(syscalls.number("poll"))
        return int(arguments[2], 16) % (1 << 32) / 1000 if in_poll else None
    if number != str(syscalls.number("ppoll")) or int(arguments[2], 16) == 0:
        return None
    with open(f"/proc/{pid}/mem", "rb") as memory:
        return int.from_bytes(os.pread(memory.fileno(), 8, int(arguments[2], 16)), "little")


def test_retained_work_outlasts_a_signer_that_stalls(own_install, job):
    site = own_install
    site.policy["paths"]["workspace"]["access"] = ["retain"]
    job.bind(site.project, "/workspace", "ro").annotate(plan(grant_workspace="retain"))
    container = site.create(job.sh("echo work > /workspace/file; echo ready; sleep 600")).start()
    container.expect("ready")
    supervisor = only_process(site, "runwax-watch")
    put_before_the_signer(site, "kill -STOP $$")
    kill(only_process(site, SIGNER))
    container.kill()
    [stopped] = wait_until(lambda: stopped_processes(site), "the next signer")
    # The kernel shows how long the supervisor means to wait, so the test need not sit that out.
    assert 3000 < wait_until(lambda: poll_timeout(supervisor)) <= 3600

    os.kill(stopped, signal.SIGCONT)
    assert container.wait() == 137
    assert wait_until(lambda: site.events()[1:]) == ["exit"]
    assert "+work" in site.runtime.call("diff", "last").lines


def test_a_run_keeps_its_signer_when_the_program_goes(own_install, job):
    container = own_install.create(job.idle()).start()
    program_of(own_install).unlink()
    container.delete("--force")
    assert own_install.events() == ["start", "exit"]


@pytest.mark.parametrize("script, cause", [
    (None, "no such file or directory"), ("head -c 1 >/dev/null; exit", "it died"),
    pytest.param("kill -STOP $$", "it did not answer in time", marks=pytest.mark.long)],
    ids=["missing", "dying", "hanging"])
def test_without_a_signer_nothing_runs(own_install, job, script, cause):
    site = own_install
    real = put_before_the_signer(site, script)
    if script is None:
        program_of(site).unlink()
    key = (site.config / KEY).read_bytes()
    for message in [site.runtime.refuse(job), site.call_check().stderr,
                    site.runtime.call("key", "rotate", check=False).stderr]:
        assert "journal-unusable" in message and f"{SIGNER} failed" in message and cause in message
    if script is None:
        assert SIGNER in site.runtime.call("doctor", check=False).stdout
    assert site.events() == [] and (site.config / KEY).read_bytes() == key

    real.rename(program_of(site))
    site.run(job)
    assert site.events() == ["start", "exit"]


def test_an_exit_that_no_signer_signs_is_declared_lost_later(own_install, job):
    site = own_install
    container = site.create(job.idle()).start()
    away = program_of(site).rename(program_of(site).with_name("away"))
    kill(only_process(site, SIGNER))
    container.kill()
    assert container.wait() != 0
    wait_until(lambda: f"{SIGNER} failed" in container.stderr)
    assert site.events() == ["start"]
    away.rename(program_of(site))
    wait_until(lambda: site.events() == ["start", "lost"])
