"""Runs the oracle under our Valgrind tool, which notes what it reads."""

import os
import re
from pathlib import Path

from crashline.replaying.runners.runner import BIND_NOW, Launch, Runner, spawning
from crashline.sandbox.valgrind import tool_command
from crashline.util.processes import runner
from crashline.util.programs import is_dynamic


def _first_line(program: str) -> bytes:
    try:
        with Path(program).open("rb") as file:
            return file.readline(256)
    except OSError:
        return b""


class ValgrindRunner(Runner):
    engine_kind = "valgrind"
    tracks_reads = True
    preloads = (*Runner.preloads, "libcrashline-exact.so")  # see harness/runner/exact.c

    def launches(self, words: list[str], program: str | None) -> list[Launch]:
        """Valgrind is slow to start, so even a shell or an interpreter is worth forking."""
        first_line = _first_line(program) if program else b"#!"
        through_env = re.fullmatch(rb"#! ?/usr/bin/env +([\w.+-]+)\s*", first_line)
        if program and through_env:
            words = [os.fsdecode(through_env[1]), program, *words[1:]]
        command = [*tool_command(self.session), *words]
        if program and not first_line.startswith(b"#!") and not is_dynamic(program):
            return [spawning(*command)]
        settings = ("CRASHLINE_SERVE=in-valgrind", BIND_NOW)
        return [Launch("fork server", command, settings), spawning(*command)]

    def library_launches(self, call: list[str]) -> list[Launch]:
        tool = tool_command(self.session)
        return [
            Launch("fork server", [*tool, runner(), "fork", *call]),
            spawning(*tool, runner(), "call", *call),
        ]
