"""Lint follows the same rules as the search, and says where a platform may not keep them."""

import pytest

from crashline.pmemcheck.lint import lint
from crashline.settings import Domain
from pmemcheck.common import at, found, linted
from support import tracefile as tf

STREAMED = tf.store(0, 1, tf.NON_TEMPORAL)


@pytest.mark.parametrize(
    ("domain", "events", "kinds"),
    [
        ("adr", [STREAMED, *tf.persist(0, thread=2)], ["missing-fence"]),
        ("eadr", [STREAMED, tf.Event(tf.FLUSH, tf.CLFLUSH, thread=2)], ["missing-fence"]),
        ("adr", [STREAMED, tf.Event(tf.UNFENCED_END), *tf.persist(0, thread=2)], []),
        ("adr", [tf.store(0, 1), *tf.persist(0, thread=2)], []),
        ("disk", [tf.store(0, 1, thread=2), tf.sync(0, 64, events_during=1)], ["missing-flush"]),
        ("disk", [tf.store(0, 1, thread=2), tf.sync(0, 64)], []),
    ],
)
def test_what_another_thread_can_make_durable(here, domain, events, kinds):
    report = lint(tf.write(here / "t.trace", bytes(128), events), domain=Domain(domain))
    assert [finding.kind for finding in report.findings] == kinds


@pytest.mark.parametrize(
    ("case", "kinds"),
    [
        ("sparse", ["mapping-without-map-sync"]),
        ("with_map_sync", []),
        ("written_out", []),
        ("bare_clflush", ["unfenced-clflush"]),
        ("fenced_clflush", []),
    ],
)
def test_advice_about_the_platform_never_fails(here, program, case, kinds):
    report = linted(program("platform"), case, strict=True)
    assert report.verdict == "pass"
    assert [kind for kind, _ in found(report.advice)] == kinds
    if case == "bare_clflush":
        assert found(report.advice) == [("unfenced-clflush", at("platform", "unfenced-clflush"))]
