"""Receipts of real runs, judged by openssl and hashlib as well as by `receipt verify`."""

import base64
import fcntl
import hashlib
import json
import os
import signal

import pytest

from harness import execute, linux, wait_until
from harness.process import finish
from planned.policy_site import plan


@pytest.fixture
def overlapped(site, runtime, job):
    """The journal of a run `outer` during which a run `inner` came and went."""
    outer = runtime.start(job.annotate(plan(plan_label="outer")).idle())
    runtime.run(job.annotate(plan(plan_label="inner")).args("true"))
    outer.kill()
    outer.wait()
    outer.delete()
    return runtime.call("receipt", "export").lines


def payload(line):
    return base64.b64decode(json.loads(line)["payload"])


def verify(site, text, *flags):
    """As on another machine: with the public key, and a config directory that does not exist."""
    return execute(site.runtime.path, "--config", "/nonexistent", "receipt", "verify", "-",
                   "--key", site.config / "signing.pub", *flags, input=text, check=False)


def test_openssl_verifies_a_signature(site, runtime, job, scratch):
    runtime.run(job)
    line = runtime.call("receipt", "export", "last").lines[-1]
    envelope = json.loads(line)
    (scratch / "signature").write_bytes(base64.b64decode(envelope["signatures"][0]["sig"]))

    def openssl(body):
        kind = b"application/vnd.in-toto+json"
        message = b"DSSEv1 %d %b %d %b" % (len(kind), kind, len(body), body)
        (scratch / "message").write_bytes(message)
        return execute("openssl", "pkeyutl", "-verify", "-pubin", "-rawin", "-inkey",
                       site.config / "signing.pub", "-in", scratch / "message", "-sigfile",
                       scratch / "signature", check=False).code

    assert openssl(payload(line)) == 0
    assert openssl(payload(line).replace(b'"exit_code":0', b'"exit_code":1')) == 1
    assert envelope["payloadType"] == "application/vnd.in-toto+json"
    statement = json.loads(payload(line))
    assert statement["_type"] == "https://in-toto.io/Statement/v1"
    assert statement["predicateType"] == "urn:runwax:receipt:v1"
    plan_digest = statement["predicate"]["plan"]["digest"].removeprefix("sha256:")
    assert {"name": "plan", "digest": {"sha256": plan_digest}} in statement["subject"]


def test_the_links_are_digests_of_payloads(site, overlapped):
    digests = ["sha256:" + hashlib.sha256(payload(line)).hexdigest() for line in overlapped]
    receipts = site.receipts()
    assert [one["event"] for one in receipts] == ["start", "start", "exit", "exit"]
    assert [one["sequence"] for one in receipts] == [1, 2, 3, 4]
    assert [one["previous"] for one in receipts] == [None, *digests[:3]]
    assert [one["run_previous"] for one in receipts] == [None, None, digests[1], digests[0]]
    assert site.runtime.call("receipt", "verify").stdout == f"4:{digests[3]}\n"


def test_a_changed_dropped_or_reordered_receipt_fails(site, runtime, overlapped):
    one, two, three, four = overlapped
    forged = payload(three).replace(b'"exit_code":0', b'"exit_code":1')
    changed = json.dumps(json.loads(three) | {"payload": base64.b64encode(forged).decode()})
    [segment] = site.data.glob("journal/*.jsonl")
    for lines, cause in [([one, two, changed, four], ":3: the signature does not match"),
                         ([one, two, three[:-9], four], ":3: the line is not a whole receipt"),
                         ([two, three, four], ":1: the receipts before 2 are missing"),
                         ([one, two, four], ":3: receipt 4 follows receipt 2"),
                         ([one, three, two, four], ":2: receipt 3 follows receipt 1"),
                         (overlapped, None)]:
        text = "".join(line + "\n" for line in lines)
        segment.write_text(text)
        for result in (verify(site, text), runtime.call("receipt", "verify", check=False)):
            assert result.code == (1 if cause else 0), result
            assert (cause or "verified 4 receipts") in result.stderr


def test_an_export_of_one_run_is_checked_on_its_own_links(site, runtime, overlapped):
    start, end = runtime.call("receipt", "export", "outer").lines
    assert [start, end] == [overlapped[0], overlapped[3]]
    whole = json.loads(verify(site, f"{start}\n{end}\n", "--json").stdout)
    assert (whole["ok"], whole["gapless"], whole["run_ended"]) == (True, False, True)
    assert json.loads(verify(site, start, "--json").stdout)["run_ended"] is False
    assert verify(site, end).code == 1
    assert verify(site, f"{end}\n{start}\n").code == 1
    assert json.loads(verify(site, f"{start}\n{overlapped[2]}\n", "--json").stdout)["ok"] is False


def test_an_export_verifies_as_other_dsse_tools_pass_it_on(site, runtime, job):
    runtime.run(job)
    runtime.call("key", "rotate")
    foreign = {"keyid": "a witness", "sig": "-_" * 43 + "8"}

    def passed_on(line, keep=slice(None, None, -1)):
        envelope = json.loads(line)
        own = [{"sig": base64.urlsafe_b64encode(base64.b64decode(one["sig"])).decode().rstrip("="),
                "note": 1} for one in envelope["signatures"]]
        return json.dumps(envelope | {
            "payload": base64.urlsafe_b64encode(payload(line)).decode(), "note": {},
            "signatures": [foreign, *own[keep], foreign]}) + "\n"

    # The rotation has two signatures, and so has each receipt of the run that came before it.
    for words in ([], ["last"]):
        lines = runtime.call("receipt", "export", *words).lines
        anchor = verify(site, "\n".join(lines)).check().stdout
        assert verify(site, "".join(map(passed_on, lines))).check().stdout == anchor
        for keep in (slice(0), slice(1), slice(1, 2)):
            assert verify(site, "".join(passed_on(line, keep) for line in lines)).code == 1


def test_streams_that_do_not_block_are_waited_for(site, runtime, overlapped):
    """Node.js hands its children such pipes."""
    reader, writer = os.pipe2(os.O_NONBLOCK)
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 0)
    page = os.write(writer, b"\n" * (1 << 20))

    def blocked(child):
        wait_until(lambda: child.poll() is not None or linux.status(child.pid)["State"][0] == "S")
        return child

    export = blocked(runtime.spawn("receipt", "export", stdout=writer))
    export.send_signal(signal.SIGSTOP)
    wait_until(lambda: export.poll() is not None or linux.status(export.pid)["State"][0] == "T")
    os.close(writer)
    os.read(reader, page)
    check = blocked(runtime.spawn("receipt", "verify", "-", "--key", site.config / "signing.pub",
                                  stdin=reader))
    os.close(reader)
    export.send_signal(signal.SIGCONT)
    finish(export).check()
    assert "verified 4 receipts" in finish(check).check().stderr


@pytest.mark.parametrize("flags", ["", "P"])
def test_a_program_of_another_format_is_measured_by_its_path(site, runtime, job, scratch, flags):
    """Emulators are registered with P, which puts the first argument after the path."""
    register = ["unshare", "--map-root-user", "--mount", "sh", "-c",
                f'mount -t binfmt_misc none "$0" && echo ":a:M::alien::/bin/emulator:{flags}" '
                '>"$0/register" && exec "$@"', scratch / "formats"]
    (scratch / "formats").mkdir()
    if execute(*register, "true", check=False).code != 0:
        pytest.skip("a user namespace has no binfmt_misc of its own before Linux 6.7")
    (job.rootfs / "bin/emulator").write_text("#!/bin/sh\necho emulated\n")
    (job.rootfs / "bin/agent").write_text("alien")
    (job.rootfs / "agent").write_text("a namesake in the working directory")
    for name in ("emulator", "agent"):
        (job.rootfs / "bin" / name).chmod(0o755)
    assert site.run(job.args("agent"), wrapper=register).stdout == "emulated\n"
    assert site.last("start")["executable"]["script"] == {
        "path": "/bin/agent", "digest": "sha256:" + hashlib.sha256(b"alien").hexdigest()}


def test_another_key_does_not_verify(site, runtime, job, scratch):
    runtime.run(job)
    private = execute("openssl", "genpkey", "-algorithm", "ed25519").stdout
    execute("openssl", "pkey", "-pubout", "-out", scratch / "other.pub", input=private)
    result = runtime.call("receipt", "verify", "--key", scratch / "other.pub", check=False)
    assert result.code == 1 and "signed by the key" in result.stderr


def test_a_run_is_named_in_many_ways(site, runtime, overlapped):
    outer, inner = json.loads(runtime.call("receipt", "list", "--json").stdout)
    assert (outer["label"], outer["outcome"]["signal"]) == ("outer", 9)
    assert (inner["label"], inner["outcome"]["exit_code"]) == ("inner", 0)
    for name in (inner["run"], inner["run"][:12], inner["container"], "inner", "last"):
        shown = json.loads(runtime.call("receipt", "show", name, "--json").stdout)
        assert shown["run"] == inner["run"]
    for name, cause in [(runtime.prefix, "several runs"), ("nobody", "no run"), ("", "no run")]:
        result = runtime.call("receipt", "export", name, check=False)
        assert (result.code, result.stdout) == (1, "") and cause in result.stderr
    [_, newest] = runtime.call("receipt", "list", "--limit", 1).lines
    assert newest.startswith(inner["run"][:12]) and "  exited with 0  " in newest


def test_show_says_what_the_run_could_do_and_why_it_ended(site, runtime, job):
    job.annotate(plan(grant_workspace="sealed")).bind(site.project, "/workspace", "ro")
    assert runtime.run(job.sh("exit 3"), check=False).code == 3
    shown = runtime.call("receipt", "show", "last")
    assert shown.lines[0].endswith("exited with 3")
    for fact in ("workspace (sealed): a copy of 8B", runtime.call("digest", site.project).lines[0],
                 "no file", "nothing but its own loopback", " of 10m", "Verified 2 receipts"):
        assert fact in shown.stdout
    assert "NOT " not in shown.stdout and str(site.project) not in json.dumps(site.receipts())


def test_show_names_the_user_of_an_exec_if_it_is_another(site, runtime, job):
    site.template["allow"] = ["exec"]
    job.process["user"] = {"uid": 1000, "gid": 1000}
    container = site.create(job.idle()).start()
    runtime.call("exec", container.id, "true")
    runtime.call("exec", "--user", "0:0", container.id, "true")
    same, other = [line for line in runtime.call("receipt", "show", "last").lines
                   if line.startswith("  exec ")]
    assert same.endswith("), 1 time") and other.endswith(" as 0:0, the host's root, 1 time")


def test_show_shows_nothing_that_does_not_verify(site, runtime, job):
    runtime.run(job.args("false"), check=False)
    [segment] = site.data.glob("journal/*.jsonl")
    start, end = segment.read_text().splitlines()
    forged = base64.b64encode(payload(end).replace(b'"exit_code":1', b'"exit_code":0')).decode()
    segment.write_text(f"{start}\n{json.dumps(json.loads(end) | {'payload': forged})}\n")
    result = runtime.call("receipt", "show", "last", check=False)
    assert (result.code, result.stdout) == (1, "") and "signature" in result.stderr


def test_a_refusal_is_shown_and_its_text_cannot_steer_a_terminal(site, runtime, job):
    runtime.refuse(job.annotate(plan("no\x1b[2Jsu\u202ech")))
    for words in (["list"], ["show", "last"]):
        text = runtime.call("receipt", *words).stdout
        assert "refused [template-unknown]" in text and text.isascii() and "\x1b" not in text


@pytest.mark.parametrize("words", [
    "receipt show", "receipt ack 12", "receipt export --since last", "receipt export --limit 0",
    "receipt verify --anchor 0", "receipt verify a b", "key rotate now", "prune --older-than soon"])
def test_a_wrong_call_exits_with_2(site, runtime, words):
    result = runtime.call(*words.split(), check=False)
    assert result.code == 2 and result.stderr.count("\n") == 1
