"""The form of what runwax's own verbs print."""

import json
import os
import re

from planned.policy_site import plan

ODD, SHOWN = os.fsdecode(b"caf\xe9"), r"caf\xe9"


def report_of(runtime, *words):
    stdout = runtime.call(*words, "--json", check=False).stdout
    return json.loads(os.fsencode(stdout).decode())


def test_a_container_id_that_is_not_utf8_is_escaped(site, bundle):
    site.runtime.refuse(bundle.annotate(plan()), id=ODD)
    [listed] = report_of(site.runtime, "receipt", "list")
    shown = report_of(site.runtime, "receipt", "show", listed["run"])
    assert listed["container"] == shown["container"] == SHOWN
    for words in (["list"], ["show", listed["run"]]):
        assert SHOWN in site.runtime.call("receipt", *words).stdout


def test_a_path_that_is_not_utf8_is_escaped(runtime, scratch):
    runtime.flags += ["--config", scratch / ODD]
    assert SHOWN in report_of(runtime, "check")["problems"][0]["message"]
    (scratch / ODD).mkdir(mode=0o700)
    policy = scratch / ODD / "policy.json"
    policy.touch(mode=0o600)
    policy.write_text(json.dumps({"version": 1, "data_dir": str(scratch / "data"),
                                  "templates": {"default": {}}}))
    assert SHOWN in report_of(runtime, "setup")["signing_key"]["path"]
    assert SHOWN in report_of(runtime, "key", "rotate")["key_file"]


def test_a_warning_is_for_a_person_unless_a_log_is_asked_for(site, scratch):
    words = ["setup", "--within", "/usr"]
    assert site.runtime.call(*words).stderr.startswith("runwax: warning: --within was not applied")
    entry = json.loads(site.runtime.call("--log-format", "json", *words).stderr)
    assert entry["level"] == "warning"
    assert site.runtime.call("--log", scratch / "log", *words).stderr == ""
    assert re.match(r'time="\S+" level=warning msg="--within', (scratch / "log").read_text())


def test_a_warning_of_runcs_verbs_keeps_runcs_form(runtime, bundle):
    bundle.process["capabilities"] = {"bounding": ["CAP_UNKNOWN"]}
    assert re.match(r'time="\S+" level=warning msg=', runtime.run(bundle.args("true")).stderr)
