"""One rank of a job that record.py records: jobs.py JOB STORE. None of the jobs calls Weir."""

import ctypes
import faulthandler
import os
import sys
from collections.abc import Callable, Iterator

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

from weir._library import library

DEVICE = "cuda"
SPY = ctypes.CDLL(None)
STEPS = 3
WIDTH = 1024  # so that every unit divides among 512 ranks


def steps() -> Iterator[int]:
    for step in range(STEPS):
        SPY.spy_step()
        yield step


class GptBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.ln_1, self.ln_2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attention, self.projection = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        query, key, value = self.attention(self.ln_1(x)).chunk(3, -1)
        x = x + self.projection((query @ key.T).softmax(-1) @ value)
        return x + self.mlp(self.ln_2(x))


class Gpt2Xl(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(50257, 1600), nn.Embedding(1024, 1600)
        self.blocks = nn.Sequential(*(GptBlock(1600) for _ in range(48)), nn.LayerNorm(1600))

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.blocks(self.tokens(ids) + self.positions(ids)) @ self.tokens.weight.T


def ddp() -> None:
    """Parameters of one shape share their memory, to spare the card. Their gradients do not."""
    with torch.device("meta"):
        model = Gpt2Xl()
    shapes = {each.shape for each in model.parameters()}
    values = {shape: torch.zeros(shape, device=DEVICE) for shape in shapes}
    model.load_state_dict({name: values[each.shape] for name, each in model.named_parameters()}, assign=True)
    wrapped = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    for _ in steps():
        wrapped(torch.arange(8, device=DEVICE)).sum().backward()
        wrapped.zero_grad()


def sharded(hidden_sizes: list[int], group: dist.ProcessGroup) -> nn.Sequential:
    """A unit of each size, a tiny one, and a layer of the root's own."""
    units = [nn.Sequential(nn.Linear(WIDTH, size), nn.Linear(size, WIDTH)) for size in hidden_sizes]
    model = nn.Sequential(*units, nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH)).to(DEVICE)
    mesh = DeviceMesh.from_group(group, DEVICE)
    for module in [*model[:-1], model]:
        fully_shard(module, mesh=mesh, mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32))
    return model


def forward(model: nn.Sequential, inputs: torch.Tensor) -> torch.Tensor:
    """The root's buffer is allocated on the current stream, and the others on one of FSDP2's."""
    model.unshard(async_op=True)
    return model(inputs)


def fsdp() -> None:
    model = sharded([512, 16384, 2048, 32768, 4096], dist.group.WORLD)
    optimizer = torch.optim.SGD(model.parameters())
    for _ in steps():
        forward(model, torch.ones(8, WIDTH, device=DEVICE)).sum().backward()
        optimizer.step()
        optimizer.zero_grad()


def first_stage(
    model: nn.Sequential, onward: dist.ProcessGroup, back: dist.ProcessGroup, early: bool
) -> None:
    """An early receive of the gradient ends only after this rank's later all-gathers."""
    peer = dist.get_rank() + 2
    gradient = torch.empty(8, WIDTH, dtype=torch.bfloat16, device=DEVICE)
    received = dist.irecv(gradient, peer, back) if early else None
    outputs = forward(model, torch.ones_like(gradient))
    dist.isend(outputs.detach(), peer, onward).wait()
    (received or dist.irecv(gradient, peer, back)).wait()
    outputs.backward(gradient)


def second_stage(model: nn.Sequential, onward: dist.ProcessGroup, back: dist.ProcessGroup) -> None:
    peer = dist.get_rank() - 2
    inputs = torch.empty(8, WIDTH, dtype=torch.bfloat16, device=DEVICE)
    dist.irecv(inputs, peer, onward).wait()
    forward(model, inputs.requires_grad_()).sum().backward()
    dist.isend(inputs.grad, peer, back).wait()


def pipeline() -> None:
    """Two stages of two shards. The first step does not receive early, since CUDA may wait for the whole
    device when it first loads a kernel."""
    shards, _ = dist.new_subgroups_by_enumeration([[0, 1], [2, 3]])
    onward, back = (dist.new_subgroups_by_enumeration([[0, 2], [1, 3]])[0] for _ in range(2))
    is_first = dist.get_rank() < 2
    model = sharded([4096, 16384, 1024] if is_first else [8192, 2048], shards)
    optimizer = torch.optim.SGD(model.parameters())
    for step in steps():
        if is_first:
            first_stage(model, onward, back, early=step > 0)
        else:
            second_stage(model, onward, back)
        optimizer.step()
        optimizer.zero_grad()


JOBS: dict[str, Callable[[], None]] = {"ddp": ddp, "fsdp": fsdp, "pipeline": pipeline}


def spy_on_ctypes() -> None:
    """Weir's package looks its functions up in its own library, past what is preloaded."""
    for name, real in list(vars(library()).items()):
        if name.startswith(("weir_comm_", "weir_free")) and hasattr(SPY, name):
            spied = getattr(SPY, name)
            spied.restype, spied.argtypes = real.restype, real.argtypes
            setattr(library(), name, spied)


def main() -> None:
    faulthandler.enable()
    spy_on_ctypes()
    torch.cuda.set_device(0)
    torch.cuda.init()
    dist.init_process_group(
        "nccl",
        f"file://{sys.argv[2]}",
        rank=int(os.environ["RANK"]),
        world_size=int(os.environ["WORLD_SIZE"]),
    )
    JOBS[sys.argv[1]]()
    torch.cuda.synchronize()
    nccl = ".".join(map(str, torch.cuda.nccl.version()))
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, NCCL {nccl}", flush=True)
    SPY.spy_step()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
