/* What a snapshot says, in the same form for every version of PyTorch: each device's trace, and its segments
 * and blocks at the end.
 *
 * A pickle may share any object, so a short file can describe a vast tree. Stacks and strings are therefore
 * judged once each, and the rest of the work is limited in proportion to the data. A zeroed dump is empty. It
 * belongs to one thread. */
#ifndef WEIR_TOOLS_TRACE_SNAPSHOT_DUMP_H
#define WEIR_TOOLS_TRACE_SNAPSHOT_DUMP_H

#include "tools/trace/snapshot/pickle.h"
#include "tools/trace/snapshot/texts.h"

#define ENTRY_PLACE "entry %zu of device %zu"

enum {
    DUMP_RECORD_LIMIT = 1 << 24,
    PLACE_SIZE = 64
};

enum record_kind {
    RECORD_OTHER,
    RECORD_ALLOC,
    RECORD_FREE_REQUESTED,
    RECORD_FREE_COMPLETED,
    RECORD_ANNOTATE,
    RECORD_MAP,
    RECORD_UNMAP,
    RECORD_OOM,
    RECORD_LIVE, /* a block at the end */
    RECORD_PENDING
};

/* An entry of a trace, a segment (RECORD_MAP) or a block. */
struct record {
    uint64_t address; /* for RECORD_OOM, the card's free bytes or UINT64_MAX */
    uint64_t size, stream;
    union {
        uint64_t time;  /* of an entry, in µs since 1970, or 0 */
        uint64_t taken; /* by a block */
    };
    uint64_t pool; /* a key that is 0 for the default pool */
    uint32_t tag, site;
    enum record_kind kind;
    bool pool_known;
};

struct device_dump {
    ARRAY_OF(struct record) entries, segments, blocks;
};

struct dump {
    struct device_dump devices[TRACE_DEVICE_LIMIT];
    uint64_t started; /* the earliest time, or 0 */
};

/* At a failure, place says where it was, such as "segment 3", or is empty. */
weir_status weir_dump_read(struct dump *dump, const struct pickle *pickle, pickled root, struct texts *texts,
                           char place[PLACE_SIZE]);
void weir_dump_destroy(struct dump *dump);

#endif
