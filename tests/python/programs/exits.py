"""exits.py COUNT: processes that end, through the interpreter's shutdown, in the middle of their work.

Each is forked before CUDA starts, so PyTorch is imported once. Prints their statuses as JSON.
"""

import json
import os
import signal
import sys

import torch

AT_ONCE = 12
left_over = []


def leave_work_behind(number):
    signal.alarm(240)
    assert torch.cuda.get_allocator_backend() == "weir"
    if number % 2:
        torch.cuda.memory._record_memory_history(stacks="python")
    live, freed = torch.ones(1 << 20, device="cuda"), torch.ones(1 << 20, device="cuda")
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.graph(graph):
        output = torch.ones_like(live)
    graph.replay()
    with torch.cuda.stream(side):
        torch.cuda._sleep(20_000_000)
    freed.record_stream(side)
    left_over.extend([live, graph, output])


def main():
    count, statuses = int(sys.argv[1]), []
    for number in range(count):
        if number >= AT_ONCE:
            statuses.append(os.wait()[1])
        if os.fork() == 0:
            leave_work_behind(number)
            return
    statuses += [os.wait()[1] for _ in range(count - len(statuses))]
    print(json.dumps([os.waitstatus_to_exitcode(status) for status in statuses]))


if __name__ == "__main__":
    main()
