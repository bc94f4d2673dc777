"""Recording and replaying on the NVDIMM. The tests of each mode share one boot."""

from dataclasses import replace
from pathlib import Path

import pytest

from crashline.commands.requests import decision_of, parse_keys
from crashline.commands.run import Run
from crashline.fs import faults
from crashline.fs.campaign.driver import Driver
from crashline.fs.campaign.loop import run_campaign
from crashline.fs.campaign.power import PowerCampaign
from crashline.fs.posix.workload import parse
from crashline.fs.process.exploring import explore
from crashline.fs.process.process_plan import ProcessPlan
from crashline.pipeline.running import record_and_replay
from crashline.replaying import searching
from crashline.result.decide import decide
from crashline.settings import Guest, Nvdimm, On, Oracle, Placement, Search, SearchKind, Target
from crashline.trace.reading import Kind, Trace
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
    guest = Guest(Nvdimm(request.param))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("boot"))
        with api.machine_for(guest, [BANK_BYTES, 4096], 2, BANK_BYTES) as booted:
            patch.undo()
            yield booted


@pytest.fixture
def run(here, machine, monkeypatch):
    """`crashline run --on qemu`, in the guest that is up."""
    machine_for = api.machine_for
    monkeypatch.setattr(api, "machine_for", lambda _, *needs: machine_for(machine, *needs))
    guest = {"on": "qemu", "nvdimm": machine.layout.mode.value, "search": "eager", "jobs": 1}

    def run(*workload, **options):
        keys = {"workload": list(map(str, workload)), **guest, **options}
        return decision_of(Run, parse_keys(Run, keys, "")).report

    return run


@pytest.fixture
def run_pair(run, build):
    pair = build("pair", "-static")

    def run_pair(case, pool=("flag", "data"), words=("{pool}", "{pool2}"), **options):
        options = {
            "setup": "rm -f flag data; truncate -s 4096 flag data",
            "check": f"{pair} check",
        } | options
        return run(pair, case, *words[: len(pool)], pool=list(pool), **options)

    return run_pair


def in_modes(*modes):
    return pytest.mark.parametrize("machine", modes, indirect=True)


both_modes = in_modes("fsdax", "devdax")
fsdax_and_soak = in_modes("fsdax", pytest.param("devdax", marks=pytest.mark.soak))
devdax_and_soak = in_modes(pytest.param("fsdax", marks=pytest.mark.soak), "devdax")


def campaign_in(machine, campaign, calls):
    placement = Placement(On.QEMU, Guest(machine.layout.mode))
    return decide(run_campaign(campaign, [parse(calls, "calls")], placement, machine)).report


def causes(report):
    return [(finding.kind, finding.fingerprint, finding.sources) for finding in report.findings]


@fsdax_and_soak
@pytest.mark.parametrize("command", ["buggy", "fixed"])
@pytest.mark.parametrize(
    "search", [SAMPLE, pytest.param(Search(jobs=1), marks=pytest.mark.soak)], ids=["sample", "all"]
)
def test_the_demo_has_the_same_findings_as_on_the_host(here, build, machine, command, search):
    bank = build("bank", "-lpmemobj")
    target = Target("bank.pool", (str(bank), command, "{pool}"), f"{bank} create {{pool}}")
    oracle, trace = Oracle(check=f"{bank} check"), Path("guest.trace")
    there = decide(api.run(record_and_replay, target, oracle, search, machine, trace)).report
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
def test_the_hosts_pool_keeps_its_size_and_a_side_file_hides_nothing(here, build, machine):
    pool, trace = new_pool(5000), Path("guest.trace")
    static = str(build("note", "-static"))  # Valgrind starts it in half the time
    api.record(Target(pool, (static, "untidy", "{pool}")), trace, machine)
    assert Path(pool).stat().st_size == 5000 and Path(pool).read_bytes()[0] == 1
    for used, named in (("side", "side"), ("{pool}.side", f"{pool}.side")):
        oracle = Oracle(check=f"{static} check_on_dax {{pool}} && test -e {used}")
        with pytest.raises(CrashlineError, match=f"{here}/{named}, which the workload changes"):
            api.replay(trace, oracle, EAGER, machine)
    with pytest.raises(CrashlineError):
        api.record(Target(pool, (static, "unlink", pool)), trace, machine)
    assert not Path(pool).exists()


@both_modes
def test_a_checker_may_open_the_pools_own_path(here, note, machine):
    trace = recorded(note, "buggy")
    oracle = Oracle(check=f"{note} check_on_dax test.pool; exit $? # {{pool}}")
    (finding,) = api.replay(trace, oracle, EAGER, machine).findings
    assert any(source.startswith("note.c:") for source in finding.sources)


@both_modes
def test_a_volatile_file_is_gone_after_a_crash(here, build, note, machine):
    trace = recorded(note, "fixed")
    Path("side").touch()
    oracle = Oracle(check=f"{build('note', '-static')} check_on_dax {{pool}} && test ! -e side")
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


def first_bytes(*names):
    return [Path(name).read_bytes()[0] for name in names]


@pytest.fixture
def poolset(here):
    Path("set").write_text(f"PMEMPOOLSET\n4K {here}/flag\n4K {here}/data\n")
    return ["set"]


@devdax_and_soak
def test_a_death_between_the_parts_of_a_poolset(run_pair, poolset):
    (finding,) = run_pair("reversed-unflushed", poolset, crash="process").findings
    assert finding.kind == "check-failed" and "--on qemu" in finding.repro
    assert first_bytes("flag", "data") == [1, 0]
    report = run_pair("ordered-unflushed", poolset, crash="process")
    assert (report.verdict, report.level, report.deaths) == ("pass", "points", 2)
    assert first_bytes("flag", "data") == [0, 0]


@pytest.mark.soak
@both_modes
def test_a_death_and_then_a_power_failure(here, run_pair):
    (finding,) = run_pair("ordered-unflushed", crash="both").findings
    assert [str(trace) for trace in here.glob("crashline-*.trace")] == [finding.trace]
    assert run_pair("ordered", crash="both").verdict == "pass"


@fsdax_and_soak
def test_a_race_that_only_a_later_schedule_shows(here, run_pair):
    report = run_pair("racing", schedules=8)
    assert (len(report.findings), report.schedules) == (1, 2)
    (trace,) = here.glob("crashline-*.trace")
    assert report.trace == report.findings[0].trace == str(trace)
    assert [pool.path for pool in Trace(trace).info.pools] == [f"{here}/flag", f"{here}/data"]
    report = run_pair("joined", schedules=2)
    assert (report.verdict, report.schedules) == ("pass", 2)


either_order = pytest.mark.parametrize("case", ["reversed", "ordered"])


def assert_only_reversed_fails(report, case, *files):
    assert len(report.findings) == (case == "reversed") and report.exhaustive
    assert first_bytes(*files) == [1, 1]


@pytest.mark.soak
@both_modes
@either_order
def test_a_power_failure_in_a_poolset(run_pair, poolset, case):
    report = run_pair(case, poolset, output="kept.trace")
    assert_only_reversed_fails(report, case, "flag", "data")
    assert (
        report.trace == str(Path("kept.trace").absolute())
        and Trace(Path(report.trace)).info.poolsets
    )


@in_modes("fsdax")
@either_order
def test_a_folder(run_pair, case):
    report = run_pair(case, ["in"], setup="mkdir in; truncate -s 4096 in/flag in/data")
    assert_only_reversed_fails(report, case, "in/flag", "in/data")


@pytest.mark.soak
@in_modes("fsdax")
@either_order
def test_paths_that_are_fixed_in_the_program(here, run_pair, case):
    paths = [f"{here}/fixed/flag", f"{here}/fixed/data"]
    report = run_pair(case, words=paths, **{"as": paths})
    assert_only_reversed_fails(report, case, "flag", "data")


@pytest.mark.soak
@in_modes("fsdax")
@pytest.mark.parametrize("mode", ["buggy", "fixed"])
def test_a_server_and_its_clients(run, build, mode):
    service = build("service", "-static")
    server = {"server": f"{service} {{pool}} serve-{mode} 7411", "ready": "7411"}
    check = f"{service} - client-check 7411"
    report = run(service, "-", "client-add", "7411", pool=new_pool(), check=check, **server)
    expected = [[line_of("service", "/* added */")]] if mode == "buggy" else []
    assert [finding.sources for finding in report.findings] == expected


@pytest.mark.soak
@in_modes("fsdax")
def test_a_checker_may_not_read_what_a_client_wrote(run, build):
    service = build("service", "-static")
    server = {"server": f"{service} {{pool}} serve-fixed 7412", "ready": "7412"}
    client = f"{service} - client-add 7412 && echo done > notes"
    check = f"cat notes && {service} - client-check 7412"
    with pytest.raises(CrashlineError, match="notes"):
        run("sh", "-c", client, pool=new_pool(), check=check, **server)


@pytest.mark.soak
@in_modes("devdax")
def test_deaths_need_a_pool_though_the_device_is_always_there(run, note):
    with pytest.raises(CrashlineError, match="there is no pool"):
        run(note, "fixed", "{pool}", pool="missing", check=f"{note} check", crash="process")


@devdax_and_soak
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

    def test_a_waiter_takes_over_only_from_a_dead_holder(self, here, machine):
        plan = ProcessPlan(parse("1: chmod . 700\n2: chmod . 750\n", "calls"))
        search = Search(timeout=10 * machine.slowdown)
        machine.adopt_environment()
        sound = machine.call(explore, plan, Driver(), search)
        assert not sound.failure and sound.helped and sound.waited
        faulty = machine.call(explore, plan, Driver("without-death-test"), search)
        assert faulty.failure.violation.kind == "lock-stolen"
