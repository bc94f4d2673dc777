"""What a finding, and lint, say about the real cause and about the code that really ran."""

from pathlib import Path

import pytest

import crashline as api
from crashline.pmemcheck.lint import lint
from crashline.recording.avx512 import host_has_avx512
from crashline.render.terminal import report_text
from crashline.settings import Target
from support.harness import line_of, new_pool, recorded, replayed

pytestmark = pytest.mark.usefixtures("here")


@pytest.fixture
def causes(build):
    return build("causes", "-lpmem2")


def advice(report, kind):
    return [finding.sources for finding in report.advice or [] if finding.kind == kind]


def test_a_finding_names_the_address_and_the_process_that_died(causes):
    trace = recorded(causes, "store_object")
    report = replayed(trace, f"{causes} use_object {{pool}} || exit 3")
    (finding,) = report.findings
    assert finding.outcome == "exited with status 3, after causes was killed by SIGSEGV"
    assert "no crash at all" in report_text(report)
    assert (finding.steps[0].role, finding.steps[0].offset) == ("earlier", 0)
    assert "holds an address of one process" in finding.steps[0].text


def test_a_finding_names_an_address_within_the_pool_that_recovery_follows(causes):
    (finding,) = replayed(
        recorded(causes, "store_pool_address"), f"{causes} follow_address"
    ).findings
    assert finding.needs_no_crash and "holds an address" in finding.steps[0].text
    assert finding.sources[0] == line_of("causes", "// within the pool")


def test_a_finding_that_needs_a_crash_says_none_of_that_but_names_a_stray_flush(causes):
    report = replayed(recorded(causes, "wrong_address"), f"{causes} check_order")
    assert [finding.outcome for finding in report.findings] == ["exited with status 1"]
    assert "no crash" not in report_text(report) and "holds an" not in report_text(report)
    stray = line_of("causes", "the pointer's own address")
    assert report.warnings == [f"Memory outside every pool is flushed at {stray}."]


def test_lint_advises_on_an_address_and_on_a_stray_flush_live_and_from_a_trace(causes):
    for case, kind, tag in (
        ("store_heap_address", "stored-address", "// any value"),
        ("wrong_address", "stray-flush", "the pointer's own address"),
    ):
        live = lint(Target(new_pool(), (str(causes), "{pool}", case)), output=Path("t.trace"))
        assert (
            advice(live, kind) == advice(lint(Path("t.trace")), kind) == [[line_of("causes", tag)]]
        )
    assert "stray-flush" in {
        finding.kind for finding in lint(Path("t.trace"), strict=True).findings
    }


def test_lint_finds_a_vtable_though_its_address_could_be_an_offset_in_the_pool(causes):
    report = lint(Target(new_pool(8 << 20), (str(causes), "{pool}", "store_object")))
    assert (report.verdict, len(advice(report, "stored-address"))) == ("pass", 1)


def test_harmless_addresses_and_libpmemobj_get_no_advice(causes, build):
    bank = build("bank", "-lpmemobj")
    for target in (
        Target(new_pool(), (str(causes), "{pool}", "store_harmless")),
        Target("bank.pool", (str(bank), "fixed", "{pool}"), setup=f"{bank} create {{pool}}"),
    ):
        report = lint(target)
        assert advice(report, "stored-address") == advice(report, "stray-flush") == []


@pytest.mark.parametrize(("check", "search"), [("order", "lazy"), ("dearly", "eager")])
def test_the_search_becomes_eager_if_tracking_costs_more_than_it_saves(causes, check, search):
    report = replayed(recorded(causes, "wrong_address"), f"{causes} check_{check}", "lazy")
    assert (report.search, report.exhaustive, len(report.findings)) == (search, True, 1)


def test_a_result_says_when_avx512_was_hidden(causes, build):
    wide = build("causes", "-lpmem2", "-DWITH_AVX512")
    report = replayed(recorded(wide, "choose_path"), f"{wide} check_order")
    assert report.avx512_objects == (["causes"] if host_has_avx512() else None)
    assert ("another path was tested" in report_text(report)) == host_has_avx512()
    assert replayed(recorded(causes, "choose_path"), f"{causes} check_order").avx512_objects is None


@pytest.mark.parametrize(("mode", "verdict"), [("buggy", "fail"), ("fixed", "pass")])
def test_libpmem2_has_byte_granularity_with_eadr(causes, mode, verdict):
    workload = [causes, "{pool}", f"bytewise_{mode}"]
    trace = api.record(workload, pool=new_pool(), output="t.trace", domain="eadr")
    report = api.replay(trace, check=[causes, "bytewise_check"], search="eager")
    assert (report.verdict, report.domain) == (verdict, "eadr")
