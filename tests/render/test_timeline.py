"""A timeline tells the truth about its trace and its crash image."""

from hypothesis import given
from hypothesis import strategies as st

from crashline.settings import Oracle
from crashline.trace.reading import Trace
from support import tracefile as tf
from support.harness import replayed
from support.strategies import initial_images, seeded, traces

KINDS = {"store": tf.STORE, "flush": tf.FLUSH, "fence": tf.FENCE, "sync": tf.SYNC}


def test_a_long_wait_is_counted_and_not_drawn(here, checks):
    elsewhere = [event for _ in range(50) for event in (tf.store(128, 1), *tf.persist(128))]
    beside = [event for n in range(50) for event in (tf.store(8, n), *tf.persist(8))]
    events = [tf.store(64, 7), *elsewhere, *beside, tf.store(0, 1), *tf.persist(0), *tf.persist(64)]
    trace = tf.write(here / "t.trace", bytes(256), events)
    (finding,) = replayed(trace, Oracle(check_lib=f"{checks}:published")).findings
    timeline = finding.timeline
    assert timeline.lines == [0, 64] and timeline.crash == 303
    assert [(step.event, step.offset) for step in finding.steps] == [(0, 64), (301, 0), (303, None)]
    fates = {row.index: row.fate for row in timeline.events if row.fate in ("lost", "survived")}
    assert fates == {0: "lost", 301: "survived"}
    assert len(timeline.events) < 20
    assert sum(row.count + row.omitted_before for row in timeline.events) == len(events) - 100
    assert [row.name for row in timeline.events[-3:]] == ["sfence", "clwb", "sfence"]


@seeded(40)
@given(initial_images, traces(), st.sampled_from(["adr", "eadr"]), st.integers(0, 10**6))
def test_rows_agree_with_the_trace_and_the_image(
    here, checks, monkeypatch, initial, events, domain, seed
):
    monkeypatch.setenv("WALK_SEED", str(seed))
    trace = tf.write(here / "t.trace", initial, events)
    oracle = Oracle(check_lib=f"{checks}:random_walk")
    for finding in replayed(trace, oracle, domain=domain).findings:
        Trace(trace).native.write_image(finding.id.encode(), b"crash.img", b"")
        image, timeline = (here / "crash.img").read_bytes(), finding.timeline
        for row in timeline.events:
            event = events[row.index]
            assert event.kind == KINDS.get(row.kind, tf.MARKER)
            assert row.fate is None or row.index < timeline.crash
            if row.fate == "persisted" and row.offset == event.offset:
                later = [e for e in events[row.index :] if e.kind == tf.STORE]
                values = {e.payload[row.offset - e.offset :][:1] for e in later}
                assert image[row.offset : row.offset + 1] in values
        lost = [step.event for step in finding.steps if step.role == "lost"]
        assert (
            lost[:1] == [row.index for row in timeline.events if row.fate in ("lost", "torn")][:1]
        )
