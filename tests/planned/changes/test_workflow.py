"""Through podman: a workload with git and make works on a real repository."""

import pytest

from harness import make_rootfs, session
from planned.policy_site import plan
from planned.workspace import (
    PRINT_TREE, commit_all, git, install, printed_tree, tree_at, write_files)

GIT_IMAGE = "localhost/git:latest"

PROJECT = {
    ".gitignore": "/out\n",
    "Makefile": "test: out/greet\n\ttest \"$$(out/greet)\" = hello\n"
                "out/greet: src/head src/body\n\tmkdir -p out\n\tcat $^ > $@\n\tchmod +x $@\n",
    "src/head": "#!/bin/sh\n",
    "src/body": "echo helo\n",
    "docs/old": "text\n"}

WORK = f"""set -e; {{
    git config --global user.name agent; git config --global user.email agent@example.com
    test -z "$(git status --porcelain)"
    if make test; then exit 9; fi
    sed -i s/helo/hello/ src/body
    git stash; git stash pop
    make -B test
    git mv docs manual; ln -s manual/old README; cp out/greet greet
    git add -A; git commit -m fix
    test "$(git log --format=%s | xargs)" = "fix start"
    printf '#!/bin/sh\\n' > "$(git rev-parse --git-path hooks)/post-checkout"
    git fsck
}} >&2; rm -r out; {PRINT_TREE}"""


@pytest.fixture(scope="session")
def git_rootfs():
    """busybox, with this machine's git and make."""
    rootfs = make_rootfs(session.new_directory() / "git")
    for program in ("/usr/bin/git", "/usr/bin/make"):
        install(rootfs, program)
    return rootfs


class Desk:
    """An engine that has the image, and a project that is a repository."""

    def __init__(self, engine, rootfs):
        self.engine = engine
        self.site = engine.site
        self.runtime = engine.site.runtime
        self.project = engine.site.project
        self.site.policy["paths"]["workspace"]["access"] = ["retain", "direct"]
        write_files(self.project, PROJECT)
        commit_all(self.project)
        if engine.podman.call("image", "exists", GIT_IMAGE, check=False).code != 0:
            engine.podman.import_image(rootfs, GIT_IMAGE)

    def run(self, checkout, script, *flags, access="retain", **options):
        if self.runtime.user:
            self.runtime.user.own(self.site.within)
        mode = "rw" if access == "direct" else "ro"
        return self.engine.sh(script, "-v", f"{checkout}:/workspace:{mode}", "-w", "/workspace",
                              *flags, image=GIT_IMAGE, annotations=plan(grant_workspace=access),
                              **options)


@pytest.fixture
def desk(root_engine, git_rootfs):
    return Desk(root_engine, git_rootfs)


def every_byte(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize("user", ["root", "user"])
def test_edit_build_test_commit_gate_and_apply(engine, git_rootfs, scratch, user):
    desk = Desk(engine, git_rootfs)
    git(scratch, "clone", "-q", desk.project, "clone")
    before = every_byte(desk.project)
    wanted = printed_tree(desk.run(desk.project, WORK, "--user", user).stdout)
    assert wanted["src/body"] == ("f", b"echo hello\n")
    assert every_byte(desk.project) == before

    call = desk.runtime.call
    (scratch / "run.jsonl").write_text(call("receipt", "export", "last").stdout)
    (scratch / "run.patch").write_text(call("diff", "last").stdout)
    call("gate", scratch / "run.jsonl", "--key", desk.site.config / "signing.pub", "--patch",
         scratch / "run.patch", "--expect", f"input:workspace={scratch / 'clone'}")
    git(scratch / "clone", "apply", "--index", scratch / "run.patch")
    assert tree_at(scratch / "clone") == wanted

    repository = every_byte(desk.project / ".git")
    call("apply", "last", cwd=desk.project)
    assert tree_at(desk.project) == wanted
    assert every_byte(desk.project / ".git") == repository
    caller = desk.runtime.user.uid if desk.runtime.user else 0
    assert {path.lstat().st_uid for path in desk.project.rglob("*")} == {caller}


@pytest.mark.parametrize("engine", ["rootless_podman"], indirect=True)
def test_keep_id(engine, git_rootfs):
    desk = Desk(engine, git_rootfs)
    wanted = printed_tree(desk.run(desk.project, WORK, "--userns=keep-id").stdout)
    desk.runtime.call("apply", "last", cwd=desk.project)
    assert tree_at(desk.project) == wanted
    desk.run(desk.project, "git log && touch new", "--userns=keep-id", access="direct")
    assert (desk.project / "new").stat().st_uid == desk.runtime.user.uid


def linked_worktree(desk, place):
    git(desk.project, "worktree", "add", "-q", place)
    return place


def shared_clone(desk, place):
    git(desk.project, "clone", "-q", "--shared", ".", place)
    return place


def submodule(desk, place):
    write_files(place, {"file": ""})
    commit_all(place)
    git(place, "submodule", "add", "-q", desk.project, "inner")
    git(place, "commit", "-qm", "add")
    return place / "inner"


@pytest.mark.parametrize("make", [linked_worktree, shared_clone, submodule])
def test_git_works_where_the_repository_lies_elsewhere(desk, make):
    checkout = make(desk, desk.site.within / "other")
    wanted = printed_tree(desk.run(checkout, WORK).stdout)
    desk.runtime.call("apply", "last", cwd=checkout)
    assert tree_at(checkout) == wanted


def test_git_works_in_the_submodule_of_a_view(desk):
    outer = submodule(desk, desk.site.within / "other").parent
    wanted = printed_tree(desk.run(outer, f"git status >&2 && cd inner && {{ {WORK}; }}").stdout)
    desk.runtime.call("apply", "last", "--allow-omitted", cwd=outer)  # its commits stay behind
    assert tree_at(outer / "inner") == wanted


@pytest.mark.parametrize("make", [linked_worktree, shared_clone])
def test_a_repository_outside_the_path_is_refused(desk, scratch, make):
    desk.project = desk.project.rename(scratch / "outside")
    result = desk.run(make(desk, desk.site.within / "other"), "true", check=False)
    assert result.code == 126 and "[grant-outside]" in result.stderr


def test_the_views_repository_has_no_credentials(desk):
    git(desk.project, "remote", "add", "origin", "https://me:SECRET@example.com/shop")
    git(desk.project, "config", "http.https://example.com/.extraheader", "AUTHORIZATION: SECRET")
    script = "git remote get-url origin; grep -rl SECRET .git || true"
    assert desk.run(desk.project, script).lines == ["https://example.com/shop"]


def test_a_direct_view_changes_the_checkout_but_not_its_repository(engine, git_rootfs):
    desk = Desk(engine, git_rootfs)
    repository = every_byte(desk.project / ".git")
    result = desk.run(desk.project, "echo new > file; git diff --name-only; git add file",
                      access="direct", check=False)
    assert result.lines == ["file"] and "Read-only file system" in result.stderr
    assert (desk.project / "file").read_text() == "new\n"
    assert every_byte(desk.project / ".git") == repository
