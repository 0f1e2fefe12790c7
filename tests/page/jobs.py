"""The recordings that several tests use."""

import random

from recording import BASE, GIB, MIB, Recording


def training():
    """Three steps, of which the second has the peak, with a held block in a second pool."""
    job = Recording(rank=0)
    job.put("pool", pool=1, value=1)
    job.map(BASE, 64 * MIB)
    job.map(BASE + 512 * GIB, 64 * MIB)
    job.map(BASE + 1024 * GIB, 16 * MIB, pool=1)
    job.allocate(BASE, 32 * MIB, "weights", "model.py:10")
    for layers in (4, 6, 5):
        addresses = [BASE + 512 * GIB + layer * 8 * MIB for layer in range(layers)]
        job.allocate(BASE + 1024 * GIB, 8 * MIB, "bucket", "ddp.py:7", stream=2, pool=1)
        job.free(BASE + 1024 * GIB, held=True)
        job.allocate(BASE + 40 * MIB, 1000, "loss", "train.py:99")
        for layer, address in enumerate(addresses):
            job.allocate(
                address, 8 * MIB if layer % 3 else 3 * MIB, "activations", f"layer.py:{20 + (layer > 3)}"
            )
        if layers == 6:
            job.rows_at_peak = job.rows()
        job.give_back(BASE + 1024 * GIB)
        for address in [*addresses, BASE + 40 * MIB]:
            job.free(address)
    return job


def churn(events, slots, spike_at=None):
    """Random blocks, and one of 1 GiB that lives for a single event. Keeps the rows of that moment."""
    job, dice = Recording(), random.Random(1)
    job.map(BASE, 2 * GIB)
    for event in range(events):
        address = BASE + dice.randrange(slots) * 8192
        if event == spike_at:
            job.allocate(BASE + GIB, GIB, "spike")
            job.rows_at_peak = job.rows()
            job.free(BASE + GIB)
        elif address in job.held:
            job.give_back(address)
        elif address in job.live:
            job.free(address, held=len(job.held) < 5)
        else:
            job.allocate(address, dice.randint(1, 8192), f"tag {event % 3}", f"site.py:{event % 7}")
    return job
