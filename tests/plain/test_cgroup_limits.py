"""linux.resources: each limit reaches the kernel, and bites."""

import json
import os
from pathlib import Path

import pytest

from harness import cgroups
from harness.process import wait_until

MIB = 1 << 20


def limited(bundle, **resources):
    bundle.linux["resources"].update(resources)
    return bundle


def need(controller):
    if cgroups.layout() == "v2":
        present = (cgroups.ROOT / "cgroup.controllers").read_text().split()
    else:
        present = cgroups.directories()
    if controller not in present:
        pytest.skip(f"this host has no {controller} controller")


def need_layout(*layouts):
    if cgroups.layout() not in layouts:
        pytest.skip(f"needs cgroups in the layout {' or '.join(layouts)}")


def control(container, name):
    return (cgroups.directory(container.pid, name.split(".")[0]) / name).read_text().strip()


def block_device():
    for disk in sorted(Path("/sys/block").iterdir()):
        if int((disk / "size").read_text()) and not disk.name.startswith(("zram", "ram")):
            return map(int, (disk / "dev").read_text().split(":"))
    pytest.skip("this host has no disk")


@pytest.mark.parametrize("resources, v1, v2", [
    ({"memory": {"limit": 64 * MIB, "swap": 96 * MIB}},
     {"memory.limit_in_bytes": 64 * MIB, "memory.memsw.limit_in_bytes": 96 * MIB},
     {"memory.max": 64 * MIB, "memory.swap.max": 32 * MIB}),
    ({"memory": {"limit": 64 * MIB, "swap": 64 * MIB}},
     {"memory.memsw.limit_in_bytes": 64 * MIB}, {"memory.swap.max": 0}),
    ({"memory": {"swappiness": 7}}, {"memory.swappiness": 7}, {}),
    ({"cpu": {"quota": 20000, "period": 50000}},
     {"cpu.cfs_quota_us": 20000, "cpu.cfs_period_us": 50000}, {"cpu.max": "20000 50000"}),
    ({"cpu": {"quota": 20000}}, {"cpu.cfs_quota_us": 20000}, {"cpu.max": "20000 100000"}),
    ({"cpu": {"shares": 262144}}, {"cpu.shares": 262144}, {"cpu.weight": 10000}),
    pytest.param({"cpu": {"shares": 1024}}, {"cpu.shares": 1024}, {"cpu.weight": 100},
                 marks=pytest.mark.needs_runc("1.4")),
    pytest.param({"cpu": {"quota": 20000, "burst": 5000, "idle": 1}},
                 {"cpu.cfs_burst_us": 5000, "cpu.idle": 1}, {"cpu.max.burst": 5000, "cpu.idle": 1},
                 marks=pytest.mark.needs_runc("1.2")),
    ({"pids": {"limit": 77}}, {"pids.max": 77}, {"pids.max": 77}),
    ({"pids": {"limit": -1}}, {"pids.max": "max"}, {"pids.max": "max"}),
    ({"hugepageLimits": [{"pageSize": "2MB", "limit": 4 * MIB}]},
     {"hugetlb.2MB.limit_in_bytes": 4 * MIB}, {"hugetlb.2MB.max": 4 * MIB}),
    ({"network": {"classID": 65537}}, {"net_cls.classid": 65537}, {}),
    ({"memory": {"limit": 64 * MIB}, "unified": {"memory.max": "33554432", "pids.max": "99"}},
     {}, {"memory.max": 32 * MIB, "pids.max": 99}),
], ids=lambda value: ",".join(value) or "none")
def test_a_limit_reaches_its_control_file(runtime, bundle, resources, v1, v2):
    expected = v2 if cgroups.layout() == "v2" else v1
    if not expected:
        pytest.skip("the setting is for the other version of cgroups")
    for name in expected:
        need(name.split(".")[0])
    container = runtime.start(limited(bundle, **resources).idle())
    assert {name: control(container, name) for name in expected} == {
        name: str(value) for name, value in expected.items()}


@pytest.mark.runwax_only("no limit is ignored")
def test_a_reservation_holds_or_is_pointed_out(runtime, bundle):
    need("memory")
    container = runtime.start(bundle.idle())
    name = "memory.low" if cgroups.layout() == "v2" else "memory.soft_limit_in_bytes"
    (cgroups.directory(container.pid, "memory") / name).write_text(str(MIB))
    limited(bundle, memory={"reservation": 32 * MIB})
    if control(container, name) == str(MIB):
        assert control(runtime.start(bundle), name) == str(32 * MIB)
    else:
        assert "memory.reservation: has no effect" in runtime.run(bundle.args("true")).stderr


@pytest.mark.runwax_only("as with crun; runc 1.4 takes it for 1")
def test_a_pids_limit_of_zero_is_none(runtime, bundle):
    need("pids")
    assert control(runtime.start(limited(bundle, pids={"limit": 0}).idle()), "pids.max") == "max"


def test_io_throttles_reach_their_control_files(runtime, bundle):
    need("io" if cgroups.layout() == "v2" else "blkio")
    major, minor = block_device()
    device = {"major": major, "minor": minor}
    container = runtime.start(limited(bundle, blockIO={
        "throttleReadBpsDevice": [device | {"rate": 500 * MIB}],
        "throttleWriteIOPSDevice": [device | {"rate": 9000}]}).idle())
    if cgroups.layout() == "v2":
        assert control(container, "io.max") == \
            f"{major}:{minor} rbps={500 * MIB} wbps=max riops=max wiops=9000"
    else:
        assert control(container, "blkio.throttle.read_bps_device") == \
            f"{major}:{minor} {500 * MIB}"
        assert control(container, "blkio.throttle.write_iops_device") == f"{major}:{minor} 9000"


def test_the_memory_limit_kills(runtime, bundle):
    need("memory")
    limited(bundle, memory={"limit": 32 * MIB, "swap": 32 * MIB})
    assert runtime.run(bundle.args("probe", "allocate", 8)).stdout == "ok\n"
    assert runtime.run(bundle.args("probe", "allocate", 64), check=False).code == 137


def test_the_pids_limit_refuses_a_fork(runtime, bundle):
    need("pids")
    bundle.sh("for i in $(seq 30); do sleep 600 & done; echo forked")
    assert runtime.run(limited(bundle, pids={"limit": 60})).stdout == "forked\n"
    assert "can't fork" in runtime.run(limited(bundle, pids={"limit": 20}), check=False).stderr


def test_the_cpu_quota_throttles(runtime, bundle):
    need("cpu")
    limited(bundle, cpu={"quota": 5000, "period": 20000}).sh("while :; do :; done")
    container = runtime.start(bundle)

    def throttled():
        stats = json.loads(runtime.call("events", "--stats", container.id).stdout)
        return stats["data"]["cpu"]["throttling"].get("throttledPeriods", 0)

    at_start = throttled()
    wait_until(lambda: throttled() > at_start + 3, "throttling")


def test_the_cpuset_binds(runtime, bundle):
    need("cpuset")
    last = max(os.sched_getaffinity(0))
    limited(bundle, cpu={"cpus": str(last)}).args("grep", "Cpus_allowed_list", "/proc/self/status")
    assert runtime.run(bundle).stdout.split()[1] == str(last)


@pytest.mark.parametrize("resources, key", [
    ({"memory": {"limit": 64 * MIB, "swap": 32 * MIB}}, "linux.resources.memory.swap"),
    ({"cpu": {"quota": 1, "period": 100000}}, "linux.resources.cpu.quota"),
    ({"cpu": {"cpus": "4000"}}, "linux.resources.cpu.cpus"),
    ({"pids": {"limit": "many"}}, "linux.resources.pids.limit"),
    ({"devices": [{"allow": True, "type": "x", "access": "r"}]}, "linux.resources.devices[0].type"),
    ({"unified": {"nonesuch.max": "1"}}, "linux.resources.unified"),
    ({"unified": {"../memory.max": "1"}}, "linux.resources.unified"),
    *(pytest.param(*case, marks=pytest.mark.runwax_only("no limit is ignored")) for case in [
        ({"hugepageLimits": [{"pageSize": "3MB", "limit": 0}]}, "linux.resources.hugepageLimits"),
        ({"memory": {"kernel": 64 * MIB}}, "linux.resources.memory.kernel"),
        ({"memory": {"swappiness": 101}}, "linux.resources.memory.swappiness"),
        ({"rdma": {"nonesuch": {"hcaHandles": 1}}}, "linux.resources.rdma.nonesuch"),
        ({"network": {"priorities": [{"name": "nonesuch", "priority": 1}]}},
         "linux.resources.network.priorities")]),
], ids=lambda value: value if isinstance(value, str) else "")
def test_a_limit_that_cannot_hold_is_refused(runtime, bundle, resources, key):
    runtime.refuse(limited(bundle, **resources), key=key)


@pytest.mark.runwax_only("no limit is ignored")
@pytest.mark.parametrize("name, value", [("swappiness", 10), ("disableOOMKiller", True)])
def test_v2_refuses_what_only_v1_has(runtime, bundle, name, value):
    need_layout("v2")
    runtime.refuse(limited(bundle, memory={name: value}), key=f"linux.resources.memory.{name}")


def test_intel_rdt_is_refused_without_resctrl(runtime, bundle):
    if Path("/sys/fs/resctrl/schemata").exists():
        pytest.skip("this host has resctrl")
    bundle.linux["intelRdt"] = {"l3CacheSchema": "L3:0=f"}
    runtime.refuse(bundle, key="linux.intelRdt")


def rule(allow, access, **device):
    return {"allow": allow, "access": access} | device


# /dev/kmsg, which is no default device, and which opens for writing without a capability.
KMSG = {"type": "c", "major": 1, "minor": 11}
ALLOW_ALL, DENY_ALL = rule(True, "rwm"), rule(False, "rwm")
LAST_MATCH = pytest.mark.runwax_only("the last rule that matches decides")


@pytest.mark.parametrize("rules, opens", [
    ([], False),
    ([DENY_ALL], False),
    ([ALLOW_ALL], True),
    ([DENY_ALL, rule(True, "w", **KMSG)], True),
    ([DENY_ALL, rule(True, "rm", **KMSG)], False),
    ([DENY_ALL, rule(True, "rwm", type="c", major=1)], True),
    ([DENY_ALL, rule(True, "rwm", type="b", major=1, minor=11)], False),
    ([DENY_ALL, rule(True, "rwm", type="c", major=1, minor=12)], False),
    ([DENY_ALL, rule(True, "rw", **KMSG), rule(False, "w", **KMSG)], False),
    ([DENY_ALL, rule(True, "rw", **KMSG), rule(False, "r", **KMSG)], True),
    ([rule(True, "rwm", **KMSG), DENY_ALL], False),
    ([ALLOW_ALL, rule(False, "w", **KMSG)], False),
    ([ALLOW_ALL, rule(False, "r", **KMSG)], True),
    pytest.param([DENY_ALL, rule(True, "r")], False, marks=LAST_MATCH),
    pytest.param([DENY_ALL, rule(True, "w", **KMSG), rule(False, "w", type="c", major=1)], False,
                 marks=LAST_MATCH),
])
def test_device_rules_decide(runtime, bundle, rules, opens):
    bundle.linux["devices"] = [KMSG | {"path": "/dev/kmsg", "fileMode": 0o666}]
    limited(bundle, devices=rules).sh("probe open /dev/kmsg w; probe open /dev/zero rw")
    assert runtime.run(bundle).lines == ["ok" if opens else "EPERM", "ok"]


def test_a_denied_device_can_be_made_but_not_opened(runtime, bundle):
    bundle.capabilities("MKNOD").sh("mknod /dev/k c 1 11 && probe open /dev/k w")
    assert runtime.run(bundle, check=False).stdout == "EPERM\n"


@LAST_MATCH
def test_a_hole_in_a_wide_device_rule_holds_or_is_refused(runtime, bundle):
    bundle.linux["devices"] = [KMSG | {"path": "/dev/kmsg", "fileMode": 0o666}]
    limited(bundle, devices=[DENY_ALL, rule(True, "rw", type="c"), rule(False, "w", **KMSG)])
    if cgroups.layout() == "v2":
        bundle.args("probe", "open", "/dev/kmsg", "w")
        assert runtime.run(bundle, check=False).stdout == "EPERM\n"
    else:
        runtime.refuse(bundle, key="linux.resources.devices")


def test_hundreds_of_device_rules_load(runtime, bundle):
    bundle.linux["devices"] = [KMSG | {"path": "/dev/kmsg", "fileMode": 0o666}]
    others = [rule(True, "rw", type="c", major=200 + n % 7, minor=n) for n in range(500)]
    limited(bundle, devices=[DENY_ALL, rule(True, "w", **KMSG), *others])
    assert runtime.run(bundle.args("probe", "open", "/dev/kmsg", "w")).stdout == "ok\n"
