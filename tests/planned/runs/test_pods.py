"""Pods under containerd's CRI. tests/guest/test_kubernetes.py has a real kubelet."""

import pytest

from harness import cgroups
from harness.cri import Cri
from planned.policy_site import plan

TOKEN = "/var/run/secrets/kubernetes.io/serviceaccount"
LOOK_AROUND = f"""hostname; cat /etc/hostname; echo $(ls /sys/class/net)
                  cat {TOKEN}/token || echo no token
                  test -e /dev/termination-log && echo log || echo no log"""


@pytest.fixture
def cri(shared_engine, site):
    cri = shared_engine(Cri)
    cri.containerd.name_runtime("--config", site.config)
    yield cri
    cri.remove_pods()


def kubelets_mounts(pod):
    token = pod.volume("kube-api-access", "projected")
    (token / "token").write_text("the token\n")
    log = pod.directory / "containers/any/0123abcd"
    log.parent.mkdir(parents=True)
    log.touch()
    return {"/workspace": pod.volume("workspace"), TOKEN: token, "/dev/termination-log": log}


def test_a_plain_container_fills_the_workspace_of_a_planned_one(cri, site):
    site.policy["paths"]["workspace"]["access"] = ["retain"]
    site.save()
    pod = cri.pod(site.within, plan(plan_container="agent", plan_label="job-42",
                                    grant_workspace="retain"))
    mounts = kubelets_mounts(pod)
    plain = pod.run("checkout", f"echo old >/workspace/file; {LOOK_AROUND}", mounts).check()
    assert plain.lines == ["pod", "pod", "eth0 lo", "the token", "log"]
    assert site.events() == []

    mounts["/etc/hosts"] = pod.directory / "etc-hosts"
    mounts["/etc/hosts"].write_text("10.2.0.4\tpod\n# Entries added by HostAliases.\n::7\tdb\n")
    script = f"echo new >>/workspace/file; {LOOK_AROUND}; tail -n2 /etc/hosts; exit 3"
    planned = pod.run("agent", script, mounts)
    assert (planned.code, planned.lines) == (
        3, ["pod", "pod", "lo", "no token", "no log", "127.0.0.1 pod", "::7 db"]), planned
    assert (mounts["/workspace"] / "file").read_text() == "old\n"
    cri.remove_pods()
    start, end = site.receipts()
    assert start["withheld"] == ["service-account-token", "termination-log"]
    assert start["image"]["claimed"] == "localhost/busybox:latest"
    assert end["outcome"]["exit_code"] == 3
    for name in ("job-42", pod.containers["agent"]):
        assert site.runtime.call("diff", name).lines[-2:] == [" old", "+new"]


@pytest.mark.parametrize("access", ["sealed", "scratch", "retain", "read", "direct"])
def test_a_pod_with_its_own_users_has_its_volume_as_a_grant(cri, site, access):
    if not cri.has_user_namespaces:
        pytest.skip("it takes containerd 2: name its directory in RUNWAX_TEST_CONTAINERD")
    site.policy["paths"]["workspace"]["access"] = [access]
    site.save()
    pod = cri.pod(site.within, plan(plan_container="agent", grant_workspace=access), 200000)
    mounts = kubelets_mounts(pod)
    pod.run("checkout", "umask 077; echo old >/workspace/file", mounts).check()
    script = "cd /workspace; stat -c %u file /dev/null; echo new >>file; cat file"
    changed = ["old"] if access in ("sealed", "read") else ["old", "new"]
    assert pod.run("agent", script, mounts).check().lines == ["0", "65534", *changed]
    file = mounts["/workspace"] / "file"
    assert (file.stat().st_uid, "new" in file.read_text()) == (0, access == "direct")
    if access == "retain":
        assert site.runtime.call("diff", "last").lines[-2:] == [" old", "+new"]


def test_a_resize_of_the_cpu_keeps_the_plans_limits(cri, site):
    pod = cri.pod(site.within, plan(limit_memory="64MiB", limit_pids="9"))
    resources = {1: 100000, 2: 100000, 4: 1 << 30}  # period, quota and memory
    container = pod.start("agent", "sleep 3600", {}, resources)
    cri.call("RuntimeService/UpdateContainerResources", {1: container, 2: resources | {2: 50000}})
    tasks = map(str.split, cri.containerd.call("--namespace=k8s.io", "task", "list").lines)
    [pid] = [int(row[1]) for row in tasks if row[0] == container]
    assert cgroups.limits(pid) == {"cpus": 0.5, "memory": 64 << 20, "swap": 0, "pids": 10}


def test_require_plan_spares_the_sandbox_alone(cri, site):
    site.policy["require_plan"] = True
    site.save()
    pod = cri.pod(site.within, {})
    assert "refused [plan-required]" in pod.run("agent", "true", {}).stderr
    assert site.events() == ["refusal"]


@pytest.mark.parametrize("setting, code", [
    ({"require_plan": True}, "plan-required"), ({"require_plan": "true"}, "policy-invalid"),
    ({"require_plans": True}, "policy-invalid"), ({"plan_required": True}, "policy-invalid")])
def test_a_second_container_is_plain_only_if_the_policy_is_clear(cri, site, setting, code):
    pod = cri.pod(site.within, plan(plan_container="agent"))
    assert pod.run("before", "echo ran", {}).check().stdout == "ran\n"
    site.policy |= setting
    site.save()
    assert f"refused [{code}]" in pod.run("sidecar", "echo ran", {}).stderr
    assert site.last("refusal")["reason"]["code"] == code


def test_the_volume_of_another_pod_is_no_workspace(cri, site):
    pod = cri.pod(site.within, plan(grant_workspace="sealed"))
    foreign = site.within / "pods/another/volumes/kubernetes.io~empty-dir/workspace"
    foreign.mkdir(parents=True)
    assert "refused [grant-outside]" in pod.run("a", "true", {"/workspace": foreign}).stderr
    pod.run("b", "true", {"/workspace": pod.volume("workspace")}).check()
