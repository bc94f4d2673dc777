"""Commands to QEMU itself, in its machine protocol (QMP)."""

import json
import socket
import time
from typing import Any

_PAUSE_SECONDS = 0.005
_SILENCE_SECONDS_MAX = 120


class MonitorError(Exception):
    """QEMU has ended or refuses, and its log says why."""


class Monitor:
    def __init__(self, connection: socket.socket) -> None:
        connection.settimeout(_SILENCE_SECONDS_MAX)
        self._connection = connection
        self._unread = b""
        self.execute("qmp_capabilities")

    def _receive(self) -> Any:
        while b"\n" not in self._unread:
            if not (more := self._connection.recv(1 << 16)):
                raise MonitorError
            self._unread += more
        line, _, self._unread = self._unread.partition(b"\n")
        return json.loads(line)

    def execute(self, command: str, **arguments: object) -> Any:
        try:
            self._connection.sendall(
                json.dumps({"execute": command, "arguments": arguments}).encode()
            )
            while not {"return", "error"} & (message := self._receive()).keys():
                pass
        except OSError as error:
            raise MonitorError from error
        if "error" in message:
            raise MonitorError(message["error"]["desc"])
        return message["return"]

    def migrate(self, command: str, uri: str) -> None:
        """Saves or loads the state of the devices. Memory that a file backs stays there."""
        capability = {"capability": "x-ignore-shared", "state": True}
        self.execute("migrate-set-capabilities", capabilities=[capability])
        self.execute(command, uri=uri)
        while (status := self.execute("query-migrate").get("status")) != "completed":
            if status == "failed":
                raise MonitorError("the snapshot cannot be saved or loaded")
            time.sleep(_PAUSE_SECONDS)

    def press(self, *keys: str) -> None:
        codes = [{"type": "qcode", "data": key} for key in keys]
        self.execute("send-key", keys=codes, **{"hold-time": 1})
