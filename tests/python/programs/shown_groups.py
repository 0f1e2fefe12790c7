"""CommPool's reports to `weir stats`, with real groups and a simulated GPU. NCCL and MemPool are replaced."""

import ctypes
import os
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from rank_scenarios import MIB, shown_by_weir_stats

from weir._library import check, library
from weir.torch import comm_pool

WORLD = "0 (default_pg)"
HOLDS = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p, ctypes.c_void_p)

sim, allocator = ctypes.c_void_p(), ctypes.c_void_p()
check(library().weir_sim_create((ctypes.c_size_t * 5)(40, 0, 1, 1024 * MIB, 0), ctypes.byref(sim)))
check(library().weir_create_simulated(sim, None, ctypes.byref(allocator)))
real_adapter, backend = comm_pool._adapter(), mock.Mock()
adapter = mock.Mock(weir_torch_comm_holds_segment=HOLDS(lambda _context, _segment: True))
adapter.weir_torch_comm_bind.return_value = adapter.weir_torch_comm_note_registered.return_value = None
comm_pool._adapter, comm_pool.default_allocator = lambda: adapter, lambda: allocator
comm_pool._nccl_backend = lambda _group, _device: backend
comm_pool.torch = mock.MagicMock(**{"cuda.MemPool.return_value.id": (0, 1)})
comm_pool._cuda_device = lambda index: torch.device("cuda", index)


def pool_of(size, *groups):
    pool = comm_pool.CommPool(0)
    for group in groups:
        pool.attach(group)
    check(library().weir_comm_reserve(pool._handle, ctypes.c_size_t(size), None))
    return pool


def groups_come_and_go():
    plain, odd = dist.new_group(), dist.new_group(group_desc="\0\n" + "é" * 100)
    first, second = pool_of(8 * MIB, None, plain), pool_of(4 * MIB, None, odd)
    assert shown_by_weir_stats() == {WORLD: 12 * MIB, "1": 8 * MIB, "2 (\\x00\n" + "é" * 43: 4 * MIB}
    first.detach(plain)
    second.detach()
    dist.destroy_process_group(odd)
    second.close()
    assert shown_by_weir_stats() == {WORLD: 8 * MIB}
    first.close()


def what_nccl_has_not_accepted_is_not_shown():
    refused = pool_of(2 * MIB)
    backend.register_mem_pool.side_effect = dist.DistBackendError("refused")
    with pytest.raises(dist.DistBackendError):
        refused.attach()
    backend.register_mem_pool.side_effect = None
    with mock.patch.dict(os.environ, NCCL_LOCAL_REGISTER="0"):
        pool_of(2 * MIB, None)
    assert shown_by_weir_stats() == {}
    adapter.weir_torch_comm_holds_segment = real_adapter.weir_torch_comm_holds_segment
    pool_of(2 * MIB, None)  # the real adapter has seen no registration
    assert shown_by_weir_stats() == {WORLD: 0}


def a_consolidated_segment_is_shown_and_its_refusal_raised():
    adapter.weir_torch_comm_holds_segment = HOLDS(lambda _context, _segment: True)
    pool, block = comm_pool.CommPool(0), ctypes.c_void_p()
    pool.attach(dist.new_group(group_desc="wide"))
    for size in (100 * MIB, 200 * MIB):
        check(library().weir_comm_alloc(pool._handle, ctypes.c_size_t(size), None, ctypes.byref(block)))
        check(library().weir_free(allocator, block, None))
    assert shown_by_weir_stats()["3 (wide)"] == 300 * MIB
    backend.register_mem_pool.side_effect = dist.DistBackendError("refused")
    with pytest.raises(dist.DistBackendError):
        pool.consolidate()
    backend.register_mem_pool.side_effect = None
    pool.consolidate()
    assert shown_by_weir_stats()["3 (wide)"] == 242 * MIB


dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
groups_come_and_go()
what_nccl_has_not_accepted_is_not_shown()
a_consolidated_segment_is_shown_and_its_refusal_raised()
print("done")
