"""The policy file, the annotations and the plan digest, through `runwax check`."""

import hashlib
import json
import os
import re
from datetime import datetime, timedelta, timezone

import pytest

from harness import execute, session
from planned.policy_site import plan

DIGEST = "sha256:" + "ab" * 32
DOCS = session.TESTS.parent / "docs"


def from_now(**span):
    return (datetime.now(timezone.utc) + timedelta(**span)).isoformat()


def test_the_page_of_refusals_lists_exactly_the_codes():
    header = (session.TESTS.parent / "include/runwax/refusal/codes.hpp").read_text()
    codes = re.findall(r'Code k\w+ =\s+"([^"]+)"', header)
    assert len(codes) > 30
    assert sorted(codes) == sorted(
        re.findall(r"^\| `([a-z-]+)` \|", (DOCS / "refusals.md").read_text(), re.MULTILINE))


@pytest.mark.parametrize("place, value, message", [
    ("revison", 3, 'unknown key "revison" (did you mean "revision"?)'),
    ("datadir", "/x", 'did you mean "data_dir"?'),
    ("version", 2, "this runwax reads version 1"),
    ("require_plan", "yes", "expected true or false"),
    ("paths.workspace.source", "/srv", "exactly one of"),
    ("paths.workspace.within", "~/src", "not an absolute path"),
    ("paths.workspace.target", "/proc/sys", "belongs to the runtime"),
    ("paths.workspace.access", [], "needs a list with any of sealed"),
    ("paths.workspace.access", ["seald"], 'did you mean "sealed"?'),
    ("paths.workspace.hide", [".env"], '"read" shows the live source'),
    ("paths.workspace.max_size", "1,5 GB", '"1,5 GB" is not a size'),
    ("egress", {"api": ["https://example.com"]}, "is a URL"),
    ("egress", {"api": ["0.0.0.0:80"]}, "cannot be relayed"),
    ("proxy", {"url": "http://me:word@proxy:3128"}, "holds a login"),
    ("secrets", {"key": {"file": "/key", "env": "https_proxy"}}, "belong to the runtime"),
    ("secrets", {"../key": {"file": "/key"}}, "a name has up to 64"),
    ("templates.default.paths", ["workspce"], 'did you mean "workspace"?'),
    ("templates.default.limits", {"mem": "1G"}, 'unknown key "mem"'),
    ("templates.default.limits", {"disk": 0}, 'write "none"'),
    ("templates.default.limits", {"wall": None}, "not null"),
    ("templates.default.env", ["HTTPS_PROXY"], "proxy variables never pass"),
    ("templates.default.env", ["A=1", "A=2"], "sets A a second time"),
    ("templates.default.env", ["A"] * 1025, "more than the limit of 1024"),
    ("templates.default.executables", [], "nothing could run"),
    ("templates.default.images", ["latest"], "is not a digest"),
    ("templates.default.allow", ["cap:SYS_ADMN"], 'did you mean "CAP_SYS_ADMIN"?'),
    ("templates.default.optional_controls", ["seccomp"], "is always required"),
], ids=lambda value: str(value)[:24])
def test_a_fault_in_the_policy_is_named_with_its_line(site, place, value, message):
    *parents, key = place.split(".")
    owner = site.policy
    for parent in parents:
        owner = owner[parent]
    owner[key] = value
    problem = site.check()["problems"][0]
    assert problem["code"] == "policy-invalid"
    assert message in problem["message"]
    assert re.search(r"policy\.json:\d+: ", problem["message"])


@pytest.mark.parametrize("text, message", [(b"[]", "expected an object"), (b"", "is empty")])
def test_a_policy_that_is_no_json_object_gets_one_message(site, text, message):
    site.policy_file.write_bytes(text)
    [problem] = site.check(save=False)["problems"]
    assert problem["code"] == "policy-invalid" and message in problem["message"]


@pytest.mark.parametrize("annotations, code", [
    (plan("defualt"), "template-unknown"),
    (plan(""), "annotation-invalid"),
    ({"io.runwax.limit.wall": "1m"}, "plan-required"),
    (plan(limit_wal="1m"), "annotation-unknown"),
    (plan() | {"io.runwax.Limit.wall": "1m"}, "annotation-unknown"),
    (plan(limit_wall="soon"), "annotation-invalid"),
    (plan(limit_wall="601"), "limit-raised"),
    (plan(limit_output="none"), "limit-raised"),
    (plan(plan_revision="6"), "revision-mismatch"),
    (plan(plan_digest=DIGEST), "plan-digest-mismatch"),
    (plan(plan_digest=""), "annotation-invalid"),
    (plan(plan_expires="2020-01-01T00:00:00Z"), "plan-expired"),
    (plan(plan_expires="2100-01-01T00:00:00"), "annotation-invalid"),
    (plan(plan_label="a\x1b[2Jb"), "annotation-invalid"),
    (plan(plan_egress="model,npm"), "annotation-invalid"),
    (plan(plan_egress="model"), "egress-denied"),
    (plan(plan_secrets="key"), "secret-denied"),
    (plan(grant_home="read"), "grant-denied"),
    (plan(grant_workspace="direct"), "grant-denied"),
    (plan(grant_workspace="sealed;max_size=2G"), "grant-denied"),
    (plan(grant_workspace="sealed;ttl=1m;ttl=2m"), "annotation-invalid"),
    (plan(grant_workspace="sealed;source=/etc"), "annotation-invalid"),
    (plan(grant_workspace=f"read;digest={DIGEST}"), "annotation-invalid"),
], ids=lambda value: value if isinstance(value, str) else "=".join([*value.items()][-1])[10:40])
def test_an_annotation_can_only_narrow_the_policy(site, annotations, code):
    assert site.codes(annotations) == [code]


def test_a_plan_gets_only_what_it_asks_for(site):
    site.policy["paths"]["workspace"]["max_ttl"] = "1h"
    assert site.check(plan())["plan"]["grants"] == {}
    report = site.check(plan(limit_wall="1m30.5s", limit_memory="1.5 GB", plan_revision="7",
                             plan_label="job 12", grant_workspace="sealed;max_size=1M"))
    assert report["ok"] and report["plan"]["label"] == "job 12"
    assert report["plan"]["limits"] == {"wall": 90.5, "idle": None, "cpu": None, "pids": None,
                                        "memory": 1_500_000_000, "disk": 1 << 30,
                                        "output": 10 << 20}
    grant = report["plan"]["grants"]["workspace"]
    assert (grant["max_size"], grant["ttl"]) == (1 << 20, 3600)
    assert site.codes(plan(grant_workspace="read;ttl=61m")) == ["grant-denied"]


def test_max_plan_ttl_demands_a_near_expiry(site):
    site.policy["max_plan_ttl"] = "1h"
    assert site.codes(plan()) == ["plan-ttl"]
    assert site.codes(plan(plan_expires=from_now(hours=2))) == ["plan-ttl"]
    assert site.codes(plan(plan_expires=from_now(minutes=50))) == []


def test_targets_may_not_overlap(site):
    site.add_path("inner", source=site.project, target="/workspace/inner")
    assert site.codes(plan(grant_inner="sealed")) == []
    assert site.codes(plan(grant_inner="sealed", grant_workspace="read")) == ["grant-overlap"]


def test_the_plan_digest_is_of_the_documented_form(site):
    site.template.update(env=["PATH", "A=é/1", "PATH"], stdin=["y", "n"],
                         allow=["exec", "cap:sys_ptrace", "hook:/usr/bin/hook"],
                         optional_controls=["pids", "landlock"], limits={"idle": "1.5s"})
    form = json.dumps({
        "version": 1, "template": "default", "env": ["A=é/1", "PATH"], "stdin": ["y", "n"],
        "limits": {"wall": 600, "idle": 1.5, "cpu": None, "memory": None, "pids": None,
                   "disk": 1 << 30, "output": 10 << 20},
        "grants": {"workspace": {"access": "sealed", "exec": False, "hide": [], "ttl": None,
                                 "max_size": 1 << 30, "origin": "within", "target": "/workspace"}},
        "egress": {}, "secrets": {}, "rootfs": "readonly", "executables": None, "images": None,
        "allow": ["cap:CAP_SYS_PTRACE", "exec",
                  "hook:sha256:" + hashlib.sha256(b"/usr/bin/hook").hexdigest()],
        "optional_controls": ["landlock", "limit.pids"],
    }, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    annotations = plan(grant_workspace="sealed")
    shown = site.check(annotations)["plan"]
    assert shown["digest"] == "sha256:" + hashlib.sha256(form.encode()).hexdigest()
    assert site.call_check(annotations, "--canonical").stdout == form
    assert not re.search(r"/usr/bin|/var/tmp|é", json.dumps(shown, ensure_ascii=False))


def test_the_plan_digest_ignores_label_expiry_inputs_and_host_paths(site):
    pinned = site.check(plan(grant_workspace="sealed"))["plan"]["digest"]
    site.policy["paths"]["workspace"]["within"] = str(site.project)
    site.policy["revision"] = 8
    same = plan(grant_workspace=f"sealed;digest={DIGEST}", plan_label="x", plan_digest=pinned,
                plan_expires=from_now(hours=1))
    assert site.codes(same) == []
    assert site.codes(same | plan(limit_pids="9")) == ["plan-digest-mismatch"]
    assert site.codes(same | plan(grant_workspace="read")) == ["plan-digest-mismatch"]


def test_a_machine_with_only_the_policy_still_prints_the_digest(site, scratch):
    digest = site.check(plan())["plan"]["digest"]
    site.policy["data_dir"] = str(scratch / "elsewhere")
    report = site.check(plan())
    assert [problem["code"] for problem in report["problems"]] == ["not-set-up"]
    assert report["plan"]["digest"] == digest


@pytest.mark.parametrize("name, mode", [
    ("config", 0o750), ("config/policy.json", 0o644), ("config/signing.key", 0o640),
    ("config/signing.pub", 0o666), ("data", 0o701)])
def test_a_loose_mode_gets_the_chmod_that_mends_it(site, name, mode):
    (site.runtime.directory / name).chmod(mode)
    [problem] = site.check()["problems"]
    assert problem["code"] == "unsafe-file"
    execute("sh", "-c", problem["message"].split("`")[1])
    assert site.codes() == []


@pytest.mark.parametrize("name", ["policy.json", "signing.key"])
@pytest.mark.parametrize("stand_in", [
    os.symlink, os.link, lambda _, path: os.mkfifo(path, 0o600),
    lambda moved, path: (moved.rename(path), os.chown(path, 1, 1)),
], ids=["symlink", "hard-link", "fifo", "other-owner"])
def test_nothing_stands_in_for_a_file(site, scratch, name, stand_in):
    stand_in((site.config / name).rename(scratch / "moved"), site.config / name)
    assert site.codes(save=False) == ["unsafe-file"]


def test_the_directories_are_not_nested_even_by_a_symlink(site, scratch):
    (scratch / "link").symlink_to(site.data)
    site.runtime.flags[1] = scratch / "link/state"
    assert site.codes() == ["directory-layout"]


def test_data_of_a_later_release_is_refused(site):
    (site.data / "layout").write_text("2\n")
    assert site.codes() == ["directory-layout"]
