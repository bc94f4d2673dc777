"""A campaign whose batches are recorded and replayed in a guest.

The host chooses the workloads, shrinks those that fail and adds up, since it does so much faster.
"""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from crashline.fs.batch import Outcome, check
from crashline.fs.campaign import Batch, Campaign, on_all_cores
from crashline.fs.choice import Choice, run_choice
from crashline.fs.driver import Driver
from crashline.fs.workload import Workload
from crashline.report import Report
from crashline.settings import Search
from crashline.terminal import Progress
from crashline.vm.api import Where, check_carried, machine_for, suited, workers_of
from crashline.vm.inside import start_processors
from crashline.vm.machine import Machine


def run_in_guest(choice: Choice, campaign: Campaign, where: Where) -> Report:
    check_carried(campaign.search)
    machine: Machine

    def check_there(
        workloads: Sequence[Workload],
        driver: Driver,
        search: Search,
        trace: Path | None,
        on_progress: Progress | None,
    ) -> Outcome:
        with machine.shared_file() as written:
            outcome = machine.call(
                partial(check, trace=trace and written.in_guest),
                *(workloads, replace(driver, elsewhere=None), suited(search, machine)),
                on_tick=partial(on_progress, "", None) if on_progress else lambda: None,
            )
            if trace and written.on_host.exists():
                shutil.copyfile(written.on_host, trace)
        return outcome

    def boot_first(batches: Sequence[Batch], ours: Campaign) -> Iterator[tuple[int, Outcome]]:
        nonlocal machine
        size = max(batch[0].volume_bytes for batch in batches)
        machine = stack.enter_context(machine_for(where, size, workers_of(ours.search), size))
        machine.call(start_processors)
        jobs = suited(ours.search, machine).jobs
        return on_all_cores(batches, replace(ours, search=replace(ours.search, jobs=jobs)))

    with ExitStack() as stack:
        driver = replace(campaign.driver, elsewhere=check_there)
        report = run_choice(choice, replace(campaign, driver=driver), boot_first)
    report.recorded_on = report.checked_on = machine.layout.mode.label
    return report
