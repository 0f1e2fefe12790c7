"""Reduces a snapshot's stacks, which mix Python and C++ frames, to those that a report shows."""

import functools
import os
import re
from operator import itemgetter
from typing import Any, NamedTuple

from weir._readers.fields import LISTS, text_of

DEPTH_LIMIT = 256

# A stack's site is the innermost of its frames with the highest rank. The backward pass runs on a thread that
# has no Python frames.
NO_SITE, AUTOGRAD_ENGINE, AUTOGRAD_NODE, IN_PYTORCH, OUTSIDE_PYTORCH = range(5)

# Outside site-packages, a folder named torch may as well be the user's.
PART_OF_TORCH = re.compile(
    r"/torch/(_|(amp|ao|autograd|backends|cuda|distributed|distributions|export|func|fx|jit|nested|nn|optim"
    r"|sparse|utils|(functional|library|overrides|serialization|storage)\.py)(/|$))"
)
INDUCTORS = re.compile(r"/torchinductor_.*/|/c[a-z2-7]{51}\.py$")  # its cache may be any folder
STANDARD_LIBRARY = re.compile(r"^/<frozen |/lib(64)?/python\d\.\d+t?/|/Lib/")
NODE = re.compile(r"torch::autograd::generated::([^:]+)::apply\(")


class Frame(NamedTuple):
    rank: int
    text: str = ""
    library: bool = False


@functools.cache
def judge_file(file: str) -> Frame:
    """An installed file keeps its path within its package. Code that PyTorch generates counts as its own."""
    path = "/" + file.replace("\\", "/")
    _, installed, rest = path.rpartition("-packages/")
    inside = rest.startswith(("torch/", "weir/")) if installed else file.startswith("<eval_with_key>")
    inside = inside or bool(PART_OF_TORCH.search(rest) or INDUCTORS.search("/" + rest))
    name = rest if installed else path.rpartition("/")[2]
    library = inside or bool(installed or STANDARD_LIBRARY.search(path))
    return Frame(IN_PYTORCH if inside else OUTSIDE_PYTORCH, file[len(file) - len(name) :], library)


def is_python(file: str, line: int, function: str) -> bool:
    """`<stdin>`, a notebook's cell and a script with no extension are Python too."""
    name = file.replace("\\", "/").rpartition("/")[2]
    if name.endswith((".py", ".ipynb")):
        return True
    native = not line or ":" in function or "(" in function
    return not native and bool(name) and (name.startswith("<") or not ("." in name or "?" in name))


def judge(file: str, line: int, function: str) -> Frame:
    if is_python(file, line, function):
        rank, name, library = judge_file(file)
        return Frame(rank, f"{name}:{line} {function}", library)
    if node := NODE.match(function):
        return Frame(AUTOGRAD_NODE, f"backward pass: {node[1]}", True)
    if function.startswith("torch::autograd::Engine::"):
        return Frame(AUTOGRAD_ENGINE, "backward pass", True)
    return Frame(NO_SITE)


class Stacks:
    """Numbers the distinct stacks from 1. A snapshot has up to a hundred million frames, mostly the same
    few dictionaries, so each dictionary is given its frame's number to keep, under a key that no file has."""

    def __init__(self) -> None:
        self.all: list[tuple[Frame, ...]] = [()]  # innermost first
        self.frames = [Frame(NO_SITE)]
        self.key = os.urandom(16).hex()
        self.kept_number = itemgetter(self.key)
        self.by_fields: dict[tuple[Any, Any, Any], int] = {}
        self.by_frames: dict[tuple[int, ...], int] = {}
        self.latest: dict[int, int] = {}  # by the id of a list

    def number(self, frames: Any) -> int:
        if not frames or not isinstance(frames, LISTS):
            return 0
        if (number := self.latest.get(id(frames))) is None:
            try:
                key = tuple(map(self.kept_number, frames))
            except (KeyError, TypeError):
                key = tuple(map(self.number_frame, frames))
            if (number := self.by_frames.get(key)) is None:
                number = self.by_frames[key] = self.add(key)
            self.latest[id(frames)] = number
        return number

    def number_frame(self, frame: Any) -> int:
        try:
            number = self.by_fields[frame["filename"], frame["line"], frame["name"]]
        except (KeyError, TypeError):
            if not isinstance(frame, dict):
                return 0
            line = frame.get("line")
            line = line if type(line) is int and 0 <= line < 1 << 32 else 0
            fields = text_of(frame, "filename"), line, text_of(frame, "name")
            number = self.by_fields.setdefault(fields, len(self.frames))
            if number == len(self.frames):
                self.frames.append(judge(*fields))
        frame[self.key] = number
        return number

    def add(self, numbers: tuple[int, ...]) -> int:
        frames = [self.frames[number] for number in numbers]
        best = max(frames, key=itemgetter(0))
        if best.rank == NO_SITE:
            return 0
        outside = [frame for frame in frames if frame.rank == OUTSIDE_PYTORCH]
        self.all.append(tuple(outside[:DEPTH_LIMIT]) or (best,))
        return len(self.all) - 1

    def have_one_site(self, first: int, second: int) -> bool:
        return first == second or bool(
            first and second and self.all[first][0].text == self.all[second][0].text
        )
