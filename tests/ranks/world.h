/* A job on the simulator, through the public API alone: one device, allocator and pool a rank.
 *
 * One thread plays every rank, a phase at a time, unless a test uses on_threads. */
#ifndef WEIR_TESTS_RANKS_WORLD_H
#define WEIR_TESTS_RANKS_WORLD_H

#include <criterion/criterion.h>
#include <inttypes.h>
#include <string.h>

#include <weir/allocator.h>
#include <weir/comm.h>
#include <weir/memory.h>
#include <weir/sim.h>
#include <weir/work.h>

#include "base/bytes.h"

#define MICROSECOND ((uint64_t)1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)
#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))

/* Criterion reports even a passed assertion to its runner, which is too slow for hundreds of ranks. */
#define CHECK(condition, ...)                                                                                \
    do {                                                                                                     \
        if (!(condition))                                                                                    \
            cr_assert_fail(__VA_ARGS__);                                                                     \
    } while (0)
#define GIVES(call, expected)                                                                                \
    do {                                                                                                     \
        weir_status given_ = (call);                                                                         \
        CHECK(given_ == (expected), "%s gave %s, not %s: %s", #call, weir_status_name(given_),               \
              weir_status_name(expected), weir_last_error());                                                \
    } while (0)
#define OK(call) GIVES(call, WEIR_OK)
#define SAYS(text, part) cr_assert(strstr(text, part), "\"%s\" lacks \"%s\"", text, part)

enum {
    MOST_RANKS = 512
};

struct rank {
    int index; /* also its device */
    weir_allocator *allocator;
    weir_comm_pool *pool;
    weir_comm comm;
    weir_stream compute, network;
    uint64_t dice; /* for what this rank alone experiences */
};

struct world {
    int ranks;
    uint64_t seed;
    size_t device_bytes;
    uint32_t comm_flags;
    const char *conf;
    bool symmetric;  /* each rank's pool is a symmetric one, not its device's own */
    bool unattached; /* leaves attaching to the test */
    bool no_context_fence;
};

extern weir_sim *sim;
extern struct rank ranks[MOST_RANKS];
extern int rank_count;

#define EACH_RANK(name) for (struct rank * (name) = ranks; (name) < ranks + rank_count; (name)++)

void world_start(struct world world);

/* Asserts that all work ends, the pools are sound and the simulator found nothing. */
void world_check(void);

/* world_check, then an orderly teardown that must leave nothing behind. It detaches each rank's comm from its
 * pool, unless the test has set comm to NULL. */
void world_finish(void);

/* For a test that ends with findings or stuck work. */
void world_abandon(void);

/* Another communicator over count ranks, from first on, stride apart. comms is indexed by world rank. */
void new_comm(int first, int stride, int count, uint32_t flags, weir_comm *comms);

/* Runs body on a thread for each rank, and keeps what it returned. Criterion cannot assert there. */
struct outcome {
    weir_status status;
    char text[1024];
};
void on_threads(weir_status (*body)(struct rank *rank), struct outcome *outcomes);

/* A number below bound. */
uint64_t roll(uint64_t *dice, uint64_t bound);

/* Both are for the rank's compute stream. */
char *take(const struct rank *rank, weir_comm_pool *pool, size_t size);
void give(const struct rank *rank, void *block);

struct place {
    uint64_t segment;
    size_t offset;
};
struct place place_of(const struct rank *rank, const void *block);
bool same_place(struct place a, struct place b);
bool overlap(const char *a, size_t a_size, const char *b, size_t b_size);

uint64_t digest_of(weir_comm_pool *pool);
uint64_t gauge_of(weir_comm_pool *pool, weir_gauge gauge);
uint64_t counter_of(weir_comm_pool *pool, weir_counter counter);
size_t registrations_of(weir_comm comm);
bool same_registrations(weir_comm a, weir_comm b);
weir_sim_counts counts_of(weir_comm comm);

/* Asserts that the communicator has run that many collectives, each of them eligible for zero-copy. */
void assert_zero_copy(weir_comm comm, uint64_t collectives);

#endif
