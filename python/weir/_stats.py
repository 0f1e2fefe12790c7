"""Gauges and counters. Their names come from the library's tables."""

import ctypes
from typing import Literal, NamedTuple

from weir._library import check, default_allocator, library, table

# In the order of weir_pool and weir_sizes.
_POOLS = ("compute", "comm", "private", "all")
_SIZES = ("all", "small", "large")


class Gauge(NamedTuple):
    """A figure that rises and falls. The fields are in the order of weir_reading."""

    current: int
    peak: int
    added: int
    removed: int


class Stats(NamedTuple):
    """One pool's figures, all from the same moment."""

    gauges: dict[str, Gauge]
    counters: dict[str, int]


def _choice(what: str, value: str, choices: tuple[str, ...]) -> int:
    if value not in choices:
        raise ValueError(f"{what} must be one of {', '.join(choices)}, not {value!r}")
    return choices.index(value)


def _unpack(figures: ctypes.c_void_p, sizes: int) -> Stats:
    weir = library()
    gauges = {
        name: Gauge(*(weir.weir_stats_gauge(figures, index, sizes, at) for at in range(len(Gauge._fields))))
        for index, name in enumerate(table(weir.weir_gauge_name))
    }
    counters = {
        name: weir.weir_stats_counter(figures, index)
        for index, name in enumerate(table(weir.weir_counter_name))
    }
    return Stats(gauges, counters)


def _consume(figures: ctypes.c_void_p, sizes: int) -> Stats:
    try:
        return _unpack(figures, sizes)
    finally:
        library().weir_stats_free(figures)


def stats(
    device: int = 0,
    pool: Literal["compute", "comm", "private", "all"] = "compute",
    sizes: Literal["all", "small", "large"] = "all",
) -> Stats:
    """Reads the figures of the compute pool, of all communication pools, of all private pools (graphs' and
    MemPools'), or of them all. `sizes` narrows the gauges to blocks of up to 1 MiB, or to the rest."""
    pool_id, sizes_id = _choice("pool", pool, _POOLS), _choice("sizes", sizes, _SIZES)
    if ctypes.c_int(device).value != device:
        raise ValueError(f"there is no device {device}")
    figures = ctypes.c_void_p()
    check(library().weir_stats_read(default_allocator(), device, pool_id, ctypes.byref(figures)))
    return _consume(figures, sizes_id)


def of_comm_pool(pool: ctypes.c_void_p) -> Stats:
    figures = ctypes.c_void_p()
    check(library().weir_comm_stats_read(pool, ctypes.byref(figures)))
    return _consume(figures, _SIZES.index("all"))


def zeros() -> Stats:
    gauges, counters = table(library().weir_gauge_name), table(library().weir_counter_name)
    return Stats(dict.fromkeys(gauges, Gauge(0, 0, 0, 0)), dict.fromkeys(counters, 0))
