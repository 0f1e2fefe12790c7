"""Scopes that choose where new tensors lie. Importing this module must not import torch."""

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from weir._errors import WeirError
from weir.torch import _build, _toolchain

if TYPE_CHECKING:
    from torch.cuda import MemPool
    from torch.types import Device


@contextlib.contextmanager
def use_mem_pool(pool: "MemPool", device: "Device" = None, *, backward: bool = False) -> Iterator[None]:
    """Like `torch.cuda.use_mem_pool`, which leaves out what a backward pass allocates on autograd's threads.

    With `backward`, passes started in the scope run on the calling thread, so they use the pool too.
    """
    import torch

    with contextlib.ExitStack() as scopes:
        scopes.enter_context(torch.cuda.use_mem_pool(pool, device))
        if backward:
            scopes.enter_context(torch.autograd.set_multithreading_enabled(False))
        yield


@functools.cache
def _legacy_ipc_switch() -> Any:
    switch = ctypes.CDLL(str(_build.adapter(_toolchain.find_torch()))).weir_torch_legacy_ipc
    switch.restype, switch.argtypes = ctypes.c_char_p, [ctypes.c_int, ctypes.c_bool]
    return switch


def _switch_legacy_ipc(device: int, *, on: bool) -> None:
    if reason := _legacy_ipc_switch()(device, on):
        raise WeirError(f"cannot switch legacy IPC memory: {reason.decode(errors='backslashreplace')}")


@contextlib.contextmanager
def legacy_ipc(device: "Device" = None) -> Iterator[None]:
    """Takes the calling thread's new tensors on a device from cudaMalloc, which cudaIpcGetMemHandle accepts.

    It does nothing when Weir is not PyTorch's allocator.
    """
    import torch
    from torch.cuda._utils import _get_device_index

    if torch.cuda.get_allocator_backend() != "weir":
        yield
        return
    current = torch.cuda.current_device()  # starts CUDA
    index = current if device is None else _get_device_index(device, optional=True)
    _switch_legacy_ipc(index, on=True)
    try:
        yield
    finally:
        _switch_legacy_ipc(index, on=False)
