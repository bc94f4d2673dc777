"""Records a server while the workload, which is not recorded, is its client."""

import socket
import struct
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from crashline.sandbox.stages import Stage, check_own_network, describe_outcome
from crashline.settings import Server
from crashline.util.errors import CrashlineError
from crashline.util.processes import runner

# These two are as in harness/runner/client.c.
_READY_SECONDS = 60
_RESULT = struct.Struct("=4xi4xI4x")


@dataclass(frozen=True)
class Client:
    """The workload of a server."""

    server: Server
    words: Sequence[str]
    scratch: Path

    @property
    def output(self) -> Path:
        return self.scratch / "client-output"

    @property
    def _result(self) -> Path:
        return self.scratch / "client-result"

    def command(self, server_words: Sequence[str]) -> list[str]:
        """Starts that server, runs the client once it is ready, and then stops it."""
        settings = [str(self._result), str(self.output), self.server.ready, str(len(server_words))]
        return [runner(), "client", *settings, *server_words, *self.words]

    @contextmanager
    def running(self) -> Iterator[None]:
        """Goes around a run of `command`, and then shows what the client printed."""
        check_own_network()
        self.output.touch()
        _remove_stale_socket(self.server)
        try:
            yield
        finally:
            sys.stdout.flush()
            with open(1, "wb", closefd=False) as standard_output:
                standard_output.write(self.output.read_bytes())
        _remove_stale_socket(self.server)

    def status(self, valgrind_said: str) -> int:
        """The client's wait status. Raises if it is the server that failed."""
        status, stage = _RESULT.unpack(self._result.read_bytes())
        if stage == Stage.ORACLE:
            return int(status)
        step = "Make it serve the workload by itself first."
        if stage == Stage.SERVER_START:
            step = f"Have it stay in the foreground, and listen on {self.server.ready}."
        outcome = describe_outcome(status, _READY_SECONDS, Stage(stage))
        raise CrashlineError(f"the server {outcome}, so there is no verdict. {step}{valgrind_said}")


def _remove_stale_socket(server: Server) -> None:
    if not server.socket_path or not Path(server.socket_path).exists():
        return
    if not Path(server.socket_path).is_socket():
        raise CrashlineError(f"--ready {server.ready} is not a socket. Name the server's socket.")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(server.ready)
        except ConnectionRefusedError:
            Path(server.socket_path).unlink()
            return
        except OSError:
            pass  # it is busy, or someone else's
    raise CrashlineError(f"another server is using {server.ready}. Stop it, or use another path.")
