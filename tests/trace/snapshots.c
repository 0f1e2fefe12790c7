#include <string.h>

#include "tests/trace/pickled.h"
#include "tests/trace/story.h"

TestSuite(snapshots, .init = enter_folder, .fini = leave_folder);

Test(snapshots, hold_a_block_only_while_its_free_is_delayed)
{
    write_pickle("snapshot([segment(4096, 8192, block(1024, 'active_pending_free', requested_size=30))],"
                 " [entry('segment_alloc', 4096, 8192, time_us=500), alloc(4096, 10, time_us=501),"
                 "  request(4096, 10), complete(4096, 10), alloc(4096, 20, stream=9, time_us=503),"
                 "  request(4096, 20), entry('snapshot', time_us=504), complete(4096, 20, time_us=600),"
                 "  alloc(4096, 30), request(4096, 30)])");
    expect_story("device\n"
                 "map id=4096 size=8192\n"
                 "stream time=1000 stream=1\n"
                 "allocate time=1000 id=4096 size=10 stream=1\n"
                 "free time=1000 id=4096\n"
                 "stream time=3000 id=9 stream=2\n"
                 "allocate time=3000 id=4096 size=20 stream=2\n"
                 "free time=3000 id=4096 held\n"
                 "clock time=4000\n"
                 "return time=100000 id=4096\n"
                 "allocate time=100000 id=4096 size=30 value=1024 stream=1\n"
                 "free time=100000 id=4096 held\n");
    cr_assert_eq(tell_file()->facts.started, 500000);
}

Test(snapshots, that_begin_in_mid_run_tell_what_was_there_before)
{
    write_pickle("snapshot([segment(1024, 2048, block(512, requested_size=5, frames=[frame('kept.py')]),"
                 "                  block(512, requested_size=8), block(1024, 'inactive'))],"
                 " [request(1536, 6), complete(1536, 6), complete(8192, 7), alloc(1536, 8),"
                 "  entry('segment_free', 8192, 512)])");
    expect_story("device\n"
                 "map id=1024 size=2048 earlier\n"
                 "map id=8192 size=512 earlier\n"
                 "stream stream=1 earlier\n"
                 "allocate id=1536 size=6 stream=1 earlier\n"
                 "allocate id=8192 size=7 stream=1 earlier\n"
                 "free id=8192 held earlier\n"
                 "allocate id=1024 size=5 stream=1 site=kept.py:1 f earlier\n"
                 "free id=1536\n"
                 "return id=8192\n"
                 "allocate id=1536 size=8 stream=1\n"
                 "unmap id=8192 size=512\n");
}

Test(snapshots, undo_the_mappings_of_expandable_segments)
{
    write_pickle("snapshot([segment(100, 300), segment(500, 200)],"
                 " [entry('segment_map', 300, 200), entry('segment_map', 600, 100),"
                 "  entry('segment_unmap', 400, 100), entry('segment_unmap', 700, 50)])");
    expect_story("device\n"
                 "map id=100 size=200 earlier\n"
                 "map id=500 size=100 earlier\n"
                 "map id=700 size=50 earlier\n"
                 "map id=300 size=200\n"
                 "map id=600 size=100\n"
                 "unmap id=400 size=100\n"
                 "unmap id=700 size=50\n");
}

Test(snapshots, find_the_pool_of_a_block_from_its_segment_at_the_time)
{
    write_pickle("snapshot([segment(1024, 512, segment_pool_id=(0, 1))],"
                 " [alloc(1024, 1), entry('free', 1024, 1), entry('segment_free', 1024, 512),"
                 "  entry('segment_alloc', 1024, 512), alloc(1024, 2), alloc(9000, 3, pool_id=(1, 0))])");
    expect_part("allocate id=1024 size=1 stream=1\n"
                "free id=1024\n"
                "unmap id=1024 size=512\n"
                "pool value=3 pool=1\n"
                "map id=1024 size=512 pool=1\n"
                "allocate id=1024 size=2 stream=1 pool=1\n"
                "pool value=3 pool=2\n"
                "allocate id=9000 size=3 stream=1 pool=2\n");
}

Test(snapshots, number_each_device_apart_on_one_clock)
{
    write_pickle(
        "snapshot([segment(512, 512, device=5)], [alloc(1, 1, time_us=12, user_metadata='a')], [],"
        " [alloc(1, 2, time_us=10, stream=7, user_metadata='b'), alloc(2, 2, stream=7, user_metadata='a')])");
    expect_story("device\n"
                 "stream time=2000 stream=1\n"
                 "allocate time=2000 id=1 size=1 stream=1 tag=a\n"
                 "device device=2\n"
                 "stream device=2 id=7 stream=1\n"
                 "allocate device=2 id=1 size=2 stream=1 tag=b\n"
                 "allocate device=2 id=2 size=2 stream=1 tag=a\n"
                 "device device=5\n"
                 "map device=5 id=512 size=512 earlier\n");
}

Test(snapshots, of_old_versions_are_a_list_of_segments_with_histories)
{
    write_pickle("[segment(4096, 4096, block(512, 'inactive', history=[{'addr': 4096, 'real_size': 1}]),"
                 "  block(2048, history=[{'addr': 4608, 'real_size': 9, 'frames': [frame('old.py')]}]),"
                 "  block(1536, 'active_awaiting_free'))]");
    expect_story("device\n"
                 "map id=4096 size=4096 earlier\n"
                 "stream stream=1 earlier\n"
                 "allocate id=4608 size=9 value=2048 stream=1 site=old.py:1 f earlier\n"
                 "allocate id=6656 size=1536 stream=1 earlier\n"
                 "free id=6656 held earlier\n");
}

Test(snapshots, survive_actions_that_were_left_out)
{
    write_pickle("trace(complete(2, 5), alloc(1, 1), alloc(1, 2), complete(1, 2), complete(1, 2))");
    expect_part("allocate id=2 size=5 stream=1 earlier\n"
                "free id=2\n"
                "allocate id=1 size=1 stream=1\n"
                "free id=1\n"
                "allocate id=1 size=2 stream=1\n"
                "free id=1\n");
}

Test(snapshots, keep_an_out_of_memory_and_skip_what_is_not_known)
{
    write_pickle(
        "trace({'action': 'user_defined'}, {'action': 'oom', 'size': 2**30, 'device_free': 2**20,"
        "      'frames': [frame('big.py')]}, external_annotations=[{'name': 'step', 'time_us': 1}])");
    expect_story("device\nstream stream=1\noom size=1073741824 stream=1 site=big.py:1 f "
                 "text=PyTorch could not allocate 1.00 GiB; the card had 1.00 MiB free\n");
}

Test(snapshots, take_the_innermost_frame_outside_pytorch_as_the_site)
{
    write_pickle(
        "trace(*[alloc(i, i, frames=[frame('?\?', 0, 'at::empty()'), frame('Blas.cpp', 3, 'mm'), *frames])"
        " for i, frames in enumerate(["
        "  [frame(SITE_PACKAGES + 'torch/x.py'), frame(SITE_PACKAGES + 'torchvision/m.py', 12, 'forward'),"
        "   frame('main.py')],"
        "  [frame('/src/torch/nn/inner.py'), frame('/src/torch/_outer.py')],"
        "  [frame('/tmp/torchinductor_me/c.py'), frame('/scratch/a2/c' + 'a2z' * 17 + '.py'),"
        "   frame('<eval_with_key>.1'), frame('/srv/torch/train.py')],"
        "  [frame('', 0, 'main'), frame('<stdin>', 2, '<module>')],"
        "  [frame('?\?', 0, 'torch::autograd::generated::MmBackward0::apply(list)'),"
        "   frame('?\?', 0, 'torch::autograd::Engine::thread_main()')],"
        "  []], 1)])");
    expect_part("size=1 stream=1 site=torchvision/m.py:12 forward (library) < main.py:1 f\n"
                "allocate id=2 size=2 stream=1 site=inner.py:1 f (library)\n"
                "allocate id=3 size=3 stream=1 site=train.py:1 f\n"
                "allocate id=4 size=4 stream=1 site=<stdin>:2 <module>\n"
                "allocate id=5 size=5 stream=1 site=backward pass: MmBackward0 (library)\n"
                "allocate id=6 size=6 stream=1\n");
}

Test(snapshots, give_each_caller_outside_pytorch_and_mark_those_of_libraries)
{
    write_pickle(
        "trace(*[alloc(i, i, frames=[frame('/job/new.py'), frame(SITE_PACKAGES + 'torch/nn/module.py'),"
        "  frame('eval.c', 9, 'PyEval'), *map(frame, callers)]) for i, callers in enumerate(["
        "  ['/usr/lib/python3/dist-packages/hf/trainer.py', '/job/a.py', '<frozen runpy>'],"
        "  [SITE_PACKAGES + 'weir/_tags.py', '/job/lib/b.py', '/usr/lib64/python3.11/threading.py']], 1)])");
    expect_part("size=1 stream=1 site=new.py:1 f < hf/trainer.py:1 f (library) < a.py:1 f < <frozen runpy>:1 "
                "f (library)\n"
                "allocate id=2 size=2 stream=1 site=new.py:1 f < b.py:1 f < threading.py:1 f (library)\n");
}

Test(snapshots, give_annotations_as_ranges_that_nest_within_the_history)
{
    write_pickle(
        "trace(*[alloc(i, 1, time_us=i) for i in (10, 20, 30)], external_annotations=[3, {}, *["
        "  dict(name=name, stage=stage, time_us=time, device=device) for name, stage, time, device in ["
        "  ('lost', 'END', 1, 0), ('over', 'START', 2, 0), ('over', 'END', 3, 0), ('step', 'START', 4, 0),"
        "  ('elsewhere', 'START', 15, 1), ('loss', 'START', 20, 0), ('loss', 'END', 20, 0),"
        "  ('thread', 'START', 21, 0), ('step', 'END', 22, 0), ('thread', 'END', 40, 0),"
        "  ('late', 'START', 41, 0)]]])");
    expect_story("device\n"
                 "range id=1 tag=step\n"
                 "stream stream=1\n"
                 "allocate id=10 size=1 stream=1\n"
                 "range time=10000 id=1 tag=loss\n"
                 "allocate time=10000 id=20 size=1 stream=1\n"
                 "range_end time=10000 id=1\n"
                 "range time=11000 id=2 tag=thread\n"
                 "range_end time=12000 id=1\n"
                 "allocate time=20000 id=30 size=1 stream=1\n"
                 "range_end time=20000 id=2\n");
}

/* Each device had reserved four segments, of which the first is live. */
Test(snapshots, say_whether_the_history_of_each_device_covers_its_peak)
{
    write_pickle("snapshot([segment(n << 30, 2**30, *[block(2**30)] * (n == 1), device=device,"
                 "                  segment_pool_id=(0, int(device == 7)))"
                 "          for n in (1, 2, 3, 4) for device in range(8)],"
                 " [], brief(2 << 30, 2**30)[1:], brief(2 << 30, 2**30) * 100,"
                 " [one for n in (2, 3, 4) for one in brief(n << 30, 512)],"
                 " [one for n in (2, 3, 4) for one in brief(n << 30, 2**30)],"
                 " [entry('segment_alloc', 8 << 30, 2**32), *brief(8 << 30, 2**32)],"
                 " [entry('segment_alloc', n << 30, 2**30) for n in (2, 3, 4)] + brief(2 << 30, 512),"
                 " brief(2 << 30, 512))");
    const uint8_t expected[] = {
        HISTORY_NONE,  HISTORY_NONE, HISTORY_SHORT, /* however long it is */
        HISTORY_SHORT,                              /* most of each segment is unexplained */
        HISTORY_WHOLE,                              /* it uses them all, one at a time */
        HISTORY_WHOLE,                              /* it has more live than all that was reserved before */
        HISTORY_WHOLE,                              /* it reserves them itself */
        HISTORY_WHOLE                               /* a graph's */
    };
    const struct story *story = tell_file();
    for (size_t i = 0; i < sizeof expected; i++)
        cr_assert_eq(story->facts.history[i], expected[i], "device %zu: %d %s", i, story->facts.history[i],
                     story->error);
}

Test(snapshots, take_a_site_from_a_free_only_if_frees_carry_the_stacks_of_allocations)
{
    write_pickle("trace(request(1, 1, frames=[frame('early.py')]), alloc(2, 2, frames=[frame('made.py')]),"
                 "      request(2, 2, frames=[frame('made.py')]))");
    expect_part("allocate id=1 size=1 stream=1 site=early.py:1 f earlier\n");
    write_pickle("trace(request(1, 1, frames=[frame('early.py')]), alloc(2, 2, frames=[frame('made.py')]),"
                 "      request(2, 2, frames=[frame('dropped.py')]))");
    expect_part("allocate id=1 size=1 stream=1 earlier\n");
}

Test(snapshots, tag_a_block_with_its_metadata_or_else_its_annotation)
{
    write_pickle(
        "trace(alloc(1, 1, user_metadata='a\\0b'), alloc(2, 2, user_metadata=''),"
        "      entry('annotate', 1, 1, user_metadata='late'), entry('annotate', 2, 2, user_metadata='late'),"
        "      alloc(3, 3, user_metadata='x' * 100000))");
    expect_part("size=1 stream=1 tag=a?b\nallocate id=2 size=2 stream=1 tag=late\n");
    cr_assert_eq(strspn(strstr(tell_file()->text, "xx"), "x"), EVENT_TEXT_LIMIT);
}

Test(snapshots, name_the_entry_or_segment_that_is_wrong)
{
    static const char *const cases[][2] = {
        {"snapshot([], [], [alloc(1, 1), alloc(2, -1)])", "entry 1 of device 1: \"size\" is negative"},
        {"trace(alloc(1, 2**62))", "entry 0 of device 0: \"size\" overflows"},
        {"trace(alloc(1, 2**61), alloc(2, 2**61))", "entry 1 of device 0: the sum of the sizes overflows"},
        {"trace({'action': 'alloc', 'size': 1})",
         "\"addr\" should be an integer of up to 64 bits, but is missing"},
        {"trace([])", "entry 0 of device 0: there should be a dictionary, but this is a list"},
        {"[segment(0, 1), segment(1, 1, block(1, 'odd'))]", "segment 1: a block's state is \"odd\""},
        {"[segment(0, 1, device=256)]", "segment 0: there is a device 256"},
        {"{'segments': 3}", "\"segments\" should be a list, but is a number"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        write_pickle(cases[i][0]);
        expect_error(cases[i][1]);
    }
}
