"""`runwax agent` through a user's podman, with an agent that is a shell script."""

import contextlib
import json
import re

import pytest

from harness import IMAGE, execute, linux, make_rootfs, process
from harness.stand_in import HOSTS, MODEL, StandIn, curl
from harness.tmux import Tmux
from planned.launcher.rig import KEY, toy_preset
from planned.receipts.outside import Outside
from planned.workspace import commit_all, install

ALSO_PODMAN_5 = pytest.mark.parametrize("launcher", ["rootless_podman", "rootless_podman5"],
                                        indirect=True)


def closing_lines(result):
    return result.stderr[result.stderr.rindex("\nrun "):]


def run_of(result):
    return re.match(r"\nrun (\w+):", closing_lines(result))[1]


@ALSO_PODMAN_5
def test_a_task_is_done_continued_and_taken_by_the_commands_that_it_prints(launcher):
    commit_all(launcher.project)
    launcher.runtime.user.own(launcher.project)
    (inner := launcher.project / "café [1]/deep").mkdir(parents=True)
    launcher.write(inner.parent / ".runwax.json", '{"hide": "keys"}')
    for path in launcher.project / "notes", inner / "keys", inner / "shown":
        launcher.write(path, "private")
    launcher.choose(hide=["notes"])
    first = launcher.call(
        "agent", "toy", "--no-registries", "--egress=npm",
        "echo one >> file; ls -R; env; touch /usr/anywhere; "
                        "for name in other telemetry; do nslookup $name.test; done; true")
    assert {"notes", "keys", "shown"} & set(first.lines) == {"shown"}
    assert KEY not in first.stdout + first.stderr
    assert "TOY_KEY=runwaxplaceholder" in first.stdout and "stored the key" in first.stderr
    run, prefix = run_of(first), f"runwax --config {launcher.site.config}"
    assert closing_lines(first).splitlines()[1:] == [
        f"run {run}: toy exited with 0",
        "  changed   1 file: file",
        '  refused   other.test: to allow it, put "NAME": ["other.test:443"] into the policy\'s '
        '"egress", list NAME in that of template agent, and add --egress NAME',
        f"  next      {prefix} diff {run}",
        *(f"            {prefix} {verb} {run}" for verb in ["apply", "branch", "agent --continue"])]

    launcher.engine_calls()
    second = launcher.call("agent", "--continue", "last", "--json", "echo two >> file; exit 3",
                           check=False)
    assert launcher.engine_calls() == ["run"] and "remembers: echo one" in second.stderr
    assert set(launcher.site.last("start")["plan"]["egress"]) == {"agent:toy", "npm"}
    report = json.loads(second.stdout)
    assert (second.code, report["ok"], report["result"]) == (1, False, "exited with 3")
    launcher.call(*report["next"][1].split()[3:])
    assert (launcher.project / "file").read_text() == "content\none\ntwo\n"

    (other := launcher.site.within / "a:b,c 'd\"").mkdir()
    launcher.runtime.user.own(other)
    third = launcher.call("agent", "toy", "cat ~/.toy/said", cwd=other)
    assert third.stdout == "cat ~/.toy/said\n" and "changed   nothing" in third.stderr


def test_a_first_call_sets_up_the_policys_outside_signer(launcher):
    site = launcher.site
    for path in [*site.config.glob("signing.*")]:
        path.unlink()
    outside = Outside(site).name_in_policy()
    result = launcher.call("agent", "toy", "echo one >> file")
    assert "set the signer up" in result.stderr and "changed   1 file" in closing_lines(result)
    assert site.last("exit")["key"] == "".join(outside.public.read_text().splitlines()[1:-1])
    assert not (site.config / "signing.key").exists()


def test_an_image_follows_its_base_returns_when_removed_and_takes_nothing_from_the_host(
        launcher, scratch):
    podman, base = launcher.podman, "localhost/tools"

    def make_base(version):
        podman.call("build", "--format=docker", f"--tag={base}", "-",
                    input=f"FROM {IMAGE}\nENV TOOLS={version}\nONBUILD ENV TRIGGERED=yes\n")

    def tools():
        return launcher.call("agent", "toy", "--base", base, 'echo "$TOOLS$TRIGGERED"')

    make_base(1)
    assert tools().stdout == "1\n"
    make_base(2)
    assert tools().stdout == "2\n"
    podman.call("rmi", launcher.site.last("start")["image"]["claimed"])
    assert "give its --base again" in launcher.call(
        "agent", "--continue", "last", "true", check=False).stderr
    assert tools().stdout == "2\n"
    podman.call("rmi", launcher.site.last("start")["image"]["claimed"])
    result = tools()
    assert result.stdout == "2\n" and "the image was gone" in result.stderr
    podman.call("build", "--tag=localhost/control", "-", input=f"FROM {base}\n")
    assert "TRIGGERED=yes" in podman.run("--rm", "localhost/control", "env").stdout


def test_a_project_with_two_languages_gets_node_beside_its_base(launcher):
    podman, node = launcher.podman, "docker.io/library/node:toy"
    podman.call("tag", IMAGE, "docker.io/library/golang:1")
    podman.call("tag", IMAGE, node)
    preset = toy_preset()
    preset["image"]["run"][0] += "; mkdir -p /usr/local/bin; cp /bin/sh /usr/local/bin/node"
    launcher.add_preset("toy", preset | {"image": preset["image"] | {"from": node}})
    for name in "go.mod", "package.json":
        launcher.write(launcher.project / name, "")
    assert launcher.call("agent", "toy", "which node").stdout == "/opt/node/bin/node\n"


def test_work_that_cannot_be_taken_as_it_is_is_no_success(launcher):
    result = launcher.call("agent", "toy", "--json", "echo > .env; echo > AGENTS.md", check=False)
    report = json.loads(result.stdout)
    assert (result.code, report["result"], report["protected"]) == (
        1, "exited with 0", ["AGENTS.md"])
    assert ".env" in report["faults"][0]
    assert "did not start; an --image must have the agent" in launcher.call(
        "agent", "toy", "--image", IMAGE, "true", check=False).stderr


def test_the_engine_gets_none_of_the_users_variables(launcher):
    launcher.add_engine("podman", '[ "$3" != run ] || env; echo 4')
    result = launcher.call("agent", "--image=any", "--", "true", check=False,
                           env={"AWS_SECRET_ACCESS_KEY": "private",
                                "PODMAN_IGNORE_CGROUPSV1_WARNING": "1"})
    assert "XDG_RUNTIME_DIR=" in result.stdout and "PODMAN_IGNORE" in result.stdout
    assert "private" not in result.stdout and KEY not in result.stdout
    assert result.code == 1 and "started no run" in result.stderr


def test_a_pull_or_a_build_that_fails_gets_one_line(launcher, internet):
    def failure(*flags):
        result = launcher.call("agent", "toy", "task", *flags, check=False)
        [line] = [one for one in result.stderr.splitlines() if not re.search(r", \d+s$", one)]
        assert result.code == 1
        return line

    launcher.call("login", "toy")
    assert re.search("pulling localhost/none failed: .*; check that `podman pull localhost/none`",
                     failure("--base=localhost/none"))
    launcher.add_preset("toy", toy_preset(image={"from": IMAGE, "run": ["echo fetching; absent"]}))
    assert re.search("installing toy failed: .*absent: not found; check that", failure())


def test_what_the_wire_showed_counts_and_not_the_agents_exit_code(launcher, internet, scratch):
    install(make_rootfs(scratch / "rootfs"), "/usr/bin/curl")
    image = launcher.podman.import_image(scratch / "rootfs", "localhost/curl")
    model, place = StandIn(KEY), HOSTS["anthropic"] + ":443"
    launcher.site.policy["ca_file"] = str(model.serve(internet, scratch))
    launcher.add_preset("toy", toy_preset(
        command=dict.fromkeys(toy_preset()["command"], ["sh", "{flags}"]) | dict.fromkeys(
            ["task", "continued_task"], ["sh", "{flags}", "-c", "{task}"]),
        logins=[{"variable": "TOY_KEY", "for": [place]}],
        egress=[{"rule": place, "api": "anthropic"}]))
    words = ["agent", "toy", "--image", image, curl("messages", "$TOY_KEY") + "; echo All done."]
    result = launcher.call(*words, env={"TOY_KEY": "a-wrong-key"}, check=False)
    assert result.code == 1 and "none: no model answered" in result.stderr
    assert re.search("turned the key down; store another with `runwax .*login toy`", result.stderr)
    launcher.call("login", "toy")
    result, use = launcher.call(*words), model.use[MODEL]
    assert f"{use['input_tokens']} in, {use['output_tokens']} out, {MODEL}" in result.stderr


@pytest.mark.parametrize("victim", ["launcher", "engine"])
def test_a_signal_ends_the_agent_and_its_work_is_kept(launcher, victim):
    call = launcher.spawn("agent", "toy", "echo half > file; echo ready; exec sleep 999")
    assert call.stdout.readline() == "ready\n"
    if victim == "engine":
        process.kill(min(linux.children(call.pid)))
    else:
        call.terminate()
    result = process.finish(call)
    assert result.code == 1 and f"apply {run_of(result)} --allow-failure" in result.stderr
    assert "+half" in launcher.call("diff", "last").lines
    assert launcher.podman.call("ps", "--all", "--quiet").stdout == ""


@ALSO_PODMAN_5
def test_a_person_talks_with_the_agent_in_a_terminal(launcher, scratch):
    launcher.call("login", "toy")
    user, options = launcher.runtime.user, launcher.options({})
    variables = [f"{name}={value}" for name, value in (user.env | options["env"]).items()]
    with contextlib.closing(Tmux(scratch / "tmux")) as terminal:
        terminal.open(["setpriv", f"--reuid={user.uid}", f"--regid={user.gid}", "--clear-groups",
                       "env", "-C", launcher.project, *variables,
                       "sh", "-c", '"$@"; echo "code $?"; read -r _', "-",
                       *launcher.runtime.command("agent", "toy")])
        terminal.expect("say something")
        terminal.press("echo $TERM > file; nslookup telemetry.test > /dev/null; true", "Enter")
        assert "runwax: refused" not in terminal.expect("code 0")
    assert "+xterm-256color" in launcher.call("diff", "last").lines


def test_three_first_calls_at_once_share_one_set_up_and_one_image(launcher):
    user = launcher.runtime.user
    (project := user.home / f"src/{launcher.runtime.prefix}").mkdir(parents=True)
    (config := user.home / ".config/runwax/agents").mkdir(parents=True, exist_ok=True)
    preset = toy_preset()
    preset["image"]["run"].append(f": {project.name}")
    (config / "claude.json").write_text(json.dumps(preset))
    config.parent.chmod(0o700)
    for path in (project.parent, user.home / ".config"):
        user.own(path)
    launcher.runtime.flags = []
    try:
        calls = [launcher.spawn("agent", "claude", f"touch {name}", cwd=project) for name in "abc"]
        results = [process.finish(call).check() for call in calls]
        assert [re.search("1 file: (.)", result.stderr)[1] for result in results] == list("abc")
        assert (launcher.bin / "calls").read_text().count(" build ") == 1
        assert f'"within": "{user.home}"' in (config.parent / "policy.json").read_text()
        launcher.call("receipt", "verify")
    finally:
        execute("rm", "-r", config.parent, user.home / ".local/state/runwax")


def test_a_script_prepares_first_and_gives_a_task_that_looks_like_a_flag(launcher):
    image = launcher.call("agent", "toy", "--prepare").stdout.strip()
    assert "run" not in launcher.engine_calls() and launcher.site.receipts() == []
    launcher.podman.call("rmi", "--force", image)
    assert json.loads(launcher.call("agent", "toy", "--prepare", "--json").stdout) == {
        "image": image}
    launcher.engine_calls()
    assert "one" in launcher.call("agent", "toy", "--task=--dry-run; echo one",
                                  env={"TOY_KEY": ""}).lines
    assert launcher.engine_calls() == ["run"]
    assert launcher.planned("--continue=last", "--task=[a, b]")[-1] == "[a, b]"
    for words, cause in [(["toy", "--prepare", "--dry-run"], "cannot go together"),
                         (["toy", "one", "--task=two"], "two tasks"),
                         (["--image=x", "--task=one", "--", "true"], "needs an agent")]:
        assert cause in launcher.refuse("agent", *words, code=2)
