"""torch_memory_saver pauses only what comes from cudaMalloc, or from its own allocator."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest
from test_gpu import PROGRAMS
from test_parity import run_hollow

STAND_IN = """
static _Thread_local _Bool interesting;
void tms_pause(void) {}
_Bool tms_get_interesting_region(void) { return interesting; }
void tms_set_interesting_region(_Bool value) { interesting = value; }
"""
PLACEMENT = """
import ctypes, torch
runtime = ctypes.CDLL(None)
def report():
    tensor = torch.empty(1 << 25, dtype=torch.uint8, device="cuda")
    print(runtime.hollow_is_plain(ctypes.c_void_p(tensor.data_ptr())))
report()
with torch.cuda.use_mem_pool(torch.cuda.MemPool()):
    report()
with torch.cuda.graph(torch.cuda.CUDAGraph()):
    report()
runtime.tms_set_interesting_region(1)
report()
"""
OUTSIDE_A_REGION = f"""
import ctypes, sys, torch
sys.path.append({str(PROGRAMS)!r})
from pressure_scenarios import MIB, SegmentAllocator, allow_only, expect_no_room, leave_idle
ctypes.CDLL(sys.argv[1])
source = SegmentAllocator()
pool = leave_idle(torch.cuda.MemPool(source.for_pytorch()))
expect_no_room()
allow_only(2 * MIB)
leave_idle(pool, 66 * MIB)
print(*(size // MIB for size in source.sizes.values()))
del pool
"""


def stand_in_and_program(folder, mode, code):
    library, program = folder / f"torch_memory_saver_hook_mode_{mode}.so", folder / "program.py"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=STAND_IN, text=True, check=True
    )
    program.write_text(code)
    return library, program


@pytest.mark.torch
def test_its_preload_gets_pools_graphs_and_its_regions_from_cuda_malloc(build, tmp_path):
    library, program = stand_in_and_program(tmp_path, "preload", PLACEMENT)
    assert build.output(run_hollow(build, program, LD_PRELOAD=library)).split() == ["0", "1", "1", "1"]


@pytest.mark.torch
def test_its_allocator_is_given_idle_segments_only_inside_a_region(build, tmp_path):
    library, program = stand_in_and_program(tmp_path, "torch", OUTSIDE_A_REGION)
    assert build.output(run_hollow(build, program, library)) == "66"


@pytest.mark.gpu
def test_a_pause_releases_the_memory_and_a_resume_brings_it_back(build):
    if not (package := importlib.util.find_spec("torch_memory_saver")):
        pytest.skip("torch_memory_saver is not installed")
    import torch

    folder = Path(package.origin).parents[1]
    preload = (
        folder / f"torch_memory_saver_hook_mode_preload_cu{torch.version.cuda.partition('.')[0]}.abi3.so"
    )
    runtime = Path(torch.__file__).parents[1] / "nvidia"
    found = {
        "PYTHONPATH": folder,
        "LD_LIBRARY_PATH": ":".join(
            [*map(str, runtime.glob("*/lib")), os.environ.get("LD_LIBRARY_PATH", "")]
        ),
    }
    modes = {
        "torch": {},
        "preload": {"LD_PRELOAD": preload},
        "everything": {"LD_PRELOAD": preload, "TMS_INIT_ENABLE": 1, "TMS_INIT_ENABLE_CPU_BACKUP": 1},
    }
    command = [build.command, "run", sys.executable, PROGRAMS / "memory_saver.py"]
    runs = [build.start(*command, mode, **found, **variables) for mode, variables in modes.items()]
    assert [build.output(build.finish(run, timeout=120)) for run in runs] == ["weir"] * len(modes)
