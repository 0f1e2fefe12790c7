/* Work in flight, as a collective layer reports it.
 *
 * An item is begun, then fenced, and has ended once its fence has passed or the hook has said so; it is let
 * go when it holds no buffer any more. Captured work is fenced only when its graph is gone. Work on the
 * current stream is usually let go instead of being fenced. The completion hooks touch only the item's
 * journal entry and failed_pools, and take effect at the next weir_works_retire. The device's lock guards
 * everything else. */
#ifndef WEIR_STREAMS_WORK_H
#define WEIR_STREAMS_WORK_H

#include "streams/slots.h"
#include "streams/timers.h"
#include "streams/uses.h"

struct works {
    struct uses *uses;
    struct slots slots;
    struct timers timers;
    struct list active;
    uint64_t sequence;
    _Atomic uint64_t failed_pools;   /* a bit for each communication pool in the error state */
    _Atomic uint64_t latest_failure; /* its item's sequence number, above the failure's three bits */
};

void weir_works_init(struct works *works, struct uses *uses);
void weir_works_destroy(struct works *works);

/* Begins an item, and makes sure that its buffers can be added. stream is NULL if it is captured. */
weir_status weir_work_open(struct works *works, const weir_work_info *info, struct stream *stream,
                           uint64_t bytes, uint64_t pools, struct work **opened);
void weir_work_add_buffer(struct works *works, struct work *work, struct buffer *buffer);

/* NULL if the handle's item has been let go. */
static inline struct work *work_active(struct work *slot, weir_work handle)
{
    return slot->active && entry_generation(&slot->entry) == handle_generation(handle) ? slot : NULL;
}

static inline bool work_fenced(const struct work *work)
{
    return work->fence.tick != 0;
}

static inline uint64_t work_sequence(const struct work *work)
{
    return atomic_load(&work->entry.sequence);
}

static inline bool work_captured(const struct work *work)
{
    return entry_has(&work->entry, ENTRY_CAPTURED);
}

/* Whether the item can be let go as soon as it is enqueued, with no fence; and doing that. */
bool weir_work_needs_no_fence(const struct works *works, const struct work *work);
void weir_work_untrack(struct works *works, struct work *work);

weir_status weir_work_fence(struct works *works, struct work *work);

/* Fences captured work on a stream that comes after its launches. */
weir_status weir_work_fence_captured(struct works *works, struct work *work, struct stream *stream);

/* waiter is not capturing. */
weir_status weir_work_discharge(struct works *works, struct work *work, struct stream *waiter);

/* Needs no lock. If the slot has moved on to another item, every pool stops. */
void weir_work_fail(struct works *works, struct work *slot, uint32_t generation, weir_work_failure failure);

/* Needs no lock. Puts pools in the error state; sequence is 0 if the item is not known. */
void weir_works_stop_pools(struct works *works, uint64_t pools, uint64_t sequence, weir_work_failure failure);

bool weir_work_ended(const struct works *works, const struct work *work);

/* Lets go of the items that have been seen to end. */
void weir_works_retire(struct works *works);

/* Clears a pool's error state, and stops expecting anything more of its failed work, sends and receives. */
void weir_works_reset_pool(struct works *works, uint64_t pool);

/* Says that comm is gone. If it was aborted, its unfinished work has failed. */
void weir_works_forget_comm(struct works *works, weir_comm comm, bool aborted);

/* Whether whatever stream does from now on comes after the work. */
bool weir_work_precedes(const struct work *work, const struct stream *stream);

/* Whether the work keeps a communication pool's buffer from being placed. That never depends on timing. */
bool weir_work_blocks(const struct work *work, const struct buffer *buffer);

/* Whether the work has failed, and a peer may yet write to its buffers. */
bool weir_work_suspect(const struct work *work);

#endif
