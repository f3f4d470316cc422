"""What listens at NOTIFY_SOCKET, in the place of systemd."""

import socket
import threading
from pathlib import Path


class ServiceManager:
    """`env` names its socket, and `lines` collects the notifications."""

    def __init__(self, path: Path) -> None:
        self.env = {"NOTIFY_SOCKET": str(path)}
        self.lines: list[str] = []
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._listener.bind(str(path))
        path.chmod(0o777)
        self._collector = threading.Thread(target=self._collect)
        self._collector.start()

    def _collect(self) -> None:
        # Descriptors that come with a message are dropped, which answers a barrier.
        while message := self._listener.recv(4096):
            self.lines.extend(message.decode().split())

    def close(self) -> None:
        """From here on, `lines` has all that was sent."""
        if self._collector.is_alive():
            self._listener.sendto(b"", self.env["NOTIFY_SOCKET"])
            self._collector.join()
        self._listener.close()
