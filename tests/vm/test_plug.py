import random
from dataclasses import replace
from itertools import cycle, islice

import pytest

from crashline.fs.posix.reference import State, step
from crashline.fs.simurgh import plug
from crashline.fs.simurgh.plug_guest import Recovery
from crashline.settings import Guest, Nvdimm
from crashline.vm.machine import booted
from crashline.vm.nvdimm import plan_layout
from support.harness import crashline


def results_of(plan, count):
    state, results = State(), []
    for call, seed in islice(cycle(plan), count):
        result, state = step(state, call, seed)
        results.append(result)
    return results


def test_what_was_acknowledged_survives_a_new_boot(here):
    guest = Guest(Nvdimm.DEVDAX)
    with booted(guest, plan_layout(guest, [plug.VOLUME_BYTES], 1, has_call_log=True)) as machine:
        cut = plug.work_and_pull(machine, random.Random(1))
        machine.power_on()
        with machine.shared_file() as copy:
            recovery = plug.recover(machine, copy.in_guest)
    assert len(cut.results) >= 200 and plug.judge(cut, recovery) is None

    # The same volume would not do had more calls been acknowledged.
    later = replace(cut, results=results_of(cut.plan, len(cut.results) + 200))
    assert plug.judge(later, recovery).kind == "not-durable"
    assert plug.judge(replace(cut, results=[-2]), recovery).kind == "wrong-result"
    assert plug.judge(cut, Recovery("exited with status 1", b"corrupt")).output == "corrupt"


def test_the_plan_has_every_operation_on_names():
    calls = [call for call, _ in plug.make_plan(random.Random(0))]
    assert {"create", "unlink", "mkdir", "rmdir", "link"} <= {call.verb for call in calls}
    folders = [[path.rpartition("/")[0] for path in c.paths] for c in calls if c.verb == "rename"]
    assert {old == new for old, new in folders} == {True, False}


def test_the_number_of_pulls_is_bounded(here):
    crashline("vm", "pull-plug", "--pulls", 0).refused("--pulls 0", "1 to 1000")


@pytest.mark.soak
@pytest.mark.parametrize("mode", ["fsdax", "devdax"])
def test_several_pulls(here, mode):
    result = crashline("vm", "pull-plug", "--nvdimm", mode, "--pulls", 4, "--report", "report.json")
    assert result.status == 0, result
    assert result.report["crash_points"] == 4 and result.report["exhaustive"] is False
    assert result.err.count("Pulled the plug") == 4 and "loses no cache lines" in result.out
