"""Secrets by handle."""

import json
import secrets

import pytest

from harness import IMAGE, execute, wait_until
from harness.network import PUBLIC
from planned.policy_site import plan

BOTH = plan(plan_secrets="key token")


@pytest.fixture
def value():
    return "sk-Live_" + secrets.token_hex(16)


def files_holding(value, *directories):
    return execute("grep", "-rlisF", "--devices=skip", value, *directories, check=False).lines


def test_a_value_reaches_the_workload_and_no_record(engine, value, scratch):
    site, podman = engine.site, engine.podman
    files = [site.add_secret("key", f"\ufeff{value}\r\n".encode(), env="MODEL_KEY"),
             site.add_secret("token", f"\0{value}\n".encode())]
    site.add_secret("unasked", b"other")
    site.template["env"] = ["*"]
    script = r"""[ "$(printf '\0%s\n' "$MODEL_KEY" | md5sum)" = "$(md5sum < /run/secrets/token)" ]
                 echo $? ${#MODEL_KEY} $(ls /run/secrets) $(stat -c '%a %u' /run/secrets/token)
                 exec sleep 3600"""
    container = engine.start("--user=1000", "-e", "MODEL_KEY=the engine's", IMAGE, "sh", "-c",
                             script, annotations=BOTH)
    assert wait_until(lambda: podman.call("logs", container).stdout) == "0 40 token 400 1000\n"
    places = [scratch, podman.directory / "run", podman.directory / "root/overlay-containers",
              podman.user.runtime_dir if podman.user else "/run/runwax"]
    assert sorted(files_holding(value, *places)) == list(map(str, files))
    assert value not in json.dumps(podman.inspect(container))
    podman.call("stop", container)
    assert sorted(files_holding(value, *places)) == list(map(str, files))
    assert value not in json.dumps(site.receipts())
    assert site.last("start")["plan"]["secrets"] == {"key": {"env": "MODEL_KEY"},
                                                     "token": {"env": None}}


def test_the_file_is_sealed(any_site, job):
    any_site.add_secret("token", b"value")
    job.annotate(plan(plan_secrets="token")).capabilities("DAC_OVERRIDE", "FOWNER")
    job.sh("""cp /run/secrets/token /tmp
              for place in /tmp /run/secrets; do
                  cd $place; echo x > token; echo $?; chmod 644 token; echo $?; rm token; echo $?
              done""")
    assert any_site.run(job).lines == ["0"] * 3 + ["1"] * 3


@pytest.mark.parametrize("spoil, code, words", [
    (lambda path: path.chmod(0o640), "unsafe-file", "chmod 600"),
    (lambda path: execute("chown", 1000, path), "unsafe-file", "belongs to uid 1000"),
    (lambda path: path.unlink(), "secret-invalid", "no such file"),
    (lambda path: path.symlink_to(path.rename(path.with_name("real"))), "unsafe-file", "symlink"),
    (lambda path: (path.unlink(), execute("mkfifo", path)), "unsafe-file", "not a regular file"),
    (lambda path: path.write_text(" \n"), "secret-invalid", "is empty"),
    (lambda path: path.write_text("key", encoding="utf-16"), "secret-invalid", "save it as UTF-8"),
])
def test_a_bad_file_refuses_the_run(site, job, spoil, code, words):
    path = site.add_secret("key", b"value", env="KEY")
    assert site.codes(asked := plan(plan_secrets="key")) == []
    spoil(path)
    assert site.codes(asked) == [code]
    assert words in site.check()["warnings"][0]
    assert words in site.run(job.annotate(asked), check=False).stderr
    assert site.events() == ["refusal"]
    assert str(site.config) not in json.dumps(site.receipts())


def test_two_secrets_cannot_share_a_variable(site):
    for name in ("key", "token"):
        site.add_secret(name, b"value", env="KEY")
    assert site.codes(plan(plan_secrets="key")) == []
    assert site.codes(BOTH) == ["secret-denied"]


def test_a_value_that_is_sent_as_a_name_stays_out_of_the_receipt(site, job, internet, value):
    internet.serve(PUBLIC, 80)
    site.add_secret("key", value.encode(), env="KEY")
    site.add_secret("token", b"machine api.test password api.test.password")
    site.add_egress("api", "api.test:80", "*.cdn.test:80")
    job.annotate(BOTH | plan(plan_egress="api"))
    site.run(job.sh("""for name in $KEY.test ${KEY:0:9}.${KEY:9:9}.cdn.test plain.test api.test; do
                           nc $name 80 < /dev/null
                       done; true"""))
    egress = site.last("exit")["egress"]
    assert [[one["name"] for one in egress[key]] for key in ("reached", "refused", "failed")] == [
        ["api.test"], ["plain.test", "[secret key]"], ["[secret key].cdn.test"]]
    assert "the name held part of a secret" in site.runtime.call("receipt", "show", "last").stdout


@pytest.mark.parametrize("script, marked", [
    ('echo "${KEY:1}" > notes', False),
    ('echo "key = $KEY" >> file', True),
    ('(head -c 1048560 /dev/zero; echo "$KEY") > binary', True),
    ('touch "$KEY"', True),
    ('ln -s "$KEY" link', True),
    ("rm leaked", True),
])
def test_a_change_set_that_holds_a_value_is_refused(site, job, scratch, value, script, marked):
    (site.project / "leaked").write_text(value)
    site.add_secret("key", f"{value}\n".encode(), env="KEY")
    site.policy["paths"]["workspace"]["access"] = ["retain"]
    job.annotate(plan(plan_secrets="key", grant_workspace="retain"))
    site.run(job.bind(site.project, "/workspace", "ro").sh("cd /workspace; " + script))
    assert site.last("exit")["changes"][0]["secrets"] == ["key"] * marked
    call = site.runtime.call
    assert ("HAS SECRET" in call("receipt", "show", "last").stdout) == marked
    (scratch / "run").write_text(call("receipt", "export", "last").stdout)
    withheld = call("diff", "last", check=False)
    assert (withheld.code, withheld.stdout == "") == (marked, marked)
    assert ("--allow-secrets" in withheld.stderr) == marked
    assert call("diff", "last", "--stat", check=False).code == marked
    assert (json.loads(call("diff", "last", "--json").stdout)["files"] is None) == marked
    (scratch / "patch").write_text(call("diff", "last", "--allow-secrets").stdout)
    before = sorted(site.project.iterdir())
    gate = ["gate", scratch / "run", "--key", site.config / "signing.pub", "--allow-any-input"]
    for result in (call(*gate, "--patch", scratch / "patch", check=False),
                   call(*gate, "--no-patch", check=False),
                   call("apply", "last", cwd=site.project, check=False)):
        assert result.code == marked
        assert ("holds the value of" in result.stdout + result.stderr) == marked
    assert (sorted(site.project.iterdir()) == before) == marked
