"""Prints an allocation trace that a simple page-moving heap handles badly, for `weir replay -`."""

import argparse
import itertools
import random

MIB = 1 << 20
ids = itertools.count()


def allocate(nbytes: float) -> int:
    print("a", block := next(ids), int(nbytes))
    return block


def free(*blocks: int) -> None:
    for block in blocks:
        print("f", block)


def kv_concat(layers: int = 32, token_bytes: int = 128 << 10) -> None:
    """Decoding 2,000 tokens: each cache is replaced by one a token longer."""
    for _ in range(4 * layers):
        allocate(96 * MIB)
    caches = [allocate(128 * token_bytes) for _ in range(2 * layers)]
    for length in range(129, 2129):
        for i, old in enumerate(caches):
            token, caches[i] = allocate(token_bytes), allocate(length * token_bytes)
            free(old, token)


def small_then_large() -> None:
    """A phase of small blocks, all freed, then large ones."""
    rng = random.Random(1)
    free(*[allocate(rng.uniform(0.01, 0.9) * MIB) for _ in range(6000)])
    for _ in range(16):
        allocate(256 * MIB)


def weights() -> None:
    """Loading 40 GiB."""
    for _ in range(640):
        allocate(64 * MIB)


def scales() -> None:
    """An image is refined at five scales, with a handful of blocks live that grow with the scale."""
    rng = random.Random(1)

    def replace(old: list[int], nbytes: float) -> list[int]:
        new = allocate(nbytes)
        free(*old)
        return [new]

    image: list[int] = []
    for scale in range(5):
        nbytes = rng.uniform(4, 5) * MIB * 4**scale
        image = replace(image, nbytes)
        for _ in range(8):
            work: list[int] = []
            for width in (1, 2, 3, 3, 0.75, 0.75):
                work = replace(work, width * nbytes)
            image = replace(image, nbytes)
            free(*work)


def volumes() -> None:
    """A long run over 16 blocks of ever different sizes."""
    rng = random.Random(1)
    live = [allocate(256 * MIB) for _ in range(16)]
    for _ in range(20000):
        free(live.pop(rng.randrange(len(live))))
        live.append(allocate(rng.uniform(64, 512) * MIB))


def loop(steps: int, layers: int = 12, width: int = 1280, tokens: int = 9000) -> None:
    """Training with fixed shapes."""
    weights = [2 * width * n for n in (3 * width, width, 4 * width, 4 * width, 1, 1)] * layers
    activations = [2 * width * tokens * n for n in (1, 3, 1, 1, 4, 4)] * layers
    for nbytes in weights:
        allocate(nbytes)
    for step in range(steps):
        saved: list[int] = []
        gradients: list[int] = []
        for nbytes in activations:
            scratch = allocate(nbytes)
            saved.append(allocate(nbytes))
            free(scratch)
        upstream = allocate(50 * activations[0])
        for nbytes, weight in zip(reversed(activations), reversed(weights), strict=True):
            downstream = allocate(nbytes)
            gradients.append(allocate(weight))
            free(upstream, saved.pop())
            upstream = downstream
        if step == 0:
            for nbytes in weights * 2:
                allocate(2 * nbytes)
        free(upstream, *[allocate(nbytes) for nbytes in weights], *gradients)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    cases = parser.add_subparsers(dest="case", required=True)
    plain = {case.__name__: case for case in (kv_concat, small_then_large, weights, scales, volumes)}
    for name, case in plain.items():
        cases.add_parser(name, help=case.__doc__)
    cases.add_parser("loop", help=loop.__doc__).add_argument("steps", type=int)
    arguments = parser.parse_args()
    if arguments.case == "loop":
        loop(arguments.steps)
    else:
        plain[arguments.case]()


if __name__ == "__main__":
    main()
