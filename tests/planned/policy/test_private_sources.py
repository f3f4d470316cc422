"""What no view may show: the hidden entries of a home, and the files of secrets."""

import json
import os

import pytest

from harness import IMAGE, execute, make_rootfs, new_user
from planned.policy_site import plan
from planned.workspace import write_files

KEY = "key-0123456789abcdef"


def look(engine, source, access="sealed"):
    return engine.sh("ls -A /workspace", "-v", f"{source}:/workspace:ro", check=False,
                     annotations=plan(grant_workspace=access))


def assert_refused(engine, code, result):
    assert f"refused [{code}]" in result.stderr and result.stdout == "", result
    receipt = engine.site.receipts()[-1]
    assert receipt["reason"]["code"] == code and "/var/tmp" not in json.dumps(receipt)


def set_within(site, directory):
    site.policy["paths"]["workspace"]["within"] = str(directory)


@pytest.fixture
def home(engine):
    """The caller's or, for root, a user's."""
    user = engine.podman.user or new_user()
    names = [".ssh", ".aws", ".config/gh", "dotfiles", "src"]
    write_files(user.home, dict.fromkeys(
        [".ssh/key", ".config/gh/hosts.yml", "dotfiles/aws/credentials", "src/shop/file",
         "src/shop/.worktrees/x/file"], "text\n"))
    (user.home / ".aws").symlink_to("dotfiles/aws")
    (user.home / "src/link").symlink_to("../.ssh")
    for name in names:
        user.own(user.home / name)
    yield user.home
    execute("rm", "-rf", *names, cwd=user.home)


@pytest.mark.parametrize("within", ["home", "/"])
def test_within_does_not_reach_a_home_or_its_hidden_entries(engine, home, within):
    set_within(engine.site, home if within == "home" else within)
    for name in [".", ".ssh", ".ssh/key", ".config/gh", ".aws", "dotfiles/aws", "src/link"]:
        assert_refused(engine, "protected-directory", look(engine, home / name))
    assert_refused(engine, "protected-directory", look(engine, home / ".ssh", "read"))
    assert look(engine, home / "src/shop").check().lines == [".worktrees", "file"]
    assert look(engine, home / "src/shop/.worktrees/x").check().lines == ["file"]


def test_the_policy_can_name_a_hidden_entry(engine, home):
    for within, source, content in [(".config", ".config/gh", "hosts.yml"),
                                    (".config/gh", ".config/gh", "hosts.yml"),
                                    (".aws", ".aws", "credentials")]:
        set_within(engine.site, home / within)
        assert look(engine, home / source).check().lines == [content]
    engine.site.add_path("keys", source=home / ".ssh")
    assert engine.sh("ls /keys", annotations=plan(grant_keys="sealed")).lines == ["key"]


def test_a_mount_or_an_enrolment_is_no_way_into_a_home(site, user, job):
    write_files(user.home, {".ssh/key": "text\n", "shop/file": "text\n"})
    job.annotate(plan(grant_workspace="sealed")).bind(site.project, "/workspace", "ro")
    (site.project / "inner").mkdir()
    refused = ["protected-directory"]
    for shown, codes in [("shop", []), (".ssh", refused), (".", refused)]:
        for place in (site.project, site.project / "inner"):
            execute("mount", "--bind", user.home / shown, place)
            assert site.codes(bundle=job) == codes
            execute("umount", place)

    set_within(site, user.home)
    site.save()
    enroll = ["enroll", "--under", "workspace", "--as", "it"]
    assert "hidden entry" in site.runtime.call(*enroll, user.home / ".ssh", check=False).stderr
    site.runtime.call(*enroll, user.home / "shop")


def put_secret(site, path, kind="secret"):
    """The template does not even offer it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(mode=0o600)
    path.write_text(KEY)
    if site.runtime.user:
        site.runtime.user.own(path)
    site.policy |= ({"secrets": {"key": {"file": str(path)}}} if kind == "secret" else
                    {"proxy": {"url": "http://proxy.test:3128", "credentials": str(path)}})
    return path


@pytest.mark.parametrize("access, kind", [
    ("sealed", "secret"), ("scratch", "secret"), ("retain", "secret"), ("read", "secret"),
    ("direct", "secret"), ("retain", "proxy"), ("read", "proxy")])
def test_a_project_that_holds_a_secrets_file_is_refused(engine, access, kind):
    site = engine.site
    site.policy["paths"]["workspace"]["access"] = [access]

    def run(source):
        return engine.sh("grep -r key- /workspace; true", "-v", f"{source}:/workspace",
                         annotations=plan(grant_workspace=access), check=False)

    put_secret(site, site.within / "project-keys/token", kind)
    assert run(site.project).check().stdout == ""
    secret = put_secret(site, site.project / "conf/token", kind)
    assert_refused(engine, "secret-exposed", run(site.project))
    assert_refused(engine, "secret-exposed", run(secret))


@pytest.mark.parametrize("keys", [{"hide": ["/conf"]}, {"skip_ignored": True}])
def test_a_copy_that_leaves_the_file_out_runs(engine, keys):
    site = engine.site
    (site.project / ".gitignore").write_text("conf\n")
    execute("git", "init", "-q", site.project)
    put_secret(site, site.project / "conf/token")
    site.policy["paths"]["workspace"]["skip_ignored"] = False
    assert_refused(engine, "secret-exposed", look(engine, site.project))
    site.policy["paths"]["workspace"] |= {"access": ["sealed"]} | keys
    assert look(engine, site.project).check().lines == [".git", ".gitignore", "file"]


def bind_directory(secret, place):
    place.mkdir()
    execute("mount", "--bind", secret.parent, place)


def bind_file(secret, place):
    place.touch()
    execute("mount", "--bind", secret, place)


def overlay(secret, place):
    for directory in (place, empty := secret.parents[1] / "empty"):
        directory.mkdir()
    execute("mount", "-t", "overlay", "-o", f"lowerdir={secret.parent}:{empty}", "overlay", place)


def move_and_link_back(secret, place):
    secret.rename(place)
    secret.symlink_to(place)


@pytest.mark.parametrize("access", ["sealed", "read"])
@pytest.mark.parametrize("show", [bind_directory, bind_file, overlay, os.link, move_and_link_back])
def test_the_file_is_found_under_another_name(site, job, scratch, access, show):
    secret = put_secret(site, scratch / "keys/token")
    job.annotate(plan(grant_workspace=access)).bind(site.project, "/workspace", "ro")
    site.run(job)
    show(secret, site.project / "other")
    assert "[secret-exposed]" in site.runtime.refuse(job)


def test_a_live_view_in_which_the_file_will_appear_is_refused(site, job):
    put_secret(site, site.project / "later/token").unlink()
    job.bind(site.project, "/workspace", "ro")
    assert site.codes(bundle=job.annotate(plan(grant_workspace="read"))) == ["secret-exposed"]
    site.run(job.annotate(plan(grant_workspace="sealed")))


def test_a_rootfs_that_holds_it_is_refused(engine, scratch):
    rootfs = make_rootfs(scratch / "rootfs")
    if engine.podman.user:
        engine.podman.user.own(rootfs)
    engine.run("--rootfs", rootfs, "true")
    put_secret(engine.site, rootfs / "etc/token")
    assert_refused(engine, "secret-exposed", engine.run("--rootfs", rootfs, "true", check=False))
    engine.run(IMAGE, "true")


def test_the_library_does_not_take_it(site):
    put_secret(site, site.project / "token")
    site.save()
    result = site.runtime.call("library", "add", site.project, check=False)
    assert "[secret-exposed]" in result.stderr and "token" in result.stderr
    assert json.loads(site.runtime.call("library", "list", "--json").stdout) == []
    site.runtime.call("library", "add", site.project, "--hide", "token")
