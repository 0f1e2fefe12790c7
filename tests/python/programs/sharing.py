"""Tensors shared between processes, run under `weir run`. test_sharing.py makes a test of each scenario.

The scenarios run side by side, each in a child forked before CUDA starts, and leave their outcomes in
FOLDER/NAME. Most fork their partner too, which saves it importing PyTorch.
"""

import contextlib
import ctypes
import errno
import os
import platform
import resource
import signal
import struct
import sys
import time
import traceback
from pathlib import Path

import torch
import torch.multiprocessing as mp

import weir

MIB = 1 << 20
SECONDS = 60
NOBODY = 65534
SCENARIOS = []
held = []  # a partner's tensors


def scenario(function):
    SCENARIOS.append(function)
    return function


@contextlib.contextmanager
def raises(words):
    try:
        yield
    except RuntimeError as error:
        assert words in str(error), error
    else:
        raise AssertionError("nothing was raised")


def serve(pipe):
    while True:
        try:
            function, *arguments = pipe.recv()
            answer = function(*arguments)
            del arguments
            pipe.send((None, answer))
        except EOFError:
            return
        except Exception:
            pipe.send((traceback.format_exc(), None))


class Partner:
    """Another process, which runs the calls that it is sent. A forked one must come before CUDA starts."""

    def __init__(self, method="fork"):
        context = mp.get_context(method)
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs,), daemon=True)
        self.process.start()
        theirs.close()

    def __call__(self, function, *arguments):
        self.pipe.send((function, *arguments))
        failure, answer = self.pipe.recv()
        assert failure is None, f"in the partner: {failure}"
        return answer

    def kill(self):
        self.process.kill()
        self.process.join()


def hold(*tensors):
    held.extend(tensors)


def drop():
    held.clear()


def sums():
    return [tensor.sum().item() for tensor in held]


def add(amount):
    for tensor in held:
        tensor.add_(amount)
    torch.cuda.synchronize()


def add_late_and_drop():
    with torch.cuda.stream(torch.cuda.Stream()):
        held[0].add_(0)  # loading the kernel may wait for the device
        torch.cuda._sleep(400_000_000)
        held[0].add_(1)
    drop()


def make_and_describe(count):
    hold(filled(count, 3))
    return held[-1].untyped_storage()._share_cuda_()


def backend():
    return torch.cuda.get_allocator_backend()


def filled(count, value):
    return torch.full((count,), value, dtype=torch.int32, device="cuda")


def open_shared(description):
    return torch.empty(0, dtype=torch.int32, device="cuda").set_(
        torch.UntypedStorage._new_shared_cuda(*description)
    )


def check_both_ways(partner, *tensors):
    before = [tensor.clone() for tensor in tensors]
    partner(hold, *tensors)
    assert partner(sums) == [tensor.sum().item() for tensor in before]
    partner(add, 5)
    assert all(torch.equal(tensor, old + 5) for tensor, old in zip(tensors, before, strict=True))
    partner(drop)


def check_start_method(method):
    partner = Partner(method)
    assert partner(backend) == "weir"
    check_both_ways(partner, filled(100, 1), filled(20 * MIB + 1, 2))


@scenario
def a_spawned_process_reads_and_writes_a_tensor():
    check_start_method("spawn")


@scenario
def a_fork_servers_child_reads_and_writes_a_tensor():
    check_start_method("forkserver")


@scenario
def views_keep_their_offsets_and_strides():
    partner = Partner()
    neighbour = filled(300_000, 9)
    base = torch.arange(3 * MIB, device="cuda").view(3072, 1024)
    check_both_ways(partner, base[5:100, 3::7], base[2000:].t(), base[:0])
    assert neighbour.eq(9).all()


@scenario
def many_small_tensors_are_shared_at_once():
    partner = Partner()
    check_both_ways(partner, *(filled(1 + 37 * i, i) for i in range(200)))


@scenario
def a_tensor_of_many_pages_is_shared_under_a_low_limit_of_files():
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    partner = Partner()
    check_both_ways(partner, filled(512 * MIB, 1))


@scenario
def a_tensor_that_the_sender_drops_lasts_while_its_other_pages_move():
    partner = Partner()
    before, shared, after = (filled(17 * MIB, value) for value in (1, 2, 3))
    partner(hold, shared)
    del before, shared, after
    filled(50 * MIB, 4)
    torch.cuda.empty_cache()
    assert partner(sums) == [2 * 17 * MIB]
    assert torch.cuda.memory_allocated() == 68 * MIB
    partner(drop)
    torch.cuda.ipc_collect()
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == 0


@scenario
def a_new_tensor_at_an_old_address_is_seen_afresh():
    partner = Partner()
    for value in range(4):
        partner(hold, filled(4 * MIB, value))
        assert partner(sums) == [4 * MIB * value]
        partner(drop)
        torch.cuda.ipc_collect()
        torch.cuda.empty_cache()


def addresses():
    return [tensor.data_ptr() for tensor in held]


def is_mapped(address):
    base, size = ctypes.c_uint64(), ctypes.c_size_t()
    arguments = ctypes.byref(base), ctypes.byref(size), ctypes.c_uint64(address)
    return ctypes.CDLL("libcuda.so.1").cuMemGetAddressRange_v2(*arguments) == 0


def send_and_drop(partner, *counts):
    """Gives where the partner had the tensors."""
    partner(hold, *(filled(count, 1) for count in counts))
    assert partner(sums) == list(counts)
    places = partner(addresses)
    partner(drop)
    torch.cuda.ipc_collect()
    return places


@scenario
def a_receiver_keeps_idle_pages_until_the_sender_empties_its_cache():
    partner = Partner()
    for _ in range(3):
        places = send_and_drop(partner, 100, 100, 64 * MIB)
        assert all(partner(is_mapped, place) for place in places)
        torch.cuda.empty_cache()
        assert not any(partner(is_mapped, place) for place in places)


def begin_capture():
    graph, counter = torch.cuda.CUDAGraph(), filled(1, 0)
    counter.add_(0)
    capture = torch.cuda.graph(graph)
    capture.__enter__()
    counter.add_(1)
    held.extend((capture, graph, counter))


def end_capture_and_replay():
    capture, graph, counter = held
    capture.__exit__(None, None, None)
    graph.replay()
    return counter.item()


@scenario
def idle_pages_go_while_the_receiver_captures():
    partner = Partner()
    (place,) = send_and_drop(partner, 16 * MIB)
    partner(begin_capture)
    torch.cuda.empty_cache()
    assert partner(end_capture_and_replay) == 1
    assert not partner(is_mapped, place)


@scenario
def a_stopped_receiver_lets_go_once_it_runs_again():
    partner = Partner()
    (place,) = send_and_drop(partner, 16 * MIB)
    os.kill(partner.process.pid, signal.SIGSTOP)
    torch.cuda.empty_cache()
    os.kill(partner.process.pid, signal.SIGCONT)
    while partner(is_mapped, place):
        time.sleep(0.01)


@scenario
def a_receiver_lets_go_of_a_killed_senders_pages():
    partner = Partner()
    tensor = open_shared(partner(make_and_describe, 16 * MIB))
    assert tensor.sum().item() == 48 * MIB
    place = tensor.data_ptr()
    del tensor
    assert is_mapped(place)
    partner.kill()
    while is_mapped(place):
        time.sleep(0.01)


@scenario
def tensors_of_changing_sizes_read_right_through_kept_pages():
    partners = Partner(), Partner()
    for step in range(24):
        counts = [1 + (step * 7919 + i * 104729) ** 2 % (8 * MIB >> 3 * i) for i in range(5)]
        partner = partners[step % 3 == 0]
        partner(hold, *(filled(count, step) for count in counts))
        assert partner(sums) == [count * step for count in counts]
        partner(drop)
        torch.cuda.ipc_collect()


@scenario
def a_receiver_finishes_its_work_on_every_stream_before_it_lets_go():
    partner = Partner()
    tensor = filled(MIB, 1)
    torch.cuda.synchronize()
    partner(hold, tensor)
    partner(add_late_and_drop)
    assert tensor.eq(2).all()


@scenario
def tensors_of_a_memory_pool_are_shared():
    partner = Partner()
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        tensors = [filled(100, 1), filled(100, 2), filled(8 * MIB, 3)]
    check_both_ways(partner, *tensors)


@scenario
def legacy_memory_is_shared_by_legacy_ipc():
    partner = Partner()
    weir.configure(legacy_ipc="on")
    tensors = [filled(100, 1), filled(100, 2)]
    check_both_ways(partner, *tensors)
    assert tensors[1].untyped_storage()._share_cuda_()[1][1:2] == b"c"


@scenario
def legacy_memory_goes_to_and_comes_from_pytorchs_own_allocator():
    weir.configure(legacy_ipc="on")
    os.environ["WEIR_DISABLE"] = "1"
    partner = Partner("spawn")
    assert partner(backend) == "native"
    check_both_ways(partner, filled(100, 1), filled(100, 2))
    assert open_shared(partner(make_and_describe, 1000)).sum().item() == 3000


@scenario
def a_tensor_comes_from_pytorchs_expandable_segments():
    os.environ |= {"WEIR_DISABLE": "1", "PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
    partner = Partner("spawn")
    description = partner(make_and_describe, 9 * MIB)
    assert description[1][1:2] == b"e"
    assert open_shared(description).sum().item() == 27 * MIB


def drop_one_behind_a_blocked_stream():
    flag, stream = torch.zeros(1, dtype=torch.int32).pin_memory(), torch.cuda.Stream()
    arguments = ctypes.c_void_p(stream.cuda_stream), ctypes.c_void_p(flag.data_ptr()), 1, 0
    assert ctypes.CDLL("libcuda.so.1").cuStreamWaitValue32_v2(*arguments) == 0
    held.pop()  # a wait would never end
    flag.fill_(1)
    stream.synchronize()


@scenario
def a_small_tensor_is_dropped_without_a_wait_while_its_neighbour_is_held():
    partner = Partner()
    partner(hold, filled(100, 1), filled(100, 2))
    partner(drop_one_behind_a_blocked_stream)
    assert partner(sums) == [100]


@scenario
def after_a_no_to_expandable_segments_tensors_go_to_a_process_without_weir():
    os.environ["WEIR_DISABLE"] = "1"
    partner, pool, earlier = Partner("spawn"), torch.cuda.MemPool(), filled(100, 1)
    assert partner(backend) == "native"
    torch._C._accelerator_setAllocatorSettings("expandable_segments:False")
    with torch.cuda.use_mem_pool(pool):
        pooled = filled(100, 3)
    check_both_ways(partner, filled(100, 1), filled(8 * MIB, 2), pooled)
    torch._C._accelerator_setAllocatorSettings("expandable_segments:True")
    for tensor in (earlier, filled(100, 1)):
        assert tensor.untyped_storage()._share_cuda_()[1][1:2] != b"c"


@scenario
def a_bad_handle_or_a_dead_sender_gets_a_clear_error():
    partner = Partner()
    device, handle, *rest = partner(make_and_describe, 1000)
    rest[-1] = False  # a dead sender's event would fail first
    partner(add, 0)
    flipped = handle[:20] + bytes([handle[20] ^ 1]) + handle[21:]
    for bad, words in (flipped, "corrupt"), (b"x", "corrupt"):
        with raises(words):
            open_shared((device, bad, *rest))
    tensor = open_shared((device, handle, *rest))
    partner.kill()
    with raises("has ended"):
        open_shared((device, handle, *rest))
    assert tensor.sum().item() == 3000


def bar_taking_descriptors():
    """Fails ptrace and pidfd_getfd here and in every child, as a container's default filter does."""
    load_number, jump_if_equal, give = 0x20, 0x15, 0x06
    allow, fail = 0x7FFF0000, 0x00050000 | errno.EPERM
    ptrace, pidfd_getfd = {"x86_64": 101, "aarch64": 117}[platform.machine()], 438
    set_no_new_privileges, set_seccomp, by_filter = 38, 22, 2
    steps = [
        (load_number, 0, 0, 0),
        (jump_if_equal, 2, 0, ptrace),
        (jump_if_equal, 1, 0, pidfd_getfd),
        (give, 0, 0, allow),
        (give, 0, 0, fail),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    libc, zero = ctypes.CDLL(None, use_errno=True), ctypes.c_long(0)
    assert libc.prctl(set_no_new_privileges, ctypes.c_long(1), zero, zero, zero) == 0
    assert libc.prctl(set_seccomp, ctypes.c_long(by_filter), program, zero, zero) == 0
    assert (libc.syscall(pidfd_getfd, -1, 0, 0), ctypes.get_errno()) == (-1, errno.EPERM)


@scenario
def sharing_needs_neither_ptrace_nor_pidfd_getfd():
    bar_taking_descriptors()
    partner = Partner()
    check_both_ways(partner, filled(5 * MIB, 1))


@scenario
def sharing_needs_no_privilege():
    if os.geteuid() == 0:
        os.setgid(NOBODY)
        os.setuid(NOBODY)
        set_dumpable = 4  # which gives /proc/self back, as an exec would
        ctypes.CDLL(None).prctl(set_dumpable, ctypes.c_long(1))
    partner = Partner()
    check_both_ways(partner, filled(5 * MIB, 1))


def time_out(*_):
    raise TimeoutError


def start(function, path):
    if child := os.fork():
        return child
    try:
        with path.open("w") as outcome:
            signal.signal(signal.SIGALRM, time_out)
            signal.alarm(SECONDS)
            try:
                assert backend() == "weir"
                function()
                outcome.write("passed")
            except BaseException:
                outcome.write(traceback.format_exc())
        for partner in mp.active_children():
            partner.kill()
    finally:
        os._exit(0)


def main():
    folder, *names = sys.argv[1:]
    paths = {function: Path(folder, function.__name__) for function in SCENARIOS}
    children = {start(function, path): path for function, path in paths.items() if path.name in names}
    for child, path in children.items():
        if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            path.write_text(f"died with status {status}")


if __name__ == "__main__":
    main()
