"""The policies for an agent and a reviewer. test_ci.py has the one for a CI runner."""

import re
import shlex

import pytest

from harness import IMAGE
from harness.network import PUBLIC
from planned.shipped import adopt_policy, parse_commented
from planned.workspace import write_files

SCRIPT = """ls -A; echo "$MODEL_API_KEY"; nc api.example.com 443 </dev/null
            echo changed > file && touch /bin/tool && echo wrote || echo read-only"""


@pytest.mark.parametrize("name, rights, changes", [("coding-agent.json", "wrote", 1),
                                                   ("reviewer.json", "read-only", 0)])
def test_it_runs_the_plan_that_its_comment_gives(root_engine, internet, name, rights, changes):
    site = root_engine.site
    text = adopt_policy(site, name)
    report = site.check(save=False)
    assert (report["problems"], report["warnings"]) == ([], [])
    words = shlex.split(" ".join(re.findall(r"^//   (io\.runwax\..*)", text, re.MULTILINE)))
    write_files(site.project, {".env": "private", ".env.example": ""})
    internet.names["api.example.com"] = [PUBLIC]
    internet.serve(PUBLIC, 443, lambda peer: peer.sendall(b"answer\n"))

    result = root_engine.run(*root_engine.workspace, "-w", "/workspace", IMAGE, "sh", "-c", SCRIPT,
                             annotations=dict(word.split("=") for word in words))
    assert result.lines == [".env.example", "file", "[secret model-key]", "answer", rights]
    assert len(site.last("exit")["changes"]) == changes
    assert (site.project / "file").read_text() == "content\n"


@pytest.mark.parametrize("name", ["ci-runner.json", "coding-agent.json", "reviewer.json"])
def test_it_hides_what_the_starter_policy_hides_and_offers_only_copies(site, name):
    site.policy_file.unlink()
    site.runtime.call("setup", "--within", site.within, "--data", site.data)
    starter = parse_commented(site.policy_file.read_text())["paths"]["workspace"]
    adopt_policy(site, name)
    shipped = site.policy["paths"]["workspace"]
    assert shipped["hide"][:len(starter["hide"])] == starter["hide"]
    assert set(shipped["access"]) <= set(starter["access"])
