"""The engine's images against an independent model, and what it does past the bound."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crashline.replaying.searching import replay
from crashline.settings import Oracle, Search, SearchKind
from support import brute
from support import tracefile as tf
from support.harness import images_seen, logged
from support.strategies import initial_images, seeded, traces

domains = st.sampled_from(["adr", "adr", "eadr"])
tears = st.sampled_from(["word", "word", "line"])


def crash_point_states(initial, events, domain, tear):
    """The sum over crash points: before each event that makes a store durable, and at the end."""

    def durable(moment, count):
        pieces = [
            piece
            for time, event in enumerate(events[:count])
            if event.kind == tf.STORE
            for piece in brute.pieces_of(time, event)
        ]
        found = {p for p in pieces if brute.is_durable(p, events[:moment], domain)}
        for piece in reversed(pieces):
            if any(brute.needs(other, piece, tear) for other in found):
                found.add(piece)
        return {p for p in pieces for q in found if p == q or brute.needs(q, p, tear)}

    points = [n for n in range(len(events)) if durable(n + 1, n) != durable(n, n)] + [len(events)]
    return sum(len(brute.images_after(initial, events[:n], domain, tear)) for n in points)


def check_against_brute_force(here, checks, initial, events, domain, tear):
    trace = tf.write(here / "t.trace", initial, events)
    report, images = images_seen(trace, checks, domain=domain, tear=tear)
    assert set(images) == brute.all_images(initial, events, domain, tear)
    assert len(images) == len(set(images)) == report.states_checked
    assert report.exhaustive and report.states_covered == report.states_total
    if (domain, tear) == ("adr", "word"):
        assert int(report.states_covered) == crash_point_states(initial, events, domain, tear)


@seeded(400)
@given(initial_images, traces(), domains, tears)
def test_every_allowed_image_once_and_no_other(here, checks, initial, events, domain, tear):
    check_against_brute_force(here, checks, initial, events, domain, tear)


@pytest.mark.soak
@seeded(10000)
@given(initial_images, traces(), domains, tears)
def test_every_allowed_image_at_length(here, checks, initial, events, domain, tear):
    check_against_brute_force(here, checks, initial, events, domain, tear)


@seeded(100)
@given(initial_images, traces(), tears, st.integers(1, 40))
def test_a_sample_obeys_the_rules_and_admits_to_being_one(
    here, checks, initial, events, tear, bound
):
    trace = tf.write(here / "t.trace", initial, events)
    report, images = images_seen(trace, checks, tear=tear, max_states=bound)
    assert set(images) <= brute.all_images(initial, events, tear=tear)
    assert int(report.states_covered) <= max(bound, 2) * report.crash_points
    assert report.exhaustive == (report.states_covered == report.states_total)
    assert report.exhaustive == (report.bounded_crash_points == 0)


def test_the_most_telling_states_come_first(here, checks):
    events = [tf.store(64 * line + 8 * word, 1) for line in range(4) for word in range(3)]
    trace = tf.write(here / "t.trace", bytes(256), events)

    def lines_kept(**options):
        report, images = images_seen(trace, checks, **options)
        assert (report.states_covered, report.states_total) == (str(options["max_states"]), "256")
        return {tuple(sum(image[at : at + 64]) for at in range(0, 256, 64)) for image in images}

    def one_line(kept, others):
        return {
            tuple(k if i == line else others for i in range(4)) for line in range(4) for k in kept
        }

    assert lines_kept(max_states=2) == {(0, 0, 0, 0), (3, 3, 3, 3)}
    telling = one_line(range(4), 0) | one_line(range(4), 3)
    assert lines_kept(max_states=26) == telling
    sample = lines_kept(max_states=60)
    assert telling < sample == lines_kept(max_states=60, jobs=2)
    assert sample != lines_kept(max_states=60, seed=1)


def test_very_many_undecided_lines_are_sampled_within_bounds(here, checks):
    trace = tf.write(here / "t.trace", bytes(1 << 18), [tf.store(0, b"\1" * (1 << 18))])
    report, images = images_seen(trace, checks, max_states=50)
    assert (report.verdict, report.exhaustive, len(images)) == ("pass", False, 50)
    assert len(report.states_total) == 9865  # 2 to the power of 32,768


def check_lazy_against_eager(here, checks, monkeypatch, initial, events, seed):
    monkeypatch.setenv("WALK_SEED", str(seed))
    trace = tf.write(here / "t.trace", initial, events)
    oracle = Oracle(check_lib=f"{checks}:random_walk")

    # The results are compared without a verdict, since a walk may read nothing that changes.
    def search(kind):
        return replay(trace, oracle, Search(kind, jobs=1), quiet=True), set(logged())

    eager, eager_outcomes = search(SearchKind.EAGER)
    lazy, lazy_outcomes = search(SearchKind.LAZY)
    assert lazy_outcomes == eager_outcomes
    assert lazy.conditions.search == "lazy" and lazy.exhaustive and eager.exhaustive
    assert bool(lazy.failures) == bool(eager.failures)
    assert lazy.counts.states_covered == eager.counts.states_covered


@seeded(60)
@given(initial_images, traces(), st.integers(0, 10**6))
def test_lazy_and_eager_reach_the_same_outcomes(here, checks, monkeypatch, initial, events, seed):
    check_lazy_against_eager(here, checks, monkeypatch, initial, events, seed)


@pytest.mark.soak
@seeded(1500)
@given(initial_images, traces(), st.integers(0, 10**6))
def test_lazy_and_eager_at_length(here, checks, monkeypatch, initial, events, seed):
    check_lazy_against_eager(here, checks, monkeypatch, initial, events, seed)
