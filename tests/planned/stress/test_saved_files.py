"""Files and words as people save and type them: the clean input's result, or the cause."""

import json
import re

import pytest

from planned.policy_site import plan
from planned.workspace import Workspace, tree_at

BOM = b"\xef\xbb\xbf"

# Each gets a text that ends with a newline.
HARMLESS = {
    "bom": lambda text: BOM + text,
    "crlf": lambda text: text.replace(b"\n", b"\r\n"),
    "blank lines around": lambda text: b"\n \n" + text + b"\n\n",
    "no last newline": lambda text: text[:-1],
    "notepad": lambda text: BOM + text[:-1].replace(b"\n", b"\r\n"),
    "trailing spaces": lambda text: text.replace(b"\n", b" \t\n"),
}
HARMLESS_IN_JSON = HARMLESS | {
    "blank lines": lambda text: text.replace(b"\n", b"\n\n"),
    "tabs": lambda text: text.replace(b"\n ", b"\n\t"),
}


def as_utf16(text, encoding="utf-16"):
    return text.decode().encode(encoding)


def invalid_at(byte):
    return f"invalid JSON: .*at byte {byte} of the line, read as UTF-8"


def slips(text):
    """Pairs of a JSON object's text with a slip in it, and the place and cause to be named."""
    for line, cause in [(b'"a": 1, "a": 2,', 'duplicate key "a"'),
                        (b'"a": [1, 2,],', invalid_at(12)),
                        (b'"a": {"b": 1,},', invalid_at(14)),
                        (b'"a": 1,5,', invalid_at(8)),
                        ('“a”: 1,'.encode(), invalid_at(1)), (b"'a': 1,", invalid_at(1)),
                        ('"a":\u00a01,'.encode(), invalid_at(5)),
                        ('"a": "é",'.encode("latin-1"), "invalid bytes in UTF8 string")]:
        yield text.replace(b"{", b"{\r\n\r\n" + line, 1), f":3: .*{cause}"
    for encoding in ("utf-16", "utf-16-le", "utf-16-be"):
        yield as_utf16(text, encoding), ":1: " + invalid_at("[12]")


def outcome(result):
    return result.code, result.stdout, result.stderr


def saved(path, text):
    path.write_bytes(text)
    return path


def require_same(path, text, read, forms=HARMLESS):
    """`read` must give the same for each form of the text at `path`. Returns that."""
    saved(path, text)
    clean = read()
    for name, resave in forms.items():
        saved(path, resave(text))
        assert read() == clean, name
    saved(path, text)
    return clean


def require_json_as_saved(path, value, call, read=None):
    text = json.dumps(value, indent=1, ensure_ascii=False).encode() + b"\n"
    for spoilt, message in slips(text):
        saved(path, spoilt)
        result = call()
        assert result.code != 0 and re.search(re.escape(path.name) + message, result.stderr), result
    return require_same(path, text, read or (lambda: outcome(call())), HARMLESS_IN_JSON)


def test_a_config(runtime, bundle):
    bundle.process["env"].append("WORD=é ü")
    words = runtime.bundle_words(bundle.sh("echo $WORD; hostname; cut -d ' ' -f 2- /proc/mounts"))
    code, output, errors = require_json_as_saved(
        bundle.path / "config.json", bundle.config,
        lambda: runtime.call("run", *words, check=False))
    assert (code, errors) == (0, "") and output.startswith("é ü\nbox\n")


def test_a_config_with_a_plan_stays_planned(site, job):
    words = site.runtime.bundle_words(job)
    require_same(job.path / "config.json", json.dumps(job.config, indent=1).encode() + b"\n",
                 lambda: site.runtime.call("run", *words).stdout, {"": HARMLESS["notepad"]})
    clean, untidy = [receipt for receipt in site.receipts() if receipt["event"] == "start"]
    for key in ("plan", "command", "executable", "env", "grants"):
        assert untidy[key] == clean[key]


def test_the_process_of_exec(runtime, bundle, scratch):
    container = runtime.start(bundle.idle())
    process = bundle.process | {"args": ["sh", "-c", "echo é; pwd"], "cwd": "/tmp/"}
    assert require_json_as_saved(scratch / "process.json", process, lambda: container.exec(
        flags=["--process", scratch / "process.json"], check=False)) == (0, "é\n/tmp\n", "")


def test_the_resources_of_update(runtime, bundle, scratch):
    container = runtime.start(bundle.idle())

    def limits_after(*flags):
        runtime.call("update", "--memory=1G", "--pids-limit=99", container.id)
        runtime.call("update", *flags, container.id)
        stats = json.loads(runtime.call("events", "--stats", container.id).stdout)["data"]
        return stats["memory"]["usage"]["limit"], stats["pids"]["limit"]

    path = scratch / "resources.json"
    assert require_json_as_saved(
        path, {"memory": {"limit": 3 << 29}, "pids": {"limit": 7}},
        lambda: runtime.call("update", "-r", path, container.id, check=False),
        lambda: limits_after("-r", path)) == (3 << 29, 7)
    assert limits_after("--memory", " 1.5 gB ", "--pids-limit", "7\r") == (3 << 29, 7)
    refused = runtime.call("update", "--memory=1,5G", container.id, check=False)
    assert refused.code != 0 and 'such as 512M or 1.5G, not "1,5G"' in refused.stderr


ASKED = plan(grant_workspace="sealed;max_size=1MiB;ttl=90s", limit_memory="1.5GiB",
             plan_egress="api npm", plan_revision="7", plan_label="job 1")


@pytest.fixture
def full_site(site):
    site.add_egress("api", "api.test:443")
    site.add_egress("npm", "*.npm.test:443;private")
    site.policy["paths"]["workspace"].update(access=["sealed"], hide=[".env"], max_size="2GiB")
    site.template.update(limits={"wall": "1h30m", "memory": "2GiB", "output": "none"},
                         rootfs="scratch", stdin="close", allow=["exec", "cap:CAP_NET_ADMIN"])
    site.save()
    return site


def verdict(site, annotations=ASKED):
    """All that `check` says, but for the digest of the policy's bytes."""
    report = site.check(annotations, save=False)
    assert report["ok"] and report["policy"].pop("digest")
    return report


def test_a_policy(full_site):
    site = full_site
    clean = require_json_as_saved(site.policy_file, site.policy, lambda: site.call_check(ASKED),
                                  lambda: verdict(site))
    text = site.policy_file.read_text()
    for tidy, untidy in [
            ('"sealed"', '" Sealed "'), ('"scratch"', '"SCRATCH"'), ('"close"', '"Close "'),
            ('"none"', '" None"'), ('"2GiB"', '" 2 gib "'), ('"2GiB"', '"2\u00a0G"'),
            ('"1h30m"', '"1 H 30 min"'), ('"exec"', '" Exec"'),
            ("cap:CAP_NET_ADMIN", "Cap: net_admin"),
            ("api.test:443", " API.Test:443 "), (";private", "; Private"),
            ('/workspace"', '/workspace/"'), ('/src"', '/src//"'), ('/data"', '/data/"'),
            (": 7,", ': "7",'), (": 1,", ": 1.0,"), ("\n}\n", "\n}\n// the end")]:
        assert tidy in text
        site.policy_file.write_text(text.replace(tidy, untidy))
        assert verdict(site) == clean, untidy


def test_a_slip_in_a_policys_value_is_named_with_its_line(full_site):
    text = full_site.policy_file.read_text()
    for tidy, slip, cause in [
            ('"1h30m"', '"1,5h"', '"1,5h" is not a duration'),
            ('"2GiB"', '"1,5 GB"', '"1,5 GB" is not a size'),
            ('".env"', '" .env"', "starts with a space"), ('".env"', '"./.env"', "match nothing"),
            ('"/workspace"', '"~/workspace"', "not expanded"),
            ('"rootfs"', '# "rootfs"', invalid_at(r"\d+"))]:
        full_site.policy_file.write_text(text.replace(tidy, slip, 1))
        line = text[:text.index(tidy)].count("\n") + 1
        assert re.search(rf"policy\.json:{line}: .*{cause}", full_site.call_check().stderr), slip


def test_a_saved_policy_still_requires_a_plan(site, bundle):
    text = json.dumps(site.policy | {"require_plan": True}, indent=1).encode() + b"\n"
    assert "[plan-required]" in require_same(site.policy_file, text,
                                             lambda: site.runtime.refuse(bundle))


def test_annotations(full_site):
    clean = verdict(full_site)
    for untidy in [plan(" default\r"), plan(plan_label=" job 1\n"), plan(plan_revision=" 7"),
                   plan(grant_workspace=" SEALED; Max_Size = 1 mib ;ttl=1M 30S; "),
                   plan(limit_memory=" 1.5 g"), plan(plan_egress="npm\r\n\tapi\n"),
                   plan(plan_digest=f" {clean['plan']['digest'].upper()}\n")]:
        assert verdict(full_site, ASKED | untidy) == clean, untidy
    for slip, cause in [(plan(limit_memory="1,5G"), "has a comma"),
                        (plan(plan_egress="api,npm"), "has a comma"),
                        ({"io.runwax.limit.Wall ": "1s"}, 'did you mean "io.runwax.limit.wall"')]:
        assert cause in full_site.call_check(ASKED | slip).stderr


def test_a_secret(site, job):
    path = site.add_secret("key", b"", env="KEY")
    job.annotate(plan(plan_secrets="key")).sh('echo "[$KEY]" | tr a-z A-Z')
    assert require_same(path, "pass wörd\n".encode(), lambda: outcome(site.run(job))) == (
        0, "[PASS WöRD]\n", "")


def test_a_private_key(site, scratch):
    text = (site.config / "signing.key").read_bytes()

    def setup(name, key):
        return site.runtime.call("--config", scratch / name, "setup",
                                 "--data", scratch / f"{name}.d",
                                 "--key", saved(scratch / "key", key), check=False)

    for name, resave in HARMLESS.items():
        setup(name, resave(text)).check()
        for file in ("signing.key", "signing.pub"):
            assert (scratch / name / file).read_bytes() == (site.config / file).read_bytes(), name
    assert "UTF-8" in setup("wide", as_utf16(text)).stderr
    assert '"PUBLIC KEY"' in setup("half", (site.config / "signing.pub").read_bytes()).stderr
    assert require_same(site.config / "signing.key", text, lambda: site.check(plan()))["ok"]


class Review:
    """A run's export, patch and public key, as files of a reviewer's."""

    def __init__(self, workspace, directory):
        self.workspace = workspace
        workspace.sh(r"printf 'one\n\ntwo \n' > file", plan_label="job 1")
        self.export = workspace.save_output(directory / "run.jsonl", "receipt", "export", "last")
        self.patch = workspace.save_output(directory / "run.patch", "diff", "last")
        self.key = saved(directory / "key.pub", (workspace.config / "signing.pub").read_bytes())

    def gate(self, *flags):
        return self.workspace.call("gate", self.export, "--key", self.key, "--patch", self.patch,
                                   "--allow-any-input", *flags, check=False)

    def verify(self, *flags):
        return self.workspace.call("receipt", "verify", self.export, "--key", self.key, *flags,
                                   check=False)

    def both(self):
        return outcome(self.gate().check()), outcome(self.verify().check())


@pytest.fixture
def review(runtime, bundle, scratch):
    return Review(Workspace(runtime, bundle), scratch)


def test_an_export(review):
    text = review.export.read_bytes()
    require_same(review.export, text, review.both, HARMLESS_IN_JSON | {
        "pages joined": lambda text: b"".join(BOM + line for line in text.splitlines(True))})
    first, second = text.splitlines(keepends=True)
    for spoilt, message in [
            (as_utf16(text), ":1: .*" + invalid_at(1)), (b"\r\n", " holds no receipt"),
            (first + b'\n{"payload": "",' + second[1:], ':3: .*duplicate key "payload"'),
            (first + second[:-2] + b",}", ":2: .*" + invalid_at(len(second))),
            (json.dumps(json.loads(first), indent=1).encode(), ":1: .*must be one envelope")]:
        saved(review.export, spoilt)
        for result in (review.gate(), review.verify()):
            assert result.code == 1 and re.search("run.jsonl" + message, result.stderr), result


def test_a_public_key(review):
    text = review.key.read_bytes()
    require_same(review.key, text, review.both)
    for spoilt, cause in [(as_utf16(text), "UTF-8"),
                          ((review.workspace.config / "signing.key").read_bytes(), "PRIVATE KEY")]:
        saved(review.key, spoilt)
        for result in (review.gate(), review.verify()):
            assert result.code == 1 and cause in result.stderr


def test_a_patch_that_was_saved_anew_fails_and_shows_what_differs(review):
    text = review.patch.read_bytes()
    review.gate().check()
    for spoilt, cause in [
            (BOM + text, r'begins with "\357\273\277diff'),
            (text.replace(b"\n", b"\r\n"), r'"a/file b/file\x0d"'),
            (as_utf16(text), r'begins with "\377\376d\000i'),
            (as_utf16(text, "utf-16-le"), r'begins with "d\000i'),
            (text[:-1], "last newline"), (b"\n" + text, r'begins with "\n"'),
            (text + b"\n", "blank line"), (text.replace(b" \n", b"\n"), "spaces"),
            (b"\x1b[1m" + text, r'begins with "\033[1mdiff')]:
        saved(review.patch, spoilt)
        result = review.gate()
        assert result.code == 1
        assert re.search(f"patch: .*{re.escape(cause)}.*byte for byte", result.stderr)


def test_anchors_and_expectations(review):
    call = review.workspace.call
    anchor = review.verify().stdout.strip()
    for verb in (["receipt", "verify", "--anchor"], ["receipt", "export", "--since"],
                 ["receipt", "ack"]):
        assert outcome(call(*verb, f" {anchor.upper()}\r\n")) == outcome(call(*verb, anchor))
    digest = review.workspace.last("start")["plan"]["digest"]
    project = review.workspace.project
    for tidy, untidy in [(f"plan={digest}", f"plan = {digest.upper()}\r"),
                         (f"plan={digest}", f"plan={digest[7:]}"),
                         ("template=default", "template = default\r"),
                         ("label=job 1", "label= job 1 "),
                         (f"input:workspace={project}", f"input:workspace={project}/")]:
        assert outcome(review.gate("--expect", untidy)) == outcome(
            review.gate("--expect", tidy).check()), untidy
    assert review.gate("--expect", "label=Job 1").code == 1


def test_paths_with_spaces_accents_and_a_trailing_slash(runtime, bundle, scratch):
    def work(name, end):
        """What each verb prints when every directory has this name and ending."""
        top = scratch / name
        project, copy = top / "src" / name, top / "copy"
        for directory in (project, copy):
            directory.mkdir(parents=True)
            (directory / "file").write_text("old\n")

        def call(*words):
            return runtime.call("--config", f"{top}/config{end}", "--root", f"{top}/state{end}",
                                *words).stdout

        call("setup", "--within", f"{top}/src{end}", "--data", f"{top}/data{end}")
        call("check")
        (top / "config/key").touch(0o600)
        (top / "config/key").write_text("hidden value")
        (top / "config/policy.json").write_text(json.dumps({
            "version": 1, "data_dir": f"{top}/data{end}",
            "paths": {"work": {"within": f"{top}/src{end}", "target": f"/{name}{end}",
                               "access": ["retain"]},
                      "task": {"source": f"{copy}{end}", "target": f"/task/{name}{end}",
                               "access": ["read"]}},
            "secrets": {"key": {"file": f"{top}/config/key", "env": "KEY"}},
            "templates": {"default": {"paths": ["work", "task"], "secrets": ["key"]}}},
            ensure_ascii=False))
        bundle.without_mount(*(mount["destination"] for mount in bundle.config["mounts"][5:]))
        bundle.bind(f"{project}{end}", f"/{name}{end}", "ro").process["cwd"] = f"/{name}{end}"
        bundle.annotate(plan(grant_work="retain", grant_task="read", plan_secrets="key"))
        bundle.sh("cat /task/*/file; echo $KEY | tr a-z A-Z; echo new > file")
        printed = [call("run", "--bundle", f"{bundle.save()}{end}", runtime.new_id()),
                   call("diff", "last"), call("digest", f"{project}{end}"),
                   call("library", "add", f"{project}{end}"),
                   call("enroll", f"{project}{end}", "--under", "work", "--as", "mine")]
        call("apply", "last", "--to", f"{copy}{end}")
        call("apply", "last", "--to", project)
        return [text.replace(name, "NAME") for text in printed], tree_at(project), tree_at(copy)

    clean = work("ordinary", "")
    assert clean[0][0] == "old\nHIDDEN VALUE\n" and clean[1] == {"file": ("f", b"new\n")}
    assert work("Zoë's «café» 1", "/") == clean
