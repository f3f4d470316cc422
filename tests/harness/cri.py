"""containerd's CRI with the handler of contrib/containerd, called as a kubelet calls it."""

import os
import socket
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from h2.connection import H2Connection
from h2.events import DataReceived, ResponseReceived, TrailersReceived

from harness import session
from harness.bundle import make_rootfs
from harness.containerd import CONTRIB, Containerd
from harness.node import image_archive, write_pod_network
from harness.podman import IMAGE, require
from harness.process import PATH, TIMEOUT, Result, execute, wait_until

# A protocol buffer, by the field numbers of the CRI's api.proto. A list is a repeated field.
Message = dict[int, Any]

_PLUGINS = "/usr/lib/cni:/opt/cni/bin"
_OWN_PID_NAMESPACE: Message = {2: 1}
# RUNWAX_TEST_CONTAINERD may name a directory with the programs of a later containerd.
_PATH = f"{os.environ.get('RUNWAX_TEST_CONTAINERD', '/usr/bin')}:{PATH}"
_EXITED = 2

_SETTINGS = """\
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "{image}"
  restrict_oom_score_adj = true
  disable_apparmor = true
  netns_mounts_under_state_dir = true
  cni = {{bin_dir = "{plugins}", conf_dir = "{networks}"}}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
"""


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _encode(message: Message) -> bytes:
    encoded = b""
    for number, values in message.items():
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, int):
                encoded += _varint(number << 3) + _varint(value)
            else:
                content = _encode(value) if isinstance(value, dict) else str(value).encode()
                encoded += _varint(number << 3 | 2) + _varint(len(content)) + content
    return encoded


def _decode(encoded: bytes) -> Message:
    """One level deep: a field is a number, or bytes."""
    rest = iter(encoded)

    def varint() -> int:
        byte = next(rest, 0)
        return byte if byte < 128 else byte & 127 | varint() << 7

    message: Message = {}
    while key := varint():
        value = varint()
        message[key >> 3] = bytes(next(rest) for _ in range(value)) if key & 7 == 2 else value
    return message


class CriError(Exception):
    pass


# grpcio would start threads, in a process that forks and changes its namespaces.
def _call_grpc(address: Path, method: str, request: bytes) -> bytes:
    http = H2Connection()
    http.initiate_connection()
    http.send_headers(1, [(":method", "POST"), (":scheme", "http"), (":authority", "localhost"),
                          (":path", method), ("content-type", "application/grpc")])
    http.send_data(1, b"\0" + len(request).to_bytes(4, "big") + request, end_stream=True)
    headers: dict[bytes, bytes] = {}
    response = b""
    with socket.socket(socket.AF_UNIX) as peer:
        peer.settimeout(TIMEOUT)
        peer.connect(str(address))
        while b"grpc-status" not in headers:
            peer.sendall(http.data_to_send())
            received = peer.recv(1 << 16)
            assert received, f"{address} hung up during {method}"
            for event in http.receive_data(received):
                if isinstance(event, DataReceived):
                    response += event.data
                elif isinstance(event, (ResponseReceived, TrailersReceived)):
                    headers.update(event.headers)
    if headers[b"grpc-status"] != b"0":
        raise CriError(unquote(headers[b"grpc-message"]))
    return response[5:]


class Cri:
    """A containerd whose host is a network namespace of its own, with IMAGE."""

    def __init__(self, runtime: Path) -> None:
        self.directory = session.new_directory("cri")
        write_pod_network(self.directory / "networks")
        settings = _SETTINGS.format(image=IMAGE, plugins=Path(require("ptp", _PLUGINS)).parent,
                                    networks=self.directory / "networks")
        handler = (CONTRIB / "containerd/runwax.toml").read_text()
        self.containerd = Containerd(runtime, cri=settings + handler.replace(
            "SystemdCgroup = true", "SystemdCgroup = false"), path=_PATH)
        self.has_user_namespaces = "/v2 " in execute(require("containerd", _PATH), "-v").stdout
        self._sandboxes: list[str] = []
        self.containerd.call("--namespace=k8s.io", "image", "import",
                             image_archive(make_rootfs(self.directory / "busybox"), IMAGE))
        wait_until(self._knows_image, "the CRI to know the image")

    def _knows_image(self) -> bool:
        try:
            return bool(self.call("ImageService/ImageStatus", {1: {1: IMAGE}}))
        except CriError:
            return False

    def call(self, method: str, request: Message) -> Message:
        path = f"/runtime.v1.{method}"
        return _decode(_call_grpc(self.containerd.socket, path, _encode(request)))

    def pod(self, kubelet: Path, annotations: Mapping[str, str], first_id: int = 0) -> "Pod":
        """Starts a sandbox. `kubelet` stands for /var/lib/kubelet. With the first of its ids on
        the host, the pod has `hostUsers: false`."""
        id_map = [{1: first_id, 3: 65536}] if first_id else []
        namespaces = _OWN_PID_NAMESPACE | ({5: {2: id_map, 3: id_map}} if id_map else {})
        uid = str(uuid.uuid4())
        directory = kubelet / "pods" / uid
        config = {1: {1: "pod", 2: uid, 3: "default"}, 2: "pod", 3: directory / "logs",
                  7: [{1: key, 2: value} for key, value in annotations.items()],
                  8: {1: f"/kubepods/besteffort/pod{uid}", 2: {1: namespaces}}}
        (directory / "logs").mkdir(parents=True)
        id = self.call("RuntimeService/RunPodSandbox", {1: config, 2: "runwax"})[1].decode()
        self._sandboxes.append(id)
        return Pod(self, id, config, directory, namespaces, id_map)

    def remove_pods(self) -> None:
        while self._sandboxes:
            request = {1: self._sandboxes.pop()}
            self.call("RuntimeService/StopPodSandbox", request)
            self.call("RuntimeService/RemovePodSandbox", request)

    def close(self) -> None:
        self.containerd.close()


@dataclass
class Pod:
    cri: Cri
    id: str
    config: Message
    directory: Path
    namespaces: Message
    id_map: list[Message]
    containers: dict[str, str] = field(default_factory=dict)  # ids by name

    def volume(self, name: str, kind: str = "empty-dir") -> Path:
        path = self.directory / f"volumes/kubernetes.io~{kind}" / name
        path.mkdir(parents=True)
        return path

    def start(self, name: str, script: str, mounts: Mapping[str, Path],
              resources: Message | None = None) -> str:
        """Gives the container's id."""
        config = {1: {1: name}, 2: {1: IMAGE}, 3: ["sh", "-c", script], 11: name,
                  7: [{1: target, 2: source, 6: self.id_map, 7: self.id_map}
                      for target, source in mounts.items()],
                  15: {1: [resources] if resources else [], 2: {3: self.namespaces}}}
        created = self.cri.call("RuntimeService/CreateContainer",
                                {1: self.id, 2: config, 3: self.config})
        self.containers[name] = created[1].decode()
        self.cri.call("RuntimeService/StartContainer", {1: self.containers[name]})
        return self.containers[name]

    def run(self, name: str, script: str, mounts: Mapping[str, Path]) -> Result:
        """Runs a container to its end. One that does not start has the code 128."""
        try:
            id = self.start(name, script, mounts)
        except CriError as error:
            return Result(script, 128, "", str(error))

        def ended() -> Message | None:
            status = _decode(self.cri.call("RuntimeService/ContainerStatus", {1: id})[1])
            return status if status.get(3) == _EXITED else None

        code = wait_until(ended, f"the end of {name}").get(7, 0)
        streams = {"stdout": "", "stderr": ""}
        for line in (self.directory / "logs" / name).read_text().splitlines(keepends=True):
            _, stream, _, text = line.split(" ", 3)
            streams[stream] += text
        return Result(script, code, **streams)
