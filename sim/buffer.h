/* A kernel's argument: an address range, pinned at enqueue to the physical bytes behind it.
 *
 * Races are judged on those bytes when the kernel is enqueued, so they depend on neither the schedule nor the
 * mapping used. Values move when it executes. The cost is logarithmic for each mapping and each run that the
 * buffer covers. The machine's lock is held. */
#ifndef WEIR_SIM_BUFFER_H
#define WEIR_SIM_BUFFER_H

#include "sim/memory.h"
#include "sim/stream.h"

struct sim_extent {
    struct sim_memory *memory;
    struct sim_span span; /* offsets into memory */
};

struct sim_buffer {
    struct sim_span span; /* addresses */
    size_t count;
    struct sim_extent *extents;
};

/* Checks that a kernel on stream may touch the range, and gives its addresses and its number of extents. */
weir_status weir_sim_buffer_check(weir_sim *sim, const struct sim_stream *stream, const void *pointer,
                                  size_t size, struct sim_buffer *buffer);

/* Pins a checked buffer for the operation that is submitted to stream next, and reports the first race. */
void weir_sim_buffer_use(weir_sim *sim, struct sim_buffer *buffer, const struct sim_stream *stream,
                         bool writes);
void weir_sim_buffer_release(struct sim_buffer *buffer);

/* The point of that operation. stream has a lane. */
static inline struct sim_point stream_next_point(const struct sim_stream *stream)
{
    return (struct sim_point){{.lane = stream->lane, .tick = stream->lane->enqueued + 1}, stream->clock};
}

/* Add the buffer's words to words, and set the buffer from words, from offset on and as far as both reach. */
void weir_sim_buffer_add_to(weir_sim *sim, const struct sim_buffer *buffer, struct sim_runs *words,
                            uint64_t offset);
void weir_sim_buffer_store(weir_sim *sim, const struct sim_buffer *buffer, const struct sim_runs *words,
                           uint64_t offset);

/* Finds the first word that is not value. */
bool weir_sim_buffer_differs(const struct sim_buffer *buffer, uint32_t value, uint64_t *address,
                             uint32_t *found);

#endif
