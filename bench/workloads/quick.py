"""The contests: small programs that are quick on PyTorch's own allocator. Each returns milliseconds, and
needs a fresh process. NAME/SHAPE is a variant of NAME."""

import contextlib
import functools
import importlib
import os
import random
import statistics
import time
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import torch
import torch.multiprocessing

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
cuda: Any = torch.cuda


def block(size: int, fill: int | None = None) -> torch.Tensor:
    tensor = torch.empty(size, dtype=torch.uint8, device="cuda")
    return tensor if fill is None else tensor.fill_(fill)


def spin(milliseconds: float) -> None:
    cuda._sleep(int(milliseconds * 1.98e6))


def timed(step: Callable[[], object], warm_up: int, steps: int) -> float:
    for _ in range(warm_up):
        step()
    cuda.synchronize()
    start = time.perf_counter()
    for _ in range(steps):
        step()
    cuda.synchronize()
    return (time.perf_counter() - start) / steps * 1e3


def start_peer(serve: Callable[[Connection], None]) -> Connection:
    """Call it before this process has touched CUDA."""
    ours, theirs = torch.multiprocessing.Pipe()
    if os.fork() == 0:
        ours.close()
        try:
            block(1, 1).sum().item()
            theirs.send("ready")
            serve(theirs)
        except Exception as error:
            with contextlib.suppress(OSError):
                theirs.send(repr(error))
        os._exit(0)
    theirs.close()
    ours.recv()
    return ours


def request_beside_a_long_job(size: int = 128 * MIB) -> float:
    """The median time of a short request on one stream, while another has 100 ms of work."""
    batch, urgent, times = cuda.Stream(), cuda.Stream(), []
    for _ in range(15):
        with cuda.stream(batch):
            work = block(size, 1)
            spin(100)
            del work
        start = time.perf_counter()
        with cuda.stream(urgent):
            block(size, 1)
            spin(1)
        urgent.synchronize()
        times.append(time.perf_counter() - start)
        batch.synchronize()
    return statistics.median(times[3:]) * 1e3


def towers_on_four_streams(count: int = 4) -> float:
    """Kernels too narrow to fill the card, which should overlap."""
    streams, x = [cuda.Stream() for _ in range(count)], torch.randn(16, MIB, device="cuda")

    def step() -> None:
        for stream in streams:
            with cuda.stream(stream):
                (x * 2).cumsum(1).cumsum(1)[:, -1].sum()
        cuda.synchronize()

    cuda.synchronize()
    return timed(step, 10, 60)


def few_large_blocks(count: int = 4, largest: int = 2 * GIB, seed: int = 5) -> float:
    """Images or volumes of changing size, from the first step on."""
    rng = random.Random(seed)
    live: list[torch.Tensor | None] = [None] * count

    def step() -> None:
        slot = rng.randrange(count)
        live[slot] = None
        live[slot] = block(rng.randrange(largest // 8, largest), 1)
        cuda.synchronize()

    block(1, 1)
    return timed(step, 0, 400)


def offloaded_activations(seed: int = 0) -> float:
    """Activations of varying lengths are kept in pinned host memory until the backward pass."""
    rng, nn = random.Random(seed), torch.nn
    layers = [layer for _ in range(6) for layer in (nn.Linear(1024, 4096), nn.GELU(), nn.Linear(4096, 1024))]
    model = nn.Sequential(*layers).cuda().bfloat16()
    batch = partial(torch.randn, device="cuda", dtype=torch.bfloat16)

    def step() -> None:
        with torch.autograd.graph.save_on_cpu(pin_memory=True):
            loss = model(batch(8, rng.randint(128, 1024), 1024)).float().square().mean()
        loss.backward()
        loss.item()

    return timed(step, 12, 20)


def pinned_batches(largest: int = 256 * MIB, seed: int = 4) -> float:
    """Pinned buffers of random large sizes, each copied to the card."""
    rng, target = random.Random(seed), block(largest)
    live: list[Any] = [None] * 3

    def step() -> None:
        slot, size = rng.randrange(3), rng.randrange(largest // 32, largest)
        live[slot] = None
        live[slot] = torch.empty(size, dtype=torch.uint8, pin_memory=True)
        target[:size].copy_(live[slot], non_blocking=True)
        cuda.synchronize()

    return timed(step, 30, 60)


def sum_first_bytes(pipe: Connection) -> None:
    while True:
        pipe.send(int(torch.stack([tensor[0] for tensor in pipe.recv()]).sum()))


@functools.cache
def receiver() -> Connection:
    return start_peer(sum_first_bytes)


def send_tensors(count: int, size: int) -> float:
    """A model's parameters go to another process, one tensor each; or its weights, a bucket at a time."""
    peer = receiver()

    def step() -> None:
        tensors = [block(size, 1) for _ in range(count)]
        cuda.synchronize()
        peer.send(tensors)
        if (answer := peer.recv()) != count:
            raise RuntimeError(f"the receiver answered {answer}")

    try:
        return timed(step, 1, 3)
    finally:
        peer.close()
        os.wait()  # so that its exit does not overlap the next run


def small_cupy_arrays() -> float:
    """A thousand small operations, whose pace the host sets."""
    import cupy

    x = cupy.ones(1000)
    return timed(lambda: sum(x + 1 for _ in range(500)), 3, 20)


class Contest(NamedTuple):
    work: Callable[[], float]
    prepare: Callable[[], object] = lambda: None  # runs before CUDA starts, and beside other processes


CONTESTS = {
    "request_beside_a_long_job": Contest(request_beside_a_long_job),
    "towers_on_four_streams": Contest(towers_on_four_streams),
    "few_large_blocks": Contest(few_large_blocks),
    "offloaded_activations": Contest(offloaded_activations),
    "pinned_batches": Contest(pinned_batches),
    "send_many_small_tensors": Contest(partial(send_tensors, 800, 64 * KIB), receiver),
    "send_one_large_tensor": Contest(partial(send_tensors, 1, GIB), receiver),
    "small_cupy_arrays": Contest(small_cupy_arrays, partial(importlib.import_module, "cupy")),
    "request_beside_a_long_job/1GiB": Contest(partial(request_beside_a_long_job, GIB)),
    "towers_on_four_streams/8": Contest(partial(towers_on_four_streams, 8)),
    "few_large_blocks/2x6GiB": Contest(partial(few_large_blocks, 2, 6 * GIB, seed=1)),
    "few_large_blocks/16x512MiB": Contest(partial(few_large_blocks, 16, 512 * MIB, seed=2)),
    "offloaded_activations/seed1": Contest(partial(offloaded_activations, seed=1)),
    "pinned_batches/48MiB": Contest(partial(pinned_batches, 48 * MIB, seed=1)),
    "send_many_small_tensors/200x3MiB": Contest(partial(send_tensors, 200, 3 * MIB), receiver),
    "send_one_large_tensor/4x300MiB": Contest(partial(send_tensors, 4, 300 * MIB), receiver),
}
