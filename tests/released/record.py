"""Uses an installed release as a user would, and keeps all that it stored as a new fixture.

    cd tests && sudo /usr/bin/python3 -B -m released.record PREFIX COMMIT
"""

import argparse
import json
import re
import shutil
import sys
from pathlib import Path

from harness import cgroups, network, session
from harness.bundle import Json
from planned.policy_site import plan
from planned.workspace import write_files
from released import home, mishaps
from released.home import CONFIG, HOME, PROJECTS, SAVED, Operator

FILES = {
    "src/shop/README": "A shop.\n", "src/shop/prices": "apple 1\npear 2\n",
    "src/shop/old": "obsolete\n", "src/shop/build": "make all\n",
    "src/shop/.gitignore": "*.log\n",
    "src/manual/index": "Contents\n",
    "src/blog/post": "draft\n",
    "src/notes/monday": "old\n", "src/notes/tuesday": "old\n",
    "src/marked/plain": "shown\n", "src/marked/hidden\u200e": "not shown\n",
    "tools/greet": "echo hello from the library\n", "tools/build.log": "noise\n",
    "image/bin/agent": "a program\n", "image/etc/passwd": "root:x:0:0::/root:/bin/sh\n",
    "image/etc/hostname": "an engine's\n", "image/.dockerenv": "",
}

EVERY_KIND = r"""
echo 'plum 3' >> prices; rm old; chmod +x build; ln -s prices link
printf '\0\1\2\377' > logo; mkdir new; printf 'no newline' > "new/$(printf 'caf\351')"
"""

RIGHTS = {"plan_egress": "model", "plan_secrets": "model-key"}
PLANS = {
    "starter.json": [plan(), plan(grant_workspace="retain"), plan(grant_workspace="read"),
                     plan("interactive", grant_workspace="retain", limit_disk="64MiB")],
    "coding-agent.json": [plan("coder", grant_workspace="retain", plan_egress="model npm pypi",
                               plan_secrets="model-key")],
    "reviewer.json": [plan("reviewer", grant_workspace="sealed", **RIGHTS)],
    "ci-runner.json": [plan("ci"), plan("ci", grant_workspace="retain", **RIGHTS)],
    "every-key.json": [
        plan("everything", grant_workspace="retain;max_size=1MiB;ttl=5m", grant_task="read",
             grant_login="direct", plan_egress="model local", plan_secrets="model-key token",
             limit_wall="1.5s"),
        plan("nested", grant_workspace="scratch")],
    "in-force.json": [plan(grant_workspace="retain"), plan("marked", grant_marked="retain"),
                      plan("ci", grant_workspace="retain", **RIGHTS)],
}


def furnish(operator: Operator, prefix: Path) -> None:
    write_files(HOME, FILES)
    (HOME / "tools/greet").chmod(0o755)
    (HOME / "tools/hello").symlink_to("greet")
    for name in ("login", "image/tmp", "saved/policies", "saved/runs", "saved/reports"):
        (HOME / name).mkdir(parents=True)
    operator.adopt_files()
    operator.call("setup", "--within", PROJECTS)
    shutil.copy(CONFIG / "policy.json", SAVED / "policies/starter.json")
    for path in [*prefix.glob("share/runwax/policies/*"), *home.FOLDER.glob("policies/*")]:
        text = re.sub(r'"/home/\w+/builds"', f'"{PROJECTS}"', path.read_text())
        (SAVED / "policies" / path.name).write_text(re.sub(r'"/home/\w+/', f'"{HOME}/', text))
    for name, value in (("model-key", "made-up-0123456789"), ("token", "made-up-abcdefghij"),
                        ("proxy-login", "made:up")):
        (CONFIG / name).touch(mode=0o600)
        (CONFIG / name).write_text(value + "\n")
    operator.user.own(HOME)


def pin_digests(operator: Operator) -> Json:
    """Leaves in-force.json in force."""
    plans = []
    for policy, all_annotations in PLANS.items():
        for annotations in all_annotations:
            report = operator.check(policy, annotations)
            assert report["ok"], report
            plans.append({"policy": policy, "annotations": annotations,
                          "digest": report["plan"]["digest"]})
    calls = ["src/shop", "src/shop --hide old --skip-ignored", "tools", "tools --hide *.log",
             "image --image", ".config/runwax/policy.json"]
    return {"plans": plans, "digests": {
        words: operator.call("digest", *words.split()).stdout.strip() for words in calls}}


def prune_and_rotate(operator: Operator) -> None:
    operator.runtime.run(operator.job("pruned", "echo 'fig 4' >> prices"))
    operator.call("receipt", "ack", operator.call("receipt", "verify").stdout.strip())
    operator.call("prune")
    operator.runtime.run(operator.job("old-key", "echo 'lime 5' >> prices"))
    operator.save(SAVED / "before-rotation.jsonl", "receipt", "export", "old-key")
    operator.call("key", "rotate")


def change_files(operator: Operator) -> None:
    run, job = operator.runtime.run, operator.job
    run(job("every-kind", EVERY_KIND))
    run(job("empty", "true"))
    run(job("two-grants", "echo 'kiwi 6' >> prices; echo Prices >> /manual/index",
            projects={"workspace": "shop", "manual": "manual"}))
    run(job("failed", ": > prices; exit 3"), check=False)
    run(job("cut-off", ": > prices; sleep 60", limit_wall="3s"), check=False)
    run(job("marked", "ls > listing; echo new > guarded\u200e", "marked", {"marked": "marked"}))
    run(job("applied", "echo published > post", projects={"workspace": "blog"}))
    operator.call("apply", "applied")
    run(job("interrupted", "echo new | tee monday tuesday", projects={"workspace": "notes"}))
    mishaps.interrupt_apply(operator.runtime, "interrupted", moves=3)


def enter_refuse_and_lose(operator: Operator) -> None:
    runtime, job = operator.runtime, operator.job
    entered = runtime.start(job("entered", "until [ -e /tmp/go ]; do sleep .1; done", "open"))
    entered.exec("sh", "-c", "echo visited > README")
    entered.exec("touch", "/tmp/go", check=False)
    entered.wait()
    entered.delete()
    runtime.refuse(job("refused", "true", plan_egress="model"))
    lost = runtime.start(job("lost", "sleep 3600"))
    assert lost.exec("true", check=False).code != 0
    mishaps.kill_supervisor(lost)
    lost.delete()


def use_library_and_enrolments(operator: Operator) -> None:
    tools = operator.call("library", "add", "tools", "--hide", "*.log").stdout.strip()
    for words in ("shop --as store", "shop --as store", "manual --as leased --ttl 36500d",
                  "manual --as lapsed --ttl 1ms", "blog --as withdrawn"):
        operator.call("enroll", "--under", "workspace", *words.split(), cwd=PROJECTS)
    operator.call("enroll", "--revoke", "withdrawn")
    operator.runtime.run(operator.job("enrolled", "sh /tools/hello > /workspace/README", "default",
                                      {}, grant_store="retain",
                                      grant_tools=f"sealed;digest={tools}"))


def run_pipelines(operator: Operator) -> None:
    with network.own_internet() as internet:
        internet.names["api.test"] = [network.PUBLIC]
        internet.serve(network.PUBLIC, 80, lambda peer: peer.sendall(peer.recv(99)))
        script = "echo answer | nc api.test 80 > answer; nc other.test 80; true"
        operator.runtime.run(operator.job("pipeline-7", script, "ci", None, **RIGHTS))
    operator.runtime.run(operator.job("job-42", "sed -i 's/pear 2/pear 3/' prices"))


def save_outputs(operator: Operator) -> None:
    journal = operator.save(SAVED / "journal.jsonl", "receipt", "export")
    first = operator.save(SAVED / "page-1.jsonl", "receipt", "export", "--limit", "4")
    anchor = operator.call("receipt", "verify", "--key", CONFIG / "signing.pub", "-",
                           input=first.read_text()).stdout.strip()
    operator.save(SAVED / "page-2.jsonl", "receipt", "export", "--since", anchor, "--limit", "2")
    operator.call("receipt", "ack", anchor)
    for label in ("old-key", "job-42", "pipeline-7"):
        operator.save(SAVED / f"runs/{label}.jsonl", "receipt", "export", label)
    for receipt in home.predicates(journal):
        for alias in (changes["alias"] for changes in receipt.get("changes", [])):
            label = receipt["plan"]["label"]
            operator.save(SAVED / f"runs/{label}.{alias}.patch", "diff", label, "--grant", alias)
    for words in ("receipt list", "receipt verify", "library list", "enroll --list"):
        operator.save(SAVED / f"reports/{words.replace(' ', '_')}.json", *words.split(), "--json")


def record(prefix: Path, release: str) -> None:
    with home.empty_home(prefix / "bin/runwax", session.new_directory()) as operator:
        furnish(operator, prefix)
        (SAVED / "pins.json").write_text(json.dumps(pin_digests(operator), indent=1) + "\n")
        prune_and_rotate(operator)
        change_files(operator)
        enter_refuse_and_lose(operator)
        use_library_and_enrolments(operator)
        run_pipelines(operator)
        save_outputs(operator)
        shutil.rmtree(HOME / ".config/containers")  # it names the prefix
        home.pack(release)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("prefix", type=Path, help="where the release is installed")
    parser.add_argument("commit", help="the release's commit, which names the new folder")
    arguments = parser.parse_args()
    if (home.FOLDER / arguments.commit).exists():
        parser.error(f"{arguments.commit} is recorded already, and what users stored never changes")
    if not session.is_inside():
        return session.supervise(cgroups.layout(), sys.orig_argv)
    session.furnish(cgroups.layout(), arguments.prefix.resolve() / "bin/runwax")
    record(arguments.prefix.resolve(), arguments.commit)
    return 0


if __name__ == "__main__":
    sys.exit(main())
