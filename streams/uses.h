/* Who else may touch a buffer: recorded streams and work items.
 *
 * A use ties one buffer to one of them. A freed buffer with uses is held; when its last use ends it moves to
 * the released list, for its pool to collect. A communication pool's placement must not depend on timing, so
 * its buffers are never listed: it asks instead. The device's lock guards everything here.
 */
#ifndef WEIR_STREAMS_USES_H
#define WEIR_STREAMS_USES_H

#include "base/slab.h"
#include "streams/fence.h"

struct buffer {
    struct list uses;
    struct list link;      /* in held or released */
    struct stream *stream; /* that allocated it and then, once freed, that may reuse it first */
    struct fence fence;    /* of its memory's earlier life and then, once freed, of the free */
    uint64_t size;
    uint64_t pool;   /* the bit of its communication pool, or 0 */
    bool bound;      /* to its stream for good, as in a private pool */
    bool joined;     /* bound, and freed by a caller who named its last stream */
    bool everywhere; /* any stream may be using it */
    bool freed;
};

struct use {
    struct list in_buffer;
    struct list in_source; /* in its work's uses, its stream's recorded or, once freed, its timeline's uses */
    struct list in_sender; /* once freed, in the sent uses of the stream that allocated it */
    struct buffer *buffer; /* NULL if it was freed on this stream, which has its memory already */
    uint64_t size;
    struct work *work;     /* NULL for a recorded stream */
    struct stream *stream; /* NULL with a fence over all streams, and in captured work */
    struct fence fence;    /* taken when the work is enqueued, or at the free or the stream's release */
};

struct uses {
    struct streams *streams;
    struct slab slab;
    struct list held, released; /* oldest first */
    uint64_t releases;          /* lets a waiter notice one */
};

static inline struct use *use_of(struct list *in_buffer)
{
    return CONTAINER_OF(in_buffer, struct use, in_buffer);
}

static inline struct buffer *buffer_of(struct list *link)
{
    return CONTAINER_OF(link, struct buffer, link);
}

void weir_uses_init(struct uses *uses, struct streams *streams);
void weir_uses_destroy(struct uses *uses);

/* The slab has been ensured. */
struct use *weir_use_add(struct uses *uses, struct buffer *buffer, struct stream *stream, struct work *work);
void weir_use_end(struct uses *uses, struct use *use);
void weir_buffer_end_uses(struct uses *uses, struct buffer *buffer);

weir_status weir_buffer_record_stream(struct uses *uses, struct buffer *buffer, struct stream *stream);

/* Releases a retained stream. The last release fences the live buffers' recorded uses of it. */
weir_status weir_uses_release_stream(struct uses *uses, struct stream *stream);

/* Takes the fences of a free on stream, which is not capturing, or, with stream NULL, of an unjoined one.
 * Ends the uses that this makes needless; if any remain, the buffer is held. */
weir_status weir_buffer_free(struct uses *uses, struct buffer *buffer, struct stream *stream);

/* Ends a held buffer's uses by all streams at once. */
void weir_buffer_forget_everywhere(struct uses *uses, struct buffer *buffer);

/* Ends the recorded uses whose fences have been seen to pass. */
void weir_uses_retire(struct uses *uses);

/* Releases to stream some of the oldest held buffers for which it has nothing to wait for. */
weir_status weir_uses_hand_over(struct uses *uses, struct stream *stream);

/* Whether only the passing of fences stands between a held buffer and its release. */
bool weir_buffer_fenced(const struct buffer *buffer);

/* The same, with none of them stalled. */
bool weir_buffer_awaitable(const struct uses *uses, const struct buffer *buffer);

/* The freed blocks that a stream made, that other streams still use, and that can be waited for. */
struct flight {
    uint64_t count, bytes, largest;
};

struct flight weir_uses_in_flight(const struct uses *uses, const struct stream *sender);

bool weir_buffer_awaits_all_streams(const struct buffer *buffer);

/* Holds a released buffer until a new fence of stream passes. Needs one record in the slab. */
void weir_buffer_hold_again(struct uses *uses, struct buffer *buffer, struct stream *stream,
                            struct fence fence);

#endif
