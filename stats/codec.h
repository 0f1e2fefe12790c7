/* Events as the bytes of a recording; docs/trace-format.md is the reference. A record says which fields it
 * has, so a reader can step over kinds and fields that it does not know. Nothing here keeps state. */
#ifndef WEIR_STATS_CODEC_H
#define WEIR_STATS_CODEC_H

#include "stats/event.h"

/* A file starts with these bytes, and then one for the version. */
#define TRACE_MAGIC "\x89WEIR\r\n"

enum {
    TRACE_MAGIC_SIZE = sizeof TRACE_MAGIC - 1,
    TRACE_VERSION = 1,
    RECORD_LIMIT = 1 + 10 * 66 + EVENT_TEXT_LIMIT, /* of any record */
    RECORD_NUMBERS_LIMIT = 96                      /* of one that this version writes, besides its text */
};

/* Both take the time of the turn's previous record, which is 0 at a turn. The device is not encoded. */

/* Gives the end of what it wrote. */
uint8_t *weir_event_encode(const struct event *event, uint64_t previous_time, uint8_t *to);

enum decoding {
    DECODED,
    DECODE_CUT_SHORT,
    DECODE_MALFORMED
};

/* Moves *from past the record, unless it fails. The event's text points into the bytes. */
enum decoding weir_event_decode(const uint8_t **from, const uint8_t *end, uint64_t previous_time,
                                struct event *event);

#endif
