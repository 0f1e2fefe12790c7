"""Pinned tensors and arrays on a real GPU. Prints each scenario's name and outcome, as one JSON object."""

import gc
import json
import sys
import traceback

import numpy
import torch

from weir import pinned

MIB = 2**20
A_WHILE = 200_000_000  # cycles, or about 0.1 s
SCENARIOS = []


def scenario(function):
    SCENARIOS.append(function)
    return function


def gauge(name):
    return pinned.stats().gauges[name].current


def pinned_full(count, value):
    return torch.empty(count, pin_memory=True).fill_(value)


def stock_up(make):
    """Leaves two idle buffers, so that nothing is locked while a kernel must still be running."""
    return len([make(), make()])


@scenario
def pinned_tensors_come_from_weir_and_lock_no_more_than_natively():
    torch._C._host_emptyCache()
    before, locked = gauge("live_blocks"), gauge("reserved_bytes")
    large = torch.empty(33 * MIB, dtype=torch.uint8, pin_memory=True)
    assert gauge("reserved_bytes") - locked <= 64 * MIB
    small = torch.arange(10).pin_memory()
    assert large.is_pinned() and small.is_pinned() and small[3:].is_pinned()
    assert not torch.arange(10).is_pinned()
    assert gauge("live_blocks") == before + 2
    assert torch.cuda.host_memory_stats()["allocated_bytes.current"] == gauge("reserved_bytes")
    del large, small
    torch._C._host_emptyCache()
    assert gauge("reserved_bytes") == locked


@scenario
def a_copy_on_a_side_stream_outlives_its_source():
    side = torch.cuda.Stream()
    for count in (1000, 3 * MIB):
        stock_up(lambda count=count: pinned_full(count, 0))
        target = torch.zeros(count - 1, device="cuda")
        source = pinned_full(count, 1)
        address = source.data_ptr()
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            torch.cuda._sleep(A_WHILE)
            target.copy_(source[1:], non_blocking=True)
        del source
        successor = pinned_full(count, 2)
        assert successor.data_ptr() != address
        torch.cuda.synchronize()
        assert (target.cpu() == 1).all()


@scenario
def a_copy_to_the_host_lands_in_pinned_memory():
    result = torch.arange(5000, device="cuda").to("cpu", non_blocking=True)
    torch.cuda.synchronize()
    assert result.is_pinned() and torch.equal(result, torch.arange(5000))


@scenario
def an_array_and_a_tensor_are_held_for_users_that_nobody_reported():
    side = torch.cuda.Stream()
    for make in (lambda: torch.from_numpy(pinned.empty(1000, numpy.float32)), lambda: pinned.tensor(1000)):
        source = make().fill_(1)
        assert source.is_pinned()
        address = source.data_ptr()
        interface = {"version": 2, "shape": (1000,), "typestr": "<f4", "data": (address, False)}
        mapped = torch.as_tensor(type("Mapped", (), {"__cuda_array_interface__": interface})(), device="cuda")
        target = torch.zeros(1000, device="cuda")
        torch.neg(mapped, out=target)  # loading a kernel may wait for the device
        target.zero_()
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            torch.cuda._sleep(A_WHILE)
            torch.neg(mapped, out=target)
        del source
        assert make().fill_(2).data_ptr() != address
        torch.cuda.synchronize()
        assert (target.cpu() == -1).all()


@scenario
def a_graph_keeps_its_pinned_buffers_until_it_is_deleted():
    torch._C._host_emptyCache()
    before = gauge("active_blocks")
    graph, older = torch.cuda.CUDAGraph(), pinned_full(1000, 3)
    targets = torch.zeros(2, 1000, device="cuda")
    with torch.cuda.graph(graph):
        targets[0].copy_(older, non_blocking=True)
        targets[1].copy_(pinned_full(1000, 4), non_blocking=True)
    del older
    successors = [pinned_full(1000, 9) for _ in range(4)]
    del successors
    torch._C._host_emptyCache()
    graph.replay()
    assert (targets.cpu() == torch.tensor([[3.0], [4.0]])).all()
    assert gauge("active_blocks") == before + 2
    del graph
    gc.collect()
    torch._C._host_emptyCache()
    assert gauge("active_blocks") == before


@scenario
def a_data_loader_with_forked_workers_pins_its_batches():
    data = torch.arange(64 * 1000).view(64, 1000)
    made = pinned.stats().gauges["live_blocks"].added
    loader = torch.utils.data.DataLoader(data, batch_size=8, num_workers=2, pin_memory=True)
    batches = []
    for batch in loader:
        assert batch.is_pinned()
        batches.append(batch.to("cuda", non_blocking=True))
    assert torch.equal(torch.cat(batches).cpu(), data)
    assert pinned.stats().gauges["live_blocks"].added >= made + 8


@scenario
def forked_workers_read_a_pinned_data_set_and_the_device_still_sees_later_writes():
    data = torch.arange(2 * MIB).view(8, -1).pin_memory()
    loader = torch.utils.data.DataLoader(data, batch_size=2, num_workers=2, multiprocessing_context="fork")
    batches = iter(loader)
    assert torch.equal(next(batches), data[:2])
    data += 1
    assert torch.equal(data.to("cuda", non_blocking=True).cpu(), data)


def outcome(function):
    try:
        function()
    except Exception:
        return traceback.format_exc()
    return "passed"


if __name__ == "__main__":
    torch.ones(1, device="cuda")
    torch.cuda._sleep(1)
    results = {function.__name__: outcome(function) for function in SCENARIOS}
    json.dump({"jemalloc": pinned.jemalloc(), "outcomes": results}, sys.stdout)
