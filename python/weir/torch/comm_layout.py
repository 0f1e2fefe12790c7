"""Lays a step's buffers out in one segment, as a pure function of which of them were live together.

Each buffer gets an offset of its own, clear of every buffer that it has ever met. Some order of first fits
gives the lowest such layout, so the search is over orders: buffers that stick out move forward.
"""

import random
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

_TRIES = 400
_GOOD_ENOUGH = 1.02  # of the peak


class Span(NamedTuple):
    """A live buffer. One that lies outside the segment has no offset."""

    number: int
    size: int
    offset: int | None


def _lowest_fit(size: int, taken: Iterable[tuple[int, int]]) -> int:
    offset = 0
    for start, length in sorted(taken):
        if start >= offset + size:
            break
        offset = max(offset, start + length)
    return offset


class Layout:
    """Buffers are numbered in the order in which they first came."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[Hashable, int], int] = {}
        self._sizes: list[int] = []
        self._rivals: list[set[int]] = []
        self._peak = 0
        self.offsets: list[int] = []

    def __len__(self) -> int:
        return len(self._sizes)

    def note(self, name: Hashable, size: int, live: Sequence[Span]) -> int:
        """Takes note of a buffer that joins the live ones, and gives its number."""
        rivals = {span.number for span in live}
        copy = 0
        while (number := self._numbers.setdefault((name, copy), len(self))) in rivals:
            copy += 1
        if number == len(self):
            self._sizes.append(0)
            self._rivals.append(set())
        self._sizes[number] = max(self._sizes[number], size)
        self._rivals[number] |= rivals
        for rival in rivals:
            self._rivals[rival].add(number)
        self._peak = max(self._peak, size + sum(span.size for span in live))
        return number

    def place(self, number: int, size: int, live: Sequence[Span], room: int) -> int | None:
        """The planned offset, else an end of the segment, else the lowest gap, else None."""
        taken = [(span.offset, span.size) for span in live if span.offset is not None]
        for offset in (*self.offsets[number : number + 1], 0, room - size, _lowest_fit(size, taken)):
            clear = all(offset + size <= start or start + length <= offset for start, length in taken)
            if clear and 0 <= offset <= room - size:
                return offset
        return None

    def _fit_in_order(self, order: list[int]) -> list[int]:
        offsets: dict[int, int] = {}
        for number in order:
            taken = [(offsets[each], self._sizes[each]) for each in self._rivals[number] if each in offsets]
            offsets[number] = _lowest_fit(self._sizes[number], taken)
        return [offsets[number] for number in range(len(self))]

    def plan(self) -> int:
        """Chooses the offsets, and gives the size of the segment that they need."""
        order, dice, goal = list(range(len(self))), random.Random(0), self._peak * _GOOD_ENOUGH
        lowest = sum(self._sizes) + 1
        for _ in range(_TRIES):
            offsets = self._fit_in_order(order)
            ends = [offset + size for offset, size in zip(offsets, self._sizes, strict=True)]
            if max(ends, default=0) < lowest:
                lowest, self.offsets = max(ends, default=0), offsets
            if lowest <= goal:
                break
            for number in [number for number in order if ends[number] > goal]:
                position = order.index(number)
                order.insert(int(dice.random() * position), order.pop(position))
        return lowest
