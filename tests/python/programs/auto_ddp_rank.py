"""One of two ranks: auto_ddp_rank.py JOB... runs jobs of auto_ddp_jobs.py, and notes where the buckets lie.

Each outcome goes to JOB_FOLDER/JOB.RANK. The jobs defined here set up a circumstance first.
"""

import contextlib
import faulthandler
import functools
import gc
import json
import os
import re
import sys
import traceback
import weakref
from pathlib import Path
from unittest import mock

import auto_ddp_jobs as jobs
import torch
import torch.distributed as dist
from torch.optim.optimizer import register_optimizer_step_pre_hook

import weir
from weir.torch import comm, comm_ddp, comm_paths, comm_pool

FOLDER = Path(os.environ["JOB_FOLDER"])
GIB = 1 << 30
SECONDS = 120  # for each job

steps, models, kept, figures = [], [], [], {}


def logged_registrations():
    """The address range of each registration in NCCL's own log."""
    log = Path(os.environ["NCCL_DEBUG_FILE"])
    found = re.findall(
        r"register comm 0x\w+ buffer (0x\w+) size (\d+)", log.read_text() if log.exists() else ""
    )
    return [range(int(start, 16), int(start, 16) + int(size)) for start, size in found]


def describe(pool, buckets):
    span = next(each for each in reversed(logged_registrations()) if buckets[0].data_ptr() in each)
    gauges = pool.stats().gauges
    return {
        "segment": len(span),
        "places": [(bucket.data_ptr() - span.start, bucket.nbytes) for bucket in buckets],
        "segments_made": gauges["handles"].added,
        "reserved": gauges["reserved_bytes"].peak,
        "peak": gauges["requested_bytes"].peak,
    }


def note_step(*_):
    """Notes None unless Weir has registered the buckets that the step has just reduced."""
    reducer = getattr(models[-1](), "reducer", None)
    placed = comm_ddp.placed.get(reducer) if reducer else None
    buckets = comm_ddp.buckets_of(reducer) if placed else []
    registered = placed and all(map(placed.pool.is_registered, buckets))
    steps.append(describe(placed.pool, buckets) if registered else None)


def note_model(module, name, _child):
    if isinstance(module, torch.nn.parallel.DistributedDataParallel) and name == "module":
        models.append(weakref.ref(module))


def failing_on_rank_1(method, job):
    failure = mock.patch.object(comm_ddp.CommPool, method, side_effect=RuntimeError("refused\non purpose"))
    with failure if jobs.RANK == 1 else contextlib.nullcontext():
        return job()


def no_segment_on_one_rank():
    return failing_on_rank_1("reserve", jobs.plain)


def failing_after_the_vote(**options):
    """Weir needs rank 1 to fail before rank 0 has finished a forward pass."""
    net = jobs.Net()
    net.register_forward_hook(lambda *_: dist.barrier() and None)
    return failing_on_rank_1("attach", lambda: jobs.train(jobs.wrapped(net, **options)))


def no_registration_on_one_rank_and_no_initial_sync():
    return failing_after_the_vote(init_sync=False)


def no_registration_on_one_rank():
    return failing_after_the_vote()


def placed_by_the_program_too():
    model = jobs.wrapped()
    automatic = comm_ddp.placed.get(model.reducer)
    pool = comm.place_ddp(model)
    assert not automatic or automatic.pool is pool
    kept.append(model)  # the pool is now the program's, and lasts until it is closed
    return jobs.train(model)


def filling(room, job):
    """Runs the job again, with ballast that brings its tensors' peak to `room()` bytes."""
    job()
    needed = figures["needed"] = torch.cuda.max_memory_allocated()
    steps.clear()
    gc.collect()
    torch.cuda.empty_cache()
    dist.barrier()
    size = room() - needed if torch.cuda.get_allocator_backend() == "weir" else 1
    dist.barrier()
    ballast = torch.empty(size, dtype=torch.uint8, device="cuda")
    losses = job()
    del ballast
    return losses


def at_98_percent_of_a_limit():
    weir.configure(limit=2 * GIB)
    losses = filling(lambda: int(0.98 * 2 * GIB), jobs.large)
    weir.configure(limit=0)
    return losses


def at_98_percent_of_the_card():
    def half_of_the_room():
        free, total = torch.cuda.mem_get_info()
        return int(free - 0.02 * total) // 2 + torch.cuda.memory_reserved()

    return filling(half_of_the_room, functools.partial(jobs.large, 4096, 24))


def collectives():
    return dist.group.WORLD._get_sequence_number_for_group() if dist.is_initialized() else 0


@contextlib.contextmanager
def as_on_a_node():
    """With DDP_DISABLE_COMM_MEM=0 and multicast, Weir leaves such a model to PyTorch's pool."""
    with mock.patch.dict(os.environ), mock.patch.object(comm_paths, "objection", return_value=None):
        os.environ.pop("DDP_DISABLE_COMM_MEM", None)
        yield


def run(name):
    for notes in (steps, models, figures):
        notes.clear()
    world = weakref.ref(dist.group.WORLD) if dist.is_initialized() else lambda: None
    registrations, made = len(logged_registrations()), collectives()
    print(f"job {name}", file=sys.stderr, flush=True)
    with as_on_a_node() if "no_initial_sync" in name else contextlib.nullcontext():
        losses = (globals().get(name) or getattr(jobs, name))()
    gc.collect()
    return figures | {
        "losses": losses,
        "steps": steps,
        "collectives": collectives() - (made if dist.group.WORLD is world() else 0),
        "registrations": len(logged_registrations()) - registrations,
        "multicast": comm_paths.has_multicast(torch.device(jobs.DEVICE, 0)),
        "pools_without_a_model": len(comm_pool._pools) - len(comm_ddp.placed),
        "models_left": sum(model() is not None for model in models),
    }


def main(names):
    register_optimizer_step_pre_hook(note_step)
    torch.nn.modules.module.register_module_module_registration_hook(note_model)
    for name in names:
        faulthandler.dump_traceback_later(SECONDS, exit=True)
        try:
            (FOLDER / f"{name}.{jobs.RANK}").write_text(json.dumps(run(name)))
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    dist.destroy_process_group()


if __name__ == "__main__":
    faulthandler.enable()
    main(sys.argv[1:])
