#include "stats/codec.h"

#include <string.h>

/* In the order of their bits in a record's mask. The commonest have the first seven, which fill one byte. */
enum field {
    FIELD_ID,
    FIELD_SIZE,
    FIELD_STREAM,
    FIELD_VALUE,
    FIELD_TAG,
    FIELD_SITE,
    FIELD_FLAGS,
    FIELD_POOL,
    FIELD_EXTRA,
    FIELD_TEXT_LENGTH,
    FIELD_COUNT
};

static uint8_t *put_number(uint8_t *to, uint64_t number)
{
    for (; number >= 0x80; number >>= 7)
        *to++ = (uint8_t)(number | 0x80);
    *to++ = (uint8_t)number;
    return to;
}

uint8_t *weir_event_encode(const struct event *event, uint64_t previous_time, uint8_t *to)
{
    const uint64_t fields[FIELD_COUNT] = {event->id,    event->size,       event->stream, event->value,
                                          event->tag,   event->site,       event->flags,  event->pool,
                                          event->extra, event->text_length};
    unsigned mask = 0;
#pragma GCC unroll 16
    for (unsigned i = 0; i < FIELD_COUNT; i++)
        mask |= (unsigned)(fields[i] != 0) << i;
    *to++ = (uint8_t)event->kind;
    to = put_number(put_number(to, event->time - previous_time), mask);
#pragma GCC unroll 16
    for (unsigned i = 0; i < FIELD_COUNT; i++)
        if (fields[i])
            to = put_number(to, fields[i]);
    if (event->text_length)
        memcpy(to, event->text, event->text_length);
    return to + event->text_length;
}

struct cursor {
    const uint8_t *at, *end;
    enum decoding result;
};

static uint64_t fail(struct cursor *cursor, enum decoding result)
{
    if (cursor->result == DECODED)
        cursor->result = result;
    return 0;
}

static inline uint64_t take_number(struct cursor *cursor)
{
    uint64_t number = 0;
    for (unsigned shift = 0; cursor->at < cursor->end; shift += 7) {
        uint64_t byte = *cursor->at++;
        if (shift == 63 && byte > 1)
            return fail(cursor, DECODE_MALFORMED);
        number |= (byte & 0x7f) << shift;
        if (byte < 0x80)
            return number;
    }
    return fail(cursor, DECODE_CUT_SHORT);
}

static void take_text(struct cursor *cursor, uint64_t length)
{
    if (length > EVENT_TEXT_LIMIT || length > (uint64_t)(cursor->end - cursor->at))
        fail(cursor, length > EVENT_TEXT_LIMIT ? DECODE_MALFORMED : DECODE_CUT_SHORT);
    else if (memchr(cursor->at, 0, length))
        fail(cursor, DECODE_MALFORMED);
    else
        cursor->at += length;
}

enum decoding weir_event_decode(const uint8_t **from, const uint8_t *end, uint64_t previous_time,
                                struct event *event)
{
    if (*from == end)
        return DECODE_CUT_SHORT;
    struct cursor cursor = {*from + 1, end, DECODED};
    uint64_t fields[FIELD_COUNT] = {0}, time = previous_time + take_number(&cursor);
    for (uint64_t mask = take_number(&cursor); mask; mask &= mask - 1) {
        uint64_t number = take_number(&cursor);
        if (__builtin_ctzll(mask) < FIELD_COUNT)
            fields[__builtin_ctzll(mask)] = number;
    }
    uint64_t narrow = fields[FIELD_STREAM] | fields[FIELD_POOL] | fields[FIELD_TAG] | fields[FIELD_SITE];
    if (time < previous_time || (narrow | fields[FIELD_FLAGS]) > UINT32_MAX)
        fail(&cursor, DECODE_MALFORMED);
    const uint8_t *text = cursor.at;
    if (fields[FIELD_TEXT_LENGTH])
        take_text(&cursor, fields[FIELD_TEXT_LENGTH]);
    if (cursor.result != DECODED)
        return cursor.result;
    *event = (struct event){.kind = **from,
                            .time = time,
                            .id = fields[FIELD_ID],
                            .size = fields[FIELD_SIZE],
                            .value = fields[FIELD_VALUE],
                            .extra = fields[FIELD_EXTRA],
                            .stream = (uint32_t)fields[FIELD_STREAM],
                            .pool = (uint32_t)fields[FIELD_POOL],
                            .tag = (uint32_t)fields[FIELD_TAG],
                            .site = (uint32_t)fields[FIELD_SITE],
                            .flags = (uint32_t)fields[FIELD_FLAGS],
                            .text_length = (uint32_t)fields[FIELD_TEXT_LENGTH],
                            .text = (const char *)text};
    *from = cursor.at;
    return DECODED;
}
