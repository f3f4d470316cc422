"""Real agents under their presets, told what to do by a stand-in at their providers' own names."""

import contextlib
import json
import re
import threading

import pytest

from harness import Runtime, execute, process
from harness.stand_in import HOSTS, StandIn, counted, curl
from planned.agents.desk import AS_ROOT, AS_USER, PATH, PATIENCE, SECRET, Desk, Login
from planned.agents.toolbox import cached
from planned.engine import Engine
from planned.policy_site import plan
from planned.shipped import shared_dir

pytestmark = pytest.mark.long

TASK = "Make the failing test pass."
TEST = "python3 -B -m unittest"
SCRIPT = [TEST, "sed -i 's/left - right/left + right/' adding.py", f"{TEST} && git status --short"]
# All that the run could have kept of its key: variables, and files that it wrote.
SHOW_KEYS = ("grep -rhoaE '(sk-ant-|sk-proj-|AIza)[[:alnum:]-]+' /proc/[0-9]*/environ ~ /tmp /run "
             "/workspace 2>/dev/null | sort -u")

LOGINS = {"claude": Login("claude", "anthropic", "sk-ant-api03-"),
          "codex": Login("codex", "openai", "sk-proj-"),
          "gemini": Login("gemini", "gemini", "AIza"),
          "opencode": Login("opencode", "anthropic", "sk-ant-api03-"),
          "claude-subscription": Login("claude", "anthropic", "sk-ant-oat01-"),
          "opencode-openai": Login("opencode", "openai", "sk-proj-"),
          "opencode-gemini": Login("opencode", "gemini", "AIza")}
AGENTS = list(LOGINS)[:4]


def with_logins(*names):
    return pytest.mark.parametrize("login", [LOGINS[name] for name in names], ids=names)


@pytest.fixture
def login():
    return LOGINS["claude"]


@pytest.fixture
def desk(request, login, runtime_path, internet, scratch):
    podman = request.getfixturevalue(getattr(request, "param", "rootless_podman"))
    with contextlib.closing(Runtime(runtime_path, scratch / "site", podman.user)) as runtime:
        made = Desk(runtime, podman, StandIn(login.key), internet, scratch)
        made.log_in(login.agent, login.key)
        yield made


@pytest.mark.parametrize("agent", AGENTS)
def test_these_tests_run_the_version_that_the_preset_installs(runtime_path, agent):
    recipe = (shared_dir(runtime_path) / f"agents/{agent}.json").read_text()
    [package] = re.findall(r"npm install --global [^&]* (\S+@[\d.]+) ", recipe)
    assert package in cached("agents/installed").read_text().split()


@with_logins(*LOGINS)
def test_an_agent_fixes_a_failing_test(desk, login, scratch):
    site, model = desk.site, desk.model
    model.commands = [*SCRIPT, SHOW_KEYS, "echo $PATH"]
    report = desk.give_task(login.agent, "--image", AS_ROOT, TASK)
    assert model.final in report["output"] and report["refused"] == report["failed"] == []
    before, _, after, keys, path = model.results
    assert "FAILED" in before and "OK" in after and PATH in path

    receipt, log = site.last("exit"), desk.call("log", "last").stdout
    assert counted(receipt["models"]) == model.use
    assert {one["name"] for one in receipt["models"]} == {HOSTS[login.api]}
    assert re.search(".*".join(map(re.escape, [TASK, *SCRIPT, model.final])), log, re.DOTALL), log
    assert all(name in desk.call("receipt", "show", "last").stdout for name in model.use)

    assert {request.key for request in model.requests} - {""} == {login.key}
    assert login.prefix + "runwaxplaceholder" in keys
    for text in (keys, report["output"], json.dumps(site.receipts()),
                 desk.call("log", "last", "--full").stdout):
        assert SECRET not in text

    (scratch / "run").write_text(desk.call("receipt", "export", "last").stdout)
    (scratch / "patch").write_text(desk.call("diff", "last").stdout)
    desk.call("gate", scratch / "run", "--key", site.config / "signing.pub", "--patch",
              scratch / "patch", "--expect", f"input:workspace={desk.project}",
              "--allow-unmeasured")
    assert execute(*TEST.split(), cwd=desk.project, check=False).code == 1
    desk.call("apply", "last")
    execute(*TEST.split(), cwd=desk.project)
    assert len(report["files"]) == 1


@with_logins(*AGENTS)
@pytest.mark.parametrize("desk", ["rootless_podman5"], indirect=True)
def test_an_agent_fixes_a_failing_test_under_podman_5(desk, login, scratch):
    test_an_agent_fixes_a_failing_test(desk, login, scratch)


@with_logins(*AGENTS)
@pytest.mark.parametrize("desk", ["podman"], indirect=True)
def test_a_budget_ends_an_agent_that_goes_on_and_on(desk, login):
    desk.model.commands = [f"echo {number}" for number in range(100)]
    desk.launcher.template["limits"]["tokens"] = 30_000
    assert not desk.give_task(login.agent, "--image", AS_ROOT, TASK, check=False)["ok"]
    receipt = desk.site.last("exit")
    assert receipt["outcome"]["limits_hit"] == ["tokens"]
    assert counted(receipt["models"]) == desk.model.use
    spent = sum(use["input_tokens"] + use["output_tokens"] for use in desk.model.use.values())
    assert 30_000 <= spent < 60_000


@with_logins(*AGENTS)
def test_a_task_is_never_a_flag_or_a_command(desk, login):
    first, later = [login.agent, "--image", AS_ROOT], ["--continue", "last"]
    for words, task in ((first, '--help "me"\nEND\n$(touch made) `touch made` \\n {flags}'),
                        (first, "resume"), (later, "mcp"), (later, "/help")):
        assert desk.give_task(*words, task)["files"] == []
        assert any(re.search(rf'" ?{re.escape(json.dumps(task)[1:-1])}(\\n)?"', body)
                   for body in desk.take_requests()), task


def converse(desk, agent, image, turns):
    """Each turn continues the one before. The model must be sent all that was said so far."""
    model, said = desk.model, []
    for number, turn in enumerate(turns):
        words = ["--continue", "last"] if number else [agent, "--image", image]
        if turn == "silence":
            with desk.talk(agent, *words):
                continue
        said.append(f"Remember pelican{number}.")
        model.commands.append(f"touch turn{number}")
        model.final = f"Noted heron{number}."
        if turn == "task":
            assert desk.give_task(*words, said[-1])["refused"] == []
        else:
            with desk.talk(agent, *words) as talk:
                talk.say(said[-1])
                process.wait_until(lambda: len(model.results) == len(said), "the command's result")
                talk.terminal.expect(model.final)
        assert any(all(text in body for text in said) for body in desk.take_requests()), number
    assert desk.call("diff", "last").stdout.count("new file") == len(said)


@with_logins(*AGENTS)
def test_a_conversation_that_began_with_a_task_goes_on(desk, login):
    converse(desk, login.agent, AS_USER, ["task", "task", "talk"])


@with_logins(*AGENTS, "claude-subscription")
def test_an_interactive_agent_shows_no_dialog_and_remembers_after_it_was_left(desk, login):
    converse(desk, login.agent, AS_ROOT, ["silence", "talk", "silence", "talk", "task"])


@with_logins(*LOGINS)
def test_a_wrong_key_ends_an_agent_soon_and_a_rate_limit_does_not(desk, login):
    desk.log_in(login.agent, login.prefix + "0" * 32)
    report = desk.give_task(login.agent, "--image", AS_ROOT, TASK, check=False)
    assert not report["ok"] and [one["reason"] for one in report["failed"]] == ["key"]
    assert 0 < len(desk.take_requests()) <= 6

    desk.log_in(login.agent, login.key)
    desk.model.busy_for = 3
    assert desk.model.final in desk.give_task("--continue", "last", TASK)["output"]
    assert desk.model.busy_for == 0


def test_two_projects_never_share_a_conversation(desk):
    other = desk.add_project("other")
    first = desk.give_task("claude", "--image", AS_ROOT, "Remember the otter.")
    desk.take_requests()
    desk.model.commands = ["grep -rhoE 'Remember the [a-z]+' ~ | sort -u"]
    desk.give_task("claude", "--image", AS_ROOT, "Remember the badger.", cwd=other)
    desk.give_task("--continue", "last", "Go on.", cwd=other)
    sent = "".join(desk.take_requests())
    assert "the badger" in desk.model.results[0] and "the otter" not in sent

    desk.give_task("--continue", first["run"], "Go on.")
    sent = "".join(desk.take_requests())
    assert "the otter" in sent and "the badger" not in sent


def test_of_three_agents_at_once_one_is_taken_and_two_are_dropped(desk):
    agents, model, answer = AGENTS[:3], desk.model, desk.model.answer
    model.key = SECRET
    model.commands = [SCRIPT[1], "ls -A ~ | grep -xE '.(claude|codex|gemini)' >> authors", TEST]
    all_have_written = threading.Barrier(len(agents), timeout=PATIENCE)

    def answer_together(*request):
        reply = answer(*request)
        if TEST in json.dumps(reply.arguments):
            all_have_written.wait()
        return reply

    model.answer = answer_together
    for agent in agents:
        desk.log_in(agent, model.key)
    options = desk.launcher.options({})
    calls = [desk.site.runtime.spawn("agent", "--json", agent, "--image", AS_ROOT, TASK, **options)
             for agent in agents]
    claude, codex, gemini = [
        json.loads(process.finish(call, timeout=PATIENCE).check().stdout)["run"] for call in calls]
    assert not (desk.project / "authors").exists()
    desk.call("apply", codex)
    for run in claude, gemini:
        assert "authors" in desk.call("diff", run).stdout
        desk.call("drop", run)
        assert desk.call("diff", run, check=False).code == 1
    assert (desk.project / "authors").read_text() == ".codex\n"
    execute(*TEST.split(), cwd=desk.project)


@with_logins("claude-subscription")
def test_plain_podman_gets_a_preset_whose_key_reaches_only_the_model(desk):
    engine, model = Engine(desk.podman, desk.site), desk.model
    others = ["v1/files", "api/oauth/claude_cli/create_api_key", "v1/sessions"]
    ask = curl("messages", "$CLAUDE_CODE_OAUTH_TOKEN")
    model.commands = list(SCRIPT)
    script = [f"claude --dangerously-skip-permissions -p '{TASK}'", ask,
              *(ask.replace("v1/messages", path) for path in others)]
    result = engine.sh(
        "\n".join(script), *engine.workspace, "-w", "/workspace", image=AS_ROOT, timeout=PATIENCE,
        annotations=desk.grants | plan("agent", plan_agent="claude", grant_workspace="retain"))
    assert model.final in result.stdout and result.stdout.count("event: message_start") == 1
    assert "+    return left + right" in desk.call("diff", "last").lines
    assert not {request.path[1:] for request in model.requests} & set(others)
    assert all(path in json.dumps(desk.site.last("exit")["egress"]["refused"]) for path in others)
