"""Serves FSDP2's all-gather outputs and reduce-scatter inputs from communication pools.

Each group has a pair, which all its modules and pipeline stages share: NCCL already needs their collectives
in one order on every rank. A buffer is free once FSDP2's own records no longer name it, which is looked at
only in FSDP2's own hooks. A reduce-scatter's output becomes the gradients, which live as long as the program
likes, so it stays in the compute pool.
"""

import functools
import itertools
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakSet

import torch
import torch.distributed as dist
from torch.distributed.fsdp import FSDPModule
from torch.distributed.fsdp._fully_shard._fsdp_collectives import DefaultAllGather, DefaultReduceScatter
from torch.distributed.fsdp._fully_shard._fsdp_param_group import FSDPParamGroup
from torch.distributed.fsdp._fully_shard._fsdp_state import FSDPState

from weir._options import get_option
from weir.torch import comm_paths, install
from weir.torch.comm_pool import CommPool, _nccl_backend
from weir.torch.comm_staging import Buffer, Staging
from weir.torch.comm_vote import Vote

_Size = Sequence[int | torch.SymInt]
_Unit = Any  # an FSDPParamGroup: parameters that are gathered together
_Context = Any  # an FSDPCommContext, which the units under one root share

_DEVICE_TYPE = "cuda"
_OPTIMIZER_STATES = 2  # Adam's, for each parameter


class FsdpPools(NamedTuple):
    """The pools of the modules that are sharded over one group."""

    group: dist.ProcessGroup
    gather: CommPool
    scatter: CommPool


class _Pair:
    """One group's pools, and a number for each unit that has used them."""

    def __init__(self, group: dist.ProcessGroup, device: torch.device, automatic: bool) -> None:
        off = "the pool is off" if get_option("comm_pool") == "off" else None
        objection = comm_paths.objection(device, gathers=True) if automatic else off
        vote = Vote(group, "FSDP2's buffers", "automatic" if automatic else "asked for", objection)
        self.gather = Staging("FSDP2's all-gather buffers", group, device, vote)
        self.scatter = Staging("FSDP2's reduce-scatter buffers", group, device, vote)
        self.stagings = (self.gather, self.scatter)
        self.units: WeakKeyDictionary[_Unit, int] = WeakKeyDictionary()
        self._numbers = itertools.count()
        self.gather.refused = self.scatter.refused = objection is not None

    def number_of(self, unit: _Unit) -> int:
        if unit not in self.units:
            self.units[unit] = next(self._numbers)
        return self.units[unit]

    def bytes_to_come(self) -> int:
        """While gradients accumulate, the optimizer may not have made its state yet."""
        shards = [each.sharded_param for unit in self.units for each in unit.fsdp_params]
        return _OPTIMIZER_STATES * sum(each._local_tensor.nbytes for each in shards if each.grad is not None)


_pairs: list[_Pair] = []
_reducing: WeakSet[_Context] = WeakSet()  # those that have reduced since their last backward pass ended


class _Placement:
    """The pairs that some modules share: all of a process's, or those of one call of `place_fsdp`."""

    def __init__(self, automatic: bool) -> None:
        self._automatic = automatic
        self._pairs: WeakKeyDictionary[dist.ProcessGroup, _Pair] = WeakKeyDictionary()

    def pair_of(self, group: dist.ProcessGroup, device: torch.device) -> _Pair:
        if group not in self._pairs:
            _end_unused_pairs()
            self._pairs[group] = _Pair(group, device, self._automatic)
            _pairs.append(self._pairs[group])
        return self._pairs[group]


def _end_unused_pairs() -> None:
    for pair in list(_pairs):
        if all(staging.finished and not staging.live for staging in pair.stagings):
            _pairs.remove(pair)
            for staging in pair.stagings:
                staging.close()


def _is_eager() -> bool:
    """A traced or captured step keeps its buffers where it has them natively."""
    return not torch.compiler.is_compiling() and not torch.cuda.is_current_stream_capturing()


def _held_by(unit: _Unit) -> set[int]:
    context = unit.comm_ctx
    deferred = getattr(context, "all_gather_state", None)
    gathers = [unit._all_gather_result, deferred and deferred.all_gather_result]
    scatters = getattr(context, "reduce_scatter_states", [getattr(context, "reduce_scatter_state", None)])
    held = [each.all_gather_output for each in gathers if each]
    held += [each.reduce_scatter_input for each in scatters if each]
    return {each.data_ptr() for each in held if isinstance(each, torch.Tensor)}


def _free_dropped(context: _Context) -> None:
    """Only this root's: another may have been collected on one rank and not yet on the next."""
    for pair in _pairs:
        for staging in pair.stagings:
            for buffer in list(staging.live):
                unit = buffer.owner()
                if unit is not None and unit.comm_ctx is context and buffer.address not in _held_by(unit):
                    staging.give(buffer)


def _pairs_under(context: _Context) -> list[_Pair]:
    return [pair for pair in _pairs if any(unit.comm_ctx is context for unit in pair.units)]


class _Placed:
    """What a unit's two collectives have in common."""

    def __init__(self, unit: _Unit, placement: _Placement) -> None:
        self.placement = placement
        self._unit: Callable[[], _Unit] = weakref.ref(unit)
        self._latest: tuple[Staging, Buffer] | None = None

    def _take(self, pair: _Pair, staging: Staging, elements: int, dtype: torch.dtype) -> torch.Tensor:
        unit = self._unit()
        if not (staging.active and elements):
            return torch.empty(elements, dtype=dtype, device=unit.device)
        tensor, buffer = staging.take((pair.number_of(unit), unit._training_state), unit, elements, dtype)
        self._latest = staging, buffer
        return tensor

    def _pool(self) -> CommPool | None:
        """The one in which the latest buffer lies."""
        return self._latest[0].pool if self._latest and self._latest[1].block else None

    def note_use(self) -> None:
        if self._latest:
            staging, buffer = self._latest
            staging.note_use(buffer)


class _AllGather(_Placed, DefaultAllGather):
    def allocate(self, size: _Size, *, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
        self._latest = None
        if not _is_eager():
            return torch.empty(size, dtype=dtype, device=device)
        unit = self._unit()
        _free_dropped(unit.comm_ctx)
        for pair in _pairs_under(unit.comm_ctx):  # a step starts with an all-gather, and with memory at ebb
            for staging in pair.stagings:
                if staging.active:
                    staging.review(pair.bytes_to_come)
        pair = self.placement.pair_of(unit.mesh_info.shard_process_group, device)
        tensor = self._take(pair, pair.gather, math.prod(map(int, size)), dtype)
        if self._pool():  # after reshard_after_forward=N the group is a smaller one, and each unit's own
            pair.gather.share_with(unit._all_gather_process_group)
        return tensor

    def __call__(
        self,
        output_tensor: torch.Tensor,
        input_tensor: torch.Tensor,
        group: dist.ProcessGroup,
        async_op: bool = False,
    ) -> dist.Work | None:
        work = super().__call__(output_tensor, input_tensor, group, async_op)
        if not async_op:
            self.note_use()
        return work


class _ReduceScatter(_Placed, DefaultReduceScatter):
    """FSDP2 asks for the input and then for the output, which is one rank's part of it."""

    _output_elements: int | None = None
    _has_divided = False

    def allocate(self, size: _Size, *, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
        elements = math.prod(map(int, size))
        if elements == self._output_elements:
            self._output_elements = None
            return torch.empty(size, dtype=dtype, device=device)
        self._latest = None
        if not _is_eager():
            return torch.empty(size, dtype=dtype, device=device)
        unit = self._unit()
        group = unit._reduce_scatter_process_group
        self._output_elements = elements // group.size()
        _free_dropped(unit.comm_ctx)
        _reducing.add(unit.comm_ctx)
        pair = self.placement.pair_of(group, device)
        return self._take(pair, pair.scatter, elements, dtype)

    def __call__(
        self,
        output_tensor: torch.Tensor,
        input_tensor: torch.Tensor,
        group: dist.ProcessGroup,
        op: Any,
        async_op: bool = False,
    ) -> Any:
        """NCCL 2.28 takes a symmetric kernel only for a sum, and with both buffers in a window."""
        work, pool = None, self._pool()
        part = input_tensor.view(group.size(), output_tensor.numel())[group.rank()]
        if self._latest and self._latest[0].wants_window and not self._has_divided:
            # A kernel's first launch may wait for the whole device, which only a first step can afford.
            torch.div(part, group.size(), out=output_tensor)
            self._has_divided = True
        if async_op or not (pool and pool.symmetric):
            work = super().__call__(output_tensor, input_tensor, group, op, async_op)
        else:
            averages = op == dist.ReduceOp.AVG
            super().__call__(part, input_tensor, group, dist.ReduceOp.SUM if averages else op)
            torch.div(part, group.size() if averages else 1, out=output_tensor)
        self.note_use()
        return work


def _then(owner: type, name: str, after: Callable[[Any], None]) -> None:
    """Has a method that takes no argument call `after` as it ends."""
    method = getattr(owner, name)

    @functools.wraps(method)
    def wrapper(self: Any) -> None:
        method(self)
        after(self)

    setattr(owner, name, wrapper)


def _after_copy_out(unit: _Unit) -> None:
    gather = unit._all_gather_comm
    if isinstance(gather, _AllGather) and gather._latest and _is_eager():
        gather.note_use()
        gather._latest = None
        _free_dropped(unit.comm_ctx)


def _after_backward(root: Any) -> None:
    context = root._comm_ctx
    if root._device.type != _DEVICE_TYPE or not _is_eager():
        return
    _free_dropped(context)
    if context in _reducing:
        _reducing.remove(context)
        for pair in _pairs_under(context):
            for staging in pair.stagings:
                staging.end_step()


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _after_forward(module: FSDPModule, _inputs: Any, _output: Any) -> None:
    if _is_eager():
        _free_dropped(module._get_fsdp_state()._comm_ctx)


def _watch_root(root: Any) -> None:
    module: Any = root._modules[0]
    watched = _after_forward in module._forward_hooks.values()
    if root._device.type == _DEVICE_TYPE and hasattr(module, "_get_fsdp_state") and not watched:
        module.register_forward_hook(_after_forward)


@functools.cache
def _watch_fsdp() -> None:
    _then(FSDPParamGroup, "wait_for_unshard", _after_copy_out)
    _then(FSDPState, "_root_post_backward_final_callback", _after_backward)
    _then(FSDPState, "_init_shared_state", _watch_root)


def _shard_group(mesh_info: Any) -> dist.ProcessGroup | None:
    group: dist.ProcessGroup | None = getattr(mesh_info, "shard_process_group", None)
    return group if group is not None and group.size() > 1 else None


def _adopt(unit: _Unit, placement: _Placement) -> None:
    """A collective of the program's own stays."""
    if type(unit._all_gather_comm) is DefaultAllGather:
        unit._all_gather_comm = _AllGather(unit, placement)
    if type(unit._reduce_scatter_comm) is DefaultReduceScatter:
        unit._reduce_scatter_comm = _ReduceScatter(unit, placement)


@functools.cache
def place_automatically() -> None:
    """Has every FSDP2 module placed as it first runs, if all ranks of its group turn out to do the same."""
    placement = _Placement(automatic=True)

    def adopt(unit: _Unit) -> None:
        if unit.device.type != _DEVICE_TYPE or (group := _shard_group(unit.mesh_info)) is None:
            return
        try:
            _nccl_backend(group, unit.device)
        except (ValueError, RuntimeError):
            return
        if type(unit._all_gather_comm) is DefaultAllGather:
            placement.pair_of(group, unit.device)  # notes what is live before the first step
        _adopt(unit, placement)

    _watch_fsdp()
    _then(FSDPParamGroup, "lazy_init", adopt)


def _units_of(module: FSDPModule) -> list[_Unit]:
    """Those that communicate. Later releases have several to a module."""
    state: Any = module._get_fsdp_state()
    units = state._fsdp_param_groups if hasattr(state, "_fsdp_param_groups") else [state._fsdp_param_group]
    units = [unit for unit in units if unit is not None and _shard_group(unit.mesh_info)]
    known = (DefaultAllGather, DefaultReduceScatter, _AllGather, _ReduceScatter)
    if any(type(each) not in known for unit in units for each in _collectives_of(unit)):
        raise ValueError(f"{type(module).__name__} already has a custom all-gather or reduce-scatter")
    return units


def _collectives_of(unit: _Unit) -> tuple[Any, Any]:
    return unit._all_gather_comm, unit._reduce_scatter_comm


def _bytes_of(unit: _Unit, reduced: bool) -> int:
    """What its all-gather is likely to need, or its reduce-scatter."""
    total = 0
    for each in unit.fsdp_params:
        policy, shard = each.mp_policy, each.sharded_param
        dtype = (reduced and policy.reduce_dtype) or policy.param_dtype or shard.dtype
        if shard.requires_grad or not reduced:
            total += each.padded_sharded_param_size.numel() * dtype.itemsize
    return int(total * unit.mesh_info.shard_process_group.size())


def _start(units: list[_Unit], placement: _Placement, sums: bool) -> None:
    """Unless told to prefetch, FSDP2 holds two all-gathers' buffers at most, and one reduce-scatter's."""
    gathers: dict[_Pair, list[int]] = {}
    scatters: dict[_Pair, list[int]] = {}
    for unit in units:
        pair = placement.pair_of(unit.mesh_info.shard_process_group, unit.device)
        gathers.setdefault(pair, []).append(_bytes_of(unit, reduced=False))
        pair = placement.pair_of(unit._reduce_scatter_process_group, unit.device)
        pair.scatter.wants_window = sums
        scatters.setdefault(pair, []).append(_bytes_of(unit, reduced=True))
    for pair, sizes in gathers.items():
        pair.gather.start_with(*sorted(sizes)[-2:])
    for pair, sizes in scatters.items():
        pair.scatter.start_with(max(sizes))
    for unit in units:
        _adopt(unit, placement)


def place_fsdp(model: torch.nn.Module, *, force_sum: bool = False) -> list[FsdpPools]:
    """Serves the buffers of every FSDP2 module in the model from pools, a pair for each process group.

    Every rank calls it, after the last `fully_shard`. Modules that are placed already keep their pools.
    NCCL's fast reduce-scatters only sum, and FSDP2 averages: `force_sum` makes it sum and then divide, which
    can change the last bits of the results.
    """
    modules = [module for module in model.modules() if isinstance(module, FSDPModule)]
    if not modules:
        raise ValueError(f"this {type(model).__name__} has no module that fully_shard was applied to")
    units = list(dict.fromkeys(unit for module in modules for unit in _units_of(module)))
    groups = {unit.mesh_info.shard_process_group: unit for unit in units}
    for module in modules if force_sum else ():
        module.set_force_sum_reduction_for_comms(True)
    if not install():
        return [FsdpPools(group, CommPool(), CommPool()) for group in groups]
    for group, unit in groups.items():
        _nccl_backend(group, unit.device)  # refuses another backend before anything is made
    _watch_fsdp()
    for module in modules:
        if module._get_fsdp_state()._is_root:
            _watch_root(module._get_fsdp_state())
    new = [unit for unit in units if not isinstance(unit._all_gather_comm, _AllGather)]
    _start(new, _Placement(automatic=False), sums=force_sum or get_option("auto_comm") == "all")
    pairs = {g: unit._all_gather_comm.placement.pair_of(g, unit.device) for g, unit in groups.items()}
    return [FsdpPools(group, pair.gather.pool, pair.scatter.pool) for group, pair in pairs.items()]
