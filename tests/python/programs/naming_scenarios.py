"""Scenarios for call sites and carried tags, on the stand-in. They run as those in scenarios.py do."""

import collections
import gc
import os
import sys
import tempfile
import threading

import stand_in
import torch
from scenarios import MIB, main, scenario
from stand_in import label, watch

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
    for path in ("<eval_with_key>.3", "/tmp/torchinductor_user/ab/cd.py"):
        with watch() as blocks:
            function_in(path)()
            site = line_above()
        assert blocks[0].site == site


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


if __name__ == "__main__":
    stand_in.loaded()
    main(at_once=2, seconds=120)
