"""The recipes of docs/clusters.md. The tests tell one story, which ends with the node's data gone.

No autoscaler runs here. The tests look at what those read, and evict pods as they do.
"""

import contextlib
import json

import pytest

from guest.cluster import GATEWAY
from guest.machine import NODE, ROOT, WORK
from guest.pods import GIT_IMAGE, PODS, container, pod, receipts, wait_for_output
from harness import process, session
from planned.policy_site import plan

JOB = "/apis/batch/v1/namespaces/default/jobs/job-42"
OWN_PODS = "/api/v1/namespaces/runwax-system/pods"
HOLDS = ["cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"]
RCLONE_CONF = f"[evidence]\ntype = webdav\nurl = http://{GATEWAY}:8080\n"
ACKNOWLEDGED = ROOT / "var/lib/runwax/journal/acknowledged"


class Store:
    """A WebDAV server on the node, which is away unless a test opens it."""

    def __init__(self):
        self.directory = session.new_directory("store")

    @contextlib.contextmanager
    def opened(self):
        server = process.spawn(["rclone", "serve", "webdav", "--config=", "--addr=:8080",
                                self.directory], stdout=None, stderr=None)
        try:
            yield
        finally:
            process.stop_daemon(server)

    def files_of(self, label):
        return sorted(path.name for path in self.directory.glob(f"runs/{label}/*/*"))


@pytest.fixture(scope="module")
def store(cluster, machine):
    cluster.wait(lambda: cluster.get(JOB)["status"].get("succeeded"), "the shipped Job")
    (WORK / "rclone.conf").write_text(RCLONE_CONF)
    machine.follow("systemctl enable", root=True)
    machine.follow("kubectl create secret")
    return Store()


def sender(cluster):
    def running():
        return [one["metadata"]["name"] for one in cluster.get(OWN_PODS).get("items", [])
                if one["status"]["phase"] == "Running"]

    return cluster.wait(running, "the pod of evidence.yaml")[0]


def in_sender(cluster, name, script):
    return cluster.kubectl("exec", "--namespace=runwax-system", sender(cluster),
                           f"--container={name}", "--", "sh", "-c", script).stdout


def wait_for_hold(cluster, held):
    def holds():
        annotations = cluster.request(f"/api/v1/nodes/{NODE}")["metadata"]["annotations"]
        return [annotations.get(key) for key in HOLDS]

    cluster.wait(lambda: holds() == ["true" if held else None] * 2, f"the hold to be {held}")


def wait_for_failure_to_send(cluster, name):
    def failures():
        return cluster.kubectl("logs", "--namespace=runwax-system", name, "--container=send",
                               check=False).stdout.count("Failed to copy")

    before = failures()
    cluster.wait(lambda: failures() > before, "an attempt to send")


def evict(cluster, pods, name):
    cluster.request(f"{pods}/{name}/eviction", {"apiVersion": "policy/v1", "kind": "Eviction",
                                                "metadata": {"name": name}})


def is_all_acknowledged(machine):
    anchor = machine.sh("runwax receipt verify", root=True).stdout.strip()
    return ACKNOWLEDGED.exists() and anchor in ACKNOWLEDGED.read_text()


def test_a_finished_job_holds_its_node_until_the_store_has_its_evidence(cluster, machine, store):
    wait_for_hold(cluster, True)
    wait_for_failure_to_send(cluster, sender(cluster))
    assert not ACKNOWLEDGED.exists()
    with store.opened():
        wait_for_hold(cluster, False)
    assert is_all_acknowledged(machine)
    assert store.files_of("default/job-42") == ["receipts.jsonl", "workspace.patch"]


def test_the_pod_has_no_key_and_may_only_hold_its_own_node(cluster, store):
    look = "find / -xdev -name signing.key; ls -d /batch /store /token /etc/runwax 2>&-; true"
    assert in_sender(cluster, "send", look).split() == ["/batch", "/store"]
    assert in_sender(cluster, "hold", look).split() == ["/token"]
    token = in_sender(cluster, "hold", "cat /token/token")
    cluster.request("/api/v1/nodes", {"metadata": {"name": "other"}})

    def attempt(node, patch):
        return cluster.rejection(f"/api/v1/nodes/{node}?dryRun=All", patch, "PATCH", token)

    hold = {"metadata": {"annotations": {HOLDS[0]: "true"}}}
    assert attempt(NODE, hold) is None
    assert "only its own node" in attempt("other", hold)
    for patch in ({"metadata": {"labels": {"runwax": None}}}, {"spec": {"unschedulable": True}},
                  {"metadata": {"annotations": {"more": "true"}}}):
        assert "only the autoscalers' annotations" in attempt(NODE, patch)


def test_a_pod_can_name_no_other_tenant(cluster, store):
    def attempt(query="?dryRun=All", **keys):
        return cluster.rejection(PODS + query, pod(
            "tenant", plan(**keys), container("agent", "true"), nodeName=None,
            schedulerName="none"))

    for label in ({}, {"plan_label": "other/job"}, {"plan_label": "default/../other"}):
        assert "must be default/NAME" in attempt(**label)
    for earlier in ("last", "other/job"):
        assert "own namespace" in attempt(plan_label="default/b", plan_continues=earlier)
    assert attempt(query="", plan_label="default/b", plan_continues="default/a") is None
    for part in ("", "/status"):
        def relabel(label):
            return cluster.rejection(f"{PODS}/tenant{part}", {
                "metadata": {"annotations": {"io.runwax.plan.label": label}}}, "PATCH")

        assert "must be default/NAME" in relabel("other/job")
        assert relabel(f"default/c{len(part)}") is None


def test_a_drain_in_mid_run_waits_for_the_runs_work(cluster, machine, store):
    mounts = [{"name": "own", "mountPath": "/workspace"}]
    work = ("trap '' TERM; echo half >file; git -c user.name=a -c user.email=a@b commit -qam half;"
            "echo ok; sleep 3600")
    checkout = container("checkout", "git clone https://git.example.com/project.git /workspace",
                         image=GIT_IMAGE, volumeMounts=mounts)
    with store.opened():
        cluster.request(PODS, pod(
            "evicted",
            plan(plan_label="default/evicted", plan_container="agent", grant_workspace="retain"),
            container("agent", work, workingDir="/workspace", volumeMounts=mounts),
            initContainers=[checkout], volumes=[{"name": "own", "emptyDir": {}}],
            terminationGracePeriodSeconds=1))
        assert wait_for_output(cluster, "evicted", "agent") == "ok\n"
        cluster.wait(lambda: is_all_acknowledged(machine), "the start receipt to arrive")
        wait_for_hold(cluster, True)

    name = sender(cluster)
    evict(cluster, PODS, "evicted")
    cluster.wait(lambda: cluster.rejection(f"{PODS}/evicted"), "the run's pod to go")
    assert receipts(machine, "default/evicted")[-1]["outcome"]["cause"] == "signaled"
    evict(cluster, OWN_PODS, name)
    cluster.wait((ROOT / "var/lib/runwax-outbox/arrived/.stopped").exists, "the signal to stop")
    wait_for_failure_to_send(cluster, name)
    assert store.files_of("default/evicted") == []
    with store.opened():
        cluster.wait(lambda: cluster.rejection(f"{OWN_PODS}/{name}"), "the sender to go")
    assert is_all_acknowledged(machine)
    assert store.files_of("default/evicted") == [
        "receipts.jsonl", "workspace.bundle", "workspace.patch"]


def test_the_gate_passes_on_what_left_once_the_node_is_gone(cluster, machine, store):
    anchor = machine.sh("runwax receipt verify", root=True).stdout.strip()
    machine.sh("""systemctl stop runwax-outbox ssh
                  rm -rf /etc/runwax /var/lib/runwax /var/lib/runwax-outbox keys run.* clone""",
               root=True)
    machine.sh("""git clone git://127.0.0.1/project.git clone
                  install -D -t ~/.config/rclone rclone.conf""")
    with store.opened():
        assert machine.follow("runwax gate runs").lines[-1].startswith("gate passed")
        assert anchor in machine.follow("--key keys journal").stdout
        machine.sh("rm -r runs; rclone copy evidence:runs/default/evicted runs")
    assert machine.follow("bundle list-heads").lines[-1].split()[1].startswith(("HEAD", "refs/"))
    [patch] = WORK.glob("runs/*/workspace.patch")
    assert patch.read_text().endswith("+half\n")
    export = patch.with_name("receipts.jsonl")
    verdict = json.loads(machine.sh(f"runwax gate {export} --key keys --patch {patch} --json "
                                    "--expect input:workspace=clone || true").stdout)
    assert [one["check"] for one in verdict["checks"] if not one["ok"]] == ["outcome"]
