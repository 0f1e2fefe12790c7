"""Programs that are right on PyTorch's own allocator, and lean on how it behaves. They run as the
scenarios in scenarios.py do, one at a time, since an illegal access disturbs other processes on the card."""

import contextlib
import ctypes
import itertools
import mmap
import random
import resource
import sys
import threading
import time
from pathlib import Path

import torch
from scenarios import GIB, MIB, main, scenario

sys.path.append(str(Path(__file__).resolve().parents[3] / "bench/workloads"))
from quick import block, start_peer

cuda = torch.cuda


def holds(tensor, value):
    return tensor.min().item() == value == tensor.max().item()


def cap(size):
    cuda.set_per_process_memory_fraction(size / cuda.get_device_properties(0).total_memory)


def driver(name, *arguments):
    status = getattr(ctypes.CDLL("libcuda.so.1"), name)(*arguments)
    assert status == 0, f"{name} gave {status}"


def address(tensor):
    return ctypes.c_uint64(tensor.data_ptr())


def base_by_range(tensor):
    base = ctypes.c_uint64()
    driver("cuMemGetAddressRange_v2", ctypes.byref(base), None, address(tensor))
    return base.value


def base_by_attribute(tensor):
    base, range_start = ctypes.c_uint64(), 11
    driver("cuPointerGetAttribute", ctypes.byref(base), range_start, address(tensor))
    return base.value


@contextlib.contextmanager
def busy_neighbour():
    """Another thread allocates and frees on two streams of its own."""
    stop, rng, streams, live = threading.Event(), random.Random(1), [cuda.Stream(), cuda.Stream()], [None] * 8

    def work():
        while not stop.wait(1e-4):
            with cuda.stream(rng.choice(streams)):
                live[rng.randrange(8)] = block(int(MIB * 64 ** rng.random()), 1)

    block(1, 1)
    thread = threading.Thread(target=work)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@scenario
def graph_under_autocast():
    """Warm up on a side stream, and capture. Leaving autocast frees the cast weights that the graph reads."""
    model = torch.nn.Sequential(*[torch.nn.Linear(2048, 2048) for _ in range(4)]).cuda()
    x, side, graph = torch.randn(8, 2048, device="cuda"), cuda.Stream(), cuda.CUDAGraph()
    side.wait_stream(cuda.current_stream())
    with torch.no_grad(), torch.autocast("cuda", torch.bfloat16):
        with cuda.stream(side):
            expected = model(x)
        cuda.current_stream().wait_stream(side)
        with cuda.graph(graph):
            result = model(x)
    for size in range(1, 21):
        other = torch.randn(size << 20, device="cuda")
        graph.replay()
        assert torch.equal(result, expected), f"wrong beside {other.nbytes} bytes"


@scenario
def graph_with_regrown_scratch():
    """A library regrows the scratch buffer that a graph was captured with."""
    scratch, source, graph = block(64 * MIB, 0), block(64 * MIB, 1), cuda.CUDAGraph()
    neighbour = block(64 * MIB, 5)
    with cuda.graph(graph):
        result = scratch.copy_(source) + 1
    scratch.resize_(256 * MIB)
    for size in range(128, 768, 64):
        block(size * MIB, 0)
    graph.replay()
    assert holds(result, 2) and holds(neighbour, 5)


@scenario
def graph_after_workspaces_are_cleared():
    """torch.compile clears cuBLAS's workspaces, to which an earlier graph still writes."""
    left, right = torch.ones(16, 65536, device="cuda"), torch.ones(65536, 16, device="cuda")
    side, graph = cuda.Stream(), cuda.CUDAGraph()
    cuda.synchronize()
    with cuda.stream(side):
        left @ right
    with cuda.graph(graph, stream=side):
        result = left @ right
    torch._C._cuda_clearCublasWorkspaces()
    cuda.synchronize()
    bystanders = [block(8 * MIB, 9) for _ in range(64)]
    graph.replay()
    assert holds(result, 65536) and all(holds(tensor, 9) for tensor in bystanders), (
        "a bystander was overwritten"
    )


@scenario
def pointer_of_a_temporary():
    """launch(x.contiguous().data_ptr()): the temporary dies just before the launch on its own stream."""
    stream = cuda.Stream()
    with busy_neighbour(), cuda.stream(stream):
        copy = block(32 * MIB)
        for _ in range(500):
            source = address(block(32 * MIB, 7))
            time.sleep(1e-3)
            driver(
                "cuMemcpyDtoDAsync_v2",
                address(copy),
                source,
                ctypes.c_size_t(32 * MIB),
                ctypes.c_void_p(stream.cuda_stream),
            )
            assert holds(copy, 7), "wrong bytes"


@scenario
def capture_by_another_library():
    """A library that knows nothing of the allocator captures on a non-blocking stream of its own."""
    target, stream, graph = block(MIB), ctypes.c_void_p(), ctypes.c_void_p()
    driver("cuStreamCreate", ctypes.byref(stream), 1)
    with busy_neighbour():
        for _ in range(500):
            driver("cuStreamBeginCapture_v2", stream, 1)
            time.sleep(2e-3)
            driver("cuMemsetD8Async", address(target), 0, ctypes.c_size_t(100), stream)
            driver("cuStreamEndCapture", stream, ctypes.byref(graph))
            driver("cuGraphDestroy", graph)


def make_and_drop_graphs():
    cap(2 * GIB)
    for _ in range(24):
        graph = cuda.CUDAGraph()
        with cuda.graph(graph):
            result = block(256 * MIB, 1)
        graph.replay()
        del graph, result
        cuda.synchronize()
        cuda.empty_cache()


@scenario
def dead_graphs_after_a_failed_capture():
    """The program catches an error in one capture, and goes on."""
    x, stream = block(4, 1), cuda.current_stream()
    with contextlib.suppress(RuntimeError), cuda.graph(cuda.CUDAGraph()):
        (x + 1).sum().item()
    cuda.set_stream(stream)
    with contextlib.suppress(RuntimeError):
        x.add_(1)
    make_and_drop_graphs()


@scenario
def dead_graphs_beside_an_open_pool():
    """Another thread stays inside a MemPool's scope."""
    opened = threading.Event()

    def stay():
        with cuda.use_mem_pool(cuda.MemPool()):
            opened.set()
            threading.Event().wait()

    block(1)
    threading.Thread(target=stay, daemon=True).start()
    opened.wait()
    make_and_drop_graphs()


@scenario
def joined_blocks_in_a_capture():
    """With graph_capture_record_stream_reuse, a block whose side stream has joined is used again."""
    torch._C._accelerator_setAllocatorSettings("graph_capture_record_stream_reuse:True")
    graph, side, sink = cuda.CUDAGraph(), cuda.Stream(), block(MIB)
    with cuda.graph(graph):
        for _ in range(30):
            x = block(64 * MIB, 1)
            side.wait_stream(cuda.current_stream())
            with cuda.stream(side):
                x.add_(1)
            x.record_stream(side)
            del x
            cuda.current_stream().wait_stream(side)
            sink.fill_(1)
    assert cuda.memory_reserved() < 256 * MIB, f"{cuda.memory_reserved() // MIB} MiB reserved"


@scenario
def empty_cache_behind_a_blocked_stream():
    """With nothing to release, empty_cache does not wait for a stream that waits for this thread."""
    kept, stream, flag = block(100), cuda.Stream(), torch.zeros(1, dtype=torch.int32).pin_memory()
    cuda.empty_cache()
    rescue = threading.Timer(2, flag.fill_, [1])
    rescue.start()
    driver("cuStreamWaitValue32_v2", ctypes.c_void_p(stream.cuda_stream), address(flag), 1, 0)
    block(kept.nbytes)
    cuda.empty_cache()
    hung = bool(flag)
    rescue.join()
    assert not hung, "it waited"


@scenario
def survivors_among_freed_blocks(small=32 * MIB, large=96 * MIB):
    """Three quarters of a full card are freed, between blocks that live on. One block takes most of that."""
    cap(int(200 * (small + large) * 1.04))
    pairs = [(block(small), block(large)) for _ in range(200)]
    survivors = [first for first, _ in pairs]
    del pairs
    block(int(len(survivors) * large * 0.95))


class IpcHandle(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 64)]


def read_through_legacy_ipc(pipe):
    while True:
        handle, offset = pipe.recv()
        base, byte = ctypes.c_uint64(), ctypes.c_ubyte()
        driver("cuIpcOpenMemHandle_v2", ctypes.byref(base), IpcHandle.from_buffer_copy(handle), 1)
        driver(
            "cuMemcpyDtoH_v2", ctypes.byref(byte), ctypes.c_uint64(base.value + offset), ctypes.c_size_t(1)
        )
        driver("cuIpcCloseMemHandle", base)
        pipe.send(byte.value)


@scenario
def legacy_ipc():
    """As a custom all-reduce does: a peer reads the last bytes of an ordinary tensor and of a graph's."""
    peer, graph = start_peer(read_through_legacy_ipc), cuda.CUDAGraph()
    ordinary = block(100 * MIB, 3)
    with cuda.graph(graph):
        captured = ordinary + 1
    graph.replay()
    cuda.synchronize()
    for (tensor, value), base_of in itertools.product(
        [(ordinary, 3), (captured, 4)], [base_by_range, base_by_attribute]
    ):
        base, handle = base_of(tensor), IpcHandle()
        driver("cuIpcGetMemHandle", ctypes.byref(handle), ctypes.c_uint64(base))
        peer.send((bytes(handle), tensor.data_ptr() + tensor.nbytes - 1 - base))
        assert (answer := peer.recv()) == value, answer


@scenario
def mapped_file_under_an_address_limit():
    """A batch system's ulimit -v must leave room for a memory-mapped data set."""
    resource.setrlimit(resource.RLIMIT_AS, (105 * GIB, 105 * GIB))
    tensors = block(8, 1), block(16 * MIB, 1)
    assert mmap.mmap(-1, 50 * GIB, flags=mmap.MAP_PRIVATE, prot=mmap.PROT_READ) and tensors


@scenario
def graph_under_autocast_after_a_second_capture():
    model = torch.nn.Sequential(*[torch.nn.Linear(1024, 1024) for _ in range(4)]).cuda()
    keeper, x = [torch.ones(1 << 19, device="cuda")], torch.randn(8, 1024, device="cuda")
    side, first, second = cuda.Stream(), cuda.CUDAGraph(), cuda.CUDAGraph()
    side.wait_stream(cuda.current_stream())
    with torch.no_grad(), torch.autocast("cuda", torch.bfloat16):
        with cuda.stream(side):
            keeper.append(torch.ones(1 << 19, device="cuda"))
            expected = model(x)
        cuda.current_stream().wait_stream(side)
        with cuda.graph(first):
            result = model(x)
    with cuda.graph(second):
        x + 1
    for size in range(1, 21):
        keeper.append(torch.randn(size << 18, device="cuda"))
        first.replay()
        assert torch.equal(result, expected)


@scenario
def graph_of_another_library_with_regrown_scratch():
    stream, graph, executable = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    scratch = block(64 * MIB, 0)
    driver("cuStreamCreate", ctypes.byref(stream), 1)
    driver("cuStreamBeginCapture_v2", stream, 1)
    driver("cuMemsetD8Async", address(scratch), 1, ctypes.c_size_t(64 * MIB), stream)
    driver("cuStreamEndCapture", stream, ctypes.byref(graph))
    driver("cuGraphInstantiateWithFlags", ctypes.byref(executable), graph, ctypes.c_ulonglong(0))
    driver("cuGraphDestroy", graph)
    del scratch
    larger = [block(size * MIB, 5) for size in (128, 256)]
    cuda.synchronize()
    driver("cuGraphLaunch", executable, stream)
    cuda.synchronize()
    assert all(holds(tensor, 5) for tensor in larger)


@scenario
def cupy_graph_with_regrown_scratch():
    import cupy

    stream = cupy.cuda.Stream(non_blocking=True)
    with stream:
        scratch = cupy.zeros(64 * MIB, "u1")
        scratch.fill(1)
        stream.begin_capture()
        scratch.fill(1)
        graph = stream.end_capture()
        del scratch
        larger = [cupy.full(size * MIB, 5, "u1") for size in (128, 256)]
        graph.launch(stream)
        assert all(array.min() == 5 for array in larger)


def copy_from_dead_temporaries(make, stream, rounds):
    """make(size, fill) gives the address of a block that has just died. Natively, none shares a segment."""
    sizes = [4096, 2 * MIB, 24 * MIB, 32 * MIB, 128 * MIB]
    copies = [block(size) for size in sizes]
    cuda.synchronize()
    for _ in range(rounds):
        sources = [ctypes.c_uint64(make(size, fill)) for fill, size in enumerate(sizes)]
        time.sleep(1e-3)
        for copy, source in zip(copies, sources, strict=True):
            size = ctypes.c_size_t(copy.nbytes)
            driver("cuMemcpyDtoDAsync_v2", address(copy), source, size, ctypes.c_void_p(stream))
        driver("cuStreamSynchronize", ctypes.c_void_p(stream))
        assert all(holds(copy, fill) for fill, copy in enumerate(copies)), "wrong bytes"


@scenario
def pointers_of_several_temporaries():
    stream = cuda.Stream()

    def make(size, fill):
        with cuda.stream(stream):
            return block(size, fill).data_ptr()

    with busy_neighbour():
        copy_from_dead_temporaries(make, stream.cuda_stream, 100)


@scenario
def pointers_of_cupys_temporaries():
    import cupy

    with busy_neighbour(), cupy.cuda.Stream(non_blocking=True) as stream:
        copy_from_dead_temporaries(lambda size, fill: cupy.full(size, fill, "u1").data.ptr, stream.ptr, 100)


@scenario
def capture_by_another_library_on_a_full_card():
    """The neighbour runs out of memory again and again, so the allocator waits for the device."""
    cap(640 * MIB)
    capture_by_another_library()


@scenario
def empty_cache_with_a_hole_in_a_shared_segment_behind_a_blocked_stream():
    kept, stream, flag = block(4 * MIB), cuda.Stream(), torch.zeros(1, dtype=torch.int32).pin_memory()
    rescue = threading.Timer(10, flag.fill_, [1])
    rescue.start()
    driver("cuStreamWaitValue32_v2", ctypes.c_void_p(stream.cuda_stream), address(flag), 1, 0)
    block(kept.nbytes)
    cuda.empty_cache()
    hung = bool(flag)
    rescue.cancel()
    flag.fill_(1)
    assert not hung, "it waited"


@scenario
def survivors_of_odd_sizes():
    survivors_among_freed_blocks(11 * MIB + 512, 149 * MIB)


@scenario
def large_tensors_of_changing_size_under_an_address_limit():
    resource.setrlimit(resource.RLIMIT_AS, (105 * GIB, 105 * GIB))
    rng, live = random.Random(2), [None] * 4
    for step in range(200):
        live[step % 4] = None
        live[step % 4] = block(rng.randrange(GIB // 4, 2 * GIB), 1)
    assert mmap.mmap(-1, 40 * GIB, flags=mmap.MAP_PRIVATE, prot=mmap.PROT_READ)


if __name__ == "__main__":
    main(seconds=60)
