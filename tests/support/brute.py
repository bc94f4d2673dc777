"""The rules of spec/persistency.md by brute force, sharing nothing with the engine.

It tries every subset of the pieces stored so far, at every moment, and keeps those that no rule
forbids. It knows nothing of crash points or of lines being independent.
"""

from collections import namedtuple
from itertools import product

from support.tracefile import (
    CLFLUSH,
    FENCE,
    FLUSH,
    NON_TEMPORAL,
    STORE,
    SYNC,
    UNFENCED_END,
    sync_fields,
)

Piece = namedtuple("Piece", "time thread word line offset data non_temporal")


def pieces_of(time, event):
    end = event.offset + len(event.payload)
    for word in range(event.offset // 8, (end + 7) // 8):
        low, high = max(word * 8, event.offset), min(word * 8 + 8, end)
        data = event.payload[low - event.offset : high - event.offset]
        non_temporal = bool(event.flags & NON_TEMPORAL)
        yield Piece(time, event.thread, word, word // 8, low, data, non_temporal)


def needs(piece, other, tear):
    """Whether `piece` can persist only if `other` has."""
    ordinary = not piece.non_temporal and not other.non_temporal
    if other.time == piece.time:
        return tear == "line" and ordinary and other.line == piece.line  # P3
    return other.time < piece.time and (
        other.word == piece.word or (ordinary and other.line == piece.line)  # P7, P2
    )


def is_durable(piece, events, domain):
    later = events[piece.time + 1 :]
    if domain == "eadr" and not piece.non_temporal and any(e.kind != UNFENCED_END for e in later):
        return True  # P9
    waiting = {piece.thread} if piece.non_temporal else set()  # P7
    within_reach_of_all = not piece.non_temporal  # P7
    for events_between, event in enumerate(later):
        if event.kind == UNFENCED_END and event.thread == piece.thread:
            within_reach_of_all = True  # P10
        reaches = within_reach_of_all or event.thread == piece.thread
        if event.kind == FLUSH and event.offset // 64 == piece.line:
            if event.flags != CLFLUSH:
                waiting.add(event.thread)
            elif reaches:
                return True  # P4
        if event.kind == FENCE and event.thread in waiting and reaches:
            return True  # P5, P6
        if event.kind == SYNC:
            length, events_during = sync_fields(event)
            within = event.offset < piece.word * 8 + 8 and piece.word * 8 < event.offset + length
            if within and events_between >= events_during:
                return True  # P8
    return False


def images_after(initial, events, domain="adr", tear="word"):
    pieces = [p for t, e in enumerate(events) if e.kind == STORE for p in pieces_of(t, e)]
    choices = [(True,) if is_durable(p, events, domain) else (False, True) for p in pieces]
    order = [
        (i, j) for i, a in enumerate(pieces) for j, b in enumerate(pieces) if needs(a, b, tear)
    ]
    images = set()
    for kept in product(*choices):
        if all(kept[j] for i, j in order if kept[i]):
            image = bytearray(initial)
            for piece in (p for p, keep in zip(pieces, kept, strict=True) if keep):
                image[piece.offset : piece.offset + len(piece.data)] = piece.data
            images.add(bytes(image))
    return images


def all_images(initial, events, domain="adr", tear="word"):
    """P1: a crash may come between any two events, and after the last."""
    moments = range(len(events) + 1)
    return set().union(*(images_after(initial, events[:n], domain, tear) for n in moments))
