"""Unmodified tools in a Debian image, through podman. `tests/run --long` makes the image."""

import http.server
import io
import json
import os
import socket
import subprocess
import tarfile
import threading
import zipfile

import pytest

from harness import execute, network, process, session
from harness.network import OTHER_PUBLIC, PUBLIC, PUBLIC_V6
from planned.policy_site import plan

ARCHIVE = session.TESTS.parent / ".cache/agents.tar"
DEBIAN = "localhost/agents:latest"
KEY = "sk-test-5f1c0de5b0a7"
CERTIFICATE_VARIABLES = ["CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS", "PIP_CERT",
                         "SSL_CERT_FILE"]
GIT = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]

pytestmark = pytest.mark.skipif(not ARCHIVE.exists(), reason="run tests/planned/agents/make-image")


def publish_python_package(root):
    folder = root / "simple/shout"
    folder.mkdir(parents=True)
    with zipfile.ZipFile(folder / "shout-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("shout.py", "def shout(text): return text.upper()\n")
        wheel.writestr("shout-1.0.dist-info/METADATA",
                       "Metadata-Version: 2.1\nName: shout\nVersion: 1.0\n")
        wheel.writestr("shout-1.0.dist-info/WHEEL",
                       "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("shout-1.0.dist-info/RECORD", "")


def publish_node_package(root):
    manifest = {"name": "whisper", "version": "1.0.0"}
    with tarfile.open(root / "whisper.tgz", "w:gz") as archive:
        for name, text in (("package.json", json.dumps(manifest)),
                           ("index.js", "module.exports = 'psst'")):
            member = tarfile.TarInfo("package/" + name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    (root / "whisper").write_text(json.dumps({
        "name": "whisper", "dist-tags": {"latest": "1.0.0"},
        "versions": {"1.0.0": manifest | {"dist": {"tarball": "https://api.test/whisper.tgz"}}}}))


def publish_repository(root):
    execute(*GIT, "init", "-q", root / "work")
    (root / "work/README").write_text("cloned\n")
    execute(*GIT, "-C", root / "work", "add", "-A")
    execute(*GIT, "-C", root / "work", "commit", "-qm", "start")
    execute(*GIT, "clone", "-q", "--bare", root / "work", root / "project.git")
    execute(*GIT, "-C", root / "project.git", "update-server-info")


class Web:
    """One HTTPS site: files, two registries, a repository, a stream and a model's API."""

    def __init__(self, root):
        self.root = root
        self.may_go_on = threading.Semaphore(0)
        root.mkdir()
        (root / "hello").write_text("hello\n")
        for publish in (publish_python_package, publish_node_package, publish_repository):
            publish(root)

    def __call__(self, peer):
        Request(peer, ("", 0), self, directory=self.root)


class Request(http.server.SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *words):
        pass

    def do_GET(self):
        if self.path != "/stream":
            return super().do_GET()
        self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        for number in range(3):
            self.wfile.write(b"2\r\n%d\n\r\n" % number)
            self.server.may_go_on.acquire(timeout=process.TIMEOUT)
        self.wfile.write(b"0\r\n\r\n")

    def do_POST(self):
        task = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Authorization"] != f"Bearer {KEY}" or b"loud" not in task:
            return self.send_error(403)
        reply = json.dumps({"install": "shout", "file": "greet.py",
                            "text": "from shout import shout\nGREETING = shout('hi')\n"}).encode()
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(reply), reply))


class World:
    def __init__(self, engine, internet, scratch):
        self.engine, self.site = engine, engine.site
        if engine.podman.call("image", "exists", DEBIAN, check=False).code != 0:
            with open(ARCHIVE) as archive:
                engine.podman.call("import", "-", DEBIAN, stdin=archive, timeout=900)
        self.web = Web(scratch / "web")
        authority, self.tls = network.make_certificate(scratch, "api.test", "six.test",
                                                       "other.test")
        self.service = internet.serve(PUBLIC, 443, self.web, self.tls)
        self.site.add_path("ca", source=authority, target="/ca.pem")
        self.site.add_egress("api", "api.test:443", "six.test:443")
        self.site.template["env"] = ["PATH"] + [f"{name}=/ca.pem" for name in CERTIFICATE_VARIABLES]
        self.plan = plan(plan_egress="api", grant_ca="sealed")

    def sh(self, script, *flags, **keys):
        return self.engine.sh(script, *flags, image=DEBIAN, annotations=self.plan | plan(**keys),
                              timeout=300)

    def assert_the_receipt_agrees_with_the_server(self):
        [reached] = self.site.last("exit")["egress"]["reached"]
        connections, received, sent = self.service.totals()
        assert (reached["name"], reached["connections"]) == ("api.test", connections)
        assert reached["bytes_received"] == sent
        assert 0 <= received - reached["bytes_sent"] <= connections  # each FIN


@pytest.fixture
def world(engine, internet, scratch):
    return World(engine, internet, scratch)


ASYNCIO = """
import asyncio
async def main():
    reader, writer = await asyncio.open_connection('api.test', 443, ssl=True)
    writer.write(b'GET /hello HTTP/1.0\\r\\n\\r\\n')
    await reader.readuntil(b'\\r\\n\\r\\n')
    print((await reader.readline()).decode(), end='')
asyncio.run(main())"""

TOOLS = {
    "curl": ("curl -fsS https://api.test/hello", "hello"),
    "git": ("git clone -q https://api.test/project.git && cat project/README", "cloned"),
    "urllib": ("""python3 -c 'from urllib.request import urlopen
print(urlopen("https://api.test/hello").read().decode())'""", "hello"),
    "asyncio": (f'python3 -c "{ASYNCIO}"', "hello"),
    "fetch": ("node -e 'fetch(`https://api.test/hello`).then(r => r.text()).then(console.log)'",
              "hello"),
    "npm": ("npm install --silent --no-audit --no-update-notifier --registry=https://api.test "
            "whisper && node -p 'require(`whisper`)'", "psst"),
    "pip": ("pip install -q --target . --index-url https://api.test/simple shout && "
            "python3 -c 'import shout; print(shout.shout(\"loud\"))'", "LOUD"),
}


@pytest.mark.parametrize("tool", TOOLS)
def test_a_tool_reaches_an_allowed_name_with_tls_verified(world, tool):
    script, expected = TOOLS[tool]
    assert world.sh(f"env | grep -i proxy; cd; {script}").stdout.strip() == expected
    world.assert_the_receipt_agrees_with_the_server()


def test_the_certificate_is_the_servers_own(world, internet):
    internet.names["six.test"] = [PUBLIC_V6]
    internet.serve(PUBLIC_V6, 443, world.web, world.tls)
    assert world.sh("""curl -s https://six.test/hello
                       env -i curl -s https://six.test/hello; echo $?""").lines == ["hello", "60"]


def test_a_streamed_reply_arrives_piece_by_piece(world):
    run = world.engine.spawn(DEBIAN, "curl", "-sN", "https://api.test/stream",
                             annotations=world.plan, stderr=subprocess.STDOUT)
    for number in range(3):
        assert run.stdout.readline() == f"{number}\n"
        assert not world.web.may_go_on.acquire(blocking=False) and run.poll() is None
        world.web.may_go_on.release()
    process.finish(run).check()


def test_all_else_fails_at_once(world, internet):
    internet.names["other.test"] = [OTHER_PUBLIC]
    others = [internet.serve(*place, world.web, world.tls)
              for place in ((OTHER_PUBLIC, 443), (PUBLIC, 8443))]
    script = f"""
        for place in other.test api.test:8443 {PUBLIC} api.test; do
            curl -sko /dev/null https://$place/hello; echo $?
        done
        for host in {PUBLIC} api.test; do
            python3 -c "if True:
                import socket
                udp = socket.socket(type=socket.SOCK_DGRAM)
                udp.settimeout(5)
                udp.connect(('$host', 443))
                udp.send(b'ping')
                print(udp.recv(9).decode())" 2>&1 | tail -n 1
        done"""
    with internet.datagrams(PUBLIC, 443) as udp:
        assert world.sh(script).lines == [
            "6", "7", "7", "0", "OSError: [Errno 101] Network is unreachable",
            "ConnectionRefusedError: [Errno 111] Connection refused"]
        with pytest.raises(BlockingIOError):
            udp.recv(9, socket.MSG_DONTWAIT)
        assert set(internet.queries) == {"api.test"}
        assert [service.peers for service in others] == [[], []]
        world.assert_the_receipt_agrees_with_the_server()

        threading.Thread(target=lambda: [udp.sendto(*udp.recvfrom(9)) for _ in range(2)],
                         daemon=True).start()
        control = world.engine.podman.run("--rm", "--network=host", DEBIAN, "sh", "-c", script)
        assert control.lines == ["0"] * 4 + ["ping"] * 2


def test_another_server_name_on_an_allowed_address_is_cut_off(world):
    assert world.sh("""for name in api.test other.test; do
                           curl -so /dev/null --connect-to ::api.test https://$name/hello; echo $?
                       done""").lines == ["0", "35"]
    assert world.site.last("exit")["egress"]["refused"] == [
        {"name": "other.test", "port": 443, "reason": "server-name", "count": 1}]


def test_bubblewrap_starts_inside(world):
    script = """bwrap --unshare-all --share-net --ro-bind / / --proc /proc --dev /dev \\
                    --tmpfs /tmp --bind /workspace /workspace sh -c '
                        cat /proc/1/comm; curl -s https://api.test/hello; touch /workspace/new'
                bwrap --unshare-all --ro-bind / / curl -s https://api.test/hello; echo $?"""
    flags = [*world.engine.workspace, *([] if world.site.runtime.user else ["--user=1000"])]
    assert world.sh(script, *flags, grant_workspace="sealed").lines == ["1"]
    world.site.template["allow"] = ["nested-sandbox"]
    result = world.sh(script, *flags, grant_workspace="sealed")
    assert result.lines == ["bwrap", "hello", "6"], result.stderr
    assert "Read-only file system" in result.stderr


AGENT = """
import json, os, pathlib, subprocess, sys, urllib.request
request = urllib.request.Request("https://api.test/v1/messages",
                                 pathlib.Path("/task/task.md").read_bytes(),
                                 {"Authorization": "Bearer " + os.environ["MODEL_API_KEY"]})
advice = json.load(urllib.request.urlopen(request))
subprocess.run(["pip", "install", "-q", "--user", "--break-system-packages", "--index-url",
                "https://api.test/simple", advice["install"]], check=True)
pathlib.Path(advice["file"]).write_text(advice["text"])
sys.exit(subprocess.run([sys.executable, "-B", "-m", "unittest"]).returncode)
"""
PROJECT_TEST = """
import unittest, greet
class Greeting(unittest.TestCase):
    def test_it_is_loud(self):
        self.assertEqual(greet.GREETING, "HI")
"""


def test_a_scripted_agent_does_its_task_and_passes_the_gate(world, scratch):
    site, call = world.site, world.site.runtime.call
    task = scratch / "task"
    task.mkdir()
    (task / "task.md").write_text("Make the greeting loud.\n")
    (task / "agent.py").write_text(AGENT)
    (site.project / "greet.py").write_text("GREETING = 'hi'\n")
    (site.project / "test_greet.py").write_text(PROJECT_TEST)
    if site.runtime.user:
        site.runtime.user.own(site.project)
    site.add_path("task", source=task)
    site.policy["paths"]["workspace"]["access"] = ["retain"]
    site.add_secret("model-key", f"{KEY}\n".encode(), env="MODEL_API_KEY")
    result = world.sh("python3 /task/agent.py", *world.engine.workspace, "-w", "/workspace",
                      grant_task="sealed", grant_workspace="retain", plan_secrets="model-key")
    assert "Ran 1 test" in result.stderr
    world.assert_the_receipt_agrees_with_the_server()
    assert (site.project / "greet.py").read_text() == "GREETING = 'hi'\n"

    (scratch / "run").write_text(call("receipt", "export", "last").stdout)
    (scratch / "patch").write_text(call("diff", "last").stdout)
    call("gate", scratch / "run", "--key", site.config / "signing.pub", "--patch",
         scratch / "patch", "--expect", f"input:workspace={site.project}")
    call("apply", "last", cwd=site.project)
    assert "shout('hi')" in (site.project / "greet.py").read_text()
    assert sorted(os.listdir(site.project)) == ["file", "greet.py", "test_greet.py"]
    assert KEY not in json.dumps(site.receipts())
