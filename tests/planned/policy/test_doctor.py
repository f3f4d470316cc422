"""`doctor`."""

import errno
import json
import re
import shlex
import socket
import sys
from pathlib import Path

from harness import cgroups, execute
from planned import faults


def examine(runtime, scratch, **options):
    (scratch / "tmp").mkdir(exist_ok=True)
    (scratch / "tmp").chmod(0o1777)
    result = runtime.call("doctor", "--json", check=False, env={"TMPDIR": str(scratch / "tmp")},
                          **options)
    report = json.loads(result.stdout)
    assert result.code == (0 if report["ok"] else 1)
    assert not list((scratch / "tmp").iterdir())
    return report["ok"], {name: check["detail"] for name, check in report["checks"].items()
                          if not check["available"] and name != "hooks_file"}, report["checks"]


def without(call, error, *conditions):
    return [sys.executable, faults.__file__, call, error, json.dumps(conditions)]


def test_it_tries_every_control_that_a_receipt_has_and_signs_nothing(site, job, scratch):
    ok, missing, checks = examine(site.runtime, scratch)
    assert ok and not missing and site.events() == []
    assert not cgroups.named("runwax-doctor")
    site.template["limits"] = {"idle": "1m", "cpu": "1m", "memory": "1G", "pids": 9}
    site.run(job)
    assert set(site.last("start")["controls"]) <= set(checks)


def test_it_says_what_a_user_lacks_and_how_to_get_it(rootless_runtime, scratch):
    ok, missing, _ = examine(rootless_runtime, scratch)
    assert ok and set(missing) == {"limit.cpu", "limit.memory", "limit.pids", "setup"}
    assert "cgroup v2" in missing["limit.memory"] and "runwax setup" in missing["setup"]


def test_it_fails_on_a_host_that_lacks_an_essential_control(site, scratch):
    ok, missing, _ = examine(site.runtime, scratch,
                             wrapper=without("landlock_create_ruleset", errno.ENOSYS))
    assert not ok and list(missing) == ["landlock"] and "lsm=" in missing["landlock"]
    ok, missing, _ = examine(site.runtime, scratch, wrapper=without("ptrace", errno.EPERM))
    assert not ok and "ptrace_scope" in missing["planned_run"]


def test_it_names_what_egress_needs_of_the_kernel(site, scratch):
    netfilter = faults.equals(0, socket.AF_NETLINK), faults.equals(2, 12)
    ok, missing, _ = examine(site.runtime, scratch,
                             wrapper=without("socket", errno.EPROTONOSUPPORT, *netfilter))
    assert ok and list(missing) == ["egress"] and "nft_nat" in missing["egress"]


def test_it_points_to_the_apparmor_profile_where_user_namespaces_are_restricted(runtime_path, user):
    script = """
        mount -t tmpfs tmpfs /proc/sys/kernel
        echo "$0" > /proc/sys/kernel/apparmor_restrict_unprivileged_userns
        exec setpriv --reuid "$1" --regid "$1" --clear-groups "$2" doctor --json"""

    def advice(setting):
        result = execute("unshare", "--mount", "sh", "-ec", script, setting, user.uid, runtime_path,
                         env=user.env, check=False)
        return json.loads(result.stdout)["checks"]["planned_run"]["detail"]

    assert "AppArmor" not in advice(0)
    [source] = shlex.split(re.search("cp -R (.*) /etc &&", advice(1))[1])
    assert Path(source) == runtime_path.parents[1] / "share/runwax/apparmor.d"
    # The profile has the prefix of the installation, which the guest's copy has left.
    hook = json.loads(Path(source, "../../containers/oci/hooks.d/runwax.json").read_text())["hook"]
    assert f'"{Path(hook["path"]).parents[2]}/bin/runwax"' in Path(source, "runwax").read_text()
