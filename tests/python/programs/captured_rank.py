"""One of two ranks on the same GPU: captured_rank.py RANK FOLDER. It replays a captured all-reduce, send and
receive, and prints what it got as JSON."""

import datetime
import json
import sys

import torch
import torch.distributed as dist

ELEMENTS = 1 << 19


def exchange(rank, source):
    """Every buffer is freed while NCCL's stream may still use it, and a successor is written at once."""
    total = source * 1
    dist.all_reduce(total, async_op=True).wait()
    received = torch.empty_like(total)
    for sender in (0, 1):
        work = dist.isend(total + rank, 1 - rank) if rank == sender else dist.irecv(received, sender)
        torch.full_like(total, -1)
        work.wait()
    return torch.stack([received.min(), received.max()])


def main():
    rank = int(sys.argv[1])
    torch.cuda.set_device(0)
    store = dist.FileStore(f"{sys.argv[2]}/store", 2)
    dist.init_process_group(
        "nccl", store=store, rank=rank, world_size=2, timeout=datetime.timedelta(seconds=40)
    )
    source = torch.zeros(ELEMENTS, device="cuda")
    exchange(rank, source)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        extremes = exchange(rank, source)
    seen = []
    for step in (1, 2, 3):
        source.fill_(10 * step)
        graph.replay()
        torch.cuda.empty_cache()
        seen.append(extremes.tolist())
    print(json.dumps({"backend": torch.cuda.get_allocator_backend(), "seen": seen}), flush=True)
    del graph
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
