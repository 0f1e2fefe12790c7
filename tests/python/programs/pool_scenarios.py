"""Scenarios for CUDA graphs and memory pools, run as those in scenarios.py are. None needs the whole card."""

import contextlib
import copy
import ctypes
import os
import signal
import threading
from ctypes import CFUNCTYPE, c_int, c_size_t, c_void_p

import torch
from scenarios import DELAY_CYCLES, MIB, block, expect_stats, main, raises, scenario

import weir
import weir._library
import weir.torch

ORDINARY = (0, 0)


def cuda_runtime():
    """The one that PyTorch calls, which may be the hollow one."""
    return ctypes.CDLL(None)


def segment_of(tensor):
    for segment in torch.cuda.memory_snapshot():
        if 0 <= tensor.data_ptr() - segment["address"] < segment["total_size"]:
            return segment
    raise AssertionError("the tensor is in no segment")


def pool_of(tensor):
    return segment_of(tensor)["segment_pool_id"]


def private_segments():
    return [segment for segment in torch.cuda.memory_snapshot() if segment["segment_pool_id"] != ORDINARY]


def allow_only(room):
    card = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + room) / card)


def on_another_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    thread.join()
    return results[0]


def capture(function, **options):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, **options):
        return graph, function()


def fail_a_capture():
    stream = torch.cuda.current_stream()

    def work():
        block(32 * MIB).fill_(1)
        torch.cuda.current_stream().synchronize()

    with raises(RuntimeError, "captur"):
        capture(work)
    torch.cuda.set_stream(stream)
    cuda_runtime().cudaGetLastError()


def external_stream():
    handle = c_void_p()
    assert cuda_runtime().cudaStreamCreateWithPriority(ctypes.byref(handle), 1, 0) == 0
    return torch.cuda.ExternalStream(handle.value)


@contextlib.contextmanager
def foreign_capture(stream):
    """As another library makes one. Gives the place of its executable."""
    runtime, handle, graph, executable = cuda_runtime(), c_void_p(stream.cuda_stream), c_void_p(), c_void_p()
    assert runtime.cudaStreamBeginCapture(handle, 0) == 0
    with torch.cuda.stream(stream):
        yield executable
    assert runtime.cudaStreamEndCapture(handle, ctypes.byref(graph)) == 0
    assert runtime.cudaGraphInstantiateWithFlags(ctypes.byref(executable), graph, ctypes.c_uint64(0)) == 0
    assert runtime.cudaGraphDestroy(graph) == 0


class SegmentAllocator:
    """A user's allocator, in Python, so it also shows that no lock is held around it."""

    def __init__(self):
        self.sizes = {}
        self.has_room = True
        self.callbacks = (
            CFUNCTYPE(c_void_p, c_size_t, c_int, c_void_p)(self.allocate),
            CFUNCTYPE(None, c_void_p, c_size_t, c_int, c_void_p)(self.free),
        )

    def for_pytorch(self):
        return torch._C._cuda_customAllocator(*(ctypes.cast(each, c_void_p).value for each in self.callbacks))

    def allocate(self, size, _device, _stream):
        torch.cuda.memory_allocated()
        pointer = c_void_p()
        if self.has_room and cuda_runtime().cudaMalloc(ctypes.byref(pointer), c_size_t(size)) == 0:
            self.sizes[pointer.value] = size
        return pointer.value

    def free(self, pointer, _size, _device, _stream):
        torch.cuda.memory_allocated()
        del self.sizes[pointer]
        cuda_runtime().cudaFree(c_void_p(pointer))


@scenario
def reduce_overhead_matches_eager_on_two_shapes_and_both_branches():
    def first(x):
        return (x * 2).sin()

    def left(x):
        return x.cos() + 1

    def right(x):
        return (x * x).sum(0)

    compiled = {f: torch.compile(f, mode="reduce-overhead", dynamic=False) for f in (first, left, right)}
    for second in (left, left, left, right, right, right, left):
        for rows in (8, 24):
            torch.compiler.cudagraph_mark_step_begin()
            x = torch.randn(rows, 64, device="cuda")
            torch.testing.assert_close(compiled[second](compiled[first](x)), second(first(x)))
    manager = torch._inductor.cudagraph_trees.get_manager(0, create_if_none_exists=False)
    assert manager.debug_checkpointing_counter > 0


@scenario
def inductors_history_recording_names_what_made_a_stray_block_in_its_pool():
    from torch._inductor import config, cudagraph_trees

    def hoarder(inputs):
        strays.append(inputs[0] + 1)
        return [inputs.pop() * 2]

    strays, x = [], torch.ones(1024, device="cuda")
    config.triton.cudagraph_trees_history_recording = True
    config.triton.slow_path_cudagraph_asserts = True
    with raises(RuntimeError, "in hoarder"):
        cudagraph_trees.cudagraphify(hoarder, [x], device_index=0, is_backward=False, is_inference=True)


@scenario
def graphed_callables_give_eager_outputs_and_gradients():
    eager = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Tanh(), torch.nn.Linear(64, 8)).cuda()
    graphed = torch.cuda.make_graphed_callables(copy.deepcopy(eager), (torch.randn(16, 64, device="cuda"),))
    assert private_segments()
    for _ in range(3):
        x = torch.randn(16, 64, device="cuda")
        results = []
        for model in (eager, graphed):
            model.zero_grad()
            loss = model(x).square().sum()
            loss.backward()
            results.append([loss, *(parameter.grad for parameter in model.parameters())])
        torch.testing.assert_close(*results)


@scenario
def graphs_that_share_a_pool_share_its_memory_until_the_last_is_gone():
    outputs = [block(32 * MIB).fill_(0) for _ in range(2)]
    first, _ = capture(lambda: outputs[0].copy_(block(32 * MIB).fill_(1)))
    second, _ = capture(lambda: outputs[1].copy_(block(32 * MIB).fill_(2)), pool=first.pool())
    assert [segment["total_size"] for segment in private_segments()] == [32 * MIB]
    first.replay()
    del first
    torch.cuda.empty_cache()
    bystander = block(32 * MIB).fill_(3)
    second.replay()
    for value, tensor in enumerate([*outputs, bystander], 1):
        assert tensor.cpu().eq(value).all()
    del second
    torch.cuda.empty_cache()
    assert not private_segments()


@scenario
def a_checkpoint_brings_back_the_blocks_that_were_live():
    def live_blocks_are(*pointers):
        return torch._C._cuda_checkPoolLiveAllocations(0, graph.pool(), set(pointers))

    graph, tensors = capture(lambda: [block(size).fill_(1) for size in (512, 700, 3 * MIB)])
    kept, *dead = (tensor.data_ptr() for tensor in tensors)
    state = torch._C._cuda_getCheckpointState(0, graph.pool())
    del tensors[1:]
    _other, stale = capture(lambda: block(4096).fill_(2), pool=graph.pool())
    assert live_blocks_are(kept, stale.data_ptr())
    storage = tensors[0].untyped_storage()._cdata
    torch._C._cuda_setCheckpointPoolState(0, state, [stale.untyped_storage()._cdata], [])
    assert live_blocks_are(kept, *dead)
    assert not live_blocks_are(kept)
    assert torch._C._has_Standard_Deleter(storage)
    for pointer in dead:
        torch.cuda.caching_allocator_delete(pointer)
    del tensors, stale
    assert live_blocks_are()


def capture_while_other_streams_allocate(room):
    output, early = block(MIB).fill_(0), [block(64 * MIB)]
    streams = [torch.cuda.Stream() for _ in range(2)]
    served = []

    def allocate_elsewhere():
        for stream in streams * 2:
            with torch.cuda.stream(stream), contextlib.suppress(torch.OutOfMemoryError):
                served.append(block(48 * MIB).fill_(9).data_ptr())

    def work():
        inner = block(MIB).fill_(5)
        if not room:
            allow_only(0)
        early.clear()
        allocate_elsewhere()
        on_another_thread(allocate_elsewhere)
        if not room:
            with torch.cuda.stream(streams[0]), raises(torch.OutOfMemoryError, "Tried to allocate"):
                block(1024 * MIB)
        output.copy_(inner)

    graph, _ = capture(work)
    graph.replay()
    assert output.cpu().eq(5).all()
    assert sum(segment["total_size"] for segment in private_segments()) < 48 * MIB
    assert len(served) == 8 or not room
    block(48 * MIB)


@scenario
def a_capture_survives_allocations_and_frees_on_other_streams():
    capture_while_other_streams_allocate(room=True)


@scenario
def a_capture_survives_allocations_and_frees_on_other_streams_of_a_full_card():
    capture_while_other_streams_allocate(room=False)


@scenario
def a_graph_can_be_captured_on_an_external_stream_that_is_then_destroyed():
    output, handle = block(MIB).fill_(0), c_void_p()
    assert cuda_runtime().cudaStreamCreateWithFlags(ctypes.byref(handle), 1) == 0
    stream = torch.cuda.ExternalStream(handle.value)
    graph, _ = capture(lambda: output.copy_(block(MIB).fill_(4)), stream=stream)
    assert cuda_runtime().cudaStreamDestroy(handle) == 0
    graph.replay()
    del graph
    torch.cuda.empty_cache()
    assert output.cpu().eq(4).all()
    assert not private_segments()


@scenario
def a_graph_deleted_during_its_replay_keeps_its_memory_until_the_end():
    output, other = block(128 * MIB).fill_(0), torch.cuda.Stream()
    torch.cuda._sleep(1)

    def work():
        inner = block(128 * MIB).fill_(1)
        torch.cuda._sleep(DELAY_CYCLES)
        output.copy_(inner)

    graph, _ = capture(work)
    allow_only(0)
    graph.replay()
    assert not torch.cuda.current_stream().query(), "the replay ended before the deletion"
    del graph
    with torch.cuda.stream(other):
        successor = block(96 * MIB).fill_(2)
    torch.cuda.synchronize()
    assert not private_segments()
    assert output.cpu().eq(1).all()
    assert successor.cpu().eq(2).all()


@scenario
def the_innermost_scope_wins_and_other_threads_stay_out():
    outer, inner = torch.cuda.MemPool(), torch.cuda.MemPool()

    def in_inner():
        with torch.cuda.use_mem_pool(inner):
            return block(MIB)

    with torch.cuda.use_mem_pool(outer):
        assert outer.use_count() == 2
        tensors = [block(MIB), in_inner(), on_another_thread(lambda: block(MIB))]
        graph, captured = capture(lambda: [block(MIB).fill_(1), in_inner(), block(MIB)])
        tensors += [*captured, block(MIB)]
    assert outer.use_count() == 1
    found = [pool_of(tensor) for tensor in [*tensors, block(MIB)]]
    assert found == [outer.id, inner.id, ORDINARY, graph.pool(), inner.id, graph.pool(), outer.id, ORDINARY]


@scenario
def the_backward_pass_joins_a_scope_only_when_asked_to():
    pool = torch.cuda.MemPool()
    for backward, expected in ((False, ORDINARY), (True, pool.id), (False, ORDINARY)):
        weight = torch.ones(1024, device="cuda", requires_grad=True)
        with weir.torch.use_mem_pool(pool, backward=backward):
            (weight * weight).sum().backward()
        assert pool_of(weight.grad) == expected, backward


@scenario
def a_users_allocator_supplies_a_pools_segments_and_outlives_the_pool():
    source = SegmentAllocator()
    pool = torch.cuda.MemPool(source.for_pytorch())
    with torch.cuda.use_mem_pool(pool):
        small, large = block(1000), block(30 * MIB)
        assert {segment["address"]: segment["total_size"] for segment in pool.snapshot()} == source.sizes
        assert sorted(source.sizes.values()) == [2 * MIB, 30 * MIB]
        source.has_room = False
        with raises(torch.OutOfMemoryError, "Tried to allocate 40.00 MiB"):
            block(40 * MIB)
    expect_stats({"reserved_bytes.all.current": 32 * MIB, "inactive_split_bytes.all.current": 2 * MIB - 1024})
    identity = pool.id
    del large, pool
    assert list(source.sizes.values()) == [2 * MIB]
    assert pool_of(small) == identity
    del small
    torch.cuda.empty_cache()
    assert not source.sizes


@scenario
def a_no_split_pool_puts_one_block_in_a_segment():
    for no_split, expected in ((False, [3]), (True, [1, 1])):
        pool = torch.cuda.MemPool(no_split=no_split)
        with torch.cuda.use_mem_pool(pool):
            tensors = [block(4 * MIB), block(4 * MIB)]
        assert [len(segment["blocks"]) for segment in pool.snapshot()] == expected
        del tensors


@scenario
def a_use_on_oom_pool_lends_its_memory_until_it_is_deleted():
    keeper, lender = torch.cuda.MemPool(), torch.cuda.MemPool(use_on_oom=True)
    with torch.cuda.use_mem_pool(keeper):
        _kept = block(2 * MIB)
    with torch.cuda.use_mem_pool(lender):
        block(40 * MIB)
    allow_only(0)
    borrowed = block(20 * MIB)
    assert pool_of(borrowed) == lender.id
    expect_stats({"num_ooms": 0})
    del lender
    with raises(torch.OutOfMemoryError, "CUDA out of memory."):
        block(10 * MIB)
    del borrowed
    assert pool_of(block(10 * MIB)) == ORDINARY
    expect_stats({"num_ooms": 1})


@scenario
def another_librarys_graphs_keep_the_memory_that_they_were_given():
    x, graphs, outputs = block(32 * MIB).fill_(1), [], []
    (x + 1) * 2
    torch.cuda.synchronize()
    for step, stream in enumerate([torch.cuda.Stream()] * 2 + [external_stream()]):
        with foreign_capture(stream) as graph:
            outputs.append((x + step) * 2)
        graphs.append(graph)
        with torch.cuda.stream(stream):
            outputs.append(block(32 * MIB).fill_(9))
        torch.cuda.synchronize()
    torch.cuda.empty_cache()
    for graph in reversed(graphs):
        assert cuda_runtime().cudaGraphLaunch(graph, None) == 0
    assert [(each.min().item(), each.max().item()) for each in outputs] == [
        (n, n) for n in (2, 9, 4, 9, 6, 9)
    ]
    for graph in graphs:
        assert cuda_runtime().cudaGraphExecDestroy(graph) == 0
    del x, outputs
    torch.cuda.empty_cache()
    expect_stats({"reserved_bytes.all.current": 0})


@scenario
def a_graph_that_reuses_joined_blocks_is_small_and_right():
    os.environ["PYTORCH_ALLOC_CONF"] = "graph_capture_record_stream_reuse:True"
    sides = [torch.cuda.Stream(), external_stream()]
    totals = [block(16 * MIB).fill_(0).add_(0) for _ in sides]
    torch.cuda._sleep(1)

    def work():
        origin = torch.cuda.current_stream()
        for step in range(20):
            side, x = sides[step % 2], block(16 * MIB).fill_(step)
            side.wait_stream(origin)
            with torch.cuda.stream(side):
                torch.cuda._sleep(DELAY_CYCLES // 500)
                totals[step % 2].add_(x)
            x.record_stream(side)
            del x
            block(16 * MIB).fill_(100)
            origin.wait_stream(side)

    graph, _ = capture(work)
    graph.replay()
    assert [(each.min().item(), each.max().item()) for each in totals] == [(90, 90), (100, 100)]
    assert sum(segment["total_size"] for segment in private_segments()) == 32 * MIB


def has_ipc_handle(tensor):
    """One of the driver's own, which a process without Weir can open."""
    runtime, handle = cuda_runtime(), ctypes.create_string_buffer(64)
    status = runtime.cudaIpcGetMemHandle(handle, c_void_p(tensor.data_ptr()))
    runtime.cudaGetLastError()
    return status == 0 and not handle.raw.startswith(b"Wei")


@scenario
def the_legacy_ipc_scope_gives_memory_that_has_an_ipc_handle():
    with weir.torch.legacy_ipc():
        tensors = [block(4 * MIB), on_another_thread(lambda: block(4 * MIB))]
    tensors.append(block(4 * MIB))
    assert [segment_of(tensor)["is_expandable"] for tensor in tensors] == [False, True, True]
    assert has_ipc_handle(tensors[0])
    del tensors
    torch.cuda.empty_cache()
    expect_stats({"reserved_bytes.all.current": 0})
    with raises(weir.WeirError, "Invalid device argument 63"), weir.torch.legacy_ipc(63):
        pass


@scenario
def the_legacy_ipc_option_covers_ordinary_tensors_and_graphs():
    weir.configure(legacy_ipc="on")
    ordinary = block(4 * MIB).fill_(1)
    graph, captured = capture(lambda: block(4 * MIB).fill_(1))
    assert has_ipc_handle(ordinary)
    assert has_ipc_handle(captured)
    assert (pool_of(ordinary), pool_of(captured)) == (ORDINARY, graph.pool())
    reserved = torch.cuda.memory_reserved()
    block(256 * MIB)
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == reserved


@scenario
def a_child_forked_while_the_lock_is_held_can_free_its_tensors_and_pools():
    pool, holding, forked = torch.cuda.MemPool(), threading.Event(), threading.Event()
    with torch.cuda.use_mem_pool(pool):
        tensors = [block(MIB)]
    tensors.append(block(MIB))

    @CFUNCTYPE(None, c_void_p, c_int, c_void_p)
    def hold_the_lock(*_):
        holding.set()
        forked.wait()

    weir._library.library().weir_set_observer(weir._library.default_allocator(), hold_the_lock, None)
    holder = threading.Thread(target=lambda: tensors.append(block(MIB)))
    holder.start()
    holding.wait()
    child = os.fork()
    if child == 0:
        signal.alarm(100)
        tensors.clear()
        del pool
        os._exit(0)
    forked.set()
    holder.join()
    weir._library.library().weir_set_observer(weir._library.default_allocator(), None, None)
    assert os.waitpid(child, 0)[1] == 0


if __name__ == "__main__":
    main(at_once=5, seconds=120)
