"""auto_ddp_on_cpu.py JOB...: auto_ddp_rank.py on two CPU ranks, with gloo for NCCL and a pool on paper.

It runs the jobs in JOB_FOLDER/on, and with no automatic placement in JOB_FOLDER/native. The ranks are forks.
"""

import contextlib
import gc
import os
import sys
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist

from weir.torch import comm_auto, comm_ddp, comm_ddp_auto, comm_paths, comm_pool


class PaperPool:
    def __init__(self, _device=None):
        self.attached, self.room = False, 0
        comm_pool._pools.append(self)

    def reserve(self, nbytes):
        self.room += nbytes

    def attach(self, _group):
        self.attached = True

    def detach(self, _group):
        self.attached = False

    def scope(self):
        return contextlib.nullcontext()

    def is_registered(self, _tensor):
        return self.attached

    def close(self):
        if self in comm_pool._pools:
            comm_pool._pools.remove(self)


def describe(pool, buckets):
    [placed] = [each for each in comm_ddp.placed.values() if each.pool is pool]
    assert [each.data_ptr() for each in placed._placed] == [each.data_ptr() for each in buckets]
    sizes = [-(-bucket.nbytes // 512) * 512 for bucket in buckets]
    places = [(sum(sizes[:index]), bucket.nbytes) for index, bucket in enumerate(buckets)]
    return {
        "segment": pool.room,
        "places": places,
        "segments_made": 1,
        "reserved": pool.room,
        "peak": sum(sizes),
    }


def be_rank(rank, folder, armed):
    os.environ |= {"RANK": str(rank), "JOB_FOLDER": str(folder), "NCCL_DEBUG_FILE": str(folder / "none")}
    os.dup2(os.open(folder / f"output.{rank}", os.O_WRONLY | os.O_CREAT), 2)
    import auto_ddp_rank

    auto_ddp_rank.describe = describe
    if armed:
        comm_auto.arm()
    dist.init_process_group("gloo", init_method=f"file://{folder}/first", rank=rank, world_size=2)
    auto_ddp_rank.main(sys.argv[1:])


comm_ddp.CommPool = comm_ddp_auto.CommPool = PaperPool
comm_ddp.install = lambda: True
comm_ddp_auto._communicates_by_nccl = lambda model: model.process_group.size() > 1
comm_paths.has_multicast = lambda _device: False
torch.cuda.is_current_stream_capturing = lambda: False
torch.cuda.synchronize = torch.cuda.current_stream = mock.Mock()
torch.cuda.device = torch.cuda.stream = contextlib.nullcontext
torch.cuda.memory.is_initialized = lambda: True
torch._C._cuda_emptyCache = lambda: None
torch.set_num_threads(1)
torch._dynamo.reset()  # imports it once for all ranks
gc.freeze()

children = []
for mode in ("native", "on"):
    (folder := Path(os.environ["JOB_FOLDER"], mode)).mkdir()
    for rank in (0, 1):
        children.append(os.fork())
        if not children[-1]:
            be_rank(rank, folder, armed=mode == "on")
            os._exit(0)
for child in children:
    os.waitpid(child, 0)
