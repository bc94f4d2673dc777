"""The ways to run an oracle on a crash image."""

from crashline.replaying.runners import native, serving, valgrind
from crashline.replaying.runners.runner import Runner

RUNNERS: tuple[type[Runner], ...] = (
    serving.ServingRunner,
    native.NativeRunner,
    valgrind.ValgrindRunner,
)
"""Of those that suit an oracle, the first makes its plain runs, and the first that tracks reads
makes its tracked runs."""
