"""Plans under dockerd, with the runtime of contrib/docker."""

import json
import shlex

import pytest

from harness import IMAGE, cgroups
from planned.policy_site import plan


@pytest.fixture
def run(docker, site):
    knows_annotations = "--annotation" in docker.call("run", "--help").stdout

    def run(annotations, *words):
        site.save()
        flags, first = [f"--annotation={key}={value}" for key, value in annotations.items()], ""
        # Before Docker 24 they can only be written into the bundle, where the shim stands.
        if not knows_annotations:
            edit = shlex.quote(f's|^{{|{{"annotations":{json.dumps(annotations)},|')
            flags, first = [], f'case "$*" in *" create "*) sed -i {edit} config.json; esac'
        docker.containerd.name_runtime("--config", site.config, first=first)
        return docker.run("--rm", "--runtime=runwax", *flags, *words, check=False)

    return run


def test_a_run_keeps_its_changes_apart(run, site):
    site.policy["paths"]["workspace"]["access"] = ["retain"]
    result = run(plan(grant_workspace="retain"), "-v", f"{site.project}:/workspace:ro", IMAGE,
                 "sh", "-c", "echo new >>/workspace/file; ls /sys/class/net; exit 3")
    assert (result.code, result.stdout, result.stderr) == (3, "lo\n", "")
    assert (site.project / "file").read_text() == "content\n"
    assert site.events() == ["start", "exit"]
    assert site.runtime.call("diff", "last").lines[-2:] == [" content", "+new"]


def test_added_hosts_arrive_and_other_flags_for_the_network_are_refused(run, site):
    assert run(plan(), "--hostname=box", "--add-host=db:127.0.0.7", IMAGE, "tail", "-n2",
               "/etc/hosts").lines == ["127.0.0.1 box", "127.0.0.7 db"]
    assert site.last("start")["image"]["claimed"] == IMAGE
    for flag, remedy in (("--dns=192.0.2.53", "leave out --dns"),
                         ("--publish=127.0.0.1::80", "io.runwax.plan.publish")):
        assert remedy in run(plan(), flag, IMAGE, "true").stderr


def test_an_update_keeps_the_plans_limits(run, docker):
    container = run(plan(limit_memory="64MiB", limit_pids="9"), "--detach", "--memory=1g",
                    "--pids-limit=100", IMAGE, "sleep", "3600").check().stdout.strip()
    docker.call("update", "--cpus=1", container)
    assert cgroups.limits(docker.inspect(container)["State"]["Pid"]) == {
        "cpus": 1, "memory": 64 << 20, "swap": 0, "pids": 10}
    assert "cannot raise" in docker.call("update", "--pids-limit=50", container, check=False).stderr


def test_a_forged_sandbox_is_held_to_its_plan(run, site):
    forged = {"io.kubernetes.cri.container-type": "sandbox",
              "io.kubernetes.cri.sandbox-id": "a" * 64}
    result = run(plan() | forged, f"--name={'a' * 64}",
                 "-v", f"{site.project}:/mnt", IMAGE, "echo", "ran")
    assert result.code != 0 and result.stdout == ""
    assert "refused [mount-denied]" in result.stderr


@pytest.mark.parametrize("inwards, changed", [(False, None), (True, True)], ids=["out", "in"])
def test_cp_into_a_measured_image_is_in_the_receipt(run, docker, site, scratch, inwards, changed):
    site.policy["paths"]["workspace"]["access"] = ["retain"]
    site.template["images"] = "measure"
    container = run(plan(grant_workspace="retain"), "--detach", "-v",
                    f"{site.project}:/workspace:ro", IMAGE, "sleep", "3600").stdout.strip()
    docker.call("cp", f"{container}:/etc/group", scratch / "group")
    assert docker.call("cp", scratch / "group", f"{container}:/workspace/", check=False).code != 0
    if inwards:
        docker.call("cp", scratch / "group", f"{container}:/bin/")
    docker.call("stop", container)
    assert site.last("exit").get("image_changed") is changed
    assert site.runtime.call("diff", "last").stdout == ""
