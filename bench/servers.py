"""One `run.py --serve` for each allocator. It imports PyTorch once and forks for each run, so it holds no
GPU memory between runs, and any number of them can take turns on one card."""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

RUNNER = Path(__file__).resolve().parent / "workloads/run.py"
START_SECONDS = 180
GRACE_SECONDS = 10  # for a run that has been killed to give its memory back

Row = dict[str, Any]


class ServerError(Exception):
    pass


def is_weir(allocator: str) -> bool:
    return allocator.partition("=")[0] == "weir"


def environment_for(allocator: str) -> dict[str, str]:
    settings = ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF")
    environment = {name: value for name, value in os.environ.items() if name not in settings}
    environment["WEIR_DISABLE"] = "0" if is_weir(allocator) else "1"
    if allocator == "expandable":
        environment["PYTORCH_ALLOC_CONF"] = "expandable_segments:True"
    if conf := allocator.partition("=")[2]:
        environment["WEIR_CONF"] = f"{environment.get('WEIR_CONF', '')},{conf}"
    return environment


class Server:
    def __init__(self, allocator: str, weir: Path, module: str) -> None:
        self.allocator = allocator
        launcher = [str(weir), "run"] if is_weir(allocator) else []
        self._command = [*launcher, sys.executable, str(RUNNER), "--serve", f"--module={module}"]
        self._start()

    def _start(self) -> None:
        self._jobs: list[str] | None = None
        self._process = subprocess.Popen(
            self._command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env=environment_for(self.allocator),
            start_new_session=True,
        )

    def _read(self, seconds: float) -> Row:
        assert self._process.stdout
        if not select.select([self._process.stdout], [], [], seconds)[0]:
            raise ServerError(f"the runner for {self.allocator} gave no answer in {seconds} s")
        if not (line := self._process.stdout.readline()):
            raise ServerError(f"the runner for {self.allocator} has exited")
        return dict(json.loads(line))

    def jobs(self) -> list[str]:
        """Waits for the imports to end, and checks that the right allocator is in place."""
        if self._jobs is None:
            hello = self._read(START_SECONDS)
            if hello["backend"] != ("weir" if is_weir(self.allocator) else "native"):
                raise ServerError(f"the runner for {self.allocator} is on the allocator {hello['backend']}")
            self._jobs = hello["jobs"]
        return self._jobs

    def run(self, request: Row) -> Row:
        """A runner that dies or stops answering costs this run, and is replaced."""
        assert self._process.stdin
        try:
            self.jobs()
            self._process.stdin.write(json.dumps(request | {"label": self.allocator}).encode() + b"\n")
            return self._read(request["timeout"] + GRACE_SECONDS)
        except (ServerError, BrokenPipeError) as error:
            self.stop()
            self._start()
            return request | {"allocator": self.allocator, "error": str(error)}

    def stop(self) -> None:
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait(GRACE_SECONDS)
