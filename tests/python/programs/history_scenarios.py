"""Scenarios for snapshots, histories, observers and the profiler, run as those in scenarios.py are."""

import os
import pickle
import tempfile
import threading
import time

import torch
from scenarios import DELAY_CYCLES, MIB, block, expect_stats, main, raises, scenario
from torch.cuda import _memory_viz, memory

TOO_MUCH = 1 << 40


def functions_in(entry):
    return [frame["name"] for frame in entry.get("frames", [])]


def events():
    return memory._snapshot()["device_traces"][0]


def make_tensor(size):
    return block(size)


def drop_tensors(tensors):
    tensors.clear()


@scenario
def a_snapshot_accounts_for_every_byte():
    pool, side = torch.cuda.MemPool(), torch.cuda.Stream()
    tensors = [block(size) for size in (1000, 3 * MIB, 50 * MIB, 7 * MIB)]
    with torch.cuda.use_mem_pool(pool):
        tensors.append(block(5 * MIB))
    with torch.cuda.stream(side):
        torch.cuda._sleep(DELAY_CYCLES)
    tensors[3].record_stream(side)
    del tensors[2:4]
    segments = torch.cuda.memory_snapshot()
    sizes = {"reserved": "total", "allocated": "allocated", "active": "active"}
    expect_stats(
        {
            f"{stat}_bytes.all.current": sum(s[f"{size}_size"] for s in segments)
            for stat, size in sizes.items()
        }
    )
    assert all(sum(each["size"] for each in s["blocks"]) == s["total_size"] for s in segments)
    blocks = [each for segment in segments for each in segment["blocks"]]
    live = {each["address"]: each["requested_size"] for each in blocks if each["state"] == "active_allocated"}
    assert live == {tensor.data_ptr(): tensor.numel() for tensor in tensors}
    assert [each["size"] for each in blocks if each["state"] == "active_pending_free"] == [7 * MIB]


@scenario
def the_history_has_python_stacks_and_opens_in_the_memory_viewer():
    memory._record_memory_history(stacks="python")
    kept, dropped = make_tensor(3 * MIB + 1), [make_tensor(1001)]
    drop_tensors(dropped)
    with raises(torch.OutOfMemoryError, "Tried to allocate 1024.00 GiB. GPU 0 has a total capacity of"):
        make_tensor(TOO_MUCH)
    torch.cuda.empty_cache()
    with tempfile.NamedTemporaryFile() as file:
        memory._dump_snapshot(file.name)
        snapshot = pickle.load(file)

    trace = snapshot["device_traces"][0]
    life = [event for event in trace if event["size"] == 1001]
    assert [event["action"] for event in life] == ["alloc", "free_requested", "free_completed"]
    assert "make_tensor" in functions_in(life[0])
    assert "drop_tensors" in functions_in(life[1])
    assert [event["size"] for event in trace if event["action"] == "oom"] == [TOO_MUCH]
    signs = {"segment_map": 1, "segment_unmap": -1}
    assert sum(signs.get(event["action"], 0) * event["size"] for event in trace) == memory.memory_reserved()
    assert all(abs(event["time_us"] / 1e6 - time.time()) < 600 for event in trace)
    (segment,) = snapshot["segments"]
    (live,) = (each for each in segment["blocks"] if each["state"] == "active_allocated")
    assert live["address"] == kept.data_ptr()
    assert "make_tensor" in functions_in(live)
    assert "make_tensor" in functions_in(segment)

    assert "total_allocated: 3.0MiB" in _memory_viz.segsum(snapshot)
    assert "1001.0B" in _memory_viz.trace(snapshot)
    assert "<script" in _memory_viz.trace_plot(snapshot)
    assert "<script" in _memory_viz.segment_plot(snapshot)


@scenario
def the_history_obeys_its_settings():
    block(1)
    for context, expected in (("all", [True, True]), ("alloc", [True, False]), ("state", [False, False])):
        memory._record_memory_history(context=context, stacks="python")
        drop_tensors([make_tensor(1001)])
        names = {name for event in events() for name in functions_in(event)}
        assert ["make_tensor" in names, "drop_tensors" in names] == expected, context
        memory._record_memory_history(None)
        assert not events()

    memory._record_memory_history(stacks="python", max_entries=2, skip_actions=["free_requested"])
    memory._set_memory_metadata("step <1>")
    for size in (1, 2, 3):
        block(size)
    found = [(event["action"], event["size"], event["user_metadata"]) for event in events()]
    assert found == [("alloc", 3, "step <1>"), ("free_completed", 3, "step <1>")], found
    assert memory._get_memory_metadata() == "step <1>"


@scenario
def the_history_has_annotations_and_compile_contexts():
    tensor, compiled = block(1002), torch.compile(lambda x: x.new_empty(x.shape), backend="eager")
    compiled(tensor)
    memory._record_memory_history(stacks="python", compile_context=True, global_record_annotations=True)
    with torch.profiler.record_function("## forward ##"):
        block(1001)
    compiled(tensor)
    block(1003)
    snapshot = memory._snapshot()
    stages = [each["stage"] for each in snapshot["external_annotations"] if each["name"] == "## forward ##"]
    assert stages == ["START", "END"], snapshot["external_annotations"]
    contexts = [each["compile_context"] for each in snapshot["device_traces"][0] if each["action"] == "alloc"]
    assert contexts == ["N/A", "Torch-Compiled Region: 0/0", "N/A"], contexts


@scenario
def threads_can_allocate_while_the_history_is_switched_and_read():
    def churn():
        for size in range(1, 2000):
            block(size * 512)

    block(1)
    threads = [threading.Thread(target=churn) for _ in range(3)]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        memory._record_memory_history(stacks="python", max_entries=16)
        time.sleep(0.002)
        assert len(events()) <= 16
        memory._record_memory_history(None)
    expect_stats({"allocation.all.allocated": 1 + 3 * 1999, "allocation.all.current": 0})


@scenario
def an_observer_hears_of_running_out_and_may_take_a_snapshot():
    heard = []
    kept = block(MIB)
    torch._C._cuda_attach_out_of_memory_observer(lambda *facts: heard.append((facts, memory._snapshot())))
    with raises(torch.OutOfMemoryError, "Tried to allocate 800000000.00 GiB"):
        block(800_000_000 << 30)
    with raises(torch.OutOfMemoryError, "Tried to allocate more than 1EB memory"):
        block(1 << 61)
    (((device, size, allowed, free), snapshot),) = heard
    assert (device, size, allowed) == (0, 800_000_000 << 30, torch.cuda.mem_get_info()[1])
    assert 0 < free < allowed
    assert sum(segment["allocated_size"] for segment in snapshot["segments"]) == kept.numel()


@scenario
def the_profiler_sees_allocations_frees_and_running_out():
    block(1)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as run:
        block(3 * MIB - 1)
        with raises(torch.OutOfMemoryError, "CUDA out of memory."):
            block(TOO_MUCH)
    seen = run.profiler.kineto_results.events()
    on_card = [event for event in seen if event.device_type() == torch.autograd.DeviceType.CUDA]
    changes = [event.nbytes() for event in on_card if event.name() == "[memory]"]
    assert changes == [3 * MIB, -3 * MIB], changes
    assert [event.name() for event in seen].count("[OutOfMemory]") == 1


@scenario
def gpu_trace_hooks_see_allocations_and_frees():
    from torch.cuda import _gpu_trace

    seen = []
    block(1)
    torch._C._activate_gpu_trace()
    _gpu_trace.register_callback_for_memory_allocation(seen.append)
    _gpu_trace.register_callback_for_memory_deallocation(lambda pointer: seen.append(-pointer))
    pointer = block(MIB).data_ptr()
    assert seen == [pointer, -pointer]


@scenario
def caching_can_be_switched_while_blocks_of_both_kinds_live():
    cached = block(MIB)
    torch.cuda.caching_allocator_enable(False)
    uncached, raw = block(MIB), torch.cuda.caching_allocator_alloc(MIB)
    expect_stats({"allocation.all.allocated": 1})
    del cached
    torch.cuda.caching_allocator_enable(True)
    uncached.record_stream(torch.cuda.Stream())
    torch.cuda.caching_allocator_delete(raw)
    with raises(RuntimeError, "invalid device pointer"):
        torch.cuda.caching_allocator_delete(raw)
    del uncached
    block(MIB)
    expect_stats({"allocation.all.allocated": 2, "allocation.all.current": 0})


@scenario
def the_environment_can_turn_caching_off_and_set_the_memory_fraction():
    os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"
    torch._C._accelerator_setAllocatorSettings("per_process_memory_fraction:0.25")
    assert block(MIB).data_ptr()
    expect_stats({"allocation.all.allocated": 0})
    assert torch.cuda.get_per_process_memory_fraction() == 0.25
    for fraction in (0.0, 0.1, 1.0):
        torch.cuda.set_per_process_memory_fraction(fraction)
        assert torch.cuda.get_per_process_memory_fraction() == fraction


if __name__ == "__main__":
    main(at_once=5, seconds=120)
