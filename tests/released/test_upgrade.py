"""A release starts containers, today's build takes its place, and they carry on."""

import contextlib
import json
import shutil

import pytest

from harness import IMAGE, Podman, Runtime, network, process, wait_until
from harness.process import Unavailable
from planned.engine import Engine
from planned.policy_site import Site, plan
from planned.workspace import Workspace, tree_at, write_files
from released import build, home, mishaps

pytestmark = pytest.mark.long

every_state = pytest.mark.parametrize("state", ["created", "running", "paused"])

SECRET = "made-up-0123456789"
PLAN = plan(plan_label="across", grant_workspace="retain", plan_egress="api", plan_secrets="key")

# Each waits for SIGUSR1, which comes after the upgrade, and then does the rest.
WAIT = "trap go=1 USR1; echo ready; until [ $go ]; do sleep .05; done"
PLAIN = f"{WAIT}; cat /tmp/visit; exit 7"
AGENT = f"echo early > file; {WAIT}; echo late | nc api.test 80 > answer; echo ${{#KEY}} > length"
VISIT = "echo ${#KEY} > /workspace/visit"


@pytest.fixture(params=home.RELEASES)
def program(request, scratch):
    """bin/runwax, in a tree where the release is installed."""
    try:
        shutil.copytree(build.installed_tree(request.param), scratch / "prefix")
    except Unavailable as reason:
        pytest.skip(str(reason))
    return scratch / "prefix/bin/runwax"


@pytest.fixture
def upgrade(program, runtime_path):
    def replace():
        build.replace_files(program.parents[1], runtime_path.parents[1])
        assert program.read_bytes() == runtime_path.read_bytes()

    return replace


@pytest.fixture(params=["root", "rootless"])
def old_runtime(request, program, scratch):
    user = request.getfixturevalue("rootless_runtime").user if request.param == "rootless" else None
    with contextlib.closing(Runtime(program, scratch / "old", user)) as runtime:
        yield runtime


@pytest.fixture
def old_engine(old_runtime):
    try:
        podman = Podman(old_runtime.path, old_runtime.user)
    except Unavailable as reason:
        pytest.skip(str(reason))
    with contextlib.closing(podman):
        yield Engine(podman, Site(old_runtime))
        podman.remove_containers()


@pytest.fixture
def api():
    with network.own_internet() as internet:
        internet.names["api.test"] = [network.PUBLIC]
        yield internet.serve(network.PUBLIC, 80, lambda peer: peer.sendall(peer.recv(99)))


def allow_the_plan(site):
    site.policy["paths"]["workspace"]["access"] = ["retain"]
    site.template["allow"] = ["exec"]
    site.add_egress("api", "api.test:80")
    site.add_secret("key", SECRET.encode(), env="KEY")
    site.save()


def pause(caller, container):
    """`caller` is a runtime or podman."""
    result = caller.call("pause", container, check=False)
    if result.code != 0 and caller.user and "cgroup" in result.stderr:
        pytest.skip(f"a user cannot pause here: {result.stderr.strip()}")
    result.check()


def carry_over(runtime, bundle, state, upgrade):
    """Gives a running container that was in this state during the upgrade."""
    container = runtime.create(bundle)
    if state != "created":
        container.start().expect("ready")
    if state == "paused":
        pause(runtime, container.id)
    before = container.state()
    upgrade()
    assert before["status"] == state and before.items() <= container.state().items()
    assert [(one["id"], one["status"]) for one in runtime.containers()] == [(container.id, state)]
    if state != "running":
        runtime.call("start" if state == "created" else "resume", container.id)
    container.expect("ready")
    assert container.status == "running"
    return container


def carry_over_in_podman(engine, words, annotations, state, upgrade):
    podman = engine.podman

    def await_ready():
        wait_until(lambda: "ready" in podman.call("logs", container).stdout, "the workload")

    make = engine.init if state == "created" else engine.start
    container = make(*words, annotations=annotations)
    if state != "created":
        await_ready()
    if state == "paused":
        pause(podman, container)
    upgrade()
    # With --sync, podman asks the runtime.
    [listed] = json.loads(podman.call("ps", "--all", "--sync", "--format=json").stdout)
    assert listed["State"] == {"created": "initialized"}.get(state, state)
    if state != "running":
        podman.call("start" if state == "created" else "unpause", container)
    await_ready()
    return container


def check_the_agents_work(site, api):
    assert site.events() == ["start", "exec", "exit"]
    end = site.last("exit")
    assert (end["outcome"]["cause"], end["outcome"]["exit_code"]) == ("exited", 0)
    assert end["egress"]["reached"] == [{"name": "api.test", "port": 80, "connections": 1,
                                         "bytes_sent": 5, "bytes_received": 5}]
    assert len(api.peers) == 1

    call, directory = site.runtime.call, site.runtime.directory
    assert "api.test:80" in call("receipt", "show", "across").stdout
    write_files(directory, {"run.jsonl": call("receipt", "export", "across").stdout,
                            "run.patch": call("diff", "across").stdout})
    gate = ["gate", directory / "run.jsonl", "--key", site.config / "signing.pub",
            "--patch", directory / "run.patch", "--expect", f"input:workspace={site.project}",
            "--expect", f"plan={site.check(PLAN)['plan']['digest']}"]
    checks = json.loads(call(*gate, "--json", check=False).stdout)["checks"]
    assert [check["check"] for check in checks if not check["ok"]] == ["exec"]
    call(*gate, "--allow-exec")

    call("apply", "across")
    length = b"%d\n" % len(SECRET)
    assert tree_at(site.project) == {"file": ("f", b"early\n"), "answer": ("f", b"late\n"),
                                     "length": ("f", length), "visit": ("f", length)}


@every_state
def test_a_plain_container(old_runtime, bundle, upgrade, state):
    if old_runtime.user:
        bundle.rootless(old_runtime.user)
    container = carry_over(old_runtime, bundle.sh(PLAIN), state, upgrade)
    container.exec("sh", "-c", "echo visited > /tmp/visit")
    container.kill("USR1")
    assert (container.wait(), container.stdout) == (7, "ready\nvisited\n")
    assert container.status == "stopped"
    container.delete()
    old_runtime.assert_clean()


def test_no_run_is_amended_while_an_earlier_supervisor_lives(old_runtime, bundle, upgrade):
    site = Workspace(old_runtime, bundle)
    old = carry_over(old_runtime, site.prepare(f"{WAIT}; echo late > file"), "running", upgrade)
    new = old_runtime.start(site.prepare(WAIT))
    watcher = old_runtime.spawn("watch", old.id)
    for run in (old, new):
        assert "earlier release" in site.failure("extend", run.id, "1h")
        assert "earlier release" in site.failure("allow", run.id, "api.test:80")
    assert "earlier release" in watcher.stdout.readline() + watcher.stdout.readline()
    old.kill("USR1")
    assert old.wait() == 0
    assert "exited with 0" in watcher.stdout.read()
    assert process.finish(watcher).code == 0
    site.call("extend", new.id, "1h")
    assert site.events() == ["start", "start", "exit", "amend"]


@every_state
def test_a_planned_container(api, old_runtime, bundle, upgrade, state):
    site = Workspace(old_runtime, bundle)
    allow_the_plan(site)
    container = carry_over(old_runtime, bundle.annotate(PLAN).sh(AGENT), state, upgrade)
    container.exec("sh", "-c", VISIT)
    container.kill("USR1")
    assert container.wait() == 0, container.stderr
    container.delete()
    old_runtime.assert_clean()
    check_the_agents_work(site, api)


@every_state
def test_a_plain_container_of_podman(old_engine, upgrade, state):
    call = old_engine.podman.call
    container = carry_over_in_podman(old_engine, [IMAGE, "sh", "-c", PLAIN], {}, state, upgrade)
    call("exec", container, "sh", "-c", "echo visited > /tmp/visit")
    call("kill", "--signal=USR1", container)
    assert call("wait", container).lines == ["7"]
    assert call("logs", container).lines == ["ready", "visited"]
    call("rm", container)


@every_state
def test_a_planned_container_of_podman(api, old_engine, upgrade, state):
    call = old_engine.podman.call
    allow_the_plan(old_engine.site)
    words = [*old_engine.workspace, "-w", "/workspace", IMAGE, "sh", "-c", AGENT]
    container = carry_over_in_podman(old_engine, words, PLAN, state, upgrade)
    call("exec", container, "sh", "-c", VISIT)
    call("kill", "--signal=USR1", container)
    assert call("wait", container).lines == ["0"]
    call("rm", container)
    check_the_agents_work(old_engine.site, api)


def test_a_pipelines_pins_hold_for_a_new_run(old_engine, upgrade):
    def pins():
        old_engine.sh("true", *old_engine.workspace, annotations=plan(grant_workspace="sealed"))
        start = old_engine.site.last("start")
        return [start["plan"]["digest"], start["image"]["digest"], start["command"],
                start["executable"]["digest"], start["grants"][0]["digest"]]

    old_engine.site.template["images"] = "measure"
    before = pins()
    upgrade()
    assert all(before) and pins() == before


def test_a_run_that_is_deleted_by_force_keeps_its_work(old_runtime, bundle, upgrade):
    site = Workspace(old_runtime, bundle)
    container = carry_over(old_runtime, site.prepare(AGENT), "running", upgrade)
    container.delete("--force")
    old_runtime.assert_clean()
    assert site.last("exit")["outcome"]["cause"] == "signaled"
    assert "+early" in site.call("diff", container.id).stdout


def test_a_run_whose_supervisor_died_is_signed_as_lost(old_runtime, bundle, upgrade):
    site = Workspace(old_runtime, bundle)
    container = old_runtime.start(site.prepare(AGENT))
    mishaps.kill_supervisor(container)
    assert len(home.predicates(*site.data.glob("journal/*.jsonl"))) == 1
    upgrade()
    container.delete()
    old_runtime.assert_clean()
    assert site.events() == ["start", "lost"]


def test_records_that_name_inodes(old_runtime, bundle, upgrade):
    site = Workspace(old_runtime, bundle)
    write_files(site.project, {"other": "content\n"})
    before = tree_at(site.project)
    site.sh("echo new | tee file other", plan_label="cut")
    site.call("enroll", site.project, "--under", "workspace", "--as", "shop")
    mishaps.interrupt_apply(old_runtime, "cut", moves=3)
    assert tree_at(site.project) == {"file": ("f", b"new\n")}
    upgrade()
    site.call("apply", "cut", "--dry-run")
    assert tree_at(site.project) == before
    bundle.without_mount("/workspace")
    assert site.sh("ls", "", grant_shop="sealed").lines == ["file", "other"]
