/* One of two real ranks on the same GPU. Each case gets a new allocator and a new communicator, and the first
 * thing that goes wrong ends the rank. */
#ifndef WEIR_TESTS_NCCL_RANK_H
#define WEIR_TESTS_NCCL_RANK_H

#include "bench/collectives/runtime.h"

#define RANKS 2

/* In floats. The first is odd, so a half of it is not aligned. */
#define SMALL_BUCKET 1054725
#define LARGE_BUCKET 7347200

#define REQUIRE(condition)                                                                                   \
    ((condition) ? (void)0 : fail(EXIT_WRONG, "%s:%d: expected %s", __FILE__, __LINE__, #condition))

struct rank {
    int number;
    struct peers *peers;
    struct layer layer;
    struct group group;
    float *host_input, *host_output; /* pinned, for one exchange at a time */
};

void barrier(struct rank *rank);
bool nccl_has_windows(void);

/* Marks the running case as skipped. */
void skip_case(const char *reason);

/* Asks the parent for SIGKILL, and waits for it. */
_Noreturn void await_death(void);

/* A new pool with group attached. A symmetric one gets a window of that many bytes. */
weir_comm_pool *pool_open(struct rank *rank, const struct group *group, weir_comm_kind kind, size_t window);
void pool_close(weir_comm_pool *pool, const struct group *group);
void pool_verify(struct rank *rank, weir_comm_pool *pool);

/* A NULL pool is the compute pool. */
void *block_of(struct rank *rank, weir_comm_pool *pool, size_t bytes, cudaStream_t stream);
bool overlaps(const void *block, size_t bytes, const void *other, size_t other_bytes);

/* An operation on a buffer of about that many floats, with no buffers yet. */
struct collective exchange_of(const struct group *group, enum operation operation, size_t floats);

/* The steps of an exchange. The first allocates on the compute stream, and makes the input on the host. */
void exchange_allocate(struct rank *rank, weir_comm_pool *pool, struct collective *exchange);
void exchange_upload(struct rank *rank, const struct collective *exchange, cudaStream_t stream);
void exchange_download(struct rank *rank, const struct collective *exchange, cudaStream_t stream);
void exchange_free(struct rank *rank, const struct collective *exchange, cudaStream_t stream);
void exchange_check(struct rank *rank, const struct collective *exchange);

/* A whole exchange on the current stream. */
void exchange_now(struct rank *rank, weir_comm_pool *pool, struct collective exchange);

/* A whole exchange on a stream that is held back. Its buffers are freed in flight, and another stream
 * allocates as much again and overwrites it. Returns whether that took any of the input's memory. */
bool exchange_with_reuse(struct rank *rank, weir_comm_pool *pool, struct collective exchange, bool current);

/* The record of the device's latest work item. */
weir_work_record latest_record(struct rank *rank);

void registered_buffers_give_right_data(struct rank *rank);
void window_buffers_give_right_data(struct rank *rank);
void a_split_communicator_attached_late_sees_every_segment(struct rank *rank);
void a_non_blocking_communicator_is_waited_for(struct rank *rank);
void detach_waits_for_work_in_flight(struct rank *rank);
void verify_names_the_allocation_that_diverged(struct rank *rank);
void a_captured_collective_holds_its_buffers_for_every_launch(struct rank *rank);
void a_rank_outlives_its_killed_peer(struct rank *rank);

#endif
