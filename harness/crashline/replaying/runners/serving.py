"""For an oracle of our own that stays, and answers the engine's requests itself."""

from crashline.replaying.runners.runner import Launch, Runner
from crashline.settings import Oracle


class ServingRunner(Runner):
    preloads = ()

    @classmethod
    def suits(cls, oracle: Oracle) -> bool:
        return oracle.serves_runs

    def launches(self, words: list[str], program: str | None) -> list[Launch]:
        return [Launch("its own server", words)]

    def library_launches(self, call: list[str]) -> list[Launch]:
        raise NotImplementedError("a function cannot serve")
