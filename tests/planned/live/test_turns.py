"""Through podman: a run is widened while it waits, and continued twice from the same point."""

import json

from harness import IMAGE, make_rootfs, wait_until
from planned.policy_site import plan
from planned.workspace import GIT_ENV, commit_all, git, install, write_files

GIT = "/usr/bin/git -c user.name=agent -c user.email=agent@example.com"
GIT_IMAGE = IMAGE.replace(":", "-turns:")


def test_an_amended_run_is_continued_twice(engine, hosts, scratch):
    site, podman = engine.site, engine.podman
    site.policy["paths"]["workspace"]["access"] = ["retain"]
    site.add_egress("api", "api.test:80")
    write_files(site.project, {"notes": "start\n"})
    commit_all(site.project)
    base = git(site.project, "rev-parse", "HEAD").stdout.strip()
    git(scratch, "clone", "-q", site.project, "clone")
    if site.runtime.user:
        site.runtime.user.own(site.within)
    install(rootfs := make_rootfs(scratch / "image"), "/usr/bin/git")
    podman.import_image(rootfs, GIT_IMAGE)
    words = ["-v", f"{site.project}:/workspace:ro", "-w", "/workspace", GIT_IMAGE, "sh", "-ec"]

    def call(*words, **options):
        return site.runtime.call(*words, cwd=site.project, env=GIT_ENV, **options)

    def on_host(*words):
        return git(site.project, "-c", "safe.directory=*", *words).stdout.split()

    container = engine.start(*words, f"""
        echo you | nc other.test 80 2>&- || echo refused
        until echo you | nc other.test 80 >> notes 2>&-; do sleep .05; done
        {GIT} commit -qam first""", annotations=plan(
            grant_workspace="retain", plan_egress="api", plan_label="first"))
    wait_until(lambda: "refused" in podman.call("logs", container).stdout)
    call("allow", "first", "other.test:80")
    assert podman.call("wait", container).stdout == "0\n"
    for side in ("left", "right"):
        engine.run(*words, f"echo {side} >> notes; {GIT} commit -qam {side}", annotations=plan(
            grant_workspace="retain", plan_continues="first", plan_label=side))

    for side in ("left", "right"):
        call("branch", side, side)
        assert on_host("log", "--format=%s", side) == [side, "first", "start"]
        assert on_host("show", f"{side}:notes") == ["start", "hello", "you", side]
        (scratch / "run.jsonl").write_text(call("receipt", "export", side).stdout)
        (scratch / "run.patch").write_text(call("diff", side).stdout)
        gate = ["gate", scratch / "run.jsonl", "--patch", scratch / "run.patch", "--json", "--key",
                site.config / "signing.pub", "--expect", f"commit:workspace={base}"]
        verdict = json.loads(call(*gate, check=False).stdout)
        assert [one["check"] for one in verdict["checks"] if not one["ok"]] == ["amended"]
        call(*gate, "--allow-amended")
        git(scratch / "clone", "apply", "--check", scratch / "run.patch")
    assert len(set(on_host("rev-parse", "left^", "right^"))) == 1
    podman.call("rm", container)
    podman.call("rmi", GIT_IMAGE)
