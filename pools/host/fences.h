/* Who may still touch a host buffer.
 *
 * A use ties a buffer to a lane: one stream, or all streams of one device. The free fences each use with the
 * device's own clock and events, and queues it on its lane, where fences pass in order. So a poll costs one
 * query for each lane, and a stalled stream holds back only its own buffers. A fence can have no event
 * during a capture, nor one over all streams without the context fence; a wait for the device then passes it.
 *
 * A graph that was captured while a buffer was live may touch it at every replay, unknown to a framework. So
 * unless the free names its last stream, the buffer is kept until that graph is gone, a trim or a refusal.
 *
 * The pool's lock is held; a device's is taken for each step on one of its lanes. */
#ifndef WEIR_POOLS_HOST_FENCES_H
#define WEIR_POOLS_HOST_FENCES_H

#include "pools/host/pool.h"

void weir_host_fences_init(struct host_pool *pool);

/* Ends the uses that remain, passed or not. */
void weir_host_fences_destroy(struct host_pool *pool);

weir_status weir_host_record(struct host_pool *pool, struct host_buffer *buffer, struct device *device,
                             weir_stream handle);

/* Takes the fences of a free. A use on a lost device never ends. */
weir_status weir_host_fence(struct host_pool *pool, struct host_buffer *buffer, const struct last_use *users);

/* Recycles a freed buffer, or lists it with those that its uses or a graph still hold. */
void weir_host_settle(struct host_pool *pool, struct host_buffer *buffer);

/* Ends the hold of graphs on every buffer that has been freed so far. */
void weir_host_forget_graphs(struct host_pool *pool);

/* Recycles the pending buffers whose fences have passed. Never waits. */
weir_status weir_host_poll(struct host_pool *pool);

/* One step of a wait that began at start, and a poll. */
weir_status weir_host_pause(struct host_pool *pool, uint64_t start, bool bounded);

/* The same on an allocation's behalf, which is counted. */
weir_status weir_host_pause_for(struct host_pool *pool, struct host_request *request, uint64_t start,
                                bool bounded);

/* Polls, and waits without bound for each device whose oldest fences have no event. */
weir_status weir_host_pass_unmarked(struct host_pool *pool);

/* Of the pending buffers that only such a wait will ever bring back. */
uint64_t weir_host_unmarkable_bytes(const struct host_pool *pool);

/* A bounded wait for the buffer has timed out: its lanes are stalled until they next advance. */
void weir_host_stall(struct host_buffer *buffer);
bool weir_host_stalled(const struct host_buffer *buffer);

/* Whether all of its fences have events, so that polling can see them pass. */
bool weir_host_marked(const struct host_buffer *buffer);

#endif
