"""What programs can see of PyTorch's allocator, and must see of Weir too. Each scenario runs on both, as
those in scenarios.py are run. None reads a tensor's values, so they also run on the hollow runtime."""

import collections
import contextlib
import json
import threading

import torch
from pool_scenarios import allow_only, capture, fail_a_capture, private_segments
from scenarios import MIB, block, expect_stats, main, raises, scenario


def stat(name):
    return torch.cuda.memory_stats()[name]


def pinned(size):
    return torch.empty(size, dtype=torch.uint8, pin_memory=True)


@contextlib.contextmanager
def history(**settings):
    torch.cuda.memory._record_memory_history(stacks="python", **settings)
    yield
    torch.cuda.memory._record_memory_history(None)


def tally(segment):
    states = [each["state"] for each in segment["blocks"]]
    own = not segment["is_expandable"]
    return {
        "segment": int(own),
        "reserved_bytes": segment["total_size"],
        "allocated_bytes": segment["allocated_size"],
        "active_bytes": segment["active_size"],
        "requested_bytes": segment["requested_size"],
        "allocation": states.count("active_allocated"),
        "inactive_split": states.count("inactive") if own and len(states) > 1 else 0,
    }


def expect_stats_to_add_up_the_snapshot():
    sums = collections.Counter()
    for segment in torch.cuda.memory_snapshot():
        for name, amount in tally(segment).items():
            for pool in ("all", f"{segment['segment_type']}_pool"):
                sums[f"{name}.{pool}.current"] += amount
    expect_stats(dict(sums))


@scenario
def the_statistics_add_up_the_snapshot_with_and_without_a_pool():
    pool, tensors = torch.cuda.MemPool(), []
    for step in range(40):
        with torch.cuda.use_mem_pool(pool) if step > 20 and step % 2 else contextlib.nullcontext():
            tensors.append(block(3 ** (step % 17)))
        if step % 3 == 0:
            del tensors[len(tensors) // 2]
        expect_stats_to_add_up_the_snapshot()


@scenario
def every_emptying_counts_as_a_synchronisation_even_of_an_empty_cache():
    block(MIB)
    for _ in range(3):
        before = stat("num_sync_all_streams")
        torch.cuda.empty_cache()
        assert stat("num_sync_all_streams") == before + 1


@scenario
def a_history_has_only_the_stacks_that_its_context_asks_for():
    def maker():
        return block(48)

    def dropper(tensors):
        tensors.clear()

    for context, expected in (("state", []), ("alloc", ["maker"]), ("all", ["maker", "dropper"])):
        torch.cuda.empty_cache()
        with history(context=context):
            dropper([maker()])
            text = json.dumps(torch.cuda.memory._snapshot())
        assert [name for name in ("maker", "dropper") if f'"{name}"' in text] == expected, context


def names_in_the_stack_of(tensor):
    blocks = [each for segment in torch.cuda.memory_snapshot() for each in segment["blocks"]]
    (found,) = (each for each in blocks if each["address"] == tensor.data_ptr())
    return [frame["name"] for frame in found["frames"]]


@scenario
def a_block_keeps_its_stack_when_the_history_is_turned_off_and_its_successor_has_none():
    def maker():
        return block(512)

    with history():
        tensors = [maker(), maker()]
    with history():
        assert "maker" in names_in_the_stack_of(tensors[0])
    while tensors:
        assert "maker" in names_in_the_stack_of(tensors[-1])
        address = tensors.pop().data_ptr()
        successors = [block(512)]
        while successors[-1].data_ptr() != address:
            assert len(successors) < 100
            successors.append(block(512))
        assert names_in_the_stack_of(successors[-1]) == []
        successors.clear()


@scenario
def a_history_ends_with_the_latest_allocation_or_release():
    def latest():
        return torch.cuda.memory._snapshot()["device_traces"][0][-1]

    with history(enabled="state"):
        tensor = block(123456)
        assert (latest()["action"], latest()["action"]) == ("alloc", "snapshot")
        del tensor
        torch.cuda.empty_cache()
        assert latest()["action"] in ("segment_free", "segment_unmap")


@scenario
def a_memory_fraction_can_be_filled_to_its_last_byte_in_pieces_or_at_once():
    torch.cuda.init()
    allow_only(96 * MIB)
    thirds = [block(32 * MIB) for _ in range(3)]
    with raises(torch.OutOfMemoryError, "Tried to allocate 32.00 MiB"):
        block(32 * MIB)
    del thirds
    block(96 * MIB)
    expect_stats({"num_ooms": 1})


@scenario
def a_graph_adds_whole_segments_and_leaves_the_one_that_holds_its_result():
    def alternate(size):
        result = block(size)
        for _ in range(4):
            result = block(size)
        return result

    def figures(pool):
        return [stat(f"{name}.{pool}.current") for name in ("segment", "reserved_bytes")]

    neighbours = [block(512), block(3 * MIB)]
    stream = torch.cuda.Stream()
    for size, count, segment in ((3 * MIB, 1, 20 * MIB), (11 * MIB, 2, 12 * MIB)):
        segments, reserved = figures("large_pool")
        graph, result = capture(lambda: alternate(size), stream=stream)  # noqa: B023
        assert figures("large_pool") == [segments + count, reserved + count * segment]
        del graph
        torch.cuda.empty_cache()
        assert figures("large_pool") == [segments + 1, reserved + segment]
        del result
        torch.cuda.empty_cache()
    assert neighbours and not private_segments()


@scenario
def a_pinned_buffer_that_no_graph_copies_is_reused_in_its_pool_alone():
    pool = torch.cuda.graph_pool_handle()
    options = {"pool": pool, "capture_error_mode": "thread_local"}
    _first, addresses = capture(lambda: [pinned(100).data_ptr() for _ in range(2)], **options)
    assert addresses[0] == addresses[1] != pinned(100).data_ptr()
    _other, address = capture(lambda: pinned(100).data_ptr(), capture_error_mode="thread_local")
    assert address != addresses[0]
    _second, tensors = capture(lambda: [pinned(size) for size in (5000, 100, 100)], **options)
    assert [tensor.data_ptr() == addresses[0] for tensor in tensors] == [False, True, False]


@scenario
def a_pinned_buffer_that_a_graph_copies_is_not_reused_while_the_graph_lives():
    def upload():
        source = pinned(100)
        block(100).copy_(source, non_blocking=True)
        return source.data_ptr()

    _graph, addresses = capture(lambda: [upload(), upload()], capture_error_mode="thread_local")
    assert len({*addresses, pinned(100).data_ptr()}) == 3


def drop_a_graph_and_empty_the_cache():
    graph, result = capture(lambda: block(64 * MIB).fill_(1))
    del graph, result
    torch.cuda.empty_cache()
    assert all(segment["total_size"] < 64 * MIB for segment in private_segments())


@scenario
def a_dead_graphs_memory_goes_back_after_a_failed_capture():
    fail_a_capture()
    drop_a_graph_and_empty_the_cache()


@scenario
def a_dead_graphs_memory_goes_back_while_a_scope_is_open_on_any_thread():
    pool, opened = torch.cuda.MemPool(), threading.Event()
    with torch.cuda.use_mem_pool(pool):
        drop_a_graph_and_empty_the_cache()

    def stay():
        with torch.cuda.use_mem_pool(pool):
            opened.set()
            threading.Event().wait()

    threading.Thread(target=stay, daemon=True).start()
    opened.wait()
    drop_a_graph_and_empty_the_cache()


@scenario
def emptying_the_cache_keeps_a_live_pools_segments_and_what_a_running_capture_has_used():
    pool, scratch = torch.cuda.MemPool(), [block(64 * MIB)]
    with torch.cuda.use_mem_pool(pool):
        block(40 * MIB)

    def work():
        scratch.pop().fill_(1)
        reserved = torch.cuda.memory_reserved()
        torch.cuda.empty_cache()
        assert torch.cuda.memory_reserved() == reserved

    capture(work)
    assert [segment["total_size"] for segment in pool.snapshot()] == [40 * MIB]


class Forks:
    """Work in a capture, on the stream that began it and on others."""

    def __init__(self):
        self.sink, self.kept = block(512), []
        self.sides = [torch.cuda.Stream(), torch.cuda.Stream()]

    def use_on(self, side, tensor):
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            tensor.fill_(2)

    def freed_after_use_on(self, *sides):
        tensor = block(32 * MIB).fill_(1)
        for side in sides:
            self.use_on(side, tensor)
            tensor.record_stream(side)
        return tensor.data_ptr()

    def join(self, *sides):
        for side in sides:
            torch.cuda.current_stream().wait_stream(side)

    def is_reused(self, address):
        self.sink.fill_(1)
        self.kept.append(block(32 * MIB))
        return self.kept[-1].data_ptr() == address

    def run(self, work):
        _graph, result = capture(work)
        self.kept.clear()
        expect_stats({"allocated_bytes.large_pool.current": 0})
        return result

    def reused_before_and_after_the_join(self, side):
        address = self.freed_after_use_on(side)
        before = self.is_reused(address)
        self.join(side)
        return before, self.is_reused(address)


def reuse_joined_blocks(on=True):
    torch._C._accelerator_setAllocatorSettings(f"graph_capture_record_stream_reuse:{on}")


@scenario
def a_joined_block_is_reused_in_a_capture_only_when_that_is_asked_for():
    forks = Forks()
    for on in (True, False):
        reuse_joined_blocks(on)
        assert forks.run(lambda: forks.reused_before_and_after_the_join(forks.sides[0])) == (False, on)


@scenario
def a_block_is_reused_in_a_capture_once_every_last_use_has_joined():
    reuse_joined_blocks()
    forks = Forks()
    first, second = forks.sides

    def two_users():
        address = forks.freed_after_use_on(first, second)
        forks.join(first)
        assert not forks.is_reused(address)
        forks.join(second)
        assert forks.is_reused(address)

    def joined_through_another():
        address = forks.freed_after_use_on(first)
        second.wait_stream(first)
        assert not forks.is_reused(address)
        forks.join(second)
        assert forks.is_reused(address)

    def used_again_after_the_join():
        tensor = block(32 * MIB)
        address = tensor.data_ptr()
        tensor.record_stream(first)  # before the fork
        forks.use_on(first, tensor)
        forks.join(first)
        forks.use_on(first, tensor)
        del tensor
        assert not forks.is_reused(address)
        forks.join(first)
        assert forks.is_reused(address)

    def allocated_on_a_side():
        origin = torch.cuda.current_stream()
        first.wait_stream(origin)
        with torch.cuda.stream(first):
            assert forks.reused_before_and_after_the_join(origin) == (False, True)
        forks.join(first)

    def never_reused():
        forks.freed_after_use_on(first)
        forks.join(first)

    for work in (
        two_users,
        joined_through_another,
        used_again_after_the_join,
        allocated_on_a_side,
        never_reused,
    ):
        forks.run(work)


if __name__ == "__main__":
    main(at_once=4)
