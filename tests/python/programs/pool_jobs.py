"""Jobs that use graphs and pools, under whichever allocator is on. Each prints a line of JSON, and runs in a
child forked before CUDA starts."""

import json
import os
import signal
import traceback

import torch

WIDTH = 2048


def model():
    layers = [torch.nn.Sequential(torch.nn.Linear(WIDTH, WIDTH), torch.nn.GELU()) for _ in range(6)]
    return torch.nn.Sequential(*layers).cuda()


def warm_up(step):
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(side)


def train(network, optimizer, inputs):
    optimizer.zero_grad()
    loss = (network(inputs) - inputs).square().mean()
    loss.backward()
    optimizer.step()
    return loss.detach()


def captured_training():
    network, inputs = model(), torch.randn(4096, WIDTH, device="cuda")
    optimizer = torch.optim.AdamW(network.parameters(), capturable=True)
    warm_up(lambda: train(network, optimizer, inputs))
    optimizer.zero_grad()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = train(network, optimizer, inputs)
    for _ in range(3):
        graph.replay()
    return loss.item()


@torch.no_grad()
def graphs_sharing_a_pool():
    network, inputs = model(), torch.randn(8192, WIDTH, device="cuda")
    warm_up(lambda: network(inputs))
    pool, graphs = torch.cuda.graph_pool_handle(), []
    for rows in (8192, 3000, 1024, 200, 16):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=pool):
            graphs.append((graph, network(inputs[:rows]).sum()))
    for graph, _ in graphs:
        graph.replay()
    return [total.item() for _, total in graphs]


def weights_in_a_mem_pool():
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        network = model()
    optimizer = torch.optim.AdamW(network.parameters())
    batches = (1024, 4096, 3000, 5000)
    return [train(network, optimizer, torch.randn(rows, WIDTH, device="cuda")).item() for rows in batches]


def graphed_callables_of_odd_sizes():
    layers = [
        torch.nn.Sequential(torch.nn.Linear(1100, 3000), torch.nn.GELU(), torch.nn.Linear(3000, 1100)).cuda()
        for _ in range(3)
    ]
    inputs = torch.randn(1500, 1100, device="cuda", requires_grad=True)
    network = torch.nn.Sequential(*torch.cuda.make_graphed_callables(tuple(layers), ((inputs,),) * 3))
    optimizer = torch.optim.AdamW(network.parameters())
    return [train(network, optimizer, inputs).item() for _ in range(3)]


JOBS = (captured_training, graphs_sharing_a_pool, graphed_callables_of_odd_sizes, weights_in_a_mem_pool)


def report(job):
    signal.alarm(60)
    answer = {"job": job.__name__, "backend": torch.cuda.get_allocator_backend()}
    try:
        torch.manual_seed(0)
        answer |= {"result": job(), "reserved": torch.cuda.max_memory_reserved()}
    except Exception:
        answer["error"] = traceback.format_exc()
    os.write(1, f"{json.dumps(answer)}\n".encode())


if __name__ == "__main__":
    children = []
    for job in JOBS:
        children.append(os.fork())
        if children[-1] == 0:
            report(job)
            os._exit(0)
    for child in children:
        os.waitpid(child, 0)
