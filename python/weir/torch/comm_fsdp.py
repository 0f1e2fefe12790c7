"""Serves FSDP2's all-gather outputs and reduce-scatter inputs from communication pools.

Those are the buffers that NVLS needs registered. FSDP2 drops each at a fixed point of its step, and neither
the collector nor the watchdog holds one, so all ranks free them in the same order. A reduce-scatter's output
becomes the gradients, which live as long as the program likes, so it stays in the compute pool.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch.distributed.fsdp import FSDPModule
from torch.distributed.fsdp._fully_shard._fsdp_collectives import DefaultAllGather, DefaultReduceScatter

from weir.torch.comm_pool import CommPool

_Size = Sequence[int | torch.SymInt]


class FsdpPools(NamedTuple):
    """The pools of the modules that are sharded over one group. Each is used from one stream."""

    group: dist.ProcessGroup
    gather: CommPool
    scatter: CommPool


def _empty_in(pool: CommPool, size: _Size, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    with pool.scope():
        return torch.empty(size, dtype=dtype, device=device)


class _AllGather(DefaultAllGather):
    def __init__(self, pool: CommPool) -> None:
        self._pool = pool

    def allocate(self, size: _Size, *, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
        return _empty_in(self._pool, size, dtype, device)


class _ReduceScatter(DefaultReduceScatter):
    """FSDP2 asks for the input and then for the output, which is one rank's part of it."""

    def __init__(self, pool: CommPool, ranks: int) -> None:
        self._pool, self._ranks = pool, ranks
        self._input_elements: int | None = None

    def allocate(self, size: _Size, *, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
        elements = math.prod(map(int, size))
        if elements * self._ranks == self._input_elements:
            self._input_elements = None
            return torch.empty(size, dtype=dtype, device=device)
        self._input_elements = elements
        return _empty_in(self._pool, size, dtype, device)


def _shard_group(mesh_info: Any) -> dist.ProcessGroup | None:
    group: dist.ProcessGroup | None = getattr(mesh_info, "shard_process_group", None)
    return group if group is not None and group.size() > 1 else None


def _sharded(modules: list[FSDPModule]) -> list[tuple[FSDPModule, Any, dist.ProcessGroup]]:
    """Those that communicate, each with its parameter group and its process group."""
    found = []
    for module in modules:
        parameters = module._get_fsdp_state()._fsdp_param_group
        if parameters is None or (group := _shard_group(parameters.mesh_info)) is None:
            continue
        in_place = (type(parameters._all_gather_comm), type(parameters._reduce_scatter_comm))
        if in_place != (DefaultAllGather, DefaultReduceScatter):
            raise ValueError(f"{type(module).__name__} already has a custom all-gather or reduce-scatter")
        found.append((module, parameters, group))
    return found


def place_fsdp(model: torch.nn.Module, *, force_sum: bool = False) -> list[FsdpPools]:
    """Serves the buffers of every FSDP2 module in the model from new pools, a pair for each process group.

    Every rank calls it, after the last `fully_shard`. NVLS only sums, and FSDP2 averages: `force_sum` makes
    it sum and then divide, which can change the last bits of the results.
    """
    modules = [module for module in model.modules() if isinstance(module, FSDPModule)]
    if not modules:
        raise ValueError(f"this {type(model).__name__} has no module that fully_shard was applied to")
    pools: dict[dist.ProcessGroup, FsdpPools] = {}
    for module, parameters, group in _sharded(list(modules)):
        if group not in pools:
            pools[group] = FsdpPools(group, CommPool(parameters.device), CommPool(parameters.device))
        _, gather, scatter = pools[group]
        gather.attach(group)
        scatter.attach(group)
        if (regather_group := _shard_group(parameters.post_forward_mesh_info)) is not None:
            gather.attach(regather_group)
        if gather.enabled:
            module.set_custom_all_gather(_AllGather(gather))
            module.set_custom_reduce_scatter(_ReduceScatter(scatter, group.size()))
    if force_sum:
        for each in modules:
            each.set_force_sum_reduction_for_comms(True)
    return list(pools.values())
