"""--then, CRASHLINE_OUTPUT and --server."""

import socket
from pathlib import Path

import pytest

import crashline as api
from crashline.settings import Oracle, Server
from crashline.util.errors import CrashlineError
from support.harness import crashline, line_of, new_pool, recorded, replayed

pytestmark = pytest.mark.usefixtures("here")
SEARCHES = pytest.mark.parametrize("search", ["eager", "lazy"])


@pytest.fixture
def service(build):
    return build("service")


def command(service, mode):
    return f"{service} {{pool}} {mode}"


def test_then_finds_a_lock_that_persisted(service):
    trace = recorded(service, "lock")
    check, then = command(service, "recover-buggy"), command(service, "lock")
    assert replayed(trace, check).verdict == "pass"
    (finding,) = replayed(trace, Oracle(check=check, then=then), timeout=0.5).findings
    assert (finding.kind, finding.program) == ("check-hung", "--then")
    assert line_of("service", "/* taken */") in finding.sources


@SEARCHES
def test_then_gets_the_recovered_image_and_is_not_observed(service, search):
    oracle = Oracle(observe=command(service, "recover-fixed"), then=command(service, "chatter"))
    report = replayed(recorded(service, "lock"), oracle, search)
    assert (report.verdict, report.exhaustive, report.search) == ("pass", True, search)


@pytest.mark.parametrize(("mode", "verdict"), [("buggy", "fail"), ("fixed", "pass")])
def test_the_lazy_search_varies_what_only_then_reads(service, mode, verdict):
    oracle = Oracle(check=command(service, "recover-fixed"), then=command(service, "divide"))
    report = replayed(recorded(service, f"set-divisor-{mode}"), oracle, "lazy")
    assert (report.verdict, report.search, report.runner) == (verdict, "lazy", "fork server")


@pytest.mark.parametrize(("mode", "status"), [("buggy", 1), ("fixed", 0)])
def test_then_follows_the_checker_after_a_process_has_died(service, mode, status):
    oracle = ["--check", command(service, f"recover-{mode}"), "--then", command(service, "is-free")]
    options = ["--crash", "process", "--pool", new_pool(), *oracle]
    assert crashline("run", *options, "--", service, "{pool}", "lock").status == status


def test_then_may_read_what_the_checker_wrote_in_the_same_run(service):
    check = command(service, "recover-fixed") + " > {pool}.count"
    oracle = Oracle(check=check, then="test -s {pool}.count")
    assert replayed(recorded(service, "lock"), oracle).verdict == "pass"


@SEARCHES
@pytest.mark.parametrize("check", ["check-acknowledged", "check-if-behind"])
def test_a_write_that_is_acknowledged_too_soon_is_found(service, search, check):
    report = replayed(recorded(service, "acknowledge-buggy"), command(service, check), search)
    assert [finding.sources for finding in report.findings] == [[line_of("service", "/* added */")]]
    report = replayed(recorded(service, "acknowledge-fixed"), command(service, check), search)
    assert (report.verdict, report.exhaustive) == ("pass", True)


def test_with_eadr_a_store_is_durable_before_what_is_printed_next(service):
    trace = recorded(service, "acknowledge-buggy")
    assert replayed(trace, command(service, "check-acknowledged"), domain="eadr").verdict == "pass"


@pytest.mark.parametrize(("mode", "problem"), [("chatter", "buffer"), ("lock", "printed nothing")])
def test_output_that_would_let_a_checker_insist_on_nothing_is_refused(service, mode, problem):
    trace = recorded(service, mode)
    assert replayed(trace, command(service, "recover-fixed")).verdict == "pass"
    with pytest.raises(CrashlineError, match=f"CRASHLINE_OUTPUT.*{problem}"):
        replayed(trace, command(service, "check-acknowledged"))


def test_a_flushed_banner_does_not_hide_a_buffer(here):
    Path("work").write_text(
        "#!/bin/sh\necho banner; printf x 1<>test.pool; printf 'a\\nb\\nc\\n'\n"
    )
    Path("work").chmod(0o700)
    trace = recorded(here / "work")
    with pytest.raises(CrashlineError, match="buffer"):
        replayed(trace, 'cat {pool} "$CRASHLINE_OUTPUT"')


def served(service, mode, address, workload="client-add", oracle="client-check", **options):
    server = Server(f"{service} {{pool}} {mode} {address}", address)
    trace = recorded(service, workload, address, server=server)
    kind = "observe" if oracle == "client-dump" else "check"
    client = {kind: f"{service} - {oracle} {address}"}
    return replayed(trace, Oracle(**client, server=server), **options)


@pytest.mark.parametrize(("address", "search"), [("7411", "lazy"), ("test.sock", "eager")])
def test_a_server_that_replies_too_soon_is_found(service, address, search):
    (finding,) = served(service, "serve-buggy", address, search=search, jobs=3).findings
    assert (finding.sources, finding.program) == ([line_of("service", "/* added */")], None)
    report = served(service, "serve-fixed", address, search=search, jobs=3)
    assert (report.verdict, report.exhaustive, report.search) == ("pass", True, search)
    assert not Path("test.sock").exists()


def test_a_client_can_observe(service):
    assert served(service, "serve-fixed", "7411", oracle="client-dump").verdict == "pass"


@pytest.mark.parametrize(
    ("mode", "outcome"),
    [
        ("dividing", "was killed by SIGFPE"),
        ("exiting", "exited with status 0 before it was ready"),
        ("hanging", "was not ready within 2 s"),
    ],
)
def test_a_server_that_fails_on_an_image_is_a_finding(service, mode, outcome):
    limit = {"timeout": 2} if mode == "hanging" else {}
    (finding,) = served(service, f"serve-{mode}", "7411", "client-divisor", **limit).findings
    assert (finding.program, finding.outcome) == ("server", outcome)
    assert finding.sources[0] == line_of("service", "/* divisor */")
    assert served(service, f"serve-{mode}-fixed", "7411", "client-divisor").verdict == "pass"


def test_a_port_that_is_taken_on_the_host_does_not_matter(service):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        taken.setblocking(False)
        assert served(service, "serve-fixed", str(taken.getsockname()[1])).verdict == "pass"
        with pytest.raises(BlockingIOError):
            taken.accept()


def test_a_socket_that_another_server_has_is_left_alone(service):
    with socket.create_server("test.sock", family=socket.AF_UNIX):
        with pytest.raises(CrashlineError, match="another server"):
            served(service, "serve-fixed", "test.sock")
        assert Path("test.sock").is_socket()


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        (["--server", "true"], "needs --ready"),
        (["--ready", "7411"], "needs --server"),
        (["--server", "true", "--ready", "70000"], "out of range"),
        (["--server", "true", "--ready", "localhost:7411"], "just the port"),
        (["--server", "true", "--ready", "7411"], "exited with status 0 before it was ready"),
        (["--then", "true | tee log"], "hides"),
    ],
)
def test_bad_options_are_refused(options, phrase):
    crashline("run", "--pool", new_pool(), "--check", "true", *options, "--", "true").refused(
        phrase
    )


def test_the_api_and_the_gate_have_them_all(service):
    def keys(mode):
        return {
            "pool": "test.pool",
            "setup": "rm -f {pool}; truncate -s 4096 {pool}",
            "server": f"{service} {{pool}} serve-{mode} 7411",
            "ready": 7411,
            "check": f"{service} - client-dump 7411",
            "then": f"{service} - client-check 7411",
            "search": "eager",
            "workload": f"{service} - client-add 7411",
        }

    assert [finding.program for finding in api.run(**keys("buggy")).findings] == ["--then"]
    assert api.run(**keys("fixed")).verdict == "pass"
    lines = []
    for mode, expect in (("buggy", "fail"), ("fixed", "pass")):
        table = keys(mode) | {"kind": "run", "expect": expect}
        lines += [f"[checks.{mode}]", *(f"{key} = {value!r}" for key, value in table.items())]
    Path("crashline.toml").write_text("\n".join(lines))
    assert crashline("gate").status == 0
