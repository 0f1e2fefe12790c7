"""Writes a PyTorch snapshot of which a report could easily say too much: snapshots.py NAME > FILE"""

import pickle
import sys
from collections import defaultdict
from typing import Any

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
Record = dict[str, Any]


class Job:
    """Builds a PyTorch snapshot. Each block has a segment to itself, which is cached when it is freed."""

    def __init__(self) -> None:
        self.trace: list[Record] = []
        self.sizes: dict[int, int] = {}
        self.live: dict[int, list[Record]] = {}
        self.cached: dict[int, list[int]] = defaultdict(list)

    def note(self, action: str, address: int, frames: list[Record]) -> None:
        size = self.sizes[address]
        self.trace.append({"action": action, "addr": address, "size": size, "stream": 0, "frames": frames})

    def allocate(self, size: int, *stack: str) -> int:
        """The frames are written "file:line:function", innermost first."""
        parts = [frame.split(":") for frame in stack]
        frames = [{"filename": file, "line": int(line), "name": name} for file, line, name in parts]
        if self.cached[size]:
            address = self.cached[size].pop()
        else:
            address = (len(self.sizes) + 1) << 34
            self.sizes[address] = size
            self.note("segment_alloc", address, frames)
        self.live[address] = frames
        self.note("alloc", address, frames)
        return address

    def free(self, *addresses: int) -> None:
        for address in addresses:
            del self.live[address]
            self.cached[self.sizes[address]].append(address)
            self.note("free_requested", address, [])
            self.note("free_completed", address, [])

    def segment(self, address: int) -> Record:
        size, frames = self.sizes[address], self.live.get(address, [])
        state = "active_allocated" if address in self.live else "inactive"
        block = {"address": address, "size": size, "requested_size": size, "state": state, "frames": frames}
        return {"device": 0, "address": address, "total_size": size, "stream": 0, "blocks": [block]}

    def snapshot(self, entries: slice = slice(None)) -> Record:
        return {"segments": [self.segment(a) for a in self.sizes], "device_traces": [self.trace[entries]]}


def finished_job(weights: int = 4) -> Job:
    job = Job()
    for _ in range(weights):
        job.allocate(64 * MIB, "net.py:12:build")
    job.free(*[job.allocate(256 * MIB, "net.py:40:forward") for _ in range(9)])
    return job


def one_adapter_step() -> bytes:
    """One step of fine-tuning, whose backward pass frees activations and keeps only tiny gradients."""
    job, layers = Job(), range(48)
    job.allocate(2 * GIB, "tune.py:15:load")
    activations = [job.allocate(48 * MIB, "layers.py:31:forward") for _ in layers]
    for activation in reversed(activations):
        for _ in range(4):
            job.free(job.allocate(48 * MIB, "layers.py:58:backward"))
        job.allocate(64 * KIB, "adapter.py:22:backward")
        job.free(activation)
    return pickle.dumps(job.snapshot())


def no_history() -> bytes:
    """Segments only, taken after the activations were freed: the peak is unknown."""
    return pickle.dumps(finished_job().snapshot(slice(0)))


def one_entry() -> bytes:
    """The same moment, with a history of one entry."""
    return pickle.dumps(finished_job().snapshot(slice(-1, None)))


def shared_function() -> bytes:
    """Weights, a cache and scratch space are all allocated through one function, two by way of another."""
    job, zeros = Job(), "buffers.py:17:zeros"
    callers = {(zeros, "weights.py:20:load"): 8, (zeros, "cache.py:44:extend"): 20, ("solver.py:71:run",): 4}
    for stack, count in callers.items():
        for _ in range(count):
            job.allocate(32 * MIB, "buffers.py:9:new_buffer", *stack, "serve.py:100:main")
    return pickle.dumps(job.snapshot())


def adapter_steps() -> bytes:
    """Steps that each keep as little as that step's layers did."""
    job = Job()
    job.allocate(2 * GIB, "tune.py:15:load")
    for _ in range(48):
        job.free(*[job.allocate(48 * MIB, "layers.py:31:forward") for _ in range(4)])
        job.allocate(64 * KIB, "adapter.py:22:backward")
    return pickle.dumps(job.snapshot())


def late_history() -> bytes:
    """The history began after the peak, and has only small blocks."""
    job = finished_job()
    start = len(job.trace)
    for _ in range(20):
        job.free(job.allocate(2 * MIB, "net.py:50:summary"))
    return pickle.dumps(job.snapshot(slice(start, None)))


def second_step_fails() -> bytes:
    """Weights, the optimizer's state and activations follow one another, until memory runs out."""
    job, layers, main = Job(), range(100), "train.py:50:main"

    def forward(size: int) -> list[int]:
        kept = []
        for _ in layers:
            work = [job.allocate(4 * size, "net.py:10:forward", "net.py:30:forward", main) for _ in range(3)]
            kept.append(job.allocate(size, "net.py:11:forward", "net.py:30:forward", main))
            job.free(*work)
        return kept

    for _ in range(200):
        job.allocate(16 * MIB, "train.py:5:build", main)
    gradients = []
    for activation in reversed(forward(8 * MIB)):
        work = job.allocate(32 * MIB)
        gradients.append(job.allocate(16 * MIB))
        job.free(work, activation)
    for _ in range(400):
        job.allocate(16 * MIB, "train.py:60:main")
    job.free(*[job.allocate(16 * MIB, "train.py:60:main") for _ in layers], *gradients)
    forward(64 * MIB)
    job.trace.append({"action": "oom", "size": GIB, "stream": 0, "device_free": 0, "frames": []})
    return pickle.dumps(job.snapshot())


def gradients() -> bytes:
    """Python's frames alone were recorded, and autograd's thread has none."""
    job = Job()
    job.allocate(GIB, "backward.py:5:build", "train.py:9:main")
    job.allocate(256 * MIB)
    return pickle.dumps(job.snapshot())


def wasteful() -> bytes:
    """No block fits a segment that is cached."""
    job = Job()
    for size in range(256, 264):
        job.free(job.allocate(size * MIB, "net.py:40:forward"))
    return pickle.dumps(job.snapshot())


if __name__ == "__main__":
    sys.stdout.buffer.write(globals()[sys.argv[1]]())
