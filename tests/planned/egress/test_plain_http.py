"""HTTP without TLS, from real clients. tests/unit/screen_test.cpp has the odd spellings."""

import contextlib
import hashlib
import http.client
import http.server
import random
import socket

import h2.config
import h2.connection
import h2.events
import pytest

from harness import IMAGE, linux, network
from harness.network import PRIVATE, PUBLIC, read_to_end
from harness.process import execute, wait_until
from planned.lone_relay import relays_of
from planned.policy_site import plan


@pytest.fixture
def start(runtime_path, internet):
    with relays_of(runtime_path) as start_relay:
        yield start_relay


class Sites(http.server.BaseHTTPRequestHandler):
    """Serves whichever site is asked for. `server` is the list of those."""

    protocol_version = "HTTP/1.1"

    def log_message(self, *words):
        pass

    def reply(self, text):
        self.server.append(self.headers["Host"])
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(text), text))

    def do_GET(self):
        if self.path != "/socket":
            return self.reply(f"site {self.headers['Host']}\n".encode())
        self.wfile.write(b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n")
        network.echo(self.connection)

    do_CONNECT = do_GET

    def do_PUT(self):
        if self.headers["Content-Length"]:
            digest = hashlib.sha256(self.rfile.read(int(self.headers["Content-Length"])))
        else:
            digest, size = hashlib.sha256(), None
            while size != 0:
                size = int(self.rfile.readline(), 16)
                digest.update(self.rfile.read(size + 2)[:-2])
        self.reply(digest.hexdigest().encode())


def serve_sites(internet, address=PUBLIC, port=80):
    asked = []
    return internet.serve(address, port, lambda peer: Sites(peer, ("", 0), asked)), asked


def serve_http2(peer):
    """With prior knowledge, or after an upgrade."""
    server = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))

    def reply(stream, site):
        server.send_headers(stream, [(":status", "200")])
        server.send_data(stream, b"site " + site + b"\n", end_stream=True)

    if peer.recv(3, socket.MSG_PEEK | socket.MSG_WAITALL) == b"PRI":
        server.initiate_connection()
    else:
        with peer.makefile("rb", buffering=0) as head:
            head.readline()
            fields = http.client.parse_headers(head)
        peer.sendall(b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: h2c\r\n\r\n")
        server.initiate_upgrade_connection(fields["HTTP2-Settings"])
        reply(1, fields["Host"].encode())
    peer.sendall(server.data_to_send())
    while data := peer.recv(1 << 16):
        for event in server.receive_data(data):
            if isinstance(event, h2.events.RequestReceived):
                reply(event.stream_id, dict(event.headers)[b":authority"])
        peer.sendall(server.data_to_send())


def curl(relay, *requests, port=80):
    """One connection, for a list of arguments each. Without a relay it is direct."""
    address = relay.resolve("api.test") if relay else PUBLIC
    shared = ["--silent", "--noproxy", "*", "--user-agent", "",
              "--resolve", f"api.test:{port}:{address}"]
    words = [word for request in requests
             for word in ("--next", *shared, *request, f"http://api.test:{port}/file")]
    with relay.inside.entered() if relay else contextlib.nullcontext():
        return execute("curl", "--disable", *words[1:], check=False).stdout


def test_another_host_is_refused_and_the_receipt_says_so(engine, internet):
    _, asked = serve_sites(internet)
    engine.site.add_egress("api", "api.test:80")
    script = """for host in api.test other.test; do
                    wget -qO- --header "Host: $host" http://api.test/ || echo no
                done"""
    assert engine.sh(script, annotations=plan(plan_egress="api")).lines == ["site api.test", "no"]
    assert asked == ["api.test"]
    assert engine.site.last("exit")["egress"]["refused"] == [
        {"name": "other.test", "port": 80, "reason": "host", "count": 1}]
    assert "HTTP request" in engine.site.runtime.call("receipt", "show", "last").stdout
    control = engine.podman.run("--rm", "--network=host", IMAGE, "sh", "-c", script)
    assert control.lines == ["site api.test", "site other.test"]


@pytest.mark.parametrize("through_proxy", [False, True])
@pytest.mark.parametrize("trick", [
    ["--header", "Host: other.test"], ["--request-target", "http://other.test/"],
    ["--request", "CONNECT", "--request-target", "other.test:443"],
    ["--http1.0", "--header", "Host:"]], ids=["host", "target", "connect", "nameless"])
def test_no_byte_of_a_request_for_another_site_goes_out(start, internet, trick, through_proxy):
    service, asked = serve_sites(internet, port=8080)
    internet.serve(PRIVATE, 3128, network.Proxy())
    relay = start("api.test:8080", proxy={"host": PRIVATE, "port": 3128} if through_proxy else None)
    assert curl(relay, trick, port=8080) == ""
    assert curl(relay, [], [], trick, port=8080) == "site api.test:8080\n" * 2
    ledger = relay.finish()
    assert {entry[2] for entry in ledger["refused"]} == {"host"}
    assert len(asked) == 2
    # Each end of a connection may count as a byte.
    connections, received, _ = service.totals()
    request = "GET /file HTTP/1.1\r\nHost: api.test:8080\r\nAccept: */*\r\n\r\n"
    assert 0 <= received - 2 * len(request) <= connections
    assert curl(None, trick, port=8080).startswith("site ")


def test_a_pipelined_request_in_pieces_is_held_until_it_is_whole(start, internet):
    seen = []
    internet.serve(PUBLIC, 80, lambda peer: seen.extend(iter(lambda: peer.recv(999), b"")))
    relay = start("api.test:80")
    good, other = (b"GET / HTTP/1.1\r\nHost: %b.test\r\n\r\n" % site for site in (b"api", b"other"))
    with relay.connect("api.test", 80) as peer:
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        peer.sendall(good + good + other[:1])
        wait_until(lambda: b"".join(seen) == good + good)
        for byte in other[1:]:
            relay.resolve("api.test")  # by now it has read the last one
            peer.send(bytes([byte]))
        with pytest.raises(ConnectionResetError):
            peer.recv(1)
    assert relay.finish()["reached"] == [("api.test", 80, 1, 2 * len(good), 0)]


@pytest.mark.parametrize("framing", [[], ["--header", "Transfer-Encoding: chunked"]],
                         ids=["sized", "chunked"])
def test_a_large_body_streams_and_the_next_request_is_checked(start, internet, scratch, framing):
    data = random.Random(3).randbytes(1 << 20) * 64
    (scratch / "body").write_bytes(data)
    serve_sites(internet)
    relay = start("api.test:80")
    upload = [*framing, "--upload-file", scratch / "body"]
    assert curl(relay, upload, [], ["--header", "Host: other.test"]) == (
        hashlib.sha256(data).hexdigest() + "site api.test\n")
    assert int(linux.status(relay.process.pid)["VmHWM"].split()[0]) << 10 < len(data) // 4
    assert relay.finish()["refused"][0][:3] == ("other.test", 80, "host")


def test_a_websocket_works_and_asking_for_one_lifts_no_check(start, internet):
    _, asked = serve_sites(internet)
    relay = start("api.test:80")
    with relay.connect("api.test", 80) as peer:
        peer.sendall(b"GET /socket HTTP/1.1\r\nHost: api.test\r\nUpgrade: websocket\r\n\r\n")
        assert b" 101 " in peer.recv(999)
        for frame in (b"\x81\x82\1\3\5\7ij", b"\x82\x9a\0\0\0\0\nGET / HTTP/1.1\r\nHost: a\r\n"):
            peer.sendall(frame)
            assert peer.recv(999) == frame
    unheeded = [["--header", "Upgrade: websocket"], ["--header", "Host: other.test"]]
    assert curl(relay, *unheeded) == "site api.test\n"
    assert curl(None, *unheeded) == "site api.test\nsite other.test\n"
    assert asked == ["api.test", "api.test", "other.test"]


def test_http2_without_tls_is_checked(start, internet):
    internet.serve(PUBLIC, 80, serve_http2)
    relay = start("api.test:80")
    other = ["--header", "Host: other.test"]
    for way in ("--http2-prior-knowledge", "--http2"):
        assert curl(relay, [way]) == "site api.test\n"
        assert curl(relay, [way, *other]) == ""
        assert curl(None, [way, *other]) == "site other.test\n"
    later = [["--http2"], ["--http2"], ["--http2", *other]]
    assert curl(relay, *later) == "site api.test\n" * 2
    assert curl(None, *later).endswith("site other.test\n")
    assert [entry[:3] for entry in relay.finish()["refused"]] == [("other.test", 80, "host")]


def test_loopback_answers_to_each_of_its_names(start, internet):
    internet.names["localhost"] = ["127.0.0.1"]
    serve_sites(internet, "127.0.0.1", 11434)
    client = http.client.HTTPConnection("127.0.0.1", 11434)
    with start("localhost:11434;private").connect("127.0.0.1", 11434) as client.sock:
        for host in ("localhost:11434", "127.0.0.1:11434", "0.0.0.0:11434"):
            client.request("GET", "/", headers={"Host": host})
            assert client.getresponse().read() == f"site {host}\n".encode()
        client.request("GET", "/", headers={"Host": "admin.test"})
        with pytest.raises(ConnectionResetError):
            client.getresponse()


def test_another_protocol_that_starts_as_http_does_gets_its_answer(start, internet):
    internet.serve(PUBLIC, 6379)
    relay = start("api.test:6379")
    for opening in (b"G", b"GET key\r\n", b"\r\n"):
        with relay.connect("api.test", 6379) as peer:
            peer.sendall(opening)
            assert peer.recv(99) == opening
            peer.shutdown(socket.SHUT_WR)
            assert read_to_end(peer) == b""
