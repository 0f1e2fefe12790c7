"""FSDP2 training scripts that know nothing of Weir. Each case gives its losses.

Cases in SAME_SUMS differ only in when they communicate, so they all give the losses of `mixed_sizes`.
"""

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

STEPS = 3
QUARTERS = (4, 12, 2, 8)  # of the width, inside each layer


class Job:
    """`after_step` is called with the step's number, and `after_sharding` with each root."""

    def __init__(self, device, width, after_step=lambda _step: None, after_sharding=lambda _root: None):
        self.device, self.width = torch.device(device), width
        self.after_step, self.after_sharding = after_step, after_sharding
        self.groups, self.foreach = [], True

    def group(self, *partition):
        """This rank's part of a partition of the world."""
        parts = partition or [range(dist.get_world_size())]
        self.groups.append(dist.new_subgroups_by_enumeration([list(part) for part in parts])[0])
        return self.groups[-1]

    def mesh(self):
        return DeviceMesh.from_group(self.group(), self.device.type)

    def model(self):
        """The first and the last module are the root's own."""
        torch.manual_seed(0)
        width, linear = self.width, torch.nn.Linear
        inner = [width * each // 4 for each in QUARTERS]
        layers = [torch.nn.Sequential(linear(width, n), torch.nn.Tanh(), linear(n, width)) for n in inner]
        return torch.nn.Sequential(linear(2 * width, width), *layers, linear(width, 3 * width)).to(
            self.device
        )

    def sharded(self, *meshes, **options):
        model, meshes = self.model(), meshes or [self.mesh()]
        for index, module in enumerate([*list(model)[1:-1], model]):
            fully_shard(module, mesh=meshes[index % len(meshes)], **options)
        self.after_sharding(model)
        return model

    def loss(self, model, seed):
        generator = torch.Generator().manual_seed(1000 * seed + dist.get_rank())
        inputs = torch.randn(8 + 4 * dist.get_rank(), 2 * self.width, generator=generator)
        return (model(inputs.to(self.device)).float() - 1).square().mean()

    def train(self, model, steps=STEPS, batches=1, before_step=lambda _step: None):
        optimizer, losses = (
            torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, foreach=self.foreach),
            [],
        )
        for step in range(steps):
            before_step(step)
            for batch in range(batches):
                loss = self.loss(model, step * batches + batch)
                loss.backward()
                losses.append(loss.detach())
            optimizer.step()
            optimizer.zero_grad()
            self.after_step(step)
        return [loss.item() for loss in losses]


def prefetch(model, depth):
    units = [model, *list(model)[1:-1]]
    for index, unit in enumerate(units):
        unit.set_modules_to_forward_prefetch(units[index + 1 : index + 1 + depth])
        unit.set_modules_to_backward_prefetch(units[max(1, index - depth) : index][::-1])


def mixed_sizes(job):
    return job.train(job.sharded())


def kept_after_forward(job):
    return job.train(job.sharded(reshard_after_forward=False))


def deep_prefetch(job):
    model = job.sharded(reshard_after_forward=True)
    prefetch(model, 2)
    return job.train(model)


def asynchronous_unshard(job):
    """The root is gathered on the compute stream, and the layers on FSDP2's own and on NCCL's."""
    model = job.sharded()
    for layer in list(model)[2:-1:2]:
        layer._set_unshard_async_op(True)
    prefetch(model, 1)
    return job.train(model, before_step=lambda _step: model.unshard(async_op=True))


def two_meshes(job):
    job.foreach = False
    return job.train(job.sharded(job.mesh(), job.mesh()))


def two_stages(job):
    """Two roots on one group, each gathered whole beforehand, as a pipeline's schedule does it."""
    parts, mesh = list(job.model()), job.mesh()
    stages = [torch.nn.Sequential(*parts[:3]), torch.nn.Sequential(*parts[3:])]
    for module in [*parts[1:-1], *stages]:
        fully_shard(module, mesh=mesh, reshard_after_forward=False)

    def unshard(_step):
        for handle in [module.unshard(async_op=True) for module in [*stages, *parts[1:-1]]]:
            handle.wait()

    return job.train(torch.nn.Sequential(*stages), before_step=unshard)


def hybrid(job):
    """HSDP, with shards over pairs of ranks."""
    ranks = torch.arange(dist.get_world_size()).view(-1, 2)
    groups = [job.group(*ranks.T.tolist()), job.group(*ranks.tolist())]
    mesh = DeviceMesh.from_group(groups, job.device.type, ranks, mesh_dim_names=("replicate", "shard"))
    return job.train(job.sharded(mesh))


def regathered_from_pairs(job):
    """Needs four ranks."""
    return job.train(job.sharded(reshard_after_forward=2))


def half_precision_with_accumulation(job):
    return job.train(job.sharded(mp_policy=MixedPrecisionPolicy(torch.bfloat16)), steps=2, batches=2)


def prefetch_deepens_later(job):
    model = job.sharded()
    return job.train(model, steps=4, before_step=lambda step: prefetch(model, 4 if step >= 2 else 0))


SAME_SUMS = ["kept_after_forward", "deep_prefetch", "asynchronous_unshard", "two_meshes", "two_stages"]
