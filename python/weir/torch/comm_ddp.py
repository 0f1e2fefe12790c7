"""Keeps DistributedDataParallel's buckets, and nothing else, in a communication pool.

The reducer has no hook for its memory, so dispatch modes see its buckets as it uses or makes them, and two of
its methods are wrapped; reducers that were not given to `place_ddp` behave as before. A bucket changes pool
by a resize of its storage, which every view of it follows.

A process group holds an all-reduced bucket until its watchdog has seen the work end, which is at another
moment on each rank. So the old buckets are taken out of the pool at the rebuild, and not left to die there.
"""

import functools
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch._C._distributed_c10d import Reducer
from torch.nn.parallel import DistributedDataParallel
from torch.utils._python_dispatch import TorchDispatchMode

from weir._errors import InvalidStateError, WeirError
from weir.torch import install
from weir.torch.comm_pool import CommPool

_Reducer: Any = Reducer
_zeros_like_buckets = _Reducer._get_zeros_like_grad_buckets
_rebuild_buckets = _Reducer._rebuild_buckets


class _Intercept(TorchDispatchMode):
    """Hands one operator to a function."""

    def __init__(self, operator: Any, handler: Callable[..., torch.Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._operator, self._handler = operator, handler

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (self._handler if func is self._operator else func)(*args, **(kwargs or {}))


def _buckets_of(reducer: Reducer) -> list[torch.Tensor]:
    with _Intercept(torch.ops.aten.zeros_like.default, lambda bucket, **_: bucket):
        return [bucket.buffer() for bucket in _zeros_like_buckets(reducer)]


def _has_views(bucket: torch.Tensor) -> bool:
    storage = bucket.untyped_storage()
    return torch._C._storage_Use_Count(storage._cdata) > 2  # the bucket and that object are two


class _Buckets:
    """The buckets of one reducer."""

    def __init__(self, pool: CommPool, device: torch.device) -> None:
        self._pool, self._device = pool, device
        self._placed: list[torch.Tensor] = []

    def move_in(self, bucket: torch.Tensor, keep_contents: bool) -> None:
        storage = bucket.untyped_storage()
        size = storage.nbytes()
        if not keep_contents:  # then it never needs the room twice
            storage.resize_(0)
        try:
            with self._pool.scope():
                storage.resize_(size)
        finally:
            if storage.nbytes() != size:
                storage.resize_(size)
        self._placed.append(bucket)

    def _move_out(self, buckets: list[torch.Tensor]) -> None:
        while buckets:
            bucket = buckets.pop(0)
            storage = bucket.untyped_storage()
            storage.resize_(storage.nbytes() if _has_views(bucket) else 0)
        self._pool.trim()

    def rebuild(self, reducer: Reducer) -> bool:
        """Runs before every forward pass, and nearly always finds nothing to do."""
        old = list(self._placed)
        new: list[torch.Tensor] = []

        def empty(*args: Any, **kwargs: Any) -> torch.Tensor:
            make = functools.partial(torch.ops.aten.empty.memory_format, *args, **kwargs)
            # The reducer also makes integer tensors, to broadcast the new order.
            if kwargs.get("device") != self._device or kwargs.get("dtype") == torch.int32:
                return make()  # type: ignore[no-any-return]
            if not new:  # it has just dropped the old buckets
                self._placed = new
                self._move_out(old)
            with self._pool.scope():
                new.append(make())
            return new[-1]

        with _Intercept(torch.ops.aten.empty.memory_format, empty):
            rebuilt = bool(_rebuild_buckets(reducer))
        if rebuilt and not new:
            raise WeirError("this PyTorch made its new buckets in a way that Weir does not know")
        return rebuilt


_placed: WeakKeyDictionary[Reducer, _Buckets] = WeakKeyDictionary()


def _rebuild_in_pool(reducer: Reducer) -> Any:
    buckets = _placed.get(reducer)
    return buckets.rebuild(reducer) if buckets else _rebuild_buckets(reducer)


def _zeroed_buckets(reducer: Reducer) -> Any:
    """A rank that has run out of inputs all-reduces these. They must be registered, as the others' are."""
    if reducer not in _placed:
        return _zeros_like_buckets(reducer)
    with _Intercept(torch.ops.aten.zeros_like.default, lambda bucket, **_: bucket.zero_()):
        return _zeros_like_buckets(reducer)


@functools.cache
def _wrap_reducer() -> None:
    _Reducer._rebuild_buckets = torch.compiler.disable(_rebuild_in_pool)  # type: ignore[no-untyped-call]
    _Reducer._get_zeros_like_grad_buckets = _zeroed_buckets


def _check_placeable(model: DistributedDataParallel) -> None:
    if not hasattr(model, "reducer") or model._use_python_reducer:
        raise ValueError("this model reduces its gradients without buckets")
    if any(model._build_params_for_reducer()[1]):  # type: ignore[no-untyped-call]
        raise ValueError("a communication pool cannot hold sparse gradients")
    if model.is_multi_device_module:
        raise ValueError("a communication pool serves one device, and this model spans several")
    if model.reducer in _placed:
        raise InvalidStateError("this model's buckets are already in a communication pool")
    model._check_reducer_finalized()  # type: ignore[no-untyped-call]


def place_ddp(model: DistributedDataParallel) -> CommPool:
    """Puts the model's buckets, now and after their rebuild, in a new pool attached to its process group.

    Every rank calls it, between steps and best before the first.
    """
    if not isinstance(model, DistributedDataParallel):
        raise TypeError(f"place_ddp takes a DistributedDataParallel, not a {type(model).__name__}")
    if not install():
        return CommPool()
    _check_placeable(model)
    pool = CommPool(model.device)
    try:
        pool.attach(model.process_group)
    except BaseException:
        pool.close()
        raise
    buckets = _Buckets(pool, model.device)
    in_use = model.gradient_as_bucket_view and any(each.grad is not None for each in model.parameters())
    for bucket in _buckets_of(model.reducer):
        buckets.move_in(bucket, keep_contents=in_use)
    _placed[model.reducer] = buckets
    _wrap_reducer()
    return pool
