/* A small collective layer on Weir, shaped like PyTorch's ProcessGroupNCCL. Collectives run on the group's
 * own stream, so they overlap the caller's. The work hooks tell Weir what is in flight, so the caller may
 * weir_free a buffer at any time, with no weir_record_stream and no wait.
 *
 * One thread drives a group. Every rank makes the same calls in the same order. */
#ifndef WEIR_EXAMPLES_COLLECTIVE_H
#define WEIR_EXAMPLES_COLLECTIVE_H

#include "platform/machine.h"

#include <weir/weir.h>

#define COLLECTIVE_HISTORY 16

struct collective_request {
    weir_work work;
    machine_event *done;
};

struct collective_group {
    machine *machine;
    weir_allocator *allocator;
    int device;
    weir_comm_pool *pool;
    weir_comm comm;
    weir_stream stream;
    machine_event *inputs_ready;
    struct collective_request history[COLLECTIVE_HISTORY]; /* a ring of the latest requests */
    size_t issued, polled;
};

/* The communicator stays the caller's, to destroy after collective_close. */
weir_status collective_open(struct collective_group *group, machine *m, weir_allocator *allocator, int device,
                            weir_comm comm);

/* Waits for the group's work. */
weir_status collective_close(struct collective_group *group);

/* A buffer that is registered with the communicator, for use on stream. weir_free returns it. */
weir_status collective_buffer(struct collective_group *group, size_t size, weir_stream stream, void **buffer);

/* Starts summing from into to, once the work now on producer has ended. */
weir_status collective_all_reduce(struct collective_group *group, void *from, void *to, size_t size,
                                  weir_stream producer, struct collective_request *request);

/* Makes consumer wait for the request. The host does not wait. */
weir_status collective_wait(struct collective_group *group, struct collective_request request,
                            weir_stream consumer);

/* Tells Weir of the requests that have ended, as a watchdog would. */
weir_status collective_poll(struct collective_group *group);

#endif
