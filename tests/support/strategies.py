"""Random traces that are small, and crowded enough for the rules to interact."""

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from support import tracefile as tf
from support.brute import pieces_of

POOL_BYTES = 192


def seeded(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def _data(size):
    # Few values, so that different subsets often give the same image.
    return st.sampled_from([1, 2, 0, 3]).map(lambda value: bytes([value]) * size)


_threads = st.sampled_from([1, 1, 2])
_stores = st.builds(
    tf.store,
    st.sampled_from([0, 8, 64, 72, 128, 4, 56, 60, 17]),
    st.sampled_from([8, 8, 1, 4, 16, 24]).flatmap(_data),
    st.sampled_from([0, 0, tf.NON_TEMPORAL]),
    _threads,
)
_lines = st.sampled_from([0, 64, 128])
_flushes = st.builds(tf.Event, st.just(tf.FLUSH), st.integers(0, 2), _lines, thread=_threads)
_fences = st.builds(tf.Event, st.just(tf.FENCE), st.integers(0, 2), thread=_threads)
_syncs = st.builds(
    tf.sync, st.sampled_from([0, 8, 60]), st.sampled_from([8, 64, 192]), st.sampled_from([0, 1, 2])
)
_ends = st.builds(tf.Event, st.just(tf.UNFENCED_END), thread=_threads)

initial_images = st.sampled_from([bytes(POOL_BYTES), b"\1" * POOL_BYTES, bytes(range(POOL_BYTES))])


@st.composite
def traces(draw, max_pieces=10):
    kinds = st.sampled_from([_stores] * 8 + [_flushes] * 4 + [_fences] * 3 + [_syncs, _ends])
    events, pieces, ended = [], 0, set()
    # No initial image holds these values there, and a trace that changes nothing is refused.
    first = draw(_stores.filter(lambda store: store.payload[0] >= 2))
    for event in [first, *(draw(draw(kinds)) for _ in range(draw(st.integers(2, 14))))]:
        size = len(list(pieces_of(0, event))) if event.kind == tf.STORE else 0
        if pieces + size <= max_pieces and event.thread not in ended:
            events.append(event)
            if event.kind == tf.UNFENCED_END:
                ended.add(event.thread)
            pieces += size
    return events
