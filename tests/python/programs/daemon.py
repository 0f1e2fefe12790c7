"""Shares tensors while a file of its own keeps taking every descriptor's number that the driver has left."""

import os
import pickle
import sys
import tempfile

import torch
from torch.multiprocessing.reductions import reduce_tensor

SIZES = [1000, 3 << 20, 900 << 20] * 4


def receive(orders):
    tensors = [rebuild(*arguments) for rebuild, arguments in pickle.load(orders)]
    assert [(tensor.min().item(), tensor.max().item()) for tensor in tensors] == [
        (value, value) for value in range(len(SIZES))
    ]


def is_open(number):
    return os.path.exists(f"/proc/self/fd/{number}")


def take_numbers_until_the_end_of(child, own):
    free = [number for number in range(3, 200) if not is_open(number)]
    while not (ending := os.waitpid(child, os.WNOHANG))[0]:
        for number in free:
            os.dup2(own, number)
        for number in free:
            assert os.path.sameopenfile(own, number)
            os.close(number)
        assert not any(map(is_open, free))
    assert ending[1] == 0 and os.fstat(own).st_size == 0


def main():
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        os.close(writing)
        receive(os.fdopen(reading, "rb"))
        sys.exit()
    tensors = [
        torch.full((size,), value, dtype=torch.uint8, device="cuda") for value, size in enumerate(SIZES)
    ]
    orders = pickle.dumps([reduce_tensor(tensor) for tensor in tensors])
    with tempfile.TemporaryFile() as own:
        os.write(writing, orders)
        take_numbers_until_the_end_of(child, own.fileno())
    del tensors
    torch.cuda.ipc_collect()
    torch.cuda.empty_cache()
    assert torch.ones(1 << 28, dtype=torch.uint8, device="cuda").max().item() == 1
    print("passed")


main()
