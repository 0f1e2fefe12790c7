"""Building the adapter and installing it in the real PyTorch. None of this needs a GPU."""

import sys

import pytest

pytestmark = pytest.mark.torch

BACKEND = "import torch; print(torch.cuda.get_allocator_backend())"


def test_the_launcher_installs_weir_without_starting_cuda(build):
    code = """
        import weir.torch
        assert weir.torch.install() and weir.torch.install()
        import torch
        assert type(torch.__loader__).__name__ == "SourceFileLoader"
        print(torch.cuda.get_allocator_backend(), torch._C._accelerator_isAllocatorInitialized())
    """
    assert build.output(build.run_python(code)) == "weir False"


def test_workers_started_as_torchrun_starts_them_get_weir(build, tmp_path):
    (tmp_path / "worker.py").write_text(BACKEND)
    code = f"""
        import sys
        from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs, start_processes
        arguments = {{0: ("{tmp_path}/worker.py",)}}
        logs = DefaultLogsSpecs(log_dir="{tmp_path}/logs")
        sys.exit(start_processes("worker", sys.executable, arguments, {{0: {{}}}}, logs).wait().is_failed())
    """
    assert build.output(build.run_python(code)) == "weir"


def test_disabling_keeps_pytorchs_allocator(build):
    assert build.output(build.run_python(BACKEND, WEIR_DISABLE="1")) == "native"


def test_install_alone_sets_up_nccl_and_names_settings_without_effect(build):
    code = f"import os, weir.torch; weir.torch.install(); {BACKEND}; print(os.environ['NCCL_GRAPH_REGISTER'])"
    settings = "roundup_power2_divisions:[256:1,>:2],expandable_segments:True,pinned_num_register_threads:2"
    done = build.plain_python(code, PYTORCH_ALLOC_CONF=settings)
    assert build.output(done).split() == ["weir", "0"]
    assert "no effect: roundup_power2_divisions, expandable_segments." in done.stderr


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("PYTORCH_ALLOC_CONF", "backend:cudaMallocAsync"),
        ("PYTORCH_CUDA_ALLOC_CONF", "max_split_size_mb:64, backend:native"),
        ("PYTORCH_NO_CUDA_MEMORY_CACHING", "1"),
        ("TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK", "1"),
    ],
)
def test_a_conflicting_setting_is_refused(build, name, value):
    done = build.plain_python("import weir.torch; weir.torch.install()", **{name: value})
    assert f"InstallError: {name} " in done.stderr


def test_an_allocator_chosen_earlier_is_not_replaced(build):
    code = "import os, torch, weir.torch; del os.environ['PYTORCH_CUDA_ALLOC_CONF']; weir.torch.install()"
    done = build.plain_python(code, PYTORCH_CUDA_ALLOC_CONF="backend:cudaMallocAsync")
    assert 'told to use the allocator "cudaMallocAsync"' in done.stderr


def test_without_a_driver_cuda_raises_and_the_cpu_still_works(build, tmp_path):
    code = """
        import torch
        try:
            torch.ones(1, device="cuda")
        except RuntimeError as error:
            print(error)
        print(torch.ones(3).sum().item())
    """
    output = build.output(build.run_python(code, WEIR_CONF=f"cuda_library:{tmp_path}/no-driver.so"))
    assert "driver" in output or "No CUDA GPUs" in output
    assert output.endswith("3.0")


def test_processes_that_start_together_compile_once_and_later_ones_need_no_compiler(build, tmp_path):
    compiler = tmp_path / "counting compiler"
    compiler.write_text(f'#!/bin/sh\necho >> "{tmp_path}/calls"\nexec c++ -Wall -Wextra -Werror "$@"\n')
    compiler.chmod(0o755)
    cache = tmp_path / "cache"
    command = [build.command, "run", sys.executable, "-c", BACKEND]
    ranks = [build.start(*command, CXX=f"'{compiler}'", WEIR_CACHE_DIR=cache) for _ in range(2)]
    assert [build.output(done) for done in list(map(build.finish, ranks))] == ["weir", "weir"]
    assert (tmp_path / "calls").read_text() == "\n"

    done = build.run(sys.executable, "-m", "weir.torch", CXX="/absent", WEIR_CACHE_DIR=cache)
    assert [build.output(done)] == [str(path) for path in cache.glob("*.so")]


@pytest.mark.parametrize(
    ("variables", "cause"),
    [({"CXX": "", "PATH": "/absent"}, "no C++ compiler"), ({"CXX": "false"}, "could not compile")],
)
def test_a_failed_build_ends_the_program_and_caches_nothing(build, tmp_path, variables, cause):
    done = build.run_python(BACKEND, WEIR_CACHE_DIR=tmp_path, **variables)
    assert (done.returncode, done.stdout) == (1, "")
    assert cause in done.stderr
    assert [path.suffix for path in tmp_path.iterdir()] == [".lock"]
