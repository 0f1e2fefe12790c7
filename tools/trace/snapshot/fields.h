/* Picks the fields of a snapshot out of a pickle's dictionaries, in one pass over each, and turns its stacks
 * and metadata into texts. It belongs to one thread. */
#ifndef WEIR_TOOLS_TRACE_SNAPSHOT_FIELDS_H
#define WEIR_TOOLS_TRACE_SNAPSHOT_FIELDS_H

#include "tools/trace/snapshot/pickle.h"
#include "tools/trace/snapshot/texts.h"

enum key {
    KEY_OTHER,
    KEY_SEGMENTS,
    KEY_DEVICE_TRACES,
    KEY_DEVICE,
    KEY_ADDRESS,
    KEY_TOTAL_SIZE,
    KEY_STREAM,
    KEY_SEGMENT_POOL_ID,
    KEY_BLOCKS,
    KEY_SIZE,
    KEY_REQUESTED_SIZE,
    KEY_STATE,
    KEY_HISTORY,
    KEY_REAL_SIZE,
    KEY_FRAMES,
    KEY_FILENAME,
    KEY_LINE,
    KEY_NAME,
    KEY_ACTION,
    KEY_ADDR,
    KEY_DEVICE_FREE,
    KEY_TIME_US,
    KEY_POOL_ID,
    KEY_USER_METADATA,
    KEY_COUNT
};

/* One that is absent is 0. */
struct fields {
    pickled of[KEY_COUNT];
};

struct picker {
    const struct pickle *pickle;
    struct texts *texts;
    uint64_t allowance; /* of items still to be looked at */

    /* What is known of each string and container, plus 1 */
    uint8_t *keys, *ranks;
    uint32_t *tags, *sites;
};

/* Destroying is safe after a failure to start. */
weir_status weir_picker_start(struct picker *picker, const struct pickle *pickle, struct texts *texts);
void weir_picker_destroy(struct picker *picker);

/* Anything but a dictionary has no fields. */
weir_status weir_pick_fields(struct picker *picker, pickled value, struct fields *fields);

/* These fail, naming the key, if the field is of another type. A size is under TRACE_SIZE_LIMIT. */
weir_status weir_pick_number(const struct picker *picker, const struct fields *fields, enum key key,
                             uint64_t *number);
weir_status weir_pick_size(const struct picker *picker, const struct fields *fields, enum key key,
                           uint64_t *size);
weir_status weir_pick_string(const struct picker *picker, const struct fields *fields, enum key key,
                             struct text *text);

/* The same, but a list that is absent is empty. */
weir_status weir_pick_list(const struct picker *picker, const struct fields *fields, enum key key,
                           size_t *count);

/* A snapshot is of use without these, so what cannot be read gives 0. */
weir_status weir_pick_tag(struct picker *picker, pickled metadata, uint32_t *tag);
weir_status weir_pick_site(struct picker *picker, pickled frames, uint32_t *site);

#endif
