"""The level `checksums` gives the verdict that trying every image gives."""

import random

import pytest

from crashline.settings import Level, Oracle
from support.harness import crashline, line_of, recorded, replayed

SOUND = [{"SUM": "hash"}, {"SUM": "xor"}]
FLAWED = [
    {"FLAW": "length"},
    {"FLAW": "kind"},
    {"FLAW": "sequence"},
    {"FLAW": "stale"},
    {"FLAW": "stale", "TWIST": "overwritten"},
    {"FLAW": "cancelling", "SUM": "xor"},
    {"FLAW": "cancelling", "SUM": "add"},
    {"FLAW": "cancelling", "SUM": "xor", "TWIST": "numbered", "RECORDS": "12", "WORDS": "4"},
    {"FLAW": "zeros"},
    {"FLAW": "repair"},
    {"FLAW": "compares", "RECORDS": "1", "WORDS": "5"},
    {"FLAW": "ignores", "RECORDS": "1", "WORDS": "5"},
]


def name_of(description):
    return "-".join(description.values())


@pytest.fixture
def log(here, build, monkeypatch):
    def record(description, records=4, words=6, seed=1):
        given = {"RECORDS": records, "WORDS": words, "SEED": seed} | description
        for name, value in given.items():
            monkeypatch.setenv(name, str(value))
        library = build("checked_log", "-shared", "-fPIC")
        return recorded(build("checked_log"), "append"), Oracle(check_lib=f"{library}:check")

    return record


def on_trust_and_by_brute_force(trace, oracle):
    every_image = replayed(trace, oracle, "eager", max_states=1 << 14)
    assert every_image.exhaustive
    return replayed(trace, oracle, "lazy", level=Level.CHECKSUMS), every_image


@pytest.mark.parametrize("description", SOUND, ids=name_of)
def test_a_sound_checksum_is_trusted(log, description):
    report, every_image = on_trust_and_by_brute_force(*log(description))
    assert report.verdict == every_image.verdict == "pass"
    assert (report.level, report.exhaustive) == (Level.CHECKSUMS, False)
    assert int(report.states_covered) < int(report.states_total)


@pytest.mark.parametrize("description", FLAWED, ids=name_of)
def test_a_wrong_checksum_is_found(log, description):
    report, every_image = on_trust_and_by_brute_force(*log(description))
    assert report.verdict == every_image.verdict == "fail"


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.soak] * (seed > 3)) for seed in range(100)]
)
def test_generated_logs_get_the_brute_force_verdict(log, seed):
    rng = random.Random(seed)
    description = {"SUM": rng.choice(["hash", "xor", "add"])} | rng.choice([{}] * 4 + FLAWED)
    if seed % 4 == 0:
        description = {"SUM": rng.choice(["xor8", "add8"]), "RECORDS": str(rng.randint(1, 2))}
    description["STORES"] = rng.choice(["streaming", "streaming", "cached"])
    words = rng.randint(14, 20) if description["STORES"] == "cached" else rng.randint(5, 8)
    trace, oracle = log(description, rng.randint(2, 5), words, seed)
    report, every_image = on_trust_and_by_brute_force(trace, oracle)
    assert report.verdict == every_image.verdict
    assert report.findings or report.level.rank >= Level.CHECKSUMS.rank


@pytest.mark.soak
@pytest.mark.parametrize("description", FLAWED[:-2], ids=name_of)
def test_a_wrong_checksum_is_found_in_a_large_record(log, description):
    trace, oracle = log(description | {"WORDS": "40"}, records=12)
    assert replayed(trace, oracle, "lazy", level=Level.CHECKSUMS).findings


def test_a_small_range_is_enumerated_in_the_end(log):
    report = replayed(*log({}, records=2, words=4), "lazy")
    assert (report.level, report.exhaustive, report.checksums) == (Level.EXHAUSTIVE, True, None)
    assert report.states_covered == report.states_total


def test_the_report_lists_what_was_trusted_whatever_the_jobs(log):
    trace, oracle = log({}, records=3, words=17)
    one, three = (
        crashline("replay", trace, "--check-lib", oracle.check_lib, "--jobs", jobs, *more)
        for jobs, more in ((1, []), (3, ["--require-exhaustive"]))
    )
    assert (one.status, three.status, one.report["level"]) == (0, 3, "checksums")
    (checksum,) = one.report["checksums"]
    assert checksum["sources"] == [line_of("checked_log", "movnti")] and checksum["ranges"] >= 3
    assert f"on trust: the checksum of what {checksum['sources'][0]} stores" in one.out
    for field in ("checksums", "states_covered"):
        assert one.report[field] == three.report[field]
