"""Real FSDP2 on CPU ranks, with its buffers placed on a simulated GPU: fsdp_simulated.py FOLDER.

Host memory stands behind the pools' segments, so buffers that overlapped would change the losses. NCCL's
registration and CUDA's streams are replaced. Each rank writes a JSON file to FOLDER.
"""

import ctypes
import datetime
import functools
import gc
import json
import os
import sys
import traceback
from pathlib import Path
from unittest import mock

import fsdp_jobs
import fsdp_watch
import torch
import torch.distributed as dist

import weir
from weir import _library
from weir.torch import comm, comm_fsdp, comm_paths, comm_pool, comm_staging

MIB = 1 << 20
WIDTH = 32
FOLDER = Path(sys.argv[1])
blocks = {}  # by the host address that stands for each


class Stream:
    cuda_stream = None

    def record_event(self):
        return self

    def wait_event(self, _event):
        pass

    def synchronize(self):
        pass


@functools.cache
def host_memory(_segment_address):
    return torch.zeros(2 * MIB, dtype=torch.uint8)


def tensor_at(address, elements, dtype, device, make=comm_staging._tensor_at):
    offset = fsdp_watch.locate(address)[1]
    stand_in = host_memory(address - offset).data_ptr() + offset
    blocks[stand_in] = address
    return make(stand_in, elements, dtype, device)


def simulate():
    library, sim, allocator = _library.library(), ctypes.c_void_p(), ctypes.c_void_p()
    _library.check(library.weir_sim_create((ctypes.c_size_t * 5)(40, 0, 1, 1024 * MIB, 0), ctypes.byref(sim)))
    _library.check(library.weir_create_simulated(sim, None, ctypes.byref(allocator)))
    for module in (_library, weir._options, weir._stats, comm_pool, comm_staging):
        module.default_allocator = lambda: allocator
    adapter = mock.Mock(weir_torch_comm_holds_segment=None)
    adapter.weir_torch_comm_bind.return_value = adapter.weir_torch_comm_note_registered.return_value = None
    backend = mock.Mock(spec=["register_mem_pool", "deregister_mem_pool"])
    comm_pool._adapter, comm_pool._cuda_device = lambda: adapter, lambda _device: torch.device("cuda", 0)
    comm_pool.torch = mock.MagicMock(**{"cuda.MemPool.return_value.id": (0, 1)})
    for module in (comm_pool, comm_staging, comm_fsdp):
        module._nccl_backend = lambda _group, _device: backend
    comm_pool.install = comm_fsdp.install = lambda: True
    comm_fsdp._DEVICE_TYPE = "cpu"
    library.weir_trim = lambda _allocator, _index, mode, trim=library.weir_trim: trim(allocator, 0, mode)
    comm_staging._tensor_at = tensor_at
    comm_staging._GRANULE = 512  # so that these small layers have no room to spare
    comm_staging.stats = lambda _index, pool="compute": weir.stats(0, pool)
    torch.cuda.current_stream = lambda _device: Stream()
    torch.cuda.is_current_stream_capturing = lambda: False
    torch.cuda.mem_get_info = lambda _device: (1024 * MIB, 1024 * MIB)
    torch.cuda.get_per_process_memory_fraction = lambda _device: 1.0
    return backend


def run(case, **options):
    watch = fsdp_watch.Watch(lambda address: fsdp_watch.locate(blocks.get(address)))
    return watch.run(case, "cpu", WIDTH, **options)


def run_where_one_rank(owner, name, replacement):
    with mock.patch.object(owner, name, replacement if dist.get_rank() == 1 else getattr(owner, name)):
        return run("mixed_sizes")


def infer(job):
    model, losses = job.sharded(), []
    for step in range(18):
        with torch.no_grad():
            losses.append(job.loss(model, 0).item())
        model.reshard()
        job.after_step(step)
    return losses


def on_two_ranks(backend):
    found = {"native": run("mixed_sizes"), "explicit": run("mixed_sizes", after_sharding=comm.place_fsdp)}
    comm_fsdp.place_automatically()
    found |= {case: run(case) for case in ["mixed_sizes", *fsdp_jobs.SAME_SUMS, "prefetch_deepens_later"]}
    found["inference"] = run(infer)
    found["twice"] = run("mixed_sizes", after_sharding=lambda root: [comm.place_fsdp(root) for _ in "12"])
    found["objects"] = run_where_one_rank(comm_paths, "objection", lambda *_, **__: "it objects")
    found["full"] = run_where_one_rank(torch.cuda, "get_per_process_memory_fraction", lambda _: 0.001)
    comm_staging.PATIENCE_SECONDS = 0
    with mock.patch.object(comm_staging.Staging, "_spare_bytes", lambda _: 1024 * MIB):  # all in the cache
        found["busy"] = run_where_one_rank(torch.cuda, "mem_get_info", lambda _: (0, 1024 * MIB))
    refusal = mock.Mock(side_effect=dist.DistBackendError("no slot"))
    found["refused"] = run_where_one_rank(backend, "register_mem_pool", refusal)
    return found


def on_four_ranks(_backend):
    comm_fsdp.place_automatically()
    return {"regathered_from_pairs": run("regathered_from_pairs")}


def start(work, rank, ranks):
    if child := os.fork():
        return child
    try:
        torch.set_num_threads(1)
        store, timeout = dist.FileStore(str(FOLDER / f"store{ranks}"), ranks), datetime.timedelta(minutes=5)
        dist.init_process_group("gloo", store=store, rank=rank, world_size=ranks, timeout=timeout)
        (FOLDER / f"{rank} of {ranks}.json").write_text(json.dumps(work(simulate())))
        dist.barrier()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


os.environ["DDP_DISABLE_COMM_MEM"] = "0"
torch.optim.SGD([torch.zeros(1)]).step()  # imports the rest of PyTorch once, not in each rank
gc.freeze()
worlds = {2: on_two_ranks, 4: on_four_ranks}
children = [start(work, rank, ranks) for ranks, work in worlds.items() for rank in range(ranks)]
statuses = [os.waitpid(child, 0)[1] for child in children]
os._exit(any(statuses))
