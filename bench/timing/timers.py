"""The timed loop of churn.h, and the same in Python for CuPy, whose allocator is called from there."""

import ctypes
import random
import time
from collections.abc import Callable
from ctypes import byref, c_double, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any, NamedTuple

from timing.cases import Shape


class Turn(NamedTuple):
    """The fields of shape.h, in its order."""

    pairs: float
    mean_ns: float
    p50_ns: float
    p99_ns: float
    clock_ns: float


class CompiledTimer:
    def __init__(self, library: Path) -> None:
        self._library = ctypes.CDLL(str(library))

    def _call(self, name: str, *arguments: Any) -> None:
        function = getattr(self._library, name)
        function.restype = ctypes.c_char_p
        if (failure := function(*arguments)) is not None:
            raise RuntimeError(failure.decode(errors="replace"))

    def open(self, shape: Shape) -> Any:
        churn = c_void_p()
        self._call("churn_open", (c_uint64 * len(shape))(*shape), byref(churn))
        return churn

    def turn(self, churn: Any, seed: int, seconds: float) -> Turn:
        figures = (c_double * len(Turn._fields))()
        self._call("churn_turn", churn, c_uint64(seed), c_double(seconds), figures)
        return Turn(*figures)

    def close(self, churn: Any) -> None:
        self._call("churn_close", churn)

    def whole_run(self, shape: Shape, function: str, length: int) -> float:
        time_ns = c_double()
        self._call(function, (c_uint64 * len(shape))(*shape), c_size_t(length), byref(time_ns))
        return time_ns.value


class PythonTimer:
    """A block is freed when its last reference goes."""

    BATCH = 128

    def __init__(self, allocate: Callable[[int], Any], trim: Callable[[], None]) -> None:
        self._allocate, self._trim = allocate, trim

    @staticmethod
    def _draw_size(dice: random.Random, shape: Shape) -> int:
        return int(shape.least * (shape.most / shape.least) ** dice.random())

    def open(self, shape: Shape) -> Any:
        dice = random.Random(0)
        return shape, [self._allocate(self._draw_size(dice, shape)) for _ in range(shape.live)]

    def _run_batch(self, blocks: list[Any], steps: list[tuple[int, int]]) -> int:
        allocate, start = self._allocate, time.perf_counter_ns()
        for slot, size in steps:
            blocks[slot] = None
            blocks[slot] = allocate(size)
        return time.perf_counter_ns() - start

    def turn(self, churn: Any, seed: int, seconds: float) -> Turn:
        shape, blocks = churn
        dice = random.Random(seed + 1)

        def draw() -> list[tuple[int, int]]:
            return [(dice.randrange(shape.live), self._draw_size(dice, shape)) for _ in range(self.BATCH)]

        self._run_batch(blocks, draw())
        spent = pairs = 0
        while spent < seconds * 1e9:
            spent += self._run_batch(blocks, draw())
            pairs += self.BATCH
        batches = max(1, pairs // self.BATCH // 2)
        singles = sorted(self._run_batch(blocks, [step]) for _ in range(batches) for step in draw())
        clock = sum(self._run_batch(blocks, []) for _ in range(self.BATCH)) / self.BATCH
        return Turn(
            pairs, spent / pairs, singles[len(singles) // 2], singles[len(singles) * 99 // 100], clock
        )

    def close(self, churn: Any) -> None:
        churn[1].clear()
        self._trim()
