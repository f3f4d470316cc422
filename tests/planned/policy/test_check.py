"""The rules for sources and for config.json, through `runwax check --bundle`."""

import json
import os
import re

import pytest

from harness import execute
from planned.policy_site import plan

POD = "0d1e2f30-4152-4364-8576-97a8b9cadbec"
NULL = {"type": "c", "major": 1, "minor": 3}
KMSG = {"type": "c", "major": 1, "minor": 11}


@pytest.fixture
def planned(bundle):
    return bundle.annotate(plan())


def in_pod(bundle, name="agent"):
    bundle.linux["cgroupsPath"] = (
        f"kubepods-besteffort-pod{POD.replace('-', '_')}.slice:cri-containerd:1")
    return bundle.annotate({"io.kubernetes.cri.container-name": name})


REFUSED = {
    "stray-bind": ("mount-denied", lambda b: b.bind("/usr", "/mnt", "ro")),
    "named-volume": ("mount-denied", lambda b: b.bind("/var/lib/volumes/cache/_data", "/cache")),
    "host-proc": ("mount-denied", lambda b: b.bind("/proc", "/proc")),
    "second-proc": ("mount-denied", lambda b: b.mount("proc", "/mnt")),
    "proc-option": ("mount-denied", lambda b: b.mount("proc", "/proc", "gid=0")),
    "tmpfs-over-proc": ("mount-denied", lambda b: b.mount("tmpfs", "/tmp/../proc/sys/")),
    "tmpfs-option": ("mount-denied", lambda b: b.mount("tmpfs", "/mnt", "size=half%")),
    "many-mounts": ("config-invalid", lambda b: [b.mount("tmpfs", f"/{n}") for n in range(1024)]),
    "init": ("init-denied", lambda b: b.bind("/bin/true", "/sbin/docker-init")),
    "all-devices": ("privileged", lambda b: b.linux["resources"].update(devices=[{"allow": True}])),
    "host-pid": ("namespace-denied", lambda b: b.without_namespace("pid")),
    "host-ipc": ("namespace-denied", lambda b: b.without_namespace("ipc")),
    "joined-host-ipc": ("namespace-denied",
                        lambda b: b.namespace("ipc", f"/proc/{os.getpid()}/ns/ipc")),
    "joined-pid": ("namespace-denied", lambda b: b.namespace("pid", f"/proc/{os.getpid()}/ns/pid")),
    "capability": ("capability-denied", lambda b: b.capabilities("KILL", "SYS_ADMIN")),
    "ambient-capability": ("capability-denied",
                           lambda b: b.process["capabilities"].update(ambient=["CAP_NET_ADMIN"])),
    "device": ("device-denied", lambda b: b.linux.update(devices=[KMSG | {"path": "/dev/kmsg"}])),
    "disguised-device": ("device-denied",
                         lambda b: b.linux.update(devices=[KMSG | {"path": "/dev/null"}])),
    "bound-device": ("device-denied", lambda b: b.bind("/dev/zero", "/dev/other")),
    "device-rule": ("device-denied",
                    lambda b: b.linux["resources"]["devices"].append(KMSG | {"allow": True})),
    "hook": ("hook-denied", lambda b: b.hook("prestart", "true")),
    "shared-root": ("setting-denied", lambda b: b.linux.update(rootfsPropagation="rshared")),
    "net-device": ("setting-denied", lambda b: b.linux.update(netDevices={"dummy0": {}})),
    "systemd-property": ("setting-denied", lambda b: b.annotate(
        {"org.systemd.property.Wants": "['other.service']"})),
    "kept-groups": ("setting-denied", lambda b: b.annotate({"run.oci.keep_original_groups": "1"})),
    "nested-labels": ("setting-denied",
                      lambda b: b.annotate({"run.oci.mount_context_type": "rootcontext"})),
    "other-filter": ("setting-denied", lambda b: b.annotate({"run.oci.seccomp_bpf_data": ""})),
    "unknown-extension": ("setting-denied", lambda b: b.annotate({"run.oci.later": "1"})),
    "copied-link": ("mount-denied", lambda b: b.bind("/missing", "/dev/shm", "copy-symlink")),
    "covered-link": ("mount-denied", lambda b: b.mount("tmpfs", "/mnt", "dest-nofollow")),
    "bind-option": ("mount-denied", lambda b: b.bind("/missing", "/dev/shm", "readonly")),
    "users-of-the-host": ("mount-denied", lambda b: b.bind("/etc/passwd", "/etc/passwd", "ro")),
    "real-time": ("setting-denied",
                  lambda b: b.process.update(scheduler={"policy": "SCHED_FIFO", "priority": 1})),
    "no-rootfs": ("config-invalid", lambda b: b.config["root"].update(path="missing")),
    "no-process": ("config-invalid", lambda b: b.config.pop("process")),
    "wrong-type": ("config-invalid", lambda b: b.process.update(args="true")),
    "container-outside-a-pod": ("annotation-invalid", lambda b: b.annotate(
        plan(plan_container="other") | {"io.kubernetes.cri.container-name": "agent"})),
}

ACCEPTED = {
    "default": lambda b: b,
    "harmless-extensions": lambda b: b.annotate({
        "run.oci.keep_original_groups": "0", "run.oci.mount_context_type": "context",
        "run.oci.seccomp_fail_unknown_syscall": "1", "run.oci.systemd.subgroup": ""}),
    "no-network-namespace": lambda b: b.without_namespace("network"),
    "engine-files": lambda b: [b.bind("/missing", path) for path in (
        "/etc/hosts", "/etc/resolv.conf", "/dev/shm/", "/run/secrets", "/dev/termination-log",
        "/var/run/secrets/kubernetes.io/serviceaccount")],
    "image-volume": lambda b: b.bind(f"/var/lib/volumes/{'a' * 64}/_data", "/data"),
    "tmpfs": lambda b: b.mount("tmpfs", "/run", "size=64m", "mode=755", "tmpcopyup"),
    "rootless-sys": lambda b: b.without_mount("/sys").bind("/sys", "/sys", "rbind", "ro"),
    "standard-device": lambda b: b.linux.update(devices=[NULL | {"path": "/dev/null"}]),
    "user-namespace": lambda b: b.user_namespace(),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_would_weaken_the_confinement_is_refused(site, planned, case):
    code, edit = REFUSED[case]
    edit(planned)
    assert site.codes(bundle=planned) == [code]


@pytest.mark.parametrize("case", ACCEPTED)
def test_what_engines_ask_for_unprompted_is_accepted(site, planned, case):
    ACCEPTED[case](planned)
    assert site.codes(bundle=planned) == []


def test_the_config_that_spec_writes_is_accepted(site, bundle):
    site.runtime.call("spec", "--bundle", bundle.path)
    bundle.config = json.loads((bundle.path / "config.json").read_text())
    assert site.codes(plan(), bundle) == []


def test_a_key_that_nobody_has_judged_is_refused_by_its_path(site, planned):
    planned.config["vm"] = {}
    planned.config["mounts"][1]["future"] = 1
    planned.linux["resources"]["devices"][0]["Allow"] = True
    problems = site.check(bundle=planned)["problems"]
    assert {problem["code"] for problem in problems} == {"config-unjudged"}
    assert [problem["message"].split('"')[1] for problem in problems] == [
        "mounts[1].future", "linux.resources.devices[0].Allow", "vm"]


def test_allow_names_exceptions(site, planned):
    planned.capabilities("SYS_PTRACE").hook("poststop", "true")
    planned.linux["devices"] = [KMSG | {"path": "/dev/kmsg"}]
    site.template["allow"] = ["cap:SYS_PTRACE", "hook:/bin/sh", "device:/dev/kmsg"]
    assert site.codes(bundle=planned) == []
    planned.hook("startContainer", "true").linux["devices"][0]["minor"] = 1
    assert site.codes(bundle=planned) == ["device-denied", "hook-denied"]


def test_every_problem_is_reported_at_once(site, planned):
    planned.bind("/usr", "/mnt").without_namespace("pid").capabilities("SYS_ADMIN")
    result = site.call_check(plan(limit_wall="1d", grant_x="read"), "--bundle", planned.save())
    assert result.code == 1
    assert re.findall(r"^runwax: refused \[(.+?)\]: .+; .+$", result.stderr, re.MULTILINE) == [
        "limit-raised", "grant-denied", "namespace-denied", "mount-denied", "capability-denied"]
    assert site.receipts() == []


@pytest.mark.parametrize("words", [["-a", "io.runwax.plan"], ["-a", "plan=default"], ["extra"],
                                   ["--canonical"]])
def test_a_wrong_call_exits_with_2(site, words):
    assert site.call_check({}, *words).code == 2


def test_a_missing_source_stops_only_the_plans_that_ask_for_it(site, scratch):
    site.add_path("task", source=scratch / "missing")
    report = site.check()
    assert report["ok"] and "no such file" in report["warnings"][0]
    assert site.codes(plan()) == []
    assert site.codes(plan(grant_task="sealed")) == ["grant-source"]


def test_a_memory_limit_that_lacks_its_unit_gets_a_warning(site):
    site.template["limits"] = {"memory": "512MiB"}
    assert site.check()["warnings"] == site.check(plan())["warnings"] == []
    [warning] = site.check(plan(limit_memory="512"))["warnings"]
    assert "the plan has a memory limit of 512 bytes" in warning
    site.template["limits"] = {"memory": 512}
    report = site.check()
    [warning] = report["warnings"]
    assert report["ok"] and '"default" has a memory limit of 512 bytes' in warning


@pytest.mark.parametrize("source, codes", [
    ("src", []), ("src/project/", []), ("src/project/file", []), ("link-in", []),
    ("src-sibling", ["grant-outside"]), ("src/link-out", ["grant-outside"]),
    ("src/link-out/file", ["grant-outside"]), ("src/../src-sibling", ["grant-outside"]),
    ("src/fifo", ["grant-source"]), ("src/missing", ["grant-source"])])
def test_within_is_judged_by_where_the_source_really_is(site, planned, source, codes):
    base = site.within.parent
    (base / "src-sibling").mkdir()
    (base / "src-sibling/file").touch()
    (base / "link-in").symlink_to(site.project)
    (base / "src/link-out").symlink_to(base / "src-sibling")
    os.mkfifo(base / "src/fifo")
    planned.bind(f"{base}/{source}", "/workspace/", "ro")
    assert site.codes(plan(grant_workspace="read"), planned) == codes


def test_a_grant_and_the_engines_mount_must_go_together(site, planned):
    assert site.codes(plan(grant_workspace="read"), planned) == ["grant-source"]
    planned.bind(site.project, "/workspace")
    assert site.codes(plan(), planned) == ["mount-denied"]
    planned.mount("tmpfs", "/workspace/cache")
    assert site.codes(plan(grant_workspace="read"), planned) == ["grant-overlap"]


@pytest.mark.parametrize("role", ["config", "data", "state"])
@pytest.mark.parametrize("way", ["itself", "parent", "child", "bind-beneath", "bind-of-child",
                                 "bind-of-parent", "overlay"])
def test_no_source_and_no_rootfs_shows_one_of_the_directories(site, planned, scratch, role, way):
    guarded = site.runtime.directory / role
    guarded.mkdir(mode=0o700, exist_ok=True)
    (guarded / "child").mkdir(mode=0o700)
    cover = scratch / "cover"
    (cover / "deep").mkdir(parents=True)
    site.add_path("task", source=cover)
    assert site.codes(plan(grant_task="sealed"), planned) == []

    mounts = {"bind-beneath": ["--bind", guarded, cover / "deep"],
              "bind-of-child": ["--bind", guarded / "child", cover],
              "bind-of-parent": ["--bind", guarded.parent, cover],
              "overlay": ["-t", "overlay", "-o", f"lowerdir={guarded}:{site.project}", "x", cover]}
    if way in mounts:
        execute("mount", *mounts[way])
    direct = {"itself": guarded, "parent": guarded.parent, "child": guarded / "child"}
    source = direct.get(way, cover)
    site.policy["paths"]["task"]["source"] = planned.config["root"]["path"] = str(source)
    assert site.codes(plan(grant_task="sealed"), planned) == ["protected-directory"] * 2


def test_under_kubernetes_a_source_is_a_volume_of_this_pod(site, new_bundle):
    for pod, codes in ((POD, []), (POD[::-1], ["grant-outside"])):
        volume = site.within / f"pods/{pod}/volumes/kubernetes.io~empty-dir/work"
        volume.mkdir(parents=True)
        bundle = in_pod(new_bundle()).bind(volume, "/workspace")
        assert site.codes(plan(grant_workspace="sealed"), bundle) == codes


def test_a_sub_path_of_a_host_path_is_no_volume_of_the_pod(site, new_bundle):
    pod = site.within / "pods" / POD
    (pod / "volumes/kubernetes.io~empty-dir/work").mkdir(parents=True)
    for volume, codes in (("work", []), ("host", ["grant-outside"])):
        part = pod / "volume-subpaths" / volume / "agent/0"
        part.mkdir(parents=True)
        bundle = in_pod(new_bundle()).bind(part, "/workspace")
        assert site.codes(plan(grant_workspace="sealed"), bundle) == codes


def test_a_pods_other_containers_are_plain_if_the_policy_permits(site, planned):
    in_pod(planned).annotate(plan(plan_container="agent"))
    assert site.check(bundle=planned)["plan"]["template"] == "default"
    report = site.check(bundle=in_pod(planned, "sidecar"))
    assert report["ok"] and report["plan"] is None
    site.policy["require_plan"] = True
    assert site.codes(bundle=planned) == ["plan-required"]


def test_a_pod_cannot_rename_its_planned_container(site, planned):
    in_pod(planned, "sidecar").annotate(plan(plan_container="agent"))
    assert site.check({"io.kubernetes.container.name": "sidecar"}, planned)["plan"] is None
    assert site.check({"io.kubernetes.container.name": "agent"}, planned)["plan"]


def test_a_pods_refusals_name_what_to_change_in_the_pod(site, planned):
    in_pod(planned).bind("/usr", "/mnt").namespace("uts", "/proc/self/ns/uts")
    report = str(site.check(plan(grant_workspace="sealed"), planned)["problems"])
    for remedy in ("leave out hostNetwork", "leave out that volumeMount", "add a volumeMount"):
        assert remedy in report


def test_podman_inside_a_pod_is_no_pod(site, planned):
    in_pod(planned, "sidecar").annotate(plan(plan_container="agent"))
    planned.linux["cgroupsPath"] = f"/kubepods/pod{POD}/runner/libpod-payload-1"
    assert site.codes(bundle=planned) == ["annotation-invalid"]


def test_only_the_engine_can_mark_a_sandbox(site, bundle):
    site.policy["require_plan"] = True
    bundle.path = bundle.path.rename(bundle.path.with_name("a" * 64))
    bundle.annotate({"io.kubernetes.cri.container-type": "sandbox"})
    assert site.codes({"io.kubernetes.cri.sandbox-id": "b" * 64}, bundle) == ["plan-required"]
    assert site.codes({"io.kubernetes.cri.sandbox-id": "a" * 64}, bundle) == []
