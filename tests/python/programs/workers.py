"""Starts workers by the method in argv[1], before and after importing torch, and prints what each has."""

import multiprocessing
import sys


def report(label):
    import torch

    print(f"{label}: {torch.cuda.get_allocator_backend()}", flush=True)


def run_worker(label):
    worker = multiprocessing.get_context(sys.argv[1]).Process(target=report, args=(label,))
    worker.start()
    worker.join()
    assert worker.exitcode == 0


def main():
    print(f"torch is loaded: {'torch' in sys.modules}", flush=True)
    run_worker("worker, before the parent's import")

    import torch

    run_worker("worker, after it")
    started = torch.cuda.is_initialized() or torch._C._accelerator_isAllocatorInitialized()
    print(f"CUDA has started: {started}")


if __name__ == "__main__":
    main()
