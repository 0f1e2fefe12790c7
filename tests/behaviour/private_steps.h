/* Short words for private pools and captures on device 0. Destroying the allocator ends the pools. */
#ifndef WEIR_TESTS_PRIVATE_STEPS_H
#define WEIR_TESTS_PRIVATE_STEPS_H

#include "fixture.h"

#define PRIVATE_GAUGE(id)                                                                                    \
    read_gauge(weir, 0, WEIR_POOL_PRIVATE, WEIR_GAUGE_##id, WEIR_SIZES_ALL, WEIR_CURRENT)
#define PRIVATE_COUNTER(id) read_counter(weir, 0, WEIR_POOL_PRIVATE, WEIR_COUNTER_##id)
#define TOTAL(id, reading) read_gauge(weir, 0, WEIR_POOL_ALL, WEIR_GAUGE_##id, WEIR_SIZES_ALL, WEIR_##reading)

weir_private_pool *private_pool_on(int device, uint32_t flags);
weir_private_pool *private_pool(uint32_t flags);
struct block take_private(weir_private_pool *pool, size_t size, weir_stream stream);
void *try_private(weir_private_pool *pool, size_t size, weir_stream stream); /* NULL if there is no room */

/* Verifies the block on stream, and frees it unjoined. */
void drop(struct block block, weir_stream stream);

/* Has reader verify the block A_WHILE after writer's work so far, and tells Weir nothing. */
void read_slowly(struct block block, weir_stream reader, weir_stream writer);

/* A capture, inside Weir's bracket. It must still be valid at its end. */
void open_capture(weir_stream stream);
machine_graph *close_capture(weir_stream stream);

/* A graph that fills a scratch block of pool, lets nanoseconds pass and verifies it. The block is freed in
 * the capture, and stream must be retained. */
machine_graph *capture_scratch(weir_private_pool *pool, size_t size, weir_stream stream,
                               uint64_t nanoseconds);

#endif
