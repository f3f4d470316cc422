"""What a planned run does with the flags of podman that crun's extensions serve."""

import json

import pytest

from harness import IMAGE, cgroups, execute, linux
from planned.policy_site import plan


def refusal(engine, *flags, annotations=None):
    result = engine.run(*flags, IMAGE, "echo", "ran", annotations=annotations, check=False)
    assert result.code > 0 and result.stdout == ""
    assert engine.site.receipts()[-1]["event"] == "refusal"
    return result.stderr


def test_the_groups_of_the_caller_are_refused(root_engine):
    assert "leave out --group-add keep-groups" in refusal(root_engine, "--group-add=keep-groups")


@pytest.mark.parametrize("engine", ["podman5"], indirect=True)
def test_a_grant_that_is_to_be_a_link_is_refused(engine):
    mount = f"--mount=type=bind,src={engine.site.project},dst=/workspace,ro"
    asked = plan(grant_workspace="sealed")
    assert "no-dereference" in refusal(engine, mount + ",no-dereference", annotations=asked)
    result = engine.run(mount, IMAGE, "cat", "/workspace/file", annotations=asked)
    assert result.stdout == "content\n"


def test_noexec_is_refused_where_the_plan_would_overrule_it(site, job):
    site.policy["paths"]["workspace"]["access"] = ["sealed", "retain"]
    site.save()
    job.bind(site.project, "/workspace", "ro", "noexec")
    assert site.codes(bundle=job.annotate(plan(grant_workspace="sealed"))) == []
    assert site.codes(bundle=job.annotate(plan(grant_workspace="retain"))) == ["grant-denied"]
    # podman then adds the option by itself.
    execute("mount", "--bind", "-o", "noexec", site.project, site.project)
    assert site.codes(bundle=job) == []


def test_a_run_without_cgroups_is_refused(site, job):
    site.runtime.flags += ["--cgroup-manager=disabled"]
    assert "leave out --cgroups=disabled" in site.runtime.refuse(job)
    assert site.last("refusal")["reason"]["code"] == "setting-denied"


def test_no_limit_on_processes_leaves_that_of_the_plan(site, job):
    site.template.setdefault("limits", {})["pids"] = 20
    site.save()
    job.linux["resources"]["pids"] = {"limit": 0}
    container = site.runtime.start(job.idle())
    site.runtime.call("update", "--pids-limit=0", container.id, check=False)
    [limit] = [path / "pids.max" for path in cgroups.named(container.id)
               if path.name == container.id and (path / "pids.max").exists()]
    assert limit.read_text() == "21\n"


def test_exec_keeps_no_groups_in_a_run_that_was_made_with_the_annotation(site, job):
    site.template["allow"] = ["exec"]
    site.save()
    container = site.runtime.start(job.idle())
    [stored] = site.runtime.root.glob(f"{container.id}/config.json")
    config = json.loads(stored.read_text())
    config["annotations"]["run.oci.keep_original_groups"] = "1"
    stored.write_text(json.dumps(config))
    status = container.exec("cat", "/proc/self/status", extra_groups=[79]).stdout
    assert linux.parse_status(status)["Groups"] == ""


def test_a_failing_poststart_hook_ends_the_run_with_its_last_receipt(site, job):
    site.template["allow"] = ["hook:/bin/sh"]
    site.save()
    container = site.runtime.create(job.hook("poststart", "exit 3").idle())
    assert site.runtime.call("start", container.id, check=False).code == 1
    assert site.runtime.containers() == []
    assert [receipt["event"] for receipt in site.receipts()] == ["start", "exit"]
