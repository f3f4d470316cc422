"""Checkpoints are no way out of a run, and no way round the policy."""

from harness import IMAGE, execute
from planned.policy_site import plan


def test_a_planned_container_is_not_checkpointed(engine, runtime_path, scratch):
    container = engine.start(IMAGE, "sleep", "3600")
    caller = engine.podman.user.popen_options if engine.podman.user else {}
    result = execute(runtime_path, "checkpoint", "--image-path", scratch / "images", container,
                     check=False, **caller)
    assert result.code == 1 and "has a plan" in result.stderr
    assert engine.podman.inspect(container)["State"]["Running"]
    assert not (scratch / "images").exists()


def test_nothing_is_restored_that_should_have_a_plan(site, runtime, new_bundle):
    def restore(bundle):
        site.save()
        return runtime.call("--config", site.config, "--criu=/absent", "restore",
                            *runtime.bundle_words(bundle), check=False).stderr

    assert "--criu /absent" in restore(new_bundle())
    for annotations in (plan(), {"IO.runwax.plan ": "v1"}):
        assert "with a plan cannot be restored" in restore(new_bundle().annotate(annotations))
    site.policy["require_plan"] = True
    assert "the policy has require_plan" in restore(new_bundle())
