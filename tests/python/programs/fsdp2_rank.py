"""One of two FSDP2 ranks on the same GPU: fsdp2_rank.py RANK FOLDER. Writes its losses to FOLDER/RANK.json.

FSDP2 allocates gradients on one stream, and the optimizer reads them on another and frees them with no join.
Here the optimizer runs late while the host goes on, so a block reused too soon changes a loss.
"""

import datetime
import json
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard

WIDTH = 1024
STEPS = 6
DELAY_CYCLES = 200_000_000


def train(rank):
    torch.manual_seed(0)
    layers = [torch.nn.Sequential(torch.nn.Linear(WIDTH, WIDTH), torch.nn.GELU()) for _ in range(4)]
    model = torch.nn.Sequential(*layers, torch.nn.Linear(WIDTH, WIDTH)).cuda()
    for module in [*layers, model]:
        fully_shard(module)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)

    torch.manual_seed(1 + rank)
    losses = []
    for step in range(STEPS):
        inputs = torch.randn(256 + 128 * step, WIDTH, device="cuda")
        loss = (model(inputs) - inputs).square().mean()
        loss.backward()
        torch.cuda._sleep(DELAY_CYCLES)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach())
    return [loss.item() for loss in losses]


def main():
    rank, folder = int(sys.argv[1]), Path(sys.argv[2])
    torch.cuda.set_device(0)
    torch.cuda.init()  # or the device mesh would choose a device by rank
    store = dist.FileStore(str(folder / "store"), 2)
    dist.init_process_group(
        "nccl", store=store, rank=rank, world_size=2, timeout=datetime.timedelta(seconds=60)
    )
    answer = {"backend": torch.cuda.get_allocator_backend(), "losses": train(rank)}
    (folder / f"{rank}.json").write_text(json.dumps(answer))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
