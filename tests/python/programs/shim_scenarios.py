"""Libraries at work through the driver shim, on a GPU: shim_scenarios.py NAME..., all in one process."""

import contextlib
import ctypes
import sys


class Shim(ctypes.Structure):
    """As in device/shim_interface.h."""

    _fields_ = (
        ("take_over", ctypes.c_void_p),
        ("is_wrapper", ctypes.c_void_p),
        ("is_complete", ctypes.CFUNCTYPE(ctypes.c_bool)),
        ("others", ctypes.c_void_p * 4),
        ("captures_seen", ctypes.CFUNCTYPE(ctypes.c_uint64)),
    )


def shim():
    with open("/proc/self/maps") as maps:
        (path,) = {line.split(None, 5)[5].strip() for line in maps if line.endswith("/libweir-shim.so\n")}
    return Shim.in_dll(ctypes.CDLL(path), "weir_shim_1")


@contextlib.contextmanager
def seen_capturing():
    before = shim().captures_seen()
    yield
    assert shim().captures_seen() > before


def replayed(function):
    """Gives the result of a graph of it."""
    import torch

    function()
    graph = torch.cuda.CUDAGraph()
    with seen_capturing(), torch.cuda.graph(graph):
        result = function()
    graph.replay()
    return result.cpu()


def cublas():
    import torch

    a = torch.randint(-3, 4, (256, 256)).float()
    on_gpu = a.cuda()
    assert torch.equal(replayed(lambda: on_gpu @ on_gpu), a @ a)


def cudnn():
    import torch

    image, kernel = torch.randint(-3, 4, (2, 8, 16, 16)).float(), torch.randint(-3, 4, (8, 8, 3, 3)).float()
    on_gpu = image.cuda(), kernel.cuda()
    result = replayed(lambda: torch.cudnn_convolution(*on_gpu, [0, 0], [1, 1], [1, 1], 1, False, True, False))
    assert torch.equal(result.round(), torch.conv2d(image, kernel))


def triton():
    """It compiles and links its launcher against the driver."""
    import torch
    import triton as compiler
    import triton.language as language

    globals()["language"] = language

    @compiler.jit
    def double(source, target):
        at = language.arange(0, 128)
        language.store(target + at, 2 * language.load(source + at))

    source = torch.arange(128.0, device="cuda")

    def run():
        target = torch.empty_like(source)
        double[(1,)](source, target)
        return target

    assert torch.equal(replayed(run), 2 * torch.arange(128.0))


def profiler():
    import torch

    ones = torch.ones(1024, device="cuda")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        assert replayed(lambda: ones + ones).sum() == 2048
    names = {event.name for event in profile.events()}
    assert "cudaStreamBeginCapture" in names and any("elementwise_kernel" in name for name in names), names


def cupy():
    import cupy as cp

    values = cp.arange(8)
    values += 1
    cp.cuda.Device().synchronize()
    with seen_capturing(), cp.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        values += 1
        stream.end_capture().launch(stream)
        assert values.get().tolist() == list(range(2, 10))


def numba():
    import numpy
    from cuda.bindings import driver
    from numba import cuda

    numpy.row_stack = numpy.vstack  # numba-cuda names it, and newer NumPy lacks it

    @cuda.jit
    def increment(values):
        values[0] += 1

    stream = cuda.stream()
    values, handle = cuda.to_device(numpy.zeros(1), stream), stream.__cuda_stream__()[1]
    increment[1, 1, stream](values)
    with seen_capturing():
        driver.cuStreamBeginCapture(handle, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        increment[1, 1, stream](values)
        _, graph = driver.cuStreamEndCapture(handle)
    driver.cuGraphLaunch(driver.cuGraphInstantiate(graph, 0)[1], handle)
    stream.synchronize()
    assert values.copy_to_host()[0] == 2


def jax():
    """XLA captures its calls of cuBLAS into command buffers."""
    import jax as framework

    ones = framework.numpy.ones((256, 256))
    square = framework.jit(lambda a: (a @ a) @ a + 1)
    assert framework.default_backend() == "gpu"
    with seen_capturing():
        for _ in range(3):
            assert float(square(ones)[0, 0]) == 256 * 256 + 1


def idle_pages_go_to_another_library():
    import torch

    runtime = ctypes.CDLL(f"libcudart.so.{torch.version.cuda.partition('.')[0]}")
    size, pointer = torch.cuda.mem_get_info()[0] * 2 // 3, ctypes.c_void_p()
    torch.empty(size, dtype=torch.uint8, device="cuda")
    torch.cuda.synchronize()
    assert torch.cuda.mem_get_info()[0] < size
    assert runtime.cudaMalloc(ctypes.byref(pointer), ctypes.c_size_t(size)) == 0
    assert runtime.cudaFree(pointer) == 0


def install_first():
    import weir.torch

    weir.torch.install()


def install_late():
    """Importing PyTorch loads the driver, so the shim cannot vouch for every call, but it sees PyTorch's."""
    import torch  # noqa: F401

    install_first()
    assert not shim().is_complete()


def complete():
    assert shim().is_complete()


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name]()
        print(name, flush=True)
