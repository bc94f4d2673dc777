"""Groups things that have something in common."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

Item = TypeVar("Item")


def group_by_keys(
    items: Iterable[Item], keys_of: Callable[[Item], Iterable[Hashable]]
) -> list[list[Item]]:
    """Items that share a key, directly or through others, are one group."""
    groups: list[tuple[set[Hashable], list[Item]]] = []
    for item in items:
        keys = set(keys_of(item))
        related = [group for group in groups if group[0] & keys]
        if not related:
            groups.append((keys, [item]))
            continue
        related[0][0].update(keys)
        related[0][1].append(item)
        for other in related[1:]:
            related[0][0].update(other[0])
            related[0][1].extend(other[1])
        groups = [group for group in groups if not any(group is gone for gone in related[1:])]
    return [members for _, members in groups]
