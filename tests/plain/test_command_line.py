"""Global flags, the log, and the verbs that need no container."""

import json
import re
import socket
from datetime import datetime

import jsonschema
import pytest

from harness import Runtime, execute, session

VERBS = ["create", "start", "run", "exec", "state", "list", "ps", "kill", "delete", "pause",
         "resume", "update", "events", "spec", "features"]


@pytest.fixture
def validate(pytestconfig):
    directory = pytestconfig.getoption("oci_schemas")

    def validate(document, name):
        if not (directory / name).exists():
            pytest.skip(f"{directory} has no {name}: give --oci-schemas")
        schemas = {path.as_uri(): json.loads(path.read_text())
                   for path in directory.resolve().glob("*.json")}
        uri = (directory.resolve() / name).as_uri()
        resolver = jsonschema.RefResolver(uri, schemas[uri], store=schemas)
        jsonschema.Draft4Validator(schemas[uri], resolver=resolver).validate(document)

    return validate


@pytest.mark.parametrize("flag", ["--version", "-v"])
def test_version(runtime, flag):
    lines = runtime.call(flag).lines
    assert re.fullmatch(r"\w+ version \d+\.\d+\S*", lines[0])
    assert lines[1].startswith("commit: ")
    assert lines[2].startswith("spec: 1.")


@pytest.mark.parametrize("word", ["--help", "-h", "help"])
def test_help_lists_the_verbs(runtime, word):
    assert set(VERBS) <= set(re.findall(r"\w+", runtime.call(word).stdout))


@pytest.mark.parametrize("verb", VERBS)
def test_each_verb_has_help(runtime, verb):
    assert verb in runtime.call(verb, "--help").stdout


@pytest.mark.parametrize("verb", ["", *VERBS])
@pytest.mark.runwax_only("the test compares it with runc")
def test_every_flag_of_runc_is_known_and_every_flag_is_documented(runtime, verb):
    def flags(program):
        text = execute(program, *verb.split(), "--help").stdout.partition("\nExamples:")[0]
        lists = re.findall(r"^ +(-[\w-]+(?: value)?(?:, -[\w-]+)*)", text, re.MULTILINE)
        return set(re.findall(r"--?[a-z][\w-]*", " ".join(lists)))

    own = flags(runtime.path)
    assert "--help" in own
    assert flags("runc") <= own
    manual = (session.TESTS.parent / "docs/compatibility.md").read_text()
    assert own <= set(re.findall(r"--?[a-z][\w-]*", manual))


@pytest.mark.parametrize("words", [
    ["nosuchverb"], ["--nosuchflag", "list"], ["list", "--nosuchflag"], ["create"], ["start"],
    ["run"], ["state"], ["kill"], ["delete"], ["exec"], ["state", "a", "b"], ["list", "a"],
    ["--log-format", "xml", "list"], ["--rootless", "maybe", "state", "a"]], ids=" ".join)
def test_a_wrong_call_fails_with_a_message(runtime, words):
    result = runtime.call(*words, check=False)
    assert result.code > 0
    assert result.stderr


def test_roots_are_separate(runtime, bundle, scratch):
    container = runtime.create(bundle)
    other = Runtime(runtime.path, scratch / "other")
    assert "container does not exist" in other.call("state", container.id, check=False).stderr
    other.call("delete", "--force", container.id)
    assert container.status == "created"


def test_root_may_be_relative_and_joined_by_an_equals_sign(runtime, bundle):
    runtime.flags = ["--root=state"]
    container = runtime.create(bundle, cwd=runtime.directory)
    runtime.flags = [f"--root={runtime.root}"]
    assert container.start().wait() == 0


def test_the_default_root_is_under_run(runtime, bundle):
    runtime.flags = []
    container = runtime.create(bundle, env={"XDG_RUNTIME_DIR": ""})
    assert container.id in execute(runtime.path, "--root", f"/run/{runtime.name}", "list").stdout


def test_other_users_cannot_read_a_container_state(runtime, bundle, user):
    container = runtime.create(bundle.annotate({"key": "private-value"}))
    search = ["grep", "-rls", "--devices=skip", "private-value", runtime.root]
    assert container.id in execute(*search).stdout
    assert execute(*search, check=False, **user.popen_options).stdout == ""


@pytest.mark.parametrize("flags", [
    ["--rootless=false"], ["--rootless", "auto"], ["--log-format", "text"],
    ["--rootless=0"], ["--rootless=T"], ["--rootless=AUTO"], ["--rootless="], ["--log-format="],
    ["--systemd-cgroup=false"], ["--debug"]], ids=" ".join)
def test_global_flags_leave_the_output_alone(runtime, bundle, flags):
    runtime.flags += flags
    assert runtime.run(bundle.sh("echo out")).stdout == "out\n"


def test_debug_messages_go_to_the_log(runtime, bundle, scratch):
    runtime.flags += ["--debug", "--log", scratch / "log", "--log-format", "json"]
    assert runtime.run(bundle).stderr == ""
    entries = map(json.loads, (scratch / "log").read_text().splitlines())
    assert "debug" in {entry["level"] for entry in entries}


def test_an_error_goes_to_stderr_and_to_the_json_log(runtime, scratch):
    runtime.flags += ["--log", scratch / "log", "--log-format", "json"]
    for _ in range(2):
        result = runtime.call("state", "absent", check=False)
        assert (result.code, result.stdout) == (1, "")
        assert "container does not exist" in result.stderr
    _, entry = map(json.loads, (scratch / "log").read_text().splitlines())
    assert set(entry) == {"level", "msg", "time"}
    assert entry["level"] == "error"
    assert "container does not exist" in entry["msg"]
    assert datetime.fromisoformat(entry["time"]).tzinfo


def test_the_text_log_has_a_line_for_an_error(runtime, scratch):
    runtime.call("--log", scratch / "log", "state", "absent", check=False)
    assert re.fullmatch(r'time="\S+" level=error msg=".*container does not exist.*"\n',
                        (scratch / "log").read_text())


def test_an_error_from_inside_the_container_reaches_the_log(runtime, bundle, scratch):
    runtime.flags += ["--log", scratch / "log", "--log-format", "json"]
    runtime.refuse(bundle.args('no "such"\nprogram'))
    entry = json.loads((scratch / "log").read_text().splitlines()[-1])
    assert entry["level"] == "error"
    assert "executable file not found in" in entry["msg"]


def test_an_error_is_one_write(runtime):
    # A packet socket keeps the boundaries between writes.
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with ours:
        with theirs:
            runtime.call("state", "absent", check=False, stderr=theirs)
        assert re.fullmatch(rb".*container does not exist.*\n", ours.recv(65536))
        assert ours.recv(65536) == b""


def test_spec_writes_a_config_that_runs(runtime, bundle):
    runtime.call("spec", cwd=bundle.path)
    bundle.config = json.loads((bundle.path / "config.json").read_text())
    assert bundle.process["args"] == ["sh"]
    assert bundle.config["root"] == {"path": "rootfs", "readonly": True}
    container = runtime.start(bundle)
    container.terminal.type("exit $((6 * 7))\n")
    assert container.wait() == 42


@pytest.mark.parametrize("flag", ["--bundle", "-b"])
def test_spec_overwrites_nothing(runtime, scratch, flag):
    runtime.call("spec", flag, scratch)
    assert "ociVersion" in json.loads((scratch / "config.json").read_text())
    (scratch / "config.json").write_text("mine")
    result = runtime.call("spec", flag, scratch, check=False)
    assert result.code == 1
    assert "exists" in result.stderr
    assert (scratch / "config.json").read_text() == "mine"


@pytest.mark.parametrize("flags", [[], ["--rootless"]], ids=str)
def test_spec_matches_the_schema(runtime, scratch, validate, flags):
    runtime.call("spec", *flags, cwd=scratch)
    validate(json.loads((scratch / "config.json").read_text()), "config-schema.json")


def test_state_matches_the_schema_in_every_status(runtime, bundle, validate):
    container = runtime.create(bundle.idle().annotate({"a": "b"}))
    validate(container.state(), "state-schema.json")
    validate(container.start().state(), "state-schema.json")
    container.kill()
    container.wait()
    validate(container.state(), "state-schema.json")
    with pytest.raises(jsonschema.ValidationError):
        validate(container.state() | {"pid": "text"}, "state-schema.json")


def features(runtime):
    return json.loads(runtime.call("features").stdout)


def test_features_match_the_schema(runtime, validate):
    validate(features(runtime), "features-schema.json")


def test_features_name_what_engines_look_for(runtime):
    found = features(runtime)
    assert found["ociVersionMin"] == "1.0.0"
    assert found["ociVersionMax"].startswith("1.")
    assert set(found["hooks"]) == {"prestart", "createRuntime", "createContainer",
                                   "startContainer", "poststart", "poststop"}
    assert {"bind", "rbind", "ro", "rro", "tmpcopyup"} <= set(found["mountOptions"])
    assert {"cgroup", "ipc", "mount", "network", "pid", "user", "uts"} <= set(
        found["linux"]["namespaces"])
    assert "CAP_CHECKPOINT_RESTORE" in found["linux"]["capabilities"]
    assert found["linux"]["cgroup"]["v1"] and found["linux"]["cgroup"]["v2"]
    assert found["linux"]["seccomp"]["enabled"]


@pytest.mark.needs_runc("1.2")
def test_features_announce_id_mapped_mounts_and_the_time_namespace(runtime):
    found = features(runtime)
    assert found["linux"]["mountExtensions"]["idmap"]["enabled"]
    assert "time" in found["linux"]["namespaces"]


@pytest.mark.runwax_only("its annotations change what a container gets")
def test_features_call_our_annotations_unsafe(runtime):
    assert "io.runwax." in features(runtime)["potentiallyUnsafeConfigAnnotations"]
