"""Changes that act before a review need --allow-protected. Real git says which those are."""

import json
import os
import random
import shlex
import shutil

import pytest

from harness import execute
from planned.policy_site import plan
from planned.workspace import GIT_ENV, commit_all, git, tree_at, write_files

HARMLESS = "#!/bin/sh\n"
COMMIT = "commit -q --allow-empty -m next"


def protected(site):
    """What `diff` names, from the receipts and the patch alone."""
    return json.loads(site.runtime.call("diff", "last", "--json").stdout)["protected"]


def refused(site, tree=None, **options):
    """What `apply` names. If that is anything, it has changed nothing."""
    tree = tree or site.project
    before = tree_at(tree)
    result = site.runtime.call("apply", "last", "--to", tree, "--json", check=False, **options)
    paths = json.loads(result.stdout)["protected"]
    assert result.code == (1 if paths else 0), result
    assert not paths or ("--allow-protected" in result.stderr and tree_at(tree) == before)
    return paths


def allow(site, tree=None):
    site.runtime.call("apply", "last", "--to", tree or site.project, "--allow-protected")


def gate_objects(site, scratch):
    for name, words in {"run": ["receipt", "export", "last"], "patch": ["diff", "last"]}.items():
        with (scratch / name).open("wb") as file:
            site.runtime.call(*words, stdout=file)
    result = site.runtime.call("gate", scratch / "run", "--key", site.config / "signing.pub",
                               "--patch", scratch / "patch", "--json", check=False)
    ok, = [check["ok"] for check in json.loads(result.stdout)["checks"]
           if check["check"] == "protected"]
    return not ok


def host_sh(directory, script):
    execute("sh", "-ec", script, cwd=directory, env=GIT_ENV)


def write_script(path):
    write_files(path.parent, {path.name: HARMLESS})
    path.chmod(0o755)


def plant(path, marker):
    """A workload's command. Whoever runs the file makes the marker."""
    quoted = shlex.quote(path)
    return (f'mkdir -p "$(dirname {quoted})"; printf "#!/bin/sh\\ntouch {marker}\\n" > {quoted}; '
            f"chmod +x {quoted}; echo x | tee harmless")


def test_a_hook_in_the_worktree_is_protected_under_podman(engine, scratch):
    site, marker = engine.site, scratch / "ran"
    site.policy["paths"]["workspace"]["access"] = ["retain"]
    write_script(site.project / "tools/check")
    commit_all(site.project)
    host_sh(site.project, "git config core.hooksPath scripts/hooks; mkdir -p .git/hooks; "
                          "ln -s $PWD/tools/check .git/hooks/pre-push")
    if site.runtime.user:
        site.runtime.user.own(site.project)
    engine.sh(f"cd /workspace; {plant('scripts/hooks/pre-commit', marker)}; echo >> tools/check; "
              "ln -s /etc out; touch AGENTS.md CODEOWNERS .npmrc",
              *engine.workspace, annotations=plan(grant_workspace="retain"))
    assert protected(site) == refused(site) == [
        ".npmrc", "AGENTS.md", "CODEOWNERS", "out", "scripts/hooks/pre-commit", "tools/check"]
    assert gate_objects(site, scratch)
    assert str(site.within) not in str(site.receipts())
    allow(site)
    execute("chown", "-hR", "0:0", site.project)
    git(site.project, *COMMIT.split())
    assert marker.exists()


# How the repository is set up, the file that the workload writes, and what then makes git run it.
RUN_BY_GIT = {
    "hooks path": ("git config core.hooksPath tools", "tools/pre-commit", COMMIT),
    "absolute": ("git config core.hooksPath $PWD/new/hooks", "new/hooks/pre-commit", COMMIT),
    "the top": ("git config core.hooksPath $PWD", "pre-commit", COMMIT),
    "by a link": ("ln -s $PWD/tools ../way; git config core.hooksPath ../way", "tools/pre-commit",
                  COMMIT),
    "linked hook": ("ln -s ../../tools/run .git/hooks/pre-commit", "tools/run", COMMIT),
    "calling hook": ("printf '#!/bin/sh\\ngrep -q x file\\nexec sh tools/run\\n' > "
                     ".git/hooks/pre-commit; chmod +x .git/hooks/pre-commit", "tools/run", COMMIT),
    "dangling hook": ("ln -s $PWD/later .git/hooks/pre-commit", "later", COMMIT),
    "linked hooks": ("rm -r .git/hooks; ln -s ../tools .git/hooks", "tools/pre-commit", COMMIT),
    "link in hooks path": ("mkdir h; ln -s ../tools/run h/pre-commit; git config core.hooksPath h",
                           "tools/run", COMMIT),
    "included": ("git config -f ../more core.hooksPath tools; git config include.path ../../more",
                 "tools/pre-commit", COMMIT),
    "one line": ("echo '[CORE] HooksPath=\"too\"ls ; x' >> .git/config", "tools/pre-commit",
                 COMMIT),
    "worktree config": ("git config extensions.worktreeConfig true; "
                        "git config --worktree core.hooksPath tools", "tools/pre-commit", COMMIT),
    "fsmonitor": ("git config core.fsmonitor tools/run", "tools/run", "status"),
    "filter": ("git config filter.f.clean 'sh tools/new %f'; echo 'file filter=f' > .gitattributes",
               "tools/new", "hash-object file"),
    "textconv": ("git config diff.d.textconv ./tools/run; echo 'file diff=d' > .gitattributes",
                 "tools/run", "log -p"),
    "alias": ("git config alias.x '!f() { cd tools && ./run; }; f'", "tools/run", "x"),
    "alias from the top": ("git config alias.x '!\"$(git rev-parse --show-toplevel)/tools/run\"'",
                           "tools/run", "x"),
    "quoted": ("git config core.editor \"'my tools/run' --wait\"", "my tools/run",
               "commit --allow-empty"),
    "helper": ("git config credential.helper \"$PWD/tools/run\"", "tools/run", "credential reject"),
    "ssh": ("git config core.sshCommand 'sh -c \"tools/run -v\"'", "tools/run",
            "fetch localhost:x"),
    "submodule": ("git init -q ../lib; git -C ../lib commit -q --allow-empty -m start; "
                  "git -c protocol.file.allow=always submodule -q add ../lib; "
                  "git -C lib config core.hooksPath h", "lib/h/pre-commit", "-C lib " + COMMIT),
    "nested": ("git init -q in; ln -s ../../../tools/run in/.git/hooks/pre-commit", "tools/run",
               "-C in " + COMMIT),
    "bare": ("git init -q --bare bare", "bare/hooks/pre-receive", "push bare main"),
}


@pytest.mark.parametrize("setup, path, trigger", RUN_BY_GIT.values(), ids=RUN_BY_GIT)
def test_what_git_would_run_is_protected(workspace, scratch, setup, path, trigger):
    marker = scratch / "ran"
    write_script(workspace.project / "tools/run")
    write_script(workspace.project / "my tools/run")
    commit_all(workspace.project)
    host_sh(workspace.project, setup)
    workspace.sh(plant(path, marker))
    assert protected(workspace) == refused(workspace) == [path]
    assert str(workspace.within) not in str(workspace.receipts())
    allow(workspace)
    assert not marker.exists()
    git(workspace.project, *trigger.split(), check=False, input="url=https://example.test\n")
    assert marker.exists()


@pytest.mark.parametrize("key", ["include.path", "includeIf.onbranch:main.path"])
def test_an_included_config_is_protected(workspace, key):
    write_files(workspace.project, {"conf/shared": "[include]\npath = local\n"})
    commit_all(workspace.project)
    git(workspace.project, "config", key, "../conf/shared")
    workspace.sh("echo >> conf/shared; echo '[a] b = read' | tee conf/local conf/other")
    assert protected(workspace) == refused(workspace) == ["conf/local", "conf/shared"]
    allow(workspace)
    assert git(workspace.project, "config", "a.b").stdout == "read\n"


@pytest.mark.parametrize("grant, hooks", [("project/app", "app/hooks"), ("linked", "hooks")])
def test_a_subdirectory_or_a_linked_worktree_has_its_repositorys_hooks(
        workspace, scratch, grant, hooks):
    marker, tree = scratch / "ran", workspace.within / grant
    write_files(workspace.project, {"app/main": ""})
    commit_all(workspace.project)
    host_sh(workspace.project, f"git worktree add -q ../linked; git config core.hooksPath {hooks}")
    workspace.mount["source"] = str(tree)
    workspace.sh(plant("hooks/pre-commit", marker))
    assert protected(workspace) == refused(workspace, tree) == [f"{hooks}/pre-commit"]
    allow(workspace, tree)
    git(tree, *COMMIT.split())
    assert marker.exists()


@pytest.mark.parametrize("whose", ["repository", "caller", "owner"])
def test_apply_reads_the_config_as_it_is_now_and_the_users_too(workspace, scratch, user, whose):
    marker = scratch / "ran"
    commit_all(workspace.project)
    workspace.sh(plant("hooks/pre-commit", marker))
    config = {"repository": workspace.project / ".git/config", "caller": scratch / ".gitconfig",
              "owner": user.home / ".gitconfig"}[whose]
    git(scratch, "config", "-f", config, "core.hooksPath", "hooks")
    user.own(workspace.project)
    assert protected(workspace) == []
    assert refused(workspace, env={"HOME": str(scratch)}) == ["hooks/pre-commit"]
    allow(workspace)
    execute("chown", "-hR", "0:0", workspace.project)
    execute("git", *COMMIT.split(), cwd=workspace.project,
            env=GIT_ENV | {"GIT_CONFIG_GLOBAL": str(config)})
    assert marker.exists()


def test_ordinary_settings_protect_nothing_and_no_value_reaches_a_receipt(workspace):
    write_files(workspace.project, {"tests/old": ""})
    commit_all(workspace.project)
    os.mkfifo(workspace.within / "fifo")
    for key, value in {"alias.t": "!git add . file && pytest tests/ log", "core.fsmonitor": "false",
                       "credential.helper": "!f() { echo password=SE/CRET; }; f",
                       "core.sshCommand": "sh -c './wrap -p SE/CRET'", "core.editor": "vim",
                       "include.path": "../../fifo"}.items():
        git(workspace.project, "config", key, value)
    write_files(workspace.project, {".git/hooks/pre-commit": "#!/bin/sh\ngrep -q x ./file\n"})
    workspace.sh("touch tests/new log vim git; echo more >> file")
    assert workspace.last("start")["grants"][0]["protect_linked"] == ["/wrap"]
    assert refused(workspace) == []


def test_a_config_that_cannot_be_parsed_protects_everything(workspace):
    commit_all(workspace.project)
    with (workspace.project / ".git/config").open("a") as config:
        config.write("[core\nhooksPath = x\n")
    workspace.sh("touch new")
    assert protected(workspace) == refused(workspace) == ["new"]
    assert ".git/config: " in workspace.failure("apply", "last", "--to", workspace.project)
    workspace.rule["access"].append("direct")
    assert "git config that cannot be read" in workspace.refusal("direct")


def test_settings_of_agents_reviewers_and_package_managers_are_protected(workspace):
    settings = [".cargo/config.toml", ".cursorrules", ".github/CODEOWNERS",
                ".github/copilot-instructions.md", ".github/dependabot.yml", ".mvn/extensions.xml",
                ".pnpmfile.cjs", ".runwax.json", ".yarnrc.yml", "CLAUDE.md", "GEMINI.md",
                "opencode.json", "pip.conf", "renovate.json", "web/.npmrc", "web/AGENTS.md"]
    everyday = [".cargo/audit.toml", ".github/README.md", ".gitignore", "Makefile", "package.json",
                "pyproject.toml", "src/codeowners/parse.go"]
    workspace.sh(f"for path in {' '.join(settings + everyday)}; do "
                 "mkdir -p $(dirname $path); touch $path; done")
    assert protected(workspace) == refused(workspace) == settings


def test_links_that_lead_out_or_into_git_are_protected(workspace, scratch):
    write_files(workspace.project, {"d/old": ""})
    commit_all(workspace.project)
    for link, target in {"d/etc": "/etc", "d/up": "..", "in": "d", "far": "in/etc",
                         "moved": "file", "dropped": "/usr"}.items():
        (workspace.project / link).symlink_to(target)
    outward = {"absolute": "/workspace/file", "above": "../x", "d/above": "../../x",
               "config": ".git/config", "chain": "above/y", "by-input": "in/etc/passwd",
               "by-two": "far/passwd", "by-climbing": "d/up/..", "moved": "/"}
    inward = {"near": "file", "d/back": "../file", "here": "./in/old", "missing": "d/new"}
    workspace.sh("rm dropped; " + "; ".join(f"ln -sfn {target} {link}"
                                            for link, target in (outward | inward).items()))
    assert protected(workspace) == refused(workspace) == sorted(outward)
    assert gate_objects(workspace, scratch)
    allow(workspace)
    for link in outward | inward:
        end = (workspace.project / link).resolve()
        stays = end.is_relative_to(workspace.project) and ".git" not in end.parts
        assert stays == (link in inward)


def test_apply_follows_a_link_that_the_run_never_saw(workspace):
    workspace.sh("ln -s later/passwd new")
    (workspace.project / "later").symlink_to("/etc")
    assert (protected(workspace), refused(workspace)) == ([], ["new"])


FILLER = "".join(f"filler{number}\n" for number in range(9))


def unseen_by_git(workspace, scratch):
    """Applies the run. Gives its new files, and those of them that `git status` leaves out."""
    before = set(tree_at(workspace.project))
    allow(workspace)
    new = set(tree_at(workspace.project)) - before
    git(scratch, "init", "-q", "--bare", "oracle")
    seen = git(workspace.project, "--git-dir", scratch / "oracle", "--work-tree=.", "ls-files",
               "-zo", "--exclude-standard").stdout.split("\0")
    return new, sorted(new - set(seen))


@pytest.mark.parametrize("before, script, hidden", [
    ({}, "echo '*' > d/.gitignore", ["d/.gitignore", "d/new.log"]),
    ({}, "printf '*\\n!.gitignore\\n!new*' > d/.gitignore", []),
    ({}, "printf 'd/\\r\\n' > .gitignore", ["d/new.log"]),
    ({}, "echo 'coverage/\n*.py[cod]\n[Bb]in/[Dd]ebug/\n**/tmp/**' > .gitignore", []),
    ({".gitignore": FILLER}, "printf '*.log' >> .gitignore", ["d/new.log"]),
    ({".gitignore": f"*.log\n{FILLER}!new.log\n"}, "sed -i '$d' .gitignore", ["d/new.log"]),
    ({".gitignore": f"*.log\n{FILLER}!new.log\n"}, "sed -i '1i dist' .gitignore", []),
    ({".gitignore": "!new.log\n*.log\n!new.log\n"}, "sed -i '$d' .gitignore", ["d/new.log"]),
    ({".gitignore": "*.log\n", "d/.gitignore": "!*.log\n"}, "rm d/.gitignore", ["d/new.log"]),
    ({".gitignore": "*.log\n", "d/.gitignore": "!*.log\n"}, "ln -sf x d/.gitignore",
     ["d/new.log"]),
    ({}, "printf '*\\n\\0' > d/.gitignore", ["d/.gitignore", "d/new.log"]),
    ({}, "(seq 99999; echo '*') > d/.gitignore", ["d/.gitignore", "d/new.log"]),
    ({"d/.gitignore": ""}, "echo '[n/]ew.log' > d/.gitignore", ["d/new.log"]),
    ({}, "touch d/CACHEDIR.TAG; printf '*\\n!CACHE*\\n' > d/.gitignore",
     ["d/.gitignore", "d/new.log"])])
def test_a_new_file_that_the_patch_hides_is_protected(workspace, scratch, before, script, hidden):
    write_files(workspace.project, before)
    workspace.sh(f"mkdir -p d; touch d/new.log seen; {script}")
    link = ["d/.gitignore"] if script.startswith("ln") else []
    assert protected(workspace) == link + hidden
    assert unseen_by_git(workspace, scratch)[1] == hidden


@pytest.mark.parametrize("seed", [0, 6])
def test_no_edit_of_ignore_rules_hides_a_new_file_unnoticed(workspace, scratch, seed):
    dice = random.Random(seed)
    plain = ["a", "b", "a", "b", "/", "*", "?", "[ab]", "[!a]", " ", "\r", "\ufeff"]
    odd = ["/", "**", "[b-a]", "[/a]", "\\", "[[:alpha:]]"]  # which only the workload writes

    def rule(pieces):
        return dice.choice(["", "!"]) + "".join(dice.choices(pieces, k=dice.randint(1, 4))) + "\n"

    edited = workspace.bundle.rootfs / "edited"
    shutil.rmtree(workspace.project)
    for number in range(300):
        rules = [rule(plain) + dice.choice(["", FILLER]) for _ in range(dice.randrange(4))]
        at = dice.randint(0, len(rules))
        rules.append("!.gitignore\n")
        write_files(workspace.project, {f"{number}/.gitignore": "".join(rules)})
        rules[at:at + dice.randrange(2)] = [rule(plain + odd) for _ in range(dice.randrange(3))]
        write_files(edited / str(number), {".gitignore": "".join(rules)} | dict.fromkeys(
            ["b", "ab", "a/a", "a/b/b", "a/b/a/b"], ""))
    workspace.sh("cp -r /edited/* .")
    named = set(protected(workspace))
    new, hidden = unseen_by_git(workspace, scratch)
    assert hidden and named < new
    assert [path for path in hidden if path not in named] == []


def test_a_tools_own_cache_is_left_out_and_needs_no_flag(workspace):
    workspace.sh("""mkdir -p .pytest_cache/v env/bin; touch new .pytest_cache/v/lastfailed
        touch .pytest_cache/CACHEDIR.TAG env/pyvenv.cfg; ln -s /usr/bin/python3 env/bin/python
        printf '# Created by a tool.\\n*\\n' | tee .pytest_cache/.gitignore env/.gitignore""")
    assert refused(workspace) == []
    assert set(tree_at(workspace.project)) == {"file", "new"}


def test_source_beside_a_new_virtualenv_is_carried(workspace):
    workspace.sh("mkdir -p tool/bin tool/src; cd tool; echo '*' > .gitignore; "
                 "touch pyvenv.cfg CACHEDIR.TAG bin/pip main.py src/lib")
    assert refused(workspace) == []
    assert set(tree_at(workspace.project)) == {"file", "tool/main.py", "tool/src/lib"}


@pytest.mark.parametrize("script, paths", [
    ("echo build > .gitignore", [".gitignore"]), ("rm .gitignore", [".gitignore"]),
    ("echo '!.env' >> .gitignore", [".gitignore"]), ("mv svc api", ["svc/.gitignore"]),
    ("echo '*.o' >> .gitignore; echo 'secret.*' > svc/.gitignore", []),
    ("ln -s ../.env svc/page", ["svc/page"]), ("ln -s ../file svc/page", []),
    ("mkdir build; mv file build/tool.pth", ["build/tool.pth"])])
def test_what_would_expose_a_hidden_file_or_leave_gits_sight(workspace, scratch, script, paths):
    workspace.rule["hide"] = [".env", "secret.key"]
    write_files(workspace.project, {".gitignore": ".env\nbuild\n", ".env": "real",
                                    "svc/.gitignore": "*.key\n", "svc/secret.key": "real"})
    commit_all(workspace.project)
    workspace.sh(script)
    assert gate_objects(workspace, scratch) == bool(paths)
    assert refused(workspace) == paths
    allow(workspace)
    staged = git(workspace.project, "add", "-An").stdout
    assert (".env'" in staged or "secret.key" in staged) == (".gitignore" in "".join(paths))


def test_a_file_that_is_moved_into_a_cache_is_not_lost(workspace):
    workspace.sh("mkdir c; touch c/CACHEDIR.TAG; echo '*' > c/.gitignore; mv file c")
    allow(workspace)
    assert tree_at(workspace.project) == {"c/file": ("f", b"content\n")}
