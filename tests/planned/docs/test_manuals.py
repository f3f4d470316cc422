"""The installed manual pages render cleanly, and name what the product has and nothing else.

test_schemas.py holds the schemas to the product, so here they stand for it.
"""

import json
import re
import textwrap

import pytest

from harness import execute, process
from planned.examples import PAGES, TOP, examples_in
from planned.manuals import Page, help_examples, offered, page_files, verbs
from planned.policy_site import plan
from planned.shipped import shared_dir

AS_LINTIAN = {"PATH": process.PATH, "LC_ALL": "C.UTF-8", "MANROFFSEQ": "", "MANWIDTH": "80"}
FLAG = r"(?<![\w-])--[a-z][a-z0-9-]*"


@pytest.fixture
def page(runtime_path):
    return lambda name: Page(runtime_path, name)


@pytest.fixture
def schema(runtime_path):
    return lambda name: json.loads((shared_dir(runtime_path) / f"{name}.schema.json").read_text())


def render(path):
    return execute("man", "--warnings=w", "-E", "UTF-8", "-l", path, env=AS_LINTIAN)


@pytest.fixture(scope="module")
def rendered(runtime_path):
    return {name: render(path) for name, path in page_files(runtime_path).items()}


def page_name(verb):
    return "-".join(["runwax", *verb.split()])


def flags_of(program, verb):
    return set(offered(program, *verb.split(), "--"))


def test_each_page_renders_without_a_warning(rendered, runtime_path, scratch):
    faulty = scratch / "faulty.1"
    faulty.write_text(page_files(runtime_path)["runwax"].read_text() + ".XY\n")
    assert "XY" in render(faulty).stderr
    for name, result in rendered.items():
        assert result.stderr == "", name
        assert not re.search(r"\]\(|<!--|\| --- \||```|\\f[BIR]", result.stdout), name


def test_whatis_can_read_each_page(runtime_path):
    files = page_files(runtime_path)
    lines = execute("lexgrog", *files.values()).lines
    assert [re.fullmatch(r'.*: "(\S+) - \S.*"', line)[1] for line in lines] == list(files)


def test_each_reference_leads_somewhere(page, runtime_path):
    files = page_files(runtime_path)
    for name in files:
        text = page(name).text
        for target, section in re.findall(r"`(runwax[\w-]*)`\((\d)\)", text):
            assert target in files and files[target].suffix == f".{section}", (name, target)
        for target in re.findall(r"`(docs/\S+?)`", text):
            assert (TOP / target).exists(), (name, target)


def test_the_pages_have_the_verbs_of_the_product(page, runtime_path):
    known = verbs(runtime_path)
    assert {"run", "receipt show"} <= set(known)
    assert set(page("runwax").table_with("VERBS", "run")) == set(known)
    families = [verb.split()[0] for verb in known]
    assert {name for name, path in page_files(runtime_path).items() if path.suffix == ".1"} == set(
        map(page_name, ["", *known, *families]))


def test_the_pages_have_the_flags_of_the_product(page, runtime_path):
    for verb in ["", *verbs(runtime_path)]:
        terms = " ".join(page(page_name(verb)).table_with("FLAGS", "-h, --help"))
        assert set(re.findall(FLAG, terms)) == flags_of(runtime_path, verb), verb


def test_a_command_in_the_text_has_only_flags_that_exist(page, runtime_path):
    known, seen = verbs(runtime_path), set()
    for name in page_files(runtime_path):
        prose = re.sub(r"(?s)\n\.EX\n.*?\n\.EE", "", page(name).text)
        for span in re.findall(r"`(.+?)`", prose):
            call = re.match(rf"(?:runwax )?({'|'.join(known)})(?: |$)([^|]*)", span)
            if call:
                flags = set(re.findall(FLAG, call[2]))
                assert flags <= flags_of(runtime_path, call[1]), (name, span)
                seen |= flags
            else:
                assert not re.match(r"runwax (?!(receipt|key|library) VERB)[a-z]", span), name
    assert "--allow-protected" in seen


def test_the_table_of_checks_has_each_allowance(page, runtime_path):
    tables = [page("runwax-gate").table_with(*where) for where in [
        ("CHECKS", "outcome"), ("CHECKING COMMITS", "unattested"), ("CHECKING COMMITS", "base")]]
    text = "".join(cell for table in tables for cell in table.values())
    assert set(re.findall(r"--allow-[a-z-]+", text)) == {
        flag for flag in flags_of(runtime_path, "gate") if flag.startswith("--allow-")}


def test_each_verb_that_runc_lacks_has_an_example(runtime_path):
    runc_has = re.findall(r"^ +([a-z]+)  ", execute("runc", "--help").stdout, re.MULTILINE)
    ours = set(verbs(runtime_path)) - set(runc_has)
    assert "gate" in ours and "create" not in ours
    for verb in ours:
        assert any(f"runwax {verb}" in one for one in help_examples(runtime_path, verb)), verb


def test_each_example_is_shown_as_it_is_run(page, rendered, runtime_path):
    """test_docs.py runs them. A typographic dash or quote would break one that is pasted."""
    tried = {one.text.strip() for source in PAGES for one in examples_in(source)}
    tried |= {one for verb in ["", *verbs(runtime_path)]
              for one in help_examples(runtime_path, verb)}
    for name, result in rendered.items():
        shown = "\n".join(line.strip() for line in result.lines)
        text = re.sub(r"\\\[u([0-9A-F]+)\]", lambda code: chr(int(code[1], 16)), page(name).text)
        for block in re.findall(r"(?s)\n\.EX\n(.*?)\n\.EE", text):
            assert textwrap.dedent(block) in tried, name
            for line in block.splitlines():
                assert line.strip() in shown, name
    assert "\n.EX\n" in page("runwax-gate").text


def test_the_policy_page_has_the_keys_of_the_product(page, schema):
    top = schema("policy")
    parts = top["definitions"] | {"top": top}
    for heading, part in {"DESCRIPTION": "top", "PATHS": "path", "TEMPLATES": "template",
                          "LIMITS": "limits", "PROXY": "proxy", "SECRETS": "secret",
                          "KEYS FOR THE BROKER": "request_rule", "SIGNER": "signer"}.items():
        keys = list(parts.pop(part)["properties"])
        assert set(page("runwax-policy").table_with(heading, keys[0])) == set(keys)
    assert not [name for name, part in parts.items() if "properties" in part and "type" in part]


def test_the_annotations_page_has_those_of_the_product(page, site):
    manual = page("runwax-annotations")
    table = manual.table_with("ANNOTATIONS", "io.runwax.plan")
    keys = {"io.runwax.plan" + key if key.startswith(".") else key for key in table}
    source = "".join(path.read_text() for path in TOP.glob("[si]*/**/plan/*pp"))
    assert {re.sub("[A-Z]+$", "", key) for key in keys} == set(
        re.findall(r'"(io\.runwax\.[a-z_.]+)"', source))

    def is_known(key):
        return "annotation-unknown" not in site.codes(plan() | {key: "1"})

    assert not is_known("io.runwax.plan.other")
    assert all(is_known(key.replace("NAME", "wall")) for key in keys)

    def choices(value):
        [problem] = site.check(plan(grant_workspace=value))["problems"]
        return set(re.search(r", of ([^)]*)\)", problem["message"])[1].split(", "))

    assert set(manual.table_with("ANNOTATIONS", "sealed")) == choices("q" * 20)
    assert set(re.findall(r";(\w+)=", table["io.runwax.grant.ALIAS"])) == choices(
        "sealed;" + "q" * 20)


def keys_beneath(part, root):
    """The keys of all objects in a value of this part of a schema."""
    if isinstance(part, list):
        return {key for item in part for key in keys_beneath(item, root)}
    if not isinstance(part, dict):
        return set()
    if "$ref" in part:
        return keys_beneath(root["definitions"][part["$ref"].split("/")[-1]], root)
    own = part.get("properties", {})
    return set(own) | keys_beneath(
        [*own.values(), *(value for key, value in part.items() if key != "properties")], root)


def test_the_receipts_page_has_the_fields_of_the_product(page, schema):
    manual, root = page("runwax-receipts"), schema("receipt")
    fields = root["properties"]
    assert set(manual.table_with("FORMAT", "rotate")) == set(fields["event"]["enum"])
    rows = manual.table_with("FORMAT", "sequence")
    rows["plan"] += rows.pop("plan.limits") + manual.section("THE PLAN DIGEST")
    rows["egress"] += manual.section("EGRESS")
    assert set(rows) == set(fields)
    for field, text in rows.items():
        keys = keys_beneath(fields[field], root)
        spans = re.findall("`(.+?)`", text)
        assert keys <= set(re.findall(r"\w+", " ".join(spans))), field
        shapes = " ".join(span for span in spans if "{" in span)
        of_this_row = [fields[other] for other in rows if rows[other] == text]
        assert set(re.findall(r"[a-z_]+", shapes)) <= keys_beneath(of_this_row, root), field
    assert set(manual.table_with("EGRESS", "reached")) == set(fields["egress"]["properties"])
    assert set(manual.table_with("THE PLAN DIGEST", "version")) ^ set(
        root["definitions"]["plan"]["properties"]) == {
            "version", "env", "files", "label", "expires", "digest"}


def test_the_refusals_page_has_the_codes_of_the_product(page):
    header = (TOP / "include/runwax/refusal/codes.hpp").read_text()
    codes = set(re.findall(r'Code k\w+ = "(.+)"', header))
    assert "plan-required" in codes
    assert set(re.findall(r"\.TP\n`(.+)`\n", page("runwax-refusals").text)) == codes
