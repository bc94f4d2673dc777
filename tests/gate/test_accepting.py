"""An accepted finding hides no other."""

import random
from pathlib import Path

import pytest
import tomlkit

from support.harness import crashline
from support.programs import Program

BASELINE = Path("crashline-baseline.toml")
KNOWN = "count:10 put:20 main:30"


@pytest.fixture
def gate(here, build):
    """Makes a check of each named program, and returns the report of each."""

    def run(programs, *arguments, **keys):
        checks = {
            name: {
                "kind": "replay",
                "trace": program.write(here / f"{name}.trace").name,
                "check": program.check(build("rules")),
                "search": "eager",
                "jobs": 1,
            }
            | keys
            for name, program in programs.items()
        }
        checks = {name: {k: v for k, v in each.items() if v} for name, each in checks.items()}
        Path("crashline.toml").write_text(tomlkit.dumps({"checks": checks}))
        result = crashline("gate", "--report", "report.json", *arguments)
        assert result.status in (0, 1), result
        result.red = {check["name"] for check in result.report["checks"] if not check["passed"]}
        return result

    return run


def publishing(*records, verb="needs", **options):
    program = Program(**options)
    for fields in records:
        program.publish(fields, verb=verb)
    return program


def in_steps(*lines, has_bug=True):
    """Stores in order. The first word must equal the third; with the bug, the second the fourth."""
    program = Program()
    words = [program.new_word() for _ in range(4)]
    for line in lines:
        program.store(words[line - 1], at=f"step:{line}")
        program.persist(words[line - 1])
    program.rules = [f"{words[0]}:equals:{words[2]}"]
    if has_bug:
        program.rules.append(f"{words[1]}:equals:{words[3]}")
    return program


def forget_places():
    """Leaves the baseline as release 0.1.0 would have written it."""
    document = tomlkit.parse(BASELINE.read_text())
    first_of_each = {}
    for entry in document["accepted"]:
        fields = {key: entry[key] for key in ("check", "fingerprint", "summary", "reason")}
        first_of_each.setdefault(entry["check"], fields)
    document["accepted"] = list(first_of_each.values())
    BASELINE.write_text(tomlkit.dumps(document))


def second_bugs(*, has_bug):
    flushes = not has_bug
    return {
        "same-flag": publishing({KNOWN: False, "balance:15 put:21 main:30": flushes}),
        "other-caller": publishing({KNOWN: False}, {"count:10 remove:25 main:31": flushes}),
    }


def test_a_second_bug_beside_an_accepted_one(gate):
    def programs(*, has_bug):
        return {
            "same-flag": second_bugs(has_bug=has_bug)["same-flag"],
            "overlapping-steps": in_steps(1, 2, 3, 4, has_bug=has_bug),
            "in-its-place": publishing({KNOWN: has_bug, "count:11 put:20 main:30": not has_bug}),
            "no-lines": publishing({"main:1": False, "main:2": not has_bug}, has_lines=False),
        }

    assert not gate(programs(has_bug=False), "--update-baseline").red
    result = gate(programs(has_bug=True))
    assert result.red == set(programs(has_bug=True))
    assert result.findings[0]["culprit"]["callers"][0] == "balance@made-up.c"
    assert "made-up.c:15 in balance" in result.out


def test_an_entry_of_release_0_1_0_accepts_its_finding_and_no_other(gate):
    def programs(*, has_bug):
        neighbour = "count:11 put:20 main:30"
        return second_bugs(has_bug=has_bug) | {
            "same-function": publishing({KNOWN: False, neighbour: not has_bug}),
            "in-its-place": publishing({KNOWN: has_bug, neighbour: not has_bug}),
        }

    known = programs(has_bug=False) | {"moved": publishing({KNOWN: False})}
    moved = Program()
    moved.publish({"count:15 put:25 main:35": False}, "commit:95 main:104")
    gate(known, "--update-baseline", "--reason", "Known.")
    exact = tomlkit.parse(BASELINE.read_text()).unwrap()["accepted"]
    forget_places()
    assert gate(programs(has_bug=True) | {"moved": moved}).red == set(programs(has_bug=True))

    assert "0 findings accepted, 0 stale" in gate(known, "--update-baseline").out
    updated = tomlkit.parse(BASELINE.read_text()).unwrap()["accepted"]
    assert sorted(map(str, updated)) == sorted(map(str, exact))


def test_an_accepted_finding_is_no_substitute_for_evidence(here):
    def configure(check):
        table = {"kind": "replay", "trace": "t", "check": check, "search": "eager"}
        Path("crashline.toml").write_text(tomlkit.dumps({"checks": {"a": table}}))

    target = ["--pool", "p", "--pool", "q", "--setup", "printf -- - >p; printf -- - >q"]
    script = "printf x 1<>p; sync p; printf y 1<>p; printf y 1<>q; sync p q"
    assert crashline("record", *target, "-o", "t", "--", "sh", "-c", script).status == 0
    first_pool = 'read a <{pool}; [ "$a" != x ]'
    configure(f"read b <{{pool2}}; {first_pool}")
    assert crashline("gate", "--update-baseline").status == 0
    configure(first_pool)
    crashline("gate").refused("no verdict", "never read what the workload changes in q")


def test_an_entry_outlives_moved_lines_or_moved_data(gate):
    names = ("lines", "data")
    gate(dict.fromkeys(names, publishing({KNOWN: False})), "--update-baseline")
    moved = {
        "lines": publishing({"count:13 main:33": False}),  # and `put` has become a tail call
        "data": publishing({"other:1": True}, {KNOWN: False}),
    }
    assert not gate(moved).red


def test_lint_accepts_one_caller_of_a_store(gate):
    def unflushed(*places):
        program = Program()
        for at in places:
            program.store(program.new_word(), at=at)
        return {"a": program}

    keys = {"kind": "lint", "check": None, "search": None, "jobs": None}
    assert not gate(unflushed(KNOWN), "--update-baseline", **keys).red
    (finding,) = gate(unflushed(KNOWN, "count:10 remove:25 main:31"), **keys).findings
    assert finding["culprit"]["lines"] == [10, 25, 31]


def crowded(*, has_bug):
    """Nearly every state loses one of the accepted stores, and those come first in any search."""
    program = Program()
    flag, balance, *counts = (program.new_word() for _ in range(62))
    program.store(balance, at="balance:15")
    if not has_bug:
        program.persist(balance)
    for word in counts:
        program.store(word, at=KNOWN)
    program.store(flag, at="commit:90")
    program.persist(flag)
    program.rules = [f"{flag}:needs:{word}" for word in (*counts, balance)]
    return program


@pytest.mark.parametrize("search", ["lazy", "eager"])
def test_accepted_failures_do_not_use_up_a_large_crash_point(gate, search):
    keys = {"search": search, "max-states": 8}
    assert not gate({"a": crowded(has_bug=False)}, "--update-baseline", **keys).red
    (finding,) = gate({"a": crowded(has_bug=True)}, **keys).findings
    assert finding["culprit"]["lines"] == [15]


def test_accepted_hangs_do_not_end_the_search(gate):
    def hanging(*, has_bug):
        program = publishing(*[{KNOWN: False}] * 6, verb="hangs")
        program.publish({"balance:15": not has_bug})
        return {"a": program}

    assert not gate(hanging(has_bug=False), "--update-baseline", timeout=0.5).red
    assert "check-failed" in [
        each["kind"] for each in gate(hanging(has_bug=True), timeout=0.5).findings
    ]


def test_a_pool_that_is_broken_with_no_crash_is_neither_accepted_nor_a_catch(gate):
    broken = {"a": in_steps(1)}
    result = gate(broken, "--update-baseline")
    assert result.red and "no crash at all" in result.out
    assert gate(broken, expect="fail", finding="made-up.c").red
    fingerprint = result.report["checks"][0]["report"]["findings"][0]["fingerprint"]
    assert not gate(broken, expect="fail", finding=fingerprint).red


def test_a_verifier_that_is_missing_is_no_catch(gate, build):
    program = publishing({KNOWN: False})
    check = f"{program.check(build('rules'))} {{pool}} || ./gone"
    assert "status 127" in gate({"a": program}, expect="fail", check=check).out


def random_program(seed, *, has_second_bug):
    """Records whose fields are stored through random calls. One field is never flushed in time,
    and with the second bug another is not either."""
    rng = random.Random(seed)
    places = [
        f"{inner}:{line} {outer}:{call} main:99"
        for inner, line in (("set", 1), ("set", 2), ("count", 3))
        for outer, call in (("put", 10), ("put", 11), ("remove", 12))
    ]
    places = rng.sample(places, 5)
    known, second = rng.sample(places, 2)
    bugs = {known, second} if has_second_bug else {known}
    cut = rng.randint(1, len(places))
    program = Program(has_lines=rng.random() < 0.7)
    for fields in filter(None, (places[:cut], places[cut:])):
        program.publish({at: at not in bugs for at in fields}, rng.choice(["commit:90", "set:1"]))
    rng.shuffle(program.rules)
    return program


def plant_second_bugs(gate, count, **keys):
    def programs(**options):
        return {f"seed-{seed}": random_program(seed, **options) for seed in range(count)}

    assert not gate(programs(has_second_bug=False), "--update-baseline", **keys).red
    assert len(gate(programs(has_second_bug=True), **keys).red) == count


def test_a_planted_second_bug_fails_the_gate(gate):
    plant_second_bugs(gate, 4)


@pytest.mark.soak
@pytest.mark.parametrize("search", ["lazy", "eager"])
def test_planted_second_bugs_at_length(gate, search):
    plant_second_bugs(gate, 100, search=search)


@pytest.mark.soak
def test_a_campaign_searches_past_the_schedule_that_fails_first(here):
    """The fault shows when a process dies. It also shows, later, when the power fails."""
    check = {"kind": "fs", "crash": "process", "fault": "without-slot-mark"}
    Path("crashline.toml").write_text(tomlkit.dumps({"checks": {"a": check}}))
    assert crashline("gate", "--update-baseline").status == 0

    document = tomlkit.parse(BASELINE.read_text())
    del document["accepted"][1:]
    BASELINE.write_text(tomlkit.dumps(document))
    result = crashline("gate", "--report", "report.json")
    assert result.status == 1 and all(finding["workload"] for finding in result.findings)
