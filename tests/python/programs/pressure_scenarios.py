"""Where pools' memory comes from and when it goes back, run as the scenarios in scenarios.py are. None reads
a tensor's values, so they also run on the hollow runtime."""

import ctypes
import os
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_void_p

import torch
from pool_scenarios import (
    ORDINARY,
    SegmentAllocator,
    allow_only,
    capture,
    cuda_runtime,
    external_stream,
    fail_a_capture,
    foreign_capture,
    on_another_thread,
    private_segments,
    segment_of,
)
from scenarios import MIB, block, expect_stats, main, raises, scenario


def leave_idle(pool, size=64 * MIB):
    with torch.cuda.use_mem_pool(pool):
        block(size)
    return pool


def expect_no_room():
    allow_only(0)
    with raises(torch.OutOfMemoryError, "Tried to allocate"):
        block(48 * MIB)


@scenario
def a_failed_captures_own_memory_goes_back_at_empty_cache_and_on_a_full_card():
    worker = ThreadPoolExecutor(1)
    for where in (lambda call: call(), on_another_thread, lambda call: worker.submit(call).result()):
        where(fail_a_capture)
        assert private_segments()
        allow_only(0)
        block(24 * MIB)
        assert not private_segments()
        allow_only(1024 * MIB)
    fail_a_capture()
    torch.cuda.empty_cache()
    assert not private_segments()


@scenario
def dead_graphs_and_pools_and_ordinary_memory_go_back_inside_a_scope():
    pool = torch.cuda.MemPool()
    block(256 * MIB)
    with torch.cuda.use_mem_pool(pool):
        leave_idle(torch.cuda.MemPool())
        assert not private_segments()
        torch.cuda.empty_cache()
        expect_stats({"reserved_bytes.all.current": 0})
        capture(lambda: block(64 * MIB).fill_(1))
        allow_only(0)
        block(48 * MIB)


@scenario
def weights_in_a_pool_are_replaced_by_larger_ones_under_a_cap():
    source = SegmentAllocator()
    torch.cuda.init()
    allow_only(1536 * MIB)
    for allocator in (None, source.for_pytorch()):
        pool = torch.cuda.MemPool(allocator)
        with torch.cuda.use_mem_pool(pool):
            weights = [block(64 * MIB) for _ in range(16)]
            for index in range(16):
                weights[index] = block(68 * MIB)
        reserved = torch.cuda.memory_reserved()
        torch.cuda.empty_cache()
        assert torch.cuda.memory_reserved() == reserved > 16 * 68 * MIB
        del weights, pool
    assert not source.sizes
    expect_stats({"num_ooms": 0})


@scenario
def a_live_pools_idle_segments_serve_ordinary_tensors_other_pools_and_graphs():
    source = SegmentAllocator()
    for allocator, ask in (
        (source.for_pytorch(), lambda: block(48 * MIB)),
        (None, lambda: leave_idle(torch.cuda.MemPool(), 48 * MIB)),
        (None, lambda: capture(lambda: block(48 * MIB).fill_(1))),
    ):
        torch.cuda.empty_cache()
        pool = leave_idle(torch.cuda.MemPool(allocator))
        assert pool.snapshot()
        allow_only(2 * MIB)
        ask()
        assert not pool.snapshot()
        allow_only(1024 * MIB)


@scenario
def a_pool_that_a_graph_has_used_keeps_its_idle_segments():
    captured_into, opened_inside, earlier = (torch.cuda.MemPool() for _ in range(3))
    with torch.cuda.use_mem_pool(earlier):
        scratch = [block(64 * MIB)]

    def work():
        block(64 * MIB).fill_(1)
        leave_idle(opened_inside)
        scratch[0].fill_(1)

    graph, _ = capture(work, pool=captured_into.id)
    scratch.clear()
    expect_no_room()
    assert all(pool.snapshot() for pool in (captured_into, opened_inside, earlier))
    del graph


@scenario
def a_sleeping_pool_keeps_its_idle_segments():
    source = SegmentAllocator()
    pool = leave_idle(torch.cuda.MemPool(source.for_pytorch()))
    block(1)
    assert cuda_runtime().cudaFree(c_void_p(*source.sizes)) == 0
    expect_no_room()
    assert source.sizes and pool.snapshot()
    source.sizes.clear()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(pool))  # its segment cannot be freed again


@scenario
def a_rank_keeps_the_idle_segments_that_other_ranks_may_count_on():
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    source = SegmentAllocator()
    registered, supplied = (
        leave_idle(torch.cuda.MemPool()),
        leave_idle(torch.cuda.MemPool(source.for_pytorch())),
    )
    symmetric = leave_idle(torch.cuda.MemPool(source.for_pytorch(), no_split=True))
    registered.snapshot()  # as register_mem_pool takes one
    expect_no_room()
    with torch.cuda.use_mem_pool(symmetric), raises(torch.OutOfMemoryError, "Tried to allocate"):
        block(66 * MIB)
    allow_only(2 * MIB)
    leave_idle(supplied, 66 * MIB)
    assert sorted(source.sizes.values()) == [64 * MIB, 66 * MIB]


def is_mapped_by_weir(tensor):
    return segment_of(tensor)["is_expandable"]


@scenario
def only_an_explicit_no_to_expandable_segments_gives_memory_from_cuda_malloc():
    assert is_mapped_by_weir(block(MIB))
    for settings, mapped in (
        ("max_split_size_mb:64", True),
        ("max_split_size_mb:64, expandable_segments : False", False),
        ("max_split_size_mb:128", False),
        ("expandable_segments:True", True),
    ):
        torch._C._accelerator_setAllocatorSettings(settings)
        tensor = block(MIB)
        assert (is_mapped_by_weir(tensor), segment_of(tensor)["segment_pool_id"]) == (mapped, ORDINARY), (
            settings
        )
    del tensor
    torch.cuda.empty_cache()
    expect_stats({"reserved_bytes.all.current": 0})


@scenario
def that_no_is_read_from_the_environment_and_deleting_a_pool_leaves_its_cache():
    os.environ["PYTORCH_ALLOC_CONF"] = "expandable_segments:False"
    assert not is_mapped_by_weir(block(64 * MIB))
    leave_idle(torch.cuda.MemPool())
    expect_stats({"reserved_bytes.all.current": 64 * MIB})


@scenario
def a_capture_that_pytorch_did_not_begin_gets_memory_that_nothing_else_does():
    block(1).fill_(1)
    for stream in (torch.cuda.Stream(), external_stream()):
        side = external_stream()
        with foreign_capture(stream):
            scratch = {block(32 * MIB).fill_(1).data_ptr() for _ in range(3)}
            output = block(32 * MIB).fill_(1)
            side.wait_stream(stream)
            output.record_stream(side)
            stream.wait_stream(side)
        assert scratch == {output.data_ptr()}
        del output
        with torch.cuda.stream(stream):
            assert block(32 * MIB).data_ptr() not in scratch
    expect_stats({"allocated_bytes.all.current": 0})


def free_a_block_used_on(side):
    tensor = block(32 * MIB).fill_(1)
    side.wait_stream(torch.cuda.current_stream())
    tensor.record_stream(side)
    return tensor.data_ptr()


@scenario
def an_external_side_stream_holds_a_graphs_block_until_the_capture_ends():
    side, pool = external_stream(), torch.cuda.graph_pool_handle()
    earlier = [block(MIB)]
    earlier[0].record_stream(side)

    def work():
        address = free_a_block_used_on(side)
        earlier.clear()
        torch.cuda.current_stream().wait_stream(side)
        return address, block(32 * MIB).data_ptr()

    _graph, addresses = capture(work, pool=pool)
    assert len(set(addresses)) == 2
    assert torch.cuda.memory_allocated() < MIB
    _other, again = capture(lambda: [block(32 * MIB).fill_(1) for _ in range(2)], pool=pool)
    assert {tensor.data_ptr() for tensor in again} == set(addresses)


@scenario
def a_wait_for_the_device_in_a_capture_does_not_end_a_side_streams_use():
    side, dead = torch.cuda.Stream(), [capture(lambda: block(64 * MIB).fill_(1))]

    def work():
        address = free_a_block_used_on(side)
        dead.clear()
        torch.cuda.empty_cache()
        allow_only(0)
        with raises(torch.OutOfMemoryError, "Tried to allocate"):
            block(512 * MIB)
        allow_only(64 * MIB)
        assert block(32 * MIB).data_ptr() != address
        torch.cuda.current_stream().wait_stream(side)

    capture(work, capture_error_mode="relaxed")  # the other modes forbid destroying a graph


if __name__ == "__main__":
    main(at_once=4)
