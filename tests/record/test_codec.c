#include <string.h>

#include <criterion/criterion.h>

#include "reader.h"
#include "stats/codec.h"

static enum decoding decode(const void *bytes, size_t size, struct event *event)
{
    const uint8_t *from = bytes, *end = from + size;
    enum decoding result = weir_event_decode(&from, end, 1000, event);
    cr_assert_eq(from, result == DECODED ? end : bytes);
    return result;
}

#define DECODE(literal, event) decode(literal, sizeof(literal) - 1, event)

Test(codec, the_example_of_the_reference_is_what_is_written)
{
    uint8_t bytes[RECORD_LIMIT];
    struct event event = {
        .kind = EVENT_ALLOCATE, .time = 1300, .id = 0x200000, .size = 1000, .stream = 1, .tag = 2};
    cr_assert_eq(weir_event_encode(&event, 1000, bytes) - bytes, 12);
    cr_assert_arr_eq(bytes, "\x0a\xac\x02\x17\x80\x80\x80\x01\xe8\x07\x01\x02", 12);
}

Test(codec, the_largest_event_comes_back_and_every_part_of_it_is_cut_short)
{
    uint8_t bytes[RECORD_LIMIT];
    struct event out = {EVENT_NAME,
                        0,
                        UINT64_MAX,
                        UINT64_MAX - 1,
                        UINT64_MAX - 2,
                        UINT64_MAX - 3,
                        UINT64_MAX,
                        UINT32_MAX - 1,
                        UINT32_MAX - 2,
                        UINT32_MAX - 3,
                        UINT32_MAX - 4,
                        UINT32_MAX,
                        4,
                        "text"},
                 in;
    size_t size = (size_t)(weir_event_encode(&out, 1000, bytes) - bytes);
    cr_assert_leq(size, RECORD_NUMBERS_LIMIT + 4);
    cr_assert_eq(decode(bytes, size, &in), DECODED);
    cr_assert_arr_eq(&in, &out, offsetof(struct event, text));
    cr_assert_arr_eq(in.text, "text", 4);
    while (size--)
        cr_assert_eq(decode(bytes, size, &in), DECODE_CUT_SHORT);
}

Test(codec, kinds_and_fields_of_a_later_version_are_stepped_over)
{
    struct event event;
    cr_assert_eq(DECODE("\xc8\x05\x81\x0c\x07\x02\x63hi", &event), DECODED);
    cr_assert(event.kind == 200 && event.time == 1005 && event.id == 7 && event.text_length == 2);
    cr_assert_arr_eq(event.text, "hi", 2);
}

Test(codec, what_no_writer_makes_is_malformed)
{
    struct event event;
    cr_assert_eq(DECODE("\x0a\x00\x01\xff\xff\xff\xff\xff\xff\xff\xff\xff\x02", &event), DECODE_MALFORMED);
    cr_assert_eq(DECODE("\x0a\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01\x00", &event), DECODE_MALFORMED);
    cr_assert_eq(DECODE("\x0a\x00\x04\x80\x80\x80\x80\x10", &event), DECODE_MALFORMED);
    cr_assert_eq(DECODE("\x04\x00\x80\x04\x81\x20", &event), DECODE_MALFORMED);
    cr_assert_eq(DECODE("\x04\x00\x80\x04\x02x\x00", &event), DECODE_MALFORMED);
}

Test(codec, a_recording_of_version_1_decodes_whole)
{
    static const enum event_kind ranges[][2] = {
        {EVENT_FACT, EVENT_OUTSIDE}, {EVENT_ALLOCATE, EVENT_OUT_OF_MEMORY},
        {EVENT_MAP, EVENT_TRIM},     {EVENT_STREAM, EVENT_POLL},
        {EVENT_POOL, EVENT_DETACH},  {EVENT_WORK, EVENT_WORK_ENDED}};
    struct reader *reader = reader_open(VERSION_1);
    for (size_t i = 0; i < sizeof ranges / sizeof *ranges; i++)
        for (enum event_kind kind = ranges[i][0]; kind <= ranges[i][1]; kind++)
            cr_assert(count_like(reader, LIKE(kind)), "it has no event of kind %d", kind);
    cr_assert(!reader->cut_short && reader->devices[0].ended && reader->devices[1].ended);
    cr_assert_eq(reader->devices[0].requested[WEIR_POOL_COMPUTE].peak, 300 << 20);
    cr_assert_str_eq(name_in(reader, 0, 1), "weights");
    reader_close(reader);
}
