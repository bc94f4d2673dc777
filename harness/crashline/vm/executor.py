"""The executor that runs jobs in a guest."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from functools import cached_property, partial

from crashline.execute.executor import Context, Job, Threads, Value, run_one
from crashline.vm import inside
from crashline.vm.api import Where, machine_for
from crashline.vm.machine import Machine


class InGuest(ExitStack):
    """It boots for its first job, with room for a pool of that size for each core."""

    def __init__(self, where: Where, pool_bytes: int, cores: int) -> None:
        super().__init__()
        self._booting = machine_for(where, [pool_bytes], cores, pool_bytes)
        self._cores = cores

    @cached_property
    def _machine(self) -> Machine:
        machine = self.enter_context(self._booting)
        machine.call(inside.start_processors, self._cores)
        return machine

    def _call(self, job: Job[Value], ours: Context) -> Value:
        theirs = Context(ours.cores, slowdown=self._machine.slowdown)
        return self._machine.call(job, theirs, on_tick=partial(ours.heartbeat, "", None))

    def run(self, jobs: Sequence[Job[Value]]) -> Iterator[tuple[int, Value]]:
        """A campaign's costliest workloads come last. Begun last, they would leave cores idle."""
        cores = min(self._cores, self._machine.layout.places)
        done = Threads(cores).run([partial(self._call, job) for job in reversed(jobs)])
        with closing(done):
            yield from ((len(jobs) - 1 - index, value) for index, value in done)


def in_own_guest(where: Where, pool_bytes: int, job: Job[Value], context: Context) -> Value:
    """A job for a cluster, whose workers each boot a guest."""
    with InGuest(where, pool_bytes, context.cores) as guest:
        return run_one(guest, job)
