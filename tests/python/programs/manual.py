"""Runs the manual's Python examples, each in its own child, with the names that they take for granted."""

import ctypes
import functools
import json
import os
import signal
import sys
import traceback

import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard

import weir
import weir.torch


def job():
    model, inputs = torch.nn.Linear(64, 64).cuda(), torch.ones(8, 64, device="cuda")
    names = {"model": model, "inputs": inputs, "batch": inputs, "pool": torch.cuda.MemPool()}
    names["optimizer"] = torch.optim.SGD(model.parameters(), lr=0.1)
    for name in ("train", "train_for_a_while", "train_a_few_steps"):
        names[name] = functools.partial(model, inputs)
    return names


def distributed_job(rank):
    os.environ["NCCL_HOSTID"] = f"rank{rank}"
    dist.init_process_group("nccl", store=dist.FileStore("store", 2), rank=rank, world_size=2)
    ddp_model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64).cuda())
    return {"ddp_model": ddp_model, "model": fully_shard(torch.nn.Linear(64, 64).cuda())}


def ranks_of(code):
    return 2 if "ddp_model" in code else 1


def run(code, rank):
    names = {"ctypes": ctypes, "torch": torch, "weir": weir}
    if "install()" not in code and "change_current_allocator" not in code:
        weir.torch.install()
        names |= distributed_job(rank) if ranks_of(code) > 1 else job()
    exec(code, names)


def start(code, rank):
    if child := os.fork():
        return child
    try:
        os.dup2(2, 1)
        signal.alarm(120)
        run(code, rank)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def run_all(codes, folder):
    """Prints the names of those that ran."""
    os.chdir(folder)
    children = {name: [start(code, rank) for rank in range(ranks_of(code))] for name, code in codes.items()}
    passed = [name for name, ranks in children.items() if not any(os.waitpid(rank, 0)[1] for rank in ranks)]
    print(*passed)
    sys.exit(passed != list(codes))


run_all(json.loads(sys.argv[1]), sys.argv[2])
