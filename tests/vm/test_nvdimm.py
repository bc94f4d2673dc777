"""Recording and replaying on the NVDIMM. The tests of each mode share one boot."""

from dataclasses import replace
from pathlib import Path

import pytest

from crashline.fs import faults
from crashline.fs.campaign.driver import Driver
from crashline.fs.campaign.loop import run_campaign
from crashline.fs.campaign.power import PowerCampaign
from crashline.fs.posix.workload import parse
from crashline.pipeline.running import record_and_replay
from crashline.replaying import searching
from crashline.result.decide import decide
from crashline.settings import Guest, Nvdimm, On, Oracle, Placement, Search, SearchKind, Target
from crashline.trace.reading import Kind
from crashline.util.errors import CrashlineError
from crashline.vm import api
from support.harness import events_of, line_of, new_pool, recorded

BANK_BYTES = 8 << 20
EAGER = Search(SearchKind.EAGER, jobs=1)
# Emulated, the lazy search of a libpmemobj pool takes most of a minute.
SAMPLE = replace(EAGER, max_states=2)


@pytest.fixture(scope="module")
def machine(request, tmp_path_factory, build, note):
    """The guest remembers what it has seen of the host's folders, so the programs come first."""
    build("bank", "-lpmemobj")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("boot"))
        with api.machine_for(Guest(Nvdimm(request.param)), BANK_BYTES, 1, BANK_BYTES) as booted:
            patch.undo()
            yield booted


def in_modes(*modes):
    return pytest.mark.parametrize("machine", modes, indirect=True)


both_modes = in_modes("fsdax", "devdax")


def campaign_in(machine, campaign, calls):
    placement = Placement(On.QEMU, Guest(machine.layout.mode))
    return decide(run_campaign(campaign, [parse(calls, "calls")], placement, machine)).report


def causes(report):
    return [(finding.kind, finding.fingerprint, finding.sources) for finding in report.findings]


@in_modes("fsdax", pytest.param("devdax", marks=pytest.mark.soak))
@pytest.mark.parametrize("command", ["buggy", "fixed"])
@pytest.mark.parametrize(
    "search", [SAMPLE, pytest.param(Search(jobs=1), marks=pytest.mark.soak)], ids=["sample", "all"]
)
def test_the_demo_has_the_same_findings_as_on_the_host(here, build, machine, command, search):
    bank = build("bank", "-lpmemobj")
    target = Target("bank.pool", (str(bank), command, "{pool}"), f"{bank} create {{pool}}")
    oracle, trace = Oracle(check=f"{bank} check"), Path("guest.trace")
    there = decide(api.run(target, oracle, search, machine, trace)).report
    on_host = record_and_replay(target, oracle, search)
    brought_back = decide(searching.replay(trace, oracle, Search(jobs=1))).report

    assert causes(there) == causes(on_host) == causes(brought_back)
    assert len(there.findings) == (command == "buggy")
    assert all(line_of("bank", "the bug:") in finding.sources for finding in there.findings)
    assert brought_back.exhaustive and there.exhaustive == on_host.exhaustive
    label = f"qemu {machine.layout.mode.value}"
    assert (there.recorded_on, there.checked_on) == (label, label)
    assert (brought_back.recorded_on, brought_back.checked_on) == (label, "host")
    # PMDK would call msync had it not found persistent memory by itself.
    assert events_of(trace, Kind.FLUSH) and not events_of(trace, Kind.SYNC)


@both_modes
@pytest.mark.parametrize("command", ["buggy", "fixed"])
def test_a_trace_from_the_host_is_checked_on_dax(here, note, machine, command):
    trace = recorded(note, command)
    pool = Path("test.pool").read_bytes()
    report = decide(api.replay(trace, Oracle(check=f"{note} check_on_dax"), EAGER, machine)).report
    assert report.exhaustive and report.recorded_on == "host"
    assert causes(report) == causes(searching.replay(trace, Oracle(check=f"{note} check"), EAGER))
    assert len(report.findings) == (command == "buggy")
    assert Path("test.pool").read_bytes() == pool


@both_modes
def test_the_hosts_pool_keeps_its_size_and_a_side_file_hides_nothing(here, note, machine):
    pool, trace = new_pool(5000), Path("guest.trace")
    api.record(Target(pool, ("sh", "-c", f"{note} fixed {{pool}} && echo >side")), trace, machine)
    assert Path(pool).stat().st_size == 5000 and Path(pool).read_bytes()[0] == 1
    oracle = Oracle(check=f"{note} check_on_dax {{pool}} && test -e side")
    with pytest.raises(CrashlineError, match=f"{here}/side, which the workload changes"):
        api.replay(trace, oracle, EAGER, machine)
    with pytest.raises(CrashlineError):
        api.record(Target(pool, ("rm", pool)), trace, machine)
    assert not Path(pool).exists()


@both_modes
def test_a_checker_may_open_the_pools_own_path(here, note, machine):
    trace = recorded(note, "buggy")
    oracle = Oracle(check=f"{note} check_on_dax test.pool; exit $? # {{pool}}")
    (finding,) = api.replay(trace, oracle, EAGER, machine).findings
    assert any(source.startswith("note.c:") for source in finding.sources)


@both_modes
def test_a_volatile_file_is_gone_after_a_crash(here, note, machine):
    trace = recorded(note, "fixed")
    Path("side").touch()
    oracle = Oracle(check=f"{note} check_on_dax {{pool}} && test ! -e side")
    assert api.replay(trace, oracle, EAGER, machine).findings
    assert not api.replay(trace, replace(oracle, volatile=("side",)), EAGER, machine).findings


@both_modes
def test_a_checker_that_never_opens_the_image_is_no_pass(here, note, machine):
    with pytest.raises(CrashlineError, match="never opened the crash image"):
        api.replay(recorded(note, "fixed"), Oracle(check="true"), EAGER, machine)


@both_modes
def test_a_pool_larger_than_a_running_guests_nvdimm_is_refused(here, note, machine):
    target = Target(new_pool(1 << 30), (str(note), "fixed", "{pool}"))
    with pytest.raises(CrashlineError, match=r"1,024 MiB.*too large for the NVDIMM"):
        api.record(target, Path("trace"), machine)


@pytest.mark.parametrize(
    "machine", [pytest.param("fsdax", marks=pytest.mark.soak), "devdax"], indirect=True
)
class TestFileSystem:
    @pytest.mark.soak
    def test_its_operations_on_names_recover(self, here, machine):
        calls = "setup mkdir A\ncreate foo\nrename foo bar\nrename bar A/foo\nunlink A/foo\n"
        report = campaign_in(machine, PowerCampaign(Search(jobs=1)), calls)
        assert (report.verdict, report.exhaustive) == ("pass", True)
        assert report.crash_points > 4 and report.checked_on == machine.layout.mode.label

    def test_a_change_of_mode_recovers(self, here, machine):
        report = campaign_in(machine, PowerCampaign(EAGER), "chmod . 700\n")
        assert (report.verdict, report.checked_on) == ("pass", machine.layout.mode.label)

    def test_a_seeded_fault_is_caught(self, here, machine):
        fault = faults.find("attributes-not-durable")
        report = campaign_in(machine, PowerCampaign(EAGER, Driver(fault.name)), "chmod . 700\n")
        (finding,) = report.findings
        assert finding.kind == "not-durable" and finding.workload == "chmod . 700\n"
        assert any(source.startswith("attributes.c:") for source in finding.sources)
        assert len(list(here.glob("crashline-*.trace"))) == 1
