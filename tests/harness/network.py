"""A stand-in internet: a network namespace with no way out, and servers on its loopback."""

import contextlib
import ctypes
import fcntl
import os
import selectors
import socket
import ssl
import struct
import subprocess
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness import session
from harness.process import execute, spawn, wait_until

# Reserved for documentation, so no host has them, and yet they are not private.
PUBLIC = "203.0.113.10"
OTHER_PUBLIC = "203.0.113.11"
PUBLIC_V6 = "2001:db8::10"
PRIVATE = "10.9.8.7"
LINK_LOCAL = "169.254.8.7"

A, TXT, AAAA = 1, 16, 28
_CLONE_NEWNS, _CLONE_NEWNET = 0x20000, 0x40000000
_MS_BIND, _MS_REC, _MS_SLAVE = 0x1000, 0x4000, 0x80000
_libc = ctypes.CDLL(None, use_errno=True)

Handler = Callable[[socket.socket], object]


def _check(result: int) -> None:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _current_namespace() -> int:
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


class Namespace:
    """A new network namespace with loopback up, or the one at `path`."""

    def __init__(self, path: str | None = None) -> None:
        self.fd = os.open(path, os.O_RDONLY) if path else _current_namespace()
        if path:
            return
        with self.entered():
            _check(_libc.unshare(_CLONE_NEWNET))
            execute("ip", "link", "set", "lo", "up")
            os.close(self.fd)
            self.fd = _current_namespace()

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Moves this thread there, and so the sockets, threads and processes that it makes."""
        home = _current_namespace()
        try:
            _check(_libc.setns(self.fd, _CLONE_NEWNET))
            yield
        finally:
            _check(_libc.setns(home, _CLONE_NEWNET))
            os.close(home)

    def socket(self, family: int = socket.AF_INET, kind: int = socket.SOCK_STREAM) -> socket.socket:
        with self.entered():
            return socket.socket(family, kind)

    def close(self) -> None:
        os.close(self.fd)


def spawn_relay(program: Path, inside: Namespace, etc: Sequence[Path] = (),
                clock_page: int | None = None, role: str = "relay") -> "subprocess.Popen[str]":
    """runwax-egress, waiting for its settings. It alone finds the files of `etc` in /etc."""
    def place_namespace() -> None:
        if etc:
            _check(_libc.unshare(_CLONE_NEWNS))
            _check(_libc.mount(None, b"/", None, _MS_REC | _MS_SLAVE, None))
        for file in etc:
            _check(_libc.mount(bytes(file), bytes("/etc" / Path(file.name)), None, _MS_BIND, None))
        page = clock_page
        if page is None:
            page = os.memfd_create("clock")
            os.ftruncate(page, 8)
        copies = [fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 5) for fd in (inside.fd, page)]
        for number, copy in enumerate(copies, start=3):
            os.dup2(copy, number)

    return spawn([program, role], stdin=subprocess.PIPE, close_fds=False,
                 preexec_fn=place_namespace)


def family_of(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def dns_query(name: str, kind: int = A) -> bytes:
    labels = b"".join(bytes([len(label)]) + label for label in name.encode().split(b"."))
    return struct.pack(">6H", 7, 0x100, 1, 0, 0, 0) + labels + struct.pack(">BHH", 0, kind, 1)


def read_to_end(peer: socket.socket) -> bytes:
    return b"".join(iter(lambda: peer.recv(1 << 16), b""))


def wait_until_backed_up(port: int) -> None:
    """Until a stream from or to this port holds far more than a peer that does not read can take.

    A sender that is ended before that may have delivered all that it wrote.
    """
    def is_backed_up(line: str) -> bool:
        _, own, peer, _, queues = line.split()[:5]
        return f"{port:04X}" in (own[-4:], peer[-4:]) and int(queues[:8], 16) > 512 << 10

    table = Path("/proc/thread-self/net/tcp")
    wait_until(lambda: any(map(is_backed_up, table.read_text().splitlines()[1:])),
               f"a full stream at port {port}")


def echo(peer: socket.socket) -> None:
    while data := peer.recv(1 << 16):
        peer.sendall(data)


@dataclass
class Service:
    """A TCP server. Each connection has a thread, and is closed when its handler returns."""

    handler: Handler
    tls: ssl.SSLContext | None = None
    peers: list[socket.socket] = field(default_factory=list)
    _threads: list[threading.Thread] = field(default_factory=list)
    _counts: list[tuple[int, int]] = field(default_factory=list)

    def accept(self, listener: socket.socket) -> None:
        peer = listener.accept()[0]
        thread = threading.Thread(target=self._handle, args=[peer], daemon=True)
        thread.start()
        self._threads.append(thread)
        self.peers.append(peer)

    def _handle(self, peer: socket.socket) -> None:
        with peer:
            with contextlib.suppress(OSError), peer.dup() as copy:
                if not self.tls:
                    self.handler(copy)
                else:
                    with self.tls.wrap_socket(copy, server_side=True) as secured:
                        self.handler(secured)
            # The kernel's own counts, in struct tcp_info. A FIN counts as a byte received.
            info = peer.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 216)
            received, unsent, sent, again = struct.unpack_from("=Q8xI52xQQ", info, 128)
            self._counts.append((received, sent - again + unsent))

    def totals(self) -> tuple[int, int, int]:
        """Connections, bytes received and bytes sent, once each connection is over."""
        for thread in self._threads:
            thread.join()
        return (len(self._counts), sum(count[0] for count in self._counts),
                sum(count[1] for count in self._counts))


class Internet:
    """Make it inside a Namespace. Programs there resolve `names`, and nothing else."""

    def __init__(self) -> None:
        self.names: dict[str, list[str]] = {}
        self.queries: list[str] = []
        self.silent_names: set[str] = set()
        for address in (PUBLIC, OTHER_PUBLIC, PRIVATE, LINK_LOCAL):
            execute("ip", "address", "add", address, "dev", "lo")
        execute("ip", "address", "add", PUBLIC_V6, "dev", "lo", "nodad")
        self._selector = selectors.DefaultSelector()
        self._stop, self._stopper = os.pipe()
        self._selector.register(self._stop, selectors.EVENT_READ)
        self._selector.register(self.datagrams("127.0.0.1", 53), selectors.EVENT_READ, self._answer)
        self._thread = threading.Thread(target=self._serve)
        self._thread.start()

    @staticmethod
    def datagrams(address: str, port: int) -> socket.socket:
        server = socket.socket(family_of(address), socket.SOCK_DGRAM)
        server.bind((address, port))
        return server

    def serve(self, address: str, port: int, handler: Handler = echo,
              tls: ssl.SSLContext | None = None) -> Service:
        service = Service(handler, tls)
        listener = socket.create_server((address, port), family=family_of(address), backlog=4096)
        self._selector.register(listener, selectors.EVENT_READ, service.accept)
        return service

    def _serve(self) -> None:
        while True:
            for key, _ in self._selector.select():
                if not key.data:
                    return
                key.data(key.fileobj)

    def _answer(self, server: socket.socket) -> None:
        query, asker = server.recvfrom(512)
        labels, end = [], 12
        while size := query[end]:
            labels.append(query[end + 1:end + 1 + size].decode().lower())
            end += 1 + size
        name, kind = ".".join(labels), int.from_bytes(query[end + 1:end + 3], "big")
        self.queries.append(name)
        if name in self.silent_names:
            return
        packed = [socket.inet_pton(family_of(one), one) for one in self.names.get(name, [])]
        records = [struct.pack(">HHHIH", 0xC00C, kind, 1, 60, len(one)) + one
                   for one in packed if kind == (A if len(one) == 4 else AAAA)]
        flags = 0x8580 if name in self.names else 0x8583
        server.sendto(query[:2] + struct.pack(">5H", flags, 1, len(records), 0, 0) +
                      query[12:end + 5] + b"".join(records), asker)

    def close(self) -> None:
        os.close(self._stopper)
        self._thread.join()
        for key in self._selector.get_map().values():
            if isinstance(key.fileobj, socket.socket):
                key.fileobj.close()
        self._selector.close()
        os.close(self._stop)


@contextlib.contextmanager
def own_internet() -> Iterator[Internet]:
    """Inside a test session, whose /etc is its own. Meanwhile this thread lives in the Internet."""
    with session.exclusively():
        replacement = Path("/etc/resolv.conf.new")
        replacement.write_text("nameserver 127.0.0.1\nsearch .\n")
        replacement.replace("/etc/resolv.conf")
    with contextlib.closing(Namespace()) as outside, outside.entered():
        with contextlib.closing(Internet()) as internet:
            yield internet


class Proxy:
    """The handler of an HTTP proxy that notes each CONNECT's head."""

    def __init__(self, authorization: str | None = None) -> None:
        self.authorization = authorization
        self.names: dict[str, str] = {}  # which it alone can resolve
        self.places: list[str] = []

    def __call__(self, peer: socket.socket) -> None:
        head = b""
        while not head.endswith(b"\r\n\r\n") and (byte := peer.recv(1)):
            head += byte
        place = head.decode().split()[1]
        self.places.append(place)
        if self.authorization and f"Proxy-Authorization: {self.authorization}" not in head.decode():
            peer.sendall(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
            return
        host, _, port = place.rpartition(":")
        with socket.create_connection((self.names.get(host, host.strip("[]")), int(port))) as far:
            peer.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
            back = threading.Thread(target=self._pass_on, args=[far, peer], daemon=True)
            back.start()
            self._pass_on(peer, far)
            back.join()

    @staticmethod
    def _pass_on(source: socket.socket, sink: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)


def make_certificate(directory: Path, *names: str) -> tuple[Path, ssl.SSLContext]:
    """The certificate of a new authority, and a server's context that it vouches for."""
    new = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
           "-nodes", "-days", "2"]
    execute(*new, "-subj", "/CN=authority", "-keyout", "ca.key", "-out", "ca.pem",
            "-addext", "keyUsage=keyCertSign", cwd=directory)
    execute(*new, "-subj", "/CN=server", "-keyout", "server.key", "-out", "server.pem",
            "-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE",
            "-addext", "subjectAltName=" + ",".join(
                f"{'IP' if name[-1].isdigit() else 'DNS'}:{name}" for name in names), cwd=directory)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(directory / "server.pem", directory / "server.key")
    return directory / "ca.pem", context
