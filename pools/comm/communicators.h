/* Communicators over their whole life. A non-blocking one is polled until it is ready, with the lock let go,
 * and may be aborted meanwhile, so its record is looked up afresh after every wait. */
#ifndef WEIR_POOLS_COMM_COMMUNICATORS_H
#define WEIR_POOLS_COMM_COMMUNICATORS_H

#include "pools/comm/pool.h"

/* Finds an attached communicator's record. */
weir_status weir_comm_find(struct device *device, weir_comm comm, struct communicator **communicator);

/* Waits until comm is not busy. Gives up if it is forgotten, or if work fails in one of its pools, since an
 * abort may follow. *state is set on WEIR_OK. */
weir_status weir_comm_await(struct device *device, weir_comm comm, enum weir_comm_state *state);

/* The same, but a failed communicator is an error too. */
weir_status weir_comm_await_ready(struct device *device, weir_comm comm);

/* Registers the segments that comm lacks. Lets the lock go only if there are some. */
weir_status weir_comm_catch_up(struct device *device, weir_comm comm, struct communicator **communicator);

/* Undoes a region's registrations. */
weir_status weir_comm_deregister_region(weir_comm_pool *pool, const struct region *region);

weir_status weir_comm_pool_attach(weir_comm_pool *pool, weir_comm comm);
weir_status weir_comm_pool_detach(weir_comm_pool *pool, weir_comm comm);
void weir_comm_forget(struct device *device, struct communicator *communicator, bool aborted);

/* Emits how a communicator's pools differ from those last emitted, or with pools 0 that it has none. */
void weir_comm_emit_attachments(struct device *device, struct communicator *communicator, uint64_t pools,
                                bool aborted);

/* Notes that comm has work with no fence on stream, for a detach to wait for; false if it cannot. */
bool weir_comm_note_untracked(struct device *device, weir_comm comm, struct stream *stream);

#endif
