"""Runs a case of fsdp_jobs.py, and reports where each collective's buffers lay and what the pools held."""

import ctypes
import gc
from unittest import mock

import fsdp_jobs
import torch.distributed as dist
from torch.distributed.fsdp._fully_shard._fsdp_collectives import DefaultAllGather, DefaultReduceScatter

from weir import _library
from weir._switch import disabled
from weir.torch import comm_pool


def locate(address):
    """The segment and the offset of a communication pool's block."""
    segment, offset = ctypes.c_uint64(), ctypes.c_size_t()
    arguments = ctypes.c_void_p(address), ctypes.byref(segment), ctypes.byref(offset)
    if disabled() or _library.library().weir_comm_locate(_library.default_allocator(), *arguments):
        return None
    return [segment.value, offset.value]


def figures(pool):
    gauges = pool.stats().gauges
    return {
        "segments": gauges["handles"].current,
        "registered": list(pool.registered()),
        "window": pool.symmetric,
        "reserved": gauges["reserved_bytes"].current,
        "peak": gauges["live_bytes"].peak,
        "live": gauges["live_bytes"].current,
    }


class Watch:
    """Rank 1 alone keeps every buffer for a step, as a profiler would, and collects garbage."""

    def __init__(self, find=locate):
        self.steps, self.pools = [[]], []
        self._find, self._earlier, self._kept = find, list(comm_pool._pools), []

    def _spy(self, owner, kind):
        original = owner.__call__

        def call(comm, output_tensor, input_tensor, group, *rest, **named):
            whole = output_tensor if kind == "gather" else input_tensor
            storages = {each.untyped_storage().data_ptr() for each in (output_tensor, input_tensor)}
            note = {"kind": kind, "bytes": whole.nbytes, "place": self._find(whole.data_ptr())}
            sums = kind == "scatter" and named.get("op", rest and rest[0]) == dist.ReduceOp.SUM
            self.steps[-1].append(note | {"in_place": len(storages) == 1, "sums": sums})
            if dist.get_rank() == 1 and note["place"]:
                self._kept.append(whole)
            return original(comm, output_tensor, input_tensor, group, *rest, **named)

        return mock.patch.object(owner, "__call__", call)

    def after_step(self, _step):
        mine = [pool for pool in comm_pool._pools if pool not in self._earlier and pool.enabled]
        self.pools.append([figures(pool) for pool in mine])
        self.steps.append([])
        self._kept.clear()
        if dist.get_rank() == 1:
            gc.collect(1)

    def run(self, case, device, width, **options):
        job = fsdp_jobs.Job(device, width, self.after_step, **options)
        with self._spy(DefaultAllGather, "gather"), self._spy(DefaultReduceScatter, "scatter"):
            losses = (getattr(fsdp_jobs, case) if isinstance(case, str) else case)(job)
        for group in job.groups:
            dist.destroy_process_group(group)
        return {"losses": losses, "steps": self.steps[:-1], "pools": self.pools}
