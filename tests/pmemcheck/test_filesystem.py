"""libsimurghfs lints clean, apart from the words that its recovery rebuilds."""

import subprocess
from pathlib import Path

from crashline.fs.campaign.driver import RESET, Driver
from crashline.fs.posix.workload import DEFAULT_VOLUME_BYTES
from crashline.fs.workloads.sequences import sequences
from crashline.pmemcheck.lint import lint
from crashline.pmemcheck.suppressions import load_suppressions
from crashline.trace.symbols import place
from crashline.util.shell import fill_arguments, fill_script
from pmemcheck.common import PMEMCHECK, found, real_notes


def test_every_workload_of_one_operation(here):
    accepted = load_suppressions(Path(__file__).with_name("simurghfs.toml"))
    workloads = [each for each in sequences(1) if each.volume_bytes == DEFAULT_VOLUME_BYTES]
    calls = [call for workload in workloads for call in (RESET, *workload.calls)]
    report = lint(Driver().target(calls, DEFAULT_VOLUME_BYTES, here), suppressions=accepted)
    assert found(report.findings) == [] and report.stores > 1000
    assert report.warnings is None, "a suppression is no longer needed"
    if PMEMCHECK:
        target = Driver().target(calls, DEFAULT_VOLUME_BYTES, here)
        subprocess.run(fill_script(target.setup, target.pool), shell=True, check=True)
        # By line, since pmemcheck cannot name the functions that the linker inlined.
        ours = {line for finding in report.suppressed for line in finding.sources}
        notes = real_notes(*fill_arguments(target.workload, target.pool))
        theirs = [ours & set(map(place, note.stack)) for note in notes]
        assert all(theirs) and set().union(*theirs) == ours
