"""Keeps DistributedDataParallel's buckets, and nothing else, in one segment of a communication pool.

The reducer has no hook for its memory, so dispatch modes see its buckets as it uses or makes them, and three
of its methods are wrapped; reducers that have not been placed behave as before. A bucket changes pool by a
resize of its storage, which every view of it follows.

A process group holds an all-reduced bucket until its watchdog has seen the work end, which is at another
moment on each rank. So the old buckets are taken out of the pool at the rebuild, and not left to die there.
"""

import contextlib
import functools
import os
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import GradBucket, Reducer
from torch.nn.parallel import DistributedDataParallel
from torch.utils._python_dispatch import TorchDispatchMode

from weir._errors import InvalidStateError
from weir.torch import comm_paths, comm_watchdog, install
from weir.torch.comm_pool import CommPool

_ALIGNMENT = 512

_Reducer: Any = Reducer
_zeros_like_buckets = _Reducer._get_zeros_like_grad_buckets
_rebuild_buckets = _Reducer._rebuild_buckets
_prepare_for_backward = _Reducer.prepare_for_backward
_Model: Any = DistributedDataParallel
_match_reduction = _Model._match_all_reduce_for_bwd_pass


class _Intercept(TorchDispatchMode):
    """Hands one operator to a function."""

    def __init__(self, operator: Any, handler: Callable[..., torch.Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._operator, self._handler = operator, handler

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (self._handler if func is self._operator else func)(*args, **(kwargs or {}))


def _grad_buckets(reducer: Reducer) -> list[GradBucket]:
    with _Intercept(torch.ops.aten.zeros_like.default, lambda bucket, **_: bucket):
        return list(_zeros_like_buckets(reducer))


def buckets_of(reducer: Reducer) -> list[torch.Tensor]:
    return [bucket.buffer() for bucket in _grad_buckets(reducer)]


def _has_views(bucket: torch.Tensor) -> bool:
    storage = bucket.untyped_storage()
    return torch._C._storage_Use_Count(storage._cdata) > 2  # the bucket and that object are two


def asks_for_pytorchs_pool() -> bool:
    """Given multicast, the reducer then makes its buckets in a registered pool that it never gives back."""
    return os.environ.get("DDP_DISABLE_COMM_MEM", "1") != "1"


@contextlib.contextmanager
def without_pytorchs_pool() -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        if asks_for_pytorchs_pool():
            undo.callback(os.putenv, "DDP_DISABLE_COMM_MEM", os.environ["DDP_DISABLE_COMM_MEM"])
            os.putenv("DDP_DISABLE_COMM_MEM", "1")
        yield


def room_for(model: DistributedDataParallel, nbytes: int) -> int:
    """Bytes for that many of buckets, in any order of the parameters: only a type's last is under its cap."""
    parameters, _ = model._build_params_for_reducer()  # type: ignore[no-untyped-call]
    cap = min(vars(dist)["_DEFAULT_FIRST_BUCKET_BYTES"], model.bucket_bytes_cap, *model.bucket_bytes_cap_list)
    buckets = nbytes // max(cap, 1) + len({each.dtype for each in parameters})
    return nbytes + _ALIGNMENT * min(buckets, len(parameters))


class Buckets:
    """The buckets of one model, and their pool."""

    def __init__(self, model: DistributedDataParallel) -> None:
        self.pool, self.device = CommPool(model.device), model.device
        self.claimed = False  # by place_ddp, whose caller then owns the pool
        self._model = weakref.ref(model)
        self._placed: list[torch.Tensor] = []
        self._stream = torch.cuda.current_stream(model.device)
        self._hooked = False
        self._reductions = 0
        self._rebuilt: bool = getattr(model, "_has_rebuilt_buckets", False)

    @contextlib.contextmanager
    def _emptied(self) -> Iterator[list[tuple[torch.UntypedStorage, int]]]:
        """Takes the memory from the reducer's buckets for a while, so that a move never needs the room twice,
        unless gradients lie in them. Lists their storages and sizes."""
        model = self._model()
        in_use = model is None or (
            model.gradient_as_bucket_view and any(each.grad is not None for each in model.parameters())
        )
        sizes = [(bucket.untyped_storage(), bucket.untyped_storage().nbytes()) for bucket in self._placed]
        try:
            for storage, _ in sizes:
                if not in_use:
                    storage.resize_(0)
            yield sizes
        finally:
            for storage, size in sizes:
                if storage.nbytes() != size:
                    storage.resize_(size)

    def move_in(self, reducer: Reducer, room: int | None) -> None:
        """Moves the reducer's buckets to the pool, after reserving `room` there."""
        self._placed = buckets_of(reducer)
        with self._emptied() as sizes:
            if room:
                self.pool.reserve(room)
            with self.pool.scope():
                for storage, size in sizes:
                    storage.resize_(size)

    def leave(self) -> None:
        """Closes the pool, and gives the reducer's buckets ordinary memory."""
        with self._emptied():
            self.move_out()
            self.pool.close()

    def move_out(self) -> None:
        """Empties the pool. A bucket keeps its contents if a view or a hook may still read them."""
        while self._placed:
            holders = self._placed[-1]._use_count()  # type: ignore[attr-defined]
            held = holders > 1 or sys.getrefcount(self._placed[-1]) > 2  # the list and that call are two
            storage = self._placed[-1].untyped_storage()
            storage.resize_(
                storage.nbytes() if (held and self._hooked) or _has_views(self._placed[-1]) else 0
            )
            self._placed.pop()

    @contextlib.contextmanager
    def _making(self) -> Iterator[None]:
        """A block that changed stream would cost a wait over all streams, where a receive may be pending. The
        reducer makes buckets only once the host has seen the work on the old ones end."""
        with torch.cuda.device(self.device), torch.cuda.stream(self._stream), self.pool.scope():
            yield

    def _clear(self) -> None:
        sizes = [bucket.nbytes for bucket in self._placed]
        self.move_out()
        if len(sizes) > 1:  # the pool would reuse their places for equal sizes, and strand what lies between
            with self._making():
                torch.empty(sum(sizes), dtype=torch.uint8, device=self.device)

    @contextlib.contextmanager
    def made_in_pool(self) -> Iterator[list[torch.Tensor]]:
        """Puts the buckets that the reducer makes in place of the old ones, and lists them."""
        new: list[torch.Tensor] = []

        def empty(*args: Any, **kwargs: Any) -> torch.Tensor:
            make = functools.partial(torch.ops.aten.empty.memory_format, *args, **kwargs)
            # The reducer also makes integer tensors, for the buckets' order and the unused parameters.
            if kwargs.get("device") != self.device or kwargs.get("dtype") == torch.int32:
                return make()  # type: ignore[no-any-return]
            if not new:  # it has just dropped the old buckets
                self._clear()
                self._placed = new
            with self._making():
                new.append(make())
            return new[-1]

        with without_pytorchs_pool(), _Intercept(torch.ops.aten.empty.memory_format, empty):
            yield new

    def note_reduction(self) -> None:
        """In the first NCCL makes its connections, and that has no timeout without Weir either."""
        self._reductions += 1
        if (
            self._reductions == 2
            and (model := self._model()) is not None
            and comm_paths.has_nvls(self.device)
        ):
            comm_watchdog.watch(model.process_group, self.device)

    def rebuild(self, reducer: Reducer) -> bool:
        """Runs before every forward pass, so it watches the reducer only while a rebuild is to come."""
        if (model := self._model()) is not None:
            self._hooked = bool(model._comm_hooks)
        due = (
            not self._rebuilt
            and model is not None
            and (model.static_graph or not model.find_unused_parameters)
        )
        with self.made_in_pool() if due else contextlib.nullcontext() as new:
            if not _rebuild_buckets(reducer):
                return False
        self._rebuilt = True
        if not new:  # as after _update_process_group
            self._clear()
            self.move_in(reducer, None)
        return True


class Watcher(Protocol):
    """Is told of two moments of each step, also on a rank that has run out of inputs."""

    def before_forward(self, reducer: Reducer) -> None: ...

    def before_reduction(self, reducer: Reducer, joined: bool) -> None: ...


placed: weakref.WeakKeyDictionary[Reducer, Buckets] = weakref.WeakKeyDictionary()
watchers: weakref.WeakKeyDictionary[Reducer, Watcher] = weakref.WeakKeyDictionary()


def _before_forward(reducer: Reducer) -> Any:
    if watcher := watchers.get(reducer):
        watcher.before_forward(reducer)
    buckets = placed.get(reducer)
    return buckets.rebuild(reducer) if buckets else _rebuild_buckets(reducer)


def _before_backward(reducer: Reducer, *outputs: Any) -> Any:
    if watcher := watchers.get(reducer):
        watcher.before_reduction(reducer, joined=False)
    if buckets := placed.get(reducer):
        buckets.note_reduction()
    return _prepare_for_backward(reducer, *outputs)


def _zeroed_buckets(reducer: Reducer) -> Any:
    """A rank that has run out of inputs all-reduces these. They must be registered, as the others' are."""
    if watcher := watchers.get(reducer):
        watcher.before_reduction(reducer, joined=True)
    if reducer not in placed:
        return _zeros_like_buckets(reducer)
    buckets = _grad_buckets(reducer)
    for bucket in buckets:
        bucket.buffer().zero_()
    return buckets


def _matching_reduction(model: DistributedDataParallel) -> None:
    """The gradients of a rank that has joined may lie in the buckets, and must come out as they were."""
    in_use = model.reducer in placed and model.gradient_as_bucket_view
    saved = [(bucket, bucket.clone()) for bucket in buckets_of(model.reducer)] if in_use else []
    _match_reduction(model)
    for bucket, contents in saved:
        bucket.copy_(contents)


@functools.cache
def wrap_reducer() -> None:
    uncompiled: Any = torch.compiler.disable
    _Reducer._rebuild_buckets = uncompiled(_before_forward)
    _Reducer.prepare_for_backward = uncompiled(_before_backward)
    _Reducer._get_zeros_like_grad_buckets = _zeroed_buckets
    _Model._match_all_reduce_for_bwd_pass = _matching_reduction


def why_not_placeable(model: DistributedDataParallel) -> str | None:
    if model._use_python_reducer or model._delay_all_reduce_all_params:
        return "this model reduces its gradients without buckets"
    if getattr(model, "lazy_bucket_allocation", False):
        return "this model makes its buckets anew in each step"
    if any(model._build_params_for_reducer()[1]):  # type: ignore[no-untyped-call]
        return "a communication pool cannot hold sparse gradients"
    if model.is_multi_device_module:
        return "a communication pool serves one device, and this model spans several"
    return None


def move_to_pool(model: DistributedDataParallel) -> Buckets:
    if reason := why_not_placeable(model):
        raise ValueError(reason)
    model._check_reducer_finalized()  # type: ignore[no-untyped-call]
    buckets = Buckets(model)
    room = room_for(model, sum(bucket.nbytes for bucket in buckets_of(model.reducer)))
    try:
        buckets.pool.attach(model.process_group)
        buckets.move_in(model.reducer, room)
    except BaseException:
        buckets.leave()
        raise
    placed[model.reducer] = buckets
    wrap_reducer()
    return buckets


def place_ddp(model: DistributedDataParallel) -> CommPool:
    """Puts the model's buckets, now and after their rebuild, in a pool attached to its process group. If Weir
    has done so by itself, this gives that pool.

    Every rank calls it, between steps and best before the first.
    """
    if not isinstance(model, DistributedDataParallel):
        raise TypeError(f"place_ddp takes a DistributedDataParallel, not a {type(model).__name__}")
    if not install():
        return CommPool()
    buckets = (hasattr(model, "reducer") and placed.get(model.reducer)) or move_to_pool(model)
    if buckets.claimed:
        raise InvalidStateError("this model's buckets are already in a communication pool")
    watchers.pop(model.reducer, None)
    buckets.pool.attach(model.process_group)
    buckets.claimed = True
    return buckets.pool
