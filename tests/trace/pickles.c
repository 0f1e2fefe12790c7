#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/trace/pickled.h"
#include "tests/trace/story.h"

TestSuite(pickles, .init = enter_folder, .fini = leave_folder);

Test(pickles, of_every_protocol_give_the_same_events)
{
    for (int protocol = 0; protocol <= 5; protocol++) {
        write_pickle_of_protocol(protocol, "trace(ordered(alloc(2**63, 2**31, stream=-2, time_us=2**50,"
                                           "  user_metadata='\\xe9\\u20ac\\U0001f600\\\\u\\n')),"
                                           "  alloc(200, 60000, stream=-2), extra=oddities())");
        expect_story("device\n"
                     "stream id=18446744073709551614 stream=1\n"
                     "allocate id=9223372036854775808 size=2147483648 stream=1 tag=é€😀\\u\n\n"
                     "allocate id=200 size=60000 stream=1\n");
    }
    cr_assert_eq(tell_file()->facts.kind, TRACE_SNAPSHOT);
}

Test(pickles, run_no_code)
{
    write_pickle("trace(alloc(1, 2, frames=[Makes('made')]), extra=Makes('made'))");
    expect_part("allocate id=1 size=2 stream=1\n");
    write_pickle("trace(alloc(1, Makes('made')))");
    expect_error("entry 0 of device 0: \"size\" should be an integer of up to 64 bits, but is an object that "
                 "needs \"posix.mkdir\", and weir runs no code");
    write_pickle_of_protocol(2, "Makes('made')");
    expect_error("no snapshot of PyTorch's memory: it holds an object that needs \"posix.mkdir\"");
    cr_assert_neq(rmdir("made"), 0);
}

Test(pickles, that_hold_no_snapshot_say_so)
{
    write_pickle("{'weights': [1.0]}");
    expect_error("no snapshot of PyTorch's memory: it has neither \"segments\" nor \"device_traces\"");
    write_pickle("cycle()");
    expect_error("it holds a list of something other than segments");
    write_pickle("'text'");
    expect_error("it holds a string");
}

Test(pickles, cut_at_any_byte_are_refused)
{
    write_pickle("snapshot([segment(2**40, 512, block(512))], [alloc(2**40, 7)], extra=b'bytes')");
    struct stat info;
    cr_assert_eq(stat(TRACE, &info), 0);
    for (off_t length = info.st_size - 1; length >= 2; length--) {
        cr_assert_eq(truncate(TRACE, length), 0);
        expect_error("the pickle is cut short");
    }
}

Test(pickles, are_not_believed_about_lengths_and_numbers)
{
    WRITE_LITERAL("\x80\4\x8d\xff\xff\xff\xff\xff\xff\xff\x7f text");
    expect_error("byte 2: the pickle is cut short");
    WRITE_LITERAL("\x80\4\x8e\xff\xff\xff\xff\xff\xff\xff\xff.");
    expect_error("byte 2: the pickle is cut short");
    WRITE_LITERAL("\x80\4\x8b\xff\xff\xff\x7f.");
    expect_error("byte 2: the pickle is cut short");
    WRITE_LITERAL("\x80\4]r\xff\xff\xff\xff.");
    expect_error("byte 3: the pickle is damaged: it numbers an object out of order");
    WRITE_LITERAL("\x80\4]q\1h\0.");
    expect_error("byte 5: the pickle is damaged: it refers to an object that it has not made");
}

Test(pickles, name_the_byte_where_they_are_damaged)
{
    WRITE_LITERAL("\x80\4}\xff");
    expect_error("byte 3: the pickle is damaged: 0xff is no instruction");
    WRITE_LITERAL("\x80\4](.");
    expect_error("byte 4: the pickle is damaged: an instruction lacks its operands");
    WRITE_LITERAL("\x80\4}(Nu.");
    expect_error("byte 5: the pickle is damaged: it adds items");
    WRITE_LITERAL("\x80\6].");
    expect_error("protocol 6, and weir reads up to protocol 5");
}

Test(pickles, may_nest_a_million_deep)
{
    FILE *file = fopen(TRACE, "wb");
    fputs("\x80\4}(\x8c\x08segments]\x8c\4deepN", file);
    for (int i = 0; i < 1000000; i++)
        fputc(0x85, file);
    fputs("u.", file);
    fclose(file);
    expect_story("device\n");
}

Test(pickles, may_share_entries_and_stacks)
{
    write_pickle("trace(*[alloc(1, 2, frames=[frame('a.cpp')] * 50000 + [frame('a.py')]),"
                 "        request(1, 2), complete(1, 2)] * 50000)");
    expect_part("free id=1\nallocate id=1 size=2 stream=1 site=a.py:1 f\n");
    cr_assert_eq(tell_file()->facts.events, 3 + 100000);
}

Test(pickles, that_multiply_themselves_by_sharing_are_refused)
{
    write_pickle("[segment(0, 512, *[block(512)] * 30000)] * 30000");
    expect_error("repeats the same lists");
    write_pickle("trace(*[{**dict.fromkeys(range(30000)), **alloc(1, 1)}] * 30000)");
    expect_error("repeats the same objects");
}
