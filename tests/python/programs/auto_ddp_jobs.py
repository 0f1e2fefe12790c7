"""Training jobs for two ranks, which know nothing of Weir. Each gives its losses."""

import concurrent.futures
import contextlib
import copy
import gc
import os
import pickle
import tempfile

import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.nn.parallel import DistributedDataParallel
from torch.nn.parallel.distributed import _MixedPrecision

MIB = 1 << 20
STEPS = 4
RANK = int(os.environ["RANK"])
DEVICE = os.environ["JOB_DEVICE"]
WIDTH = 512 if DEVICE == "cuda" else 32
CAP = WIDTH * WIDTH * 8 / MIB


class Net(torch.nn.Module):
    def __init__(self, spare=False, width=WIDTH, depth=5):
        super().__init__()
        torch.manual_seed(0)
        with torch.device(DEVICE):
            self.layers = torch.nn.ModuleList(torch.nn.Linear(width, width + 7 * n) for n in range(depth))
            self.spare = torch.nn.Linear(width, 8) if spare else None

    def forward(self, values):
        for layer in self.layers:
            values = layer(values.to(layer.weight.dtype)).tanh()[:, : layer.in_features]
        return values


def join_group(**options):
    if not dist.is_initialized():
        dist.init_process_group("nccl" if DEVICE == "cuda" else "gloo", **options)


def wrapped(net=None, **options):
    join_group()
    return DistributedDataParallel(net or Net(), **({"bucket_cap_mb": CAP} | options))


def batches(count=STEPS, width=WIDTH):
    generator = torch.Generator().manual_seed(1 + RANK)
    return [torch.randn(16, width, generator=generator).to(DEVICE) for _ in range(count)]


def loss_of(model, inputs):
    return (model(inputs) - inputs).square().mean()


def train(model, inputs=None, keep_gradients=False):
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9), []
    for batch in inputs or batches():
        loss = loss_of(model, batch)
        loss.backward()
        optimizer.step()
        if not keep_gradients:
            optimizer.zero_grad()
        losses.append(loss.detach())
    return [loss.item() for loss in losses]


def plain():
    return train(wrapped())


def gradients_kept_in_the_buckets():
    return train(wrapped(gradient_as_bucket_view=True), keep_gradients=True)


def static_graph():
    return train(wrapped(Net(spare=True), static_graph=True, gradient_as_bucket_view=True))


def unused_parameters():
    return train(wrapped(Net(spare=True), find_unused_parameters=True))


def several_types():
    net = Net()
    net.layers[1].bfloat16()
    net.layers[3].double()
    return train(wrapped(net))


def accumulation(**options):
    model, losses = wrapped(**options), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step, batch in enumerate(batches(2 * STEPS)):
        with contextlib.nullcontext() if step % 2 else model.no_sync():
            losses.append(loss_of(model, batch))
            losses[-1].backward()
        if step % 2:
            optimizer.step()
            optimizer.zero_grad()
    return [loss.item() for loss in losses]


def uneven_inputs(**options):
    model = wrapped(**options)
    with model.join():
        losses = train(model, batches(2 + 2 * RANK))
    return [*losses, model.module.layers[0].weight.sum().item()]


def uneven_epochs_with_gradients_in_the_buckets():
    model = wrapped(gradient_as_bucket_view=True)
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.1), []
    for _ in range(2):
        with model.join():
            for batch in batches(2 + RANK):
                losses.append(loss_of(model, batch))
                losses[-1].backward()
                optimizer.step()
                optimizer.zero_grad(set_to_none=False)
    return [loss.item() for loss in losses]


def a_model_from_a_thread_that_has_ended():
    join_group()
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        model = thread.submit(wrapped).result()
    return train(model)


def a_hook_that_keeps_its_buckets():
    model, kept = wrapped(), []

    def compress(group, bucket):
        kept.append(bucket.buffer())
        return default_hooks.fp16_compress_hook(group, bucket)

    model.register_comm_hook(None, compress)
    return [*train(model), kept[0].sum().item()]


def a_subclass():
    class Wrapper(DistributedDataParallel):
        def __init__(self, net):
            super().__init__(net, None, None, 0, True, True, bucket_cap_mb=CAP)

    join_group()
    return train(Wrapper(Net()))


def a_copy_on_one_rank():
    model = wrapped()
    if RANK == 0:
        copy.deepcopy(model)
        wrapped(init_sync=False)
    del model
    return train(wrapped())


def a_delayed_all_reduce():
    net = Net()
    delayed = [("layers.4.bias", net.layers[4].bias)]
    options = {"delay_all_reduce_named_params": delayed, "param_to_hook_all_reduce": net.layers[0].weight}
    model = wrapped(net, device_ids=[0] if DEVICE == "cuda" else None, bucket_cap_mb=1, **options)
    return train(model)[:1]  # nothing waits for that all-reduce, so later losses vary


def a_group_set_again():
    model = wrapped()
    losses = train(model, batches(2))
    model._update_process_group(model.process_group)
    return losses + train(model, batches(2))


def many_models():
    """Half of them die only in a collection."""
    losses = []
    for index in range(70):
        model = wrapped(Net(width=8, depth=1), gradient_as_bucket_view=bool(index % 3))
        model.itself = [model] if index % 2 else None
        if index >= 70 - STEPS:
            losses += train(model, batches(1, 8), keep_gradients=True)
        model = None
    return losses


def a_new_group_after_the_old():
    model = wrapped()
    losses = train(model, batches(2))
    dist.destroy_process_group()
    del model
    gc.collect()
    join_group(init_method=f"file://{os.environ['JOB_FOLDER']}/store", rank=RANK, world_size=2)
    return losses + train(wrapped(), batches(2))


def a_captured_step():
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    [batch] = batches(1)
    with torch.cuda.stream(side):
        model = wrapped()
        losses = train(model, [batch] * 11)
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=side, capture_error_mode="thread_local"):
        loss_of(model, batch).backward()
    graph.replay()
    return [*losses, model.module.layers[0].weight.grad.sum().item()]


def no_initial_sync():
    return train(wrapped(init_sync=False, gradient_as_bucket_view=True), keep_gradients=True)


def no_initial_sync_and_no_rebuild():
    return accumulation(init_sync=False, find_unused_parameters=True)


def no_initial_sync_and_uneven_inputs():
    return uneven_inputs(init_sync=False)


def a_pickled_model():
    return train(pickle.loads(pickle.dumps(wrapped())))


def a_group_of_one():
    join_group()
    return train(wrapped(process_group=[dist.new_group([rank]) for rank in (0, 1)][RANK]))


def a_gloo_group():
    join_group()
    return train(wrapped(process_group=dist.new_group(backend="gloo")))


def sparse_gradients():
    """NCCL cannot reduce them, so only the constructor runs."""
    return [wrapped(torch.nn.Embedding(8, 8, sparse=True).to(DEVICE)).module.weight.numel()]


def mixed_precision():
    half = _MixedPrecision(torch.bfloat16, torch.bfloat16, torch.bfloat16)
    return train(wrapped(mixed_precision=half, gradient_as_bucket_view=True))


def the_python_reducer():
    with torch._dynamo.config.patch(optimize_ddp="python_reducer"):
        return train(wrapped())


def large(width=2048, depth=6):
    join_group()
    net = Net(width=width, depth=depth)
    return train(DistributedDataParallel(net, gradient_as_bucket_view=True), batches(3, width))


def compiled():
    return train(torch.compile(wrapped()))


def accelerate():
    from accelerate import Accelerator

    accelerator, net, losses = Accelerator(cpu=DEVICE == "cpu"), Net(), []
    model, optimizer = accelerator.prepare(net, torch.optim.AdamW(net.parameters()))
    for batch in batches():
        losses.append(loss_of(model, batch))
        accelerator.backward(losses[-1])
        optimizer.step()
        optimizer.zero_grad()
    return [loss.item() for loss in losses]


def transformers():
    from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments, set_seed

    set_seed(0)
    sizes = {"vocab_size": 512, "hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2}
    model = LlamaForCausalLM(LlamaConfig(num_attention_heads=4, attn_implementation="eager", **sizes))
    examples = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(512, (64, 32))]
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            output_dir=folder,
            max_steps=STEPS,
            per_device_train_batch_size=4,
            gradient_accumulation_steps=2,
            logging_steps=1,
            save_strategy="no",
            ddp_find_unused_parameters=False,
            use_cpu=DEVICE == "cpu",
            disable_tqdm=True,
            report_to="none",
        )
        trainer = Trainer(model=model, args=arguments, train_dataset=examples)
        trainer.train()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    return losses + [parameter.double().sum().item() for parameter in model.parameters()]


def lightning():
    from lightning import LightningModule, Trainer
    from lightning.pytorch.plugins.environments import LightningEnvironment

    losses = []

    class Module(LightningModule):
        def __init__(self):
            super().__init__()
            self.net = Net()

        def training_step(self, batch):
            loss = loss_of(self.net, batch)
            losses.append(loss.item())
            return loss

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar"), False)
    shape = {"accelerator": DEVICE, "devices": 1, "num_nodes": 2, "strategy": "ddp"}
    trainer = Trainer(max_epochs=1, plugins=[LightningEnvironment()], **shape, **quiet)
    trainer.fit(Module(), iter(batches()))
    return losses
