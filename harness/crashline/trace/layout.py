"""Names for offsets: which member of a program's type lies where in a pool."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from pydantic import BaseModel, NonNegativeInt, PositiveInt

from crashline import _engine
from crashline.result.report import Finding
from crashline.result.variants import variants_of

LINE_BYTES = 64

MemberPath = tuple[str | int, ...]
"""Names of members and indexes of elements, outermost first."""


class Member(BaseModel):
    name: str
    """Empty for a base class, or for a struct or union that has no name."""
    offset: NonNegativeInt
    type: "DataType"


class DataType(BaseModel):
    """A struct or union has members, an array has an element, and a scalar has neither."""

    size: NonNegativeInt
    is_open: bool = False
    """It ends in an array of no stated length, and so reaches to the end of the pool."""
    is_signed: bool = False
    is_union: bool = False
    members: list[Member] = []
    element: "DataType | None" = None
    stride: PositiveInt = 1


class Layout(BaseModel):
    """A type at an offset of one pool."""

    name: str
    offset: NonNegativeInt = 0
    type: DataType


class Field(NamedTuple):
    """A member or an element, at its place in the pool."""

    path: MemberPath
    offset: int
    type: DataType

    @property
    def end(self) -> int:
        return _engine.POOL_SPAN_BYTES if self.type.is_open else self.offset + self.type.size

    @property
    def is_scalar(self) -> bool:
        return not (self.type.members or self.type.element)

    @property
    def name(self) -> str:
        """`slot[2].seq`."""
        steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in self.path)
        return "".join(steps).removeprefix(".")

    def _indexes(self, start: int, end: int) -> range:
        first, last = max(start, self.offset), min(end, self.end) - 1
        stride = self.type.stride
        return range((first - self.offset) // stride, (last - self.offset) // stride + 1)

    def _members(self, start: int, end: int) -> list["Field"]:
        members = (
            Field((*self.path, it.name) if it.name else self.path, self.offset + it.offset, it.type)
            for it in self.type.members
        )
        touched = [each for each in members if each.offset < end and start < each.end]
        if not self.type.is_union:
            return touched

        def fit(member: Field) -> tuple[bool, bool]:
            field = member.narrowest(start, end)
            return field.fills(start, end), field.fills(start, end) and field.is_scalar

        return [max(touched, key=fit)] if touched else []

    def inner(self, start: int, end: int, *, only_outermost: bool = False) -> Iterator["Field"]:
        """The members or elements that the range touches, or only the first and the last of them.

        Of a union's members it takes the first that has a field of just that range, best a scalar.
        """
        if element := self.type.element:
            indexes: Sequence[int] = self._indexes(start, end)
            for index in _outermost(indexes) if only_outermost else indexes:
                yield Field((*self.path, index), self.offset + index * self.type.stride, element)
        else:
            members = self._members(start, end)
            for position in (
                _outermost(range(len(members))) if only_outermost else range(len(members))
            ):
                yield members[position]

    def fills(self, start: int, end: int) -> bool:
        return (self.offset, self.end) == (start, end)

    def narrowest(self, start: int, end: int) -> "Field":
        """The innermost field outside which the range touches no other."""
        inner = list(self.inner(start, end, only_outermost=True))
        return inner[0].narrowest(start, end) if len(inner) == 1 else self

    def scalars(self, start: int, end: int) -> Iterator["Field"]:
        if self.is_scalar:
            yield self
        for each in self.inner(start, end):
            yield from each.scalars(start, end)

    def name_of(self, start: int, end: int) -> str:
        """Its name, or `slot[1]..slot[2]` if the range leaves some of it out."""
        touched = list(self.inner(start, end, only_outermost=True))
        whole = list(self.inner(self.offset, self.end, only_outermost=True))
        if len(touched) < 2 or (
            self.path and [it.path for it in touched] == [it.path for it in whole]
        ):
            return self.name
        return "..".join(each.narrowest(start, end).name for each in touched)


def _outermost(items: Sequence[int]) -> list[int]:
    return [items[0], items[-1]] if len(items) > 1 else list(items)


def field_at(layouts: Sequence[Layout], pool: int, offset: int, size: int) -> Field | None:
    """`pool` counts from 0. There is no field outside the pool's type."""
    if pool >= len(layouts):
        return None
    whole = Field((), layouts[pool].offset, layouts[pool].type)
    if offset >= whole.end or offset + size <= whole.offset:
        return None
    return whole.narrowest(offset, offset + size)


Locator = Callable[[int], tuple[int, int] | None]
"""Gives the pool, and the offset in its file, for an offset of an image."""


def _in_plain_pools(offset: int) -> tuple[int, int]:
    return divmod(offset, _engine.POOL_SPAN_BYTES)


def field_name(layouts: Sequence[Layout], place: tuple[int, int] | None, size: int) -> str:
    """`place` is a pool and an offset. The name is empty where there is no field."""
    field = place and field_at(layouts, *place, size)
    return field.name_of(place[1], place[1] + size) if place and field else ""


def name_fields(
    findings: Iterable[Finding], layouts: Sequence[Layout], locate: Locator = _in_plain_pools
) -> None:
    """Fills in the `field` of each step and each event of a timeline."""

    def name(offset: int | None, size: int | None) -> str | None:
        return None if offset is None else field_name(layouts, locate(offset), size or 1) or None

    for finding in variants_of(findings) if layouts else []:
        for step in finding.steps or []:
            if step.role != "crash":
                step.field = name(step.offset, step.size)
        if timeline := finding.timeline:
            timeline.fields = [name(line, LINE_BYTES) or "" for line in timeline.lines]
            for event in timeline.events:
                event.field = name(
                    event.offset, LINE_BYTES if event.kind == "flush" else event.size
                )
