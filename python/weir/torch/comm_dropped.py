"""Ends the pools that Weir made by itself for DDP models, once the program has dropped those.

No collective uses such a pool again, so each rank may end it when it likes. But a collector can run on any
thread and inside any call, so what it drops waits for the program's `gc.collect` or `empty_cache`, or the
next model.
"""

import contextlib
import functools
import gc
import os
import threading
import weakref
from typing import NamedTuple

import torch

from weir.torch.comm_ddp import Buckets

_MOST_POOLS = 32  # of a device's 63, which the program's own pools share
_PATIENCE_SECONDS = 5


class _Entry(NamedTuple):
    buckets: Buckets
    user: weakref.ref[object]
    process: int
    maker: threading.Thread


_entries: list[_Entry] = []
_collector = {"phase": "stop"}


def _may_end(entry: _Entry) -> bool:
    """NCCL's registrations have no lock, so a pool is ended by the thread that made it, while that lives."""
    mine = entry.maker is threading.current_thread() or not entry.maker.is_alive()
    return entry.user() is None and entry.process == os.getpid() and mine


def _falls_idle(device: torch.device) -> bool:
    """The device's work may never end: a peer has died, or waits for this thread to send."""
    idle = threading.Event()

    def wait() -> None:
        try:
            torch.cuda.synchronize(device)
        except RuntimeError:  # the program meets that error itself
            return
        idle.set()

    waiter = threading.Thread(target=wait, daemon=True)
    waiter.start()
    waiter.join(_PATIENCE_SECONDS)
    return idle.is_set()


def _end(buckets: Buckets) -> bool:
    if torch.cuda.is_current_stream_capturing() or not _falls_idle(buckets.device):
        return False
    buckets.move_out()
    buckets.pool.close()
    return True


def _release() -> None:
    for entry in list(filter(_may_end, _entries)):
        with contextlib.suppress(RuntimeError):  # such as no room for its gradients: it is tried again later
            if not entry.buckets.claimed and not _end(entry.buckets):
                return
            _entries.remove(entry)


def _dropped() -> None:
    if _collector["phase"] == "stop":
        _release()


def _follow_collector(phase: str, _: object) -> None:
    _collector["phase"] = phase


@functools.cache
def _watch() -> None:
    empty_cache, collect = torch._C._cuda_emptyCache, gc.collect

    @functools.wraps(collect)
    def collecting(generation: int = 2) -> int:
        found = collect(generation)
        _dropped()
        return found

    def releasing() -> None:
        _release()
        empty_cache()

    torch._C._cuda_emptyCache = torch.compiler.disable(releasing)  # type: ignore[no-untyped-call]
    gc.collect = torch.compiler.disable(collecting)  # type: ignore[no-untyped-call]
    gc.callbacks.append(_follow_collector)


def release_after(user: object, buckets: Buckets) -> None:
    _watch()
    _entries.append(_Entry(buckets, weakref.ref(user), os.getpid(), threading.current_thread()))
    weakref.finalize(user, torch.compiler.disable(_dropped)).atexit = False  # type: ignore[no-untyped-call]


def make_way() -> str | None:
    """Ends what it can before another pool is made, or says why there is no room for one."""
    if len(_entries) >= _MOST_POOLS:
        gc.collect()
    _release()
    return f"{_MOST_POOLS} other models have pools" if len(_entries) >= _MOST_POOLS else None
