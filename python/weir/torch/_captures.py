"""Tells the adapter of a failed capture, on the one thread that can be sure of it: see csrc/capture.h."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any


def _reporting(call: Callable[..., None], report: Callable[[], None]) -> Callable[..., None]:
    @functools.wraps(call)
    def reporting(*args: Any, **options: Any) -> None:
        try:
            call(*args, **options)
        except BaseException:
            report()
            raise

    return reporting


@functools.cache
def report_failures(adapter: str) -> None:
    from torch.cuda import CUDAGraph

    report = ctypes.CFUNCTYPE(None)(("weir_torch_close_failed_captures", ctypes.CDLL(adapter)))
    for name in ("capture_begin", "capture_end"):
        setattr(CUDAGraph, name, _reporting(getattr(CUDAGraph, name), report))
