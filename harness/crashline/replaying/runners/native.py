"""Runs the oracle directly on the CPU."""

from crashline.replaying.runners.runner import BIND_NOW, Launch, Runner, spawning
from crashline.util.processes import runner
from crashline.util.programs import is_dynamic


class NativeRunner(Runner):
    def launches(self, words: list[str], program: str | None) -> list[Launch]:
        if not (program and is_dynamic(program)):
            return [spawning(*words)]
        settings = ("CRASHLINE_SERVE=natively", BIND_NOW)
        return [Launch("fork server", words, settings), spawning(*words)]

    def library_launches(self, call: list[str]) -> list[Launch]:
        return [Launch("fork server", [runner(), "loop", *call]), spawning(runner(), "call", *call)]
