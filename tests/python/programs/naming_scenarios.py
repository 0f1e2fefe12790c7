"""Scenarios for call sites and carried tags, on the stand-in. They run as those in scenarios.py do."""

import collections
import contextlib
import gc
import os
import signal
import sys
import tempfile
import threading
import traceback

import stand_in
import torch
from recorded import Recorded
from scenarios import MIB, main, scenario
from stand_in import label, watch
from torch.profiler import record_function

import weir

RING = "record_oom:/nonexistent"
REENTRANT_DEPTH = 61  # past this, autograd runs a CPU's backward pass on a thread of its own


def block(size=MIB):
    return torch.empty(size, dtype=torch.uint8)


BLOCK_SITE = f"naming_scenarios.py:{block.__code__.co_firstlineno + 1} block"


def line_above():
    caller = sys._getframe(1)
    return label(f"naming_scenarios.py:{caller.f_lineno - 1} {caller.f_code.co_name}")


def start(conf=RING):
    os.chdir(os.path.dirname(__file__))
    stand_in.install(conf)


def site_of(function):
    with watch() as blocks:
        function()
    return blocks[0].site


@contextlib.contextmanager
def recording():
    """Gives a Recorded that is filled at the end."""
    found = Recorded.__new__(Recorded)
    with tempfile.TemporaryDirectory() as folder:
        with weir.record(folder) as path:
            yield found
        found.__init__(path)


def functions_of(stack):
    """Up to the scenario's."""
    names = [frame.split()[-1] for frame in stack]
    return names[: names.index("start_child") - 1]


def function_in(path, name="f"):
    scope = {"torch": torch}
    exec(compile(f"def {name}(): torch.empty({MIB})", path, "exec"), scope)
    return scope.pop(name)


class Deeper(torch.autograd.Function):
    @staticmethod
    def forward(context, x, loss, depth):
        context.loss, context.depth = loss, depth
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        backward_on_autograds_thread(context.loss, context.depth - 1)
        return gradient, None, None


def backward_on_autograds_thread(loss, depth=REENTRANT_DEPTH):
    with torch.enable_grad():
        (Deeper.apply(torch.ones((), requires_grad=True), loss, depth) if depth else loss()).backward()


def product():
    return (torch.ones(1, 512) @ torch.ones(512, 513, requires_grad=True)).sum()


def gradient_among(blocks):
    return [each for each in blocks if each.size == 512 * 513 * 4][1]


@scenario
def a_site_is_the_innermost_frame_outside_pytorch_and_weir():
    start()
    model, x = torch.nn.Sequential(torch.nn.Linear(1, 1024, bias=False)), torch.ones(1024, 1)
    for _ in range(2):
        with watch() as blocks:
            weir.tag("t")(model)(x)
            first = line_above()
            model(x)
            second = line_above()
        assert [each.site for each in blocks if each.size >= MIB] == [first, second]


@scenario
def a_stack_has_every_frame_outside_pytorch_and_marks_the_libraries():
    start("")

    class Model(torch.nn.Module):
        def forward(self):
            function_in("/env/site-packages/models/layer.py")()

    def step():
        weir.tag("t")(Model())()

    with recording() as found:
        thread = threading.Thread(target=step)
        thread.start()
        thread.join()
    stack = found.stacks[4 * MIB]
    assert stack[:3] == [
        "*models/layer.py:1 f",
        f"naming_scenarios.py:{Model.forward.__code__.co_firstlineno + 1} forward",
        f"naming_scenarios.py:{step.__code__.co_firstlineno + 1} step",
    ]
    assert [frame.split(":")[0] for frame in stack[3:]] == [f"*{threading.__file__}"] * 3


@scenario
def a_folder_of_installed_packages_is_a_library_unless_the_script_is_in_it():
    with tempfile.TemporaryDirectory() as root:
        for folder in ("target/p-1.dist-info", "sources/p.egg-info", "app/p-1.dist-info"):
            os.makedirs(f"{root}/{folder}")
        sys.path[:0] = [f"{root}/{name}" for name in ("app/bin", "target", "sources", "app")]
        start("")
    for name, star in (("target", "*"), ("sources", ""), ("app", "")):
        with recording() as found:
            function_in(f"{root}/{name}/p.py")()
        assert found.stacks[4 * MIB][0] == f"{star}{root}/{name}/p.py:1 f"


@scenario
def a_path_is_shortened_and_any_name_is_text():
    start()
    for path, name, text in [
        ("/env/lib/site-packages/a/site-packages/b/c.py", "f", "b/c.py:1 f"),
        ("/usr/lib/python3/dist-packages/d.py", "größe", "d.py:1 größe"),
        (f"{os.getcwd()}/e/f.py", "f", "e/f.py:1 f"),
        (f"{os.getcwd()}2/g.py", "f", f"{os.getcwd()}2/g.py:1 f"),
        (f"{os.path.dirname(torch.__file__)}vision/h.py", "f", "torchvision/h.py:1 f"),
        ("/<b>\udcff\n.py", "f", "/<b>\\udcff\n.py:1 f"),
        ("x" * 5000, "f", "x" * 2000 + ":1 f"),
    ]:
        assert site_of(function_in(path, name)) == label(text), text


@scenario
def code_that_pytorch_generates_is_passed_over():
    start()
    moved = f"/scratch/cache/a2/c{'a2z' * 17}.py"  # by TORCHINDUCTOR_CACHE_DIR
    for path in ("<eval_with_key>.3", "/tmp/torchinductor_user/ab/cd.py", moved):
        with watch() as blocks:
            function_in(path)()
            site = line_above()
        assert blocks[0].site == site
    own = f"/job/c{'a_z' * 17}.py"
    assert site_of(function_in(own)) == label(f"{own}:1 f")


@scenario
def sites_are_found_only_while_something_records():
    start(f"{RING},record_ring:0")
    assert site_of(block) == 0
    with tempfile.TemporaryDirectory() as folder, weir.record(folder):
        assert site_of(block) == label(BLOCK_SITE)
    assert site_of(block) == 0


@scenario
def the_end_of_a_recording_leaves_the_rings_sites_on():
    start()
    with tempfile.TemporaryDirectory() as folder, weir.record(folder):
        pass
    assert site_of(block) == label(BLOCK_SITE)


@scenario
def small_blocks_are_sampled_at_every_phase_of_a_periodic_job():
    start(f"{RING},record_sites:3KiB")
    with watch() as blocks:
        for _ in range(500):
            for size in range(3 * 1024 - 63, 3 * 1024 + 1):
                block(size)
    assert {each.site for each in blocks} == {0, label(BLOCK_SITE)}
    named = collections.Counter(each.size for each in blocks if each.site)
    assert named.pop(3 * 1024) == 500
    assert len(named) == 63
    assert max(named.values()) < 50


@scenario
def short_lived_threads_are_sampled_too():
    start()
    with watch() as blocks:
        for _ in range(300):
            thread = threading.Thread(target=block, args=[8])
            thread.start()
            thread.join()
    assert 0 < sum(each.site != 0 for each in blocks) < 30


@scenario
def threads_get_their_own_sites_and_one_unknown_to_python_gets_none():
    start()

    def repeat(function):
        for _ in range(300):
            function()

    threads = [threading.Thread(target=repeat, args=[function_in(f"/{n}.py")]) for n in range(4)]
    with watch() as blocks:
        for thread in threads:
            thread.start()
        stand_in.loaded().stand_in_allocate_on_a_bare_thread(MIB)
        for thread in threads:
            thread.join()
    expected = {label(f"/{n}.py:1 f"): 300 for n in range(4)} | {0: 1}
    assert collections.Counter(each.site for each in blocks) == expected


@scenario
def the_collector_is_left_as_it_was():
    start()
    for switch, enabled in ((gc.disable, False), (gc.enable, True)):
        switch()
        assert site_of(block)
        assert gc.isenabled() == enabled


@scenario
def autograds_thread_gets_the_node_as_its_site_and_the_callers_tag():
    start()
    for name in ("first", "second"):
        with watch() as blocks, weir.tag("step"), weir.tag(name):
            backward_on_autograds_thread(product)
        assert gradient_among(blocks)[1:] == (label("backward: MmBackward0"), label(f"step/{name}"))
    with watch() as blocks:
        backward_on_autograds_thread(product)
    assert gradient_among(blocks).tag == 0


@scenario
def autograds_thread_continues_the_stack_that_started_the_pass():
    start("")

    def hook(_):
        block(MIB + 1)

    def loss():
        value = product()
        value.register_hook(hook)
        return value

    def first(depth):
        backward_on_autograds_thread(loss, depth)

    def second(depth):
        backward_on_autograds_thread(loss, depth)

    for caller, depth in (first, REENTRANT_DEPTH), (second, REENTRANT_DEPTH), (first, 0):
        with recording() as found:
            caller(depth)
        callers = ["backward_on_autograds_thread", "backward"] * depth
        callers += ["backward_on_autograds_thread", caller.__name__]
        assert functions_of(found.stacks[MIB + 1]) == ["block", "hook", *callers]
        gradient = found.stacks[512 * 513 * 4]
        assert functions_of(gradient) == ["MmBackward0"] * bool(depth) + callers
        assert (gradient[0] == "*backward: MmBackward0") == bool(depth)


@scenario
def a_child_forked_while_a_thread_finds_sites_may_run_a_backward_pass():
    start(f"{RING},record_sites:0")
    threading.Thread(target=stand_in.loaded().stand_in_allocate_for_ever, daemon=True).start()
    for _ in range(8):
        if not (child := os.fork()):
            signal.alarm(60)
            try:
                torch.autograd._engine_run_backward()  # it fails at once, and needs no memory
            finally:
                os._exit(0)
        assert os.waitpid(child, 0)[1] == 0


@scenario
def ranges_nest_on_each_thread_however_they_end():
    start("")
    with record_function("before"), recording() as found:
        with record_function("<größe>"), record_function("inner"):
            block()
        outer, inner, sent = (record_function(name).__enter__() for name in ("outer", "inner", "sent"))
        outer.__exit__(None, None, None)
        thread = threading.Thread(target=record_function("other")(sent.__exit__), args=[None] * 3)
        thread.start()
        thread.join()
        inner.__exit__(None, None, None)
    assert [" ".join(names) for names in found.ranges.values()] == [
        "<größe> inner end end outer inner sent end end end inner sent end end",
        "other end",
    ]


@scenario
def a_collective_is_no_range():
    start("")
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    with recording() as found, record_function("step"):
        torch.distributed.all_reduce(torch.ones(1))
    assert list(found.ranges.values()) == [["step", "end"]]


def how_pytorch_behaves():
    def fail(_):
        raise ValueError

    loss = product()
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, with_stack=True) as profiler, record_function("step"):
        loss.backward(retain_graph=True)
    loss.register_hook(fail)
    try:
        loss.backward()
    except ValueError as error:
        frames = [frame.name for frame in traceback.extract_tb(error.__traceback__)]
    names = [event.name().split(" at 0x")[0] for event in profiler.profiler.kineto_results.events()]
    return names, frames, torch.autograd._profiler_enabled()


@scenario
def a_recording_changes_no_profile_or_traceback_and_leaves_nothing_behind():
    start("")
    function, seen = torch.autograd._engine_run_backward, []
    for meanwhile in (contextlib.nullcontext, contextlib.nullcontext, recording):
        with meanwhile() as found:
            seen.append(how_pytorch_behaves())
    assert seen[1] == seen[2]
    assert "step" in seen[2][0]
    assert list(found.ranges.values()) == [["step", "end"]]
    assert torch.autograd._engine_run_backward is torch.autograd.graph._engine_run_backward is function
    assert not stand_in.loaded().stand_in_is_observed()


@scenario
def a_tag_opened_on_autograds_thread_joins_the_callers():
    start()
    threads = []

    def hook(_):
        threads.append(threading.get_ident())
        with weir.tag("hook"):
            block(MIB + 1)
        block(MIB + 2)

    def loss():
        value = product()
        value.register_hook(hook)
        return value

    with watch() as blocks, weir.tag("step"):
        backward_on_autograds_thread(loss)
    assert threads != [threading.get_ident()]
    tags = {each.size: each.tag for each in blocks}
    assert [tags[MIB + 1], tags[MIB + 2]] == [label("step/hook"), label("step")]


@scenario
def tags_may_overlap_the_profiler():
    start()
    profiler = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU])
    with weir.tag("a"):
        profiler.start()
    with watch() as blocks, weir.tag("b"):
        profiler.stop()
        backward_on_autograds_thread(product)
    assert gradient_among(blocks).tag == label("b")


@scenario
def a_compiled_function_may_hold_a_tag():
    start()

    @torch.compile(backend="eager")
    def function(x):
        with weir.tag("inside"):
            y = x + 1
        return y.repeat(2)

    x = torch.ones(MIB)
    function(x)
    with watch() as blocks:
        function(x)
    assert [each.tag for each in blocks if each.size >= MIB] == [label("inside"), 0]


@scenario
def a_recording_changes_nothing_that_is_compiled():
    start("")

    def step(x):
        with record_function("forward"):
            loss = x.sin().sum()
        loss.backward()
        return x.grad * 2

    def compiled_and_run(meanwhile=contextlib.nullcontext):
        graphs = []
        torch.compiler.reset()
        function = torch.compile(step, backend=lambda graph, _: graphs.append(graph.code) or graph)
        function(torch.ones(4, requires_grad=True))
        with meanwhile():
            result = function(torch.ones(4, requires_grad=True))
        counts = torch._dynamo.utils.counters.pop("frames")
        return graphs, counts, result.tolist()

    compiled_and_run()  # the first time, it also meets frames of what PyTorch imports
    expected = compiled_and_run()
    assert compiled_and_run(recording) == expected
    with recording():
        assert compiled_and_run() == expected


if __name__ == "__main__":
    stand_in.loaded()
    main(at_once=2, seconds=120)
