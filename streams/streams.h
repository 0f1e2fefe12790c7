/* Stream identity. A handle may be reused once its stream is destroyed, so streams are keyed on the driver's
 * id, and a stored handle is used only while the caller vouches for it: during a call that names it, while it
 * is retained, or as a work item's or a recorded stream. The device's lock guards everything here. */
#ifndef WEIR_STREAMS_STREAMS_H
#define WEIR_STREAMS_STREAMS_H

#include "base/table.h"
#include "streams/grace.h"

/* What the compute pool's policy has learnt of a stream. */
struct habits {
    bool aside;         /* its large blocks have addresses apart from the busiest stream's */
    uint64_t next_peak; /* of the pool, before which they are not put there again */
    bool reined;        /* it keeps within its allowance even where a hole would fit */
    uint64_t extra;     /* buffers that it may have in flight, beyond the option's */
    uint64_t waits;     /* for those, since that changed */
    uint64_t waited;    /* the time in those since it last had none in flight */
    struct held_back {
        uint64_t buffers; /* in flight when the wait began; 0 once it has been judged */
        uint64_t ns, end;
        uint64_t resumed; /* the time at which it first sent a block after that with none in flight, or 0 */
        bool sent;        /* it has sent a block since, as it waited to */
        bool timed_out;
    } latest;
};

struct stream {
    struct timeline line;
    struct list link;
    uint64_t id;
    weir_stream handle;
    bool legacy;
    bool nameless; /* retained while capturing, so its id and device are not known yet */
    bool foreign;  /* it then proved to be another device's; it counts as capturing for good, so nothing
                      touches it */
    size_t retains;
    size_t references; /* pointers to this record from blocks, fences and work */
    struct list sent;  /* other streams' uses of the blocks that it made and that are freed, oldest first */
    struct list recorded;        /* live buffers' uses of it that have yet to be fenced */
    struct list works;           /* enqueued here and not known to have ended, oldest first */
    struct free_list *free_list; /* the heap's */
    struct grace grace;
    struct habits habits;
};

/* See pools/any_stream.h. */
static inline bool is_any_stream(const struct stream *stream)
{
    return stream->grace.nobodys;
}

struct streams {
    struct clock clock;
    struct timeline everything; /* all streams at once */
    /* That timeline can have marks; otherwise only a wait for the device advances it. The host pool reads
     * this without the device's lock. */
    atomic_bool context_fence;
    size_t captures;   /* open brackets of weir_captures_begin */
    uint64_t nameless; /* streams that were first seen while capturing, when their ids cannot be had */
    struct callers callers;
    uint64_t shared_frees; /* how many more frees to mark promptly, since streams are trading memory */
    struct list all;
    struct table by_id;
    struct table retained; /* by handle */
    struct stream *latest; /* to be found there, or NULL */
};

static inline struct stream *stream_of(struct list *link)
{
    return CONTAINER_OF(link, struct stream, link);
}

/* These accept NULL. */
static inline uint32_t stream_number(const struct stream *stream)
{
    return stream ? stream->line.number : 0;
}

static inline struct stream *stream_ref(struct stream *stream)
{
    if (stream)
        stream->references++;
    return stream;
}

static inline void stream_unref(struct stream *stream)
{
    if (stream)
        stream->references--;
}

/* The legacy stream is barred while a blocking stream captures, but is never captured itself. If it is
 * retained, an allocation puts its marks off, and so need not ask. */
static inline bool stream_is_retained_legacy(const struct stream *stream)
{
    return stream->legacy && stream->retains;
}

/* The stream that was retained under this handle, or NULL. */
static inline struct stream *streams_retained(struct streams *streams, weir_stream handle)
{
    if (UNLIKELY(!streams->latest || streams->latest->handle != handle))
        streams->latest = weir_table_get(&streams->retained, (uintptr_t)handle);
    return streams->latest;
}

void weir_streams_init(struct streams *streams, weir_driver *driver, int device, weir_stats *stats,
                       bool context_fence);
void weir_streams_destroy(struct streams *streams);

/* Finds or makes the record of a stream of this device. */
weir_status weir_stream_find(struct streams *streams, weir_stream handle, struct stream **stream);

/* Makes a record for a capturing stream, to be retained at once. If the stream has another, the two count as
 * different streams, which is safe. */
weir_status weir_stream_add_nameless(struct streams *streams, weir_stream handle, struct stream **stream);

weir_status weir_stream_capturing(struct streams *streams, struct stream *stream, bool *capturing);

/* Gives WEIR_ERROR_CAPTURING if the stream is capturing. */
weir_status weir_stream_refuse_capture(struct streams *streams, struct stream *stream);

/* The same, for a stream that an earlier call named; it also refuses another thread's per-thread stream. */
weir_status weir_stream_check(struct streams *streams, struct stream *stream);

weir_status weir_stream_retain(struct streams *streams, struct stream *stream, weir_stream handle);
weir_status weir_stream_release(struct streams *streams, struct stream *stream);

/* Gives the stream its number in a trace, and defines it there. */
void weir_stream_define(struct streams *streams, struct stream *stream);

/* Whether nothing but its free list may still need the record, which can then be forgotten. */
bool weir_stream_unused(const struct stream *stream);
void weir_stream_forget(struct streams *streams, struct stream *stream);

#endif
