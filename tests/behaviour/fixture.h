/* What a behaviour runs on: a machine, an allocator, and short words for the usual steps on device 0.
 *
 * Behaviours do not depend on timing. Work that must still be pending sits behind a gate, and work that must
 * end by itself sits behind a delay that is far longer than the host's few calls. */
#ifndef WEIR_TESTS_FIXTURE_H
#define WEIR_TESTS_FIXTURE_H

#include "check.h"
#include "platform/machine.h"

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)
#define MS ((uint64_t)1000000)

/* The most that a pool may hold beyond what it needs, and a size that dwarfs that. */
#define MARGIN (96 * MIB)
#define BIG (256 * MIB)

#define A_WHILE (100 * MS)

/* Options under which a BIG block that is pending is never replaced by growth without a wait, if the same
 * stream made it or the card is crowded. A patient wait outlasts any test, and a hasty one times out at once.
 */
#define FRUGAL "slack:0%,max_slack:0%,in_flight:0"
#define PATIENT FRUGAL ",wait_timeout:86400s"
#define HASTY FRUGAL ",wait_timeout:2ms"

#define LENGTH(array) (sizeof(array) / sizeof *(array))

extern machine *m;
extern weir_allocator *weir;

machine *open_simulator(const weir_sim_config *config);
machine *open_gpu(void);

/* The runner supplies these two. */
machine *acquire_machine(const weir_sim_config *config);
void release_machine(machine *used);

bool run_with_fixture(void (*body)(void), uint64_t seed, bool retain_streams, char failure[FAILURE_SIZE]);

/* A behaviour starts with one of these. Only the simulator takes a config; a seed of 0 means the runner's. */
void start(const char *conf);
void start_simulated(weir_sim_config config, const char *conf);

/* Opens the gates and lets all work end. Then there must be no fault and no broken invariant, and destroying
 * the allocators must leave nothing behind. It follows every behaviour; one that calls it may start again. */
void finish(void);

/* For a behaviour that is wrong on purpose: finish then demands a wrong word. */
void demand_corruption(void);

/* finish destroys all of these. A communicator must have been detached by then. */
weir_allocator *another_allocator(const char *conf);
weir_comm lone_comm(void);
weir_stream stream_on(int device, bool blocking);
weir_stream plain_stream(void);
weir_stream retained_stream(void);
weir_stream new_stream(void); /* plain or retained, as the runner chooses */
void destroy_stream(weir_stream stream);
void destroy_comm(weir_comm comm);
void abort_comm(weir_comm comm); /* and tells Weir */

machine_gate *stall(weir_stream stream);
void resume(machine_gate *gate);
void settle(void);
void join(weir_stream waiter, weir_stream other);

/* Ends the grace of this thread's unjoined frees, by small allocations on a stream of their own. */
void outlast_grace(void);

/* Fills the card with ballast, but for room. */
void leave_room(size_t room);

/* Starts on a card that has room for this many BIG blocks. More can be had only from its headroom. */
void start_crowded(size_t blocks, const char *conf);

/* Returns once helper is in a host wait, which must be its only slow step. */
void await_host_wait(struct helper *helper);

/* Keeps the simulator from taking a wait for a deadlock because the thread that will end it is slow. */
void expect_another_thread(void);

weir_comm_pool *pool_of(weir_allocator *allocator, int device); /* the default one */
weir_comm_pool *default_pool(void);
weir_comm_pool *new_pool(weir_comm_kind kind);

/* A block whose whole words all hold value, in stream order. */
struct block {
    void *pointer;
    size_t size;
    uint32_t value;
};

struct block paint(void *pointer, size_t size, weir_stream stream); /* with a value never used before */
struct block take(size_t size, weir_stream stream);
struct block take_comm(size_t size, weir_stream stream);
struct block take_from(weir_comm_pool *pool, size_t size, weir_stream stream);
uint64_t segment_of(struct block block);
uint64_t digest_of(weir_comm_pool *pool);
void verify(struct block block, weir_stream stream);
void give_back(struct block block, weir_stream stream); /* verifies it first */

/* Takes and gives back a block, which stays pending behind a gate or for A_WHILE. */
machine_gate *free_behind_gate(size_t size, weir_stream stream);
void free_behind_delay(size_t size, weir_stream stream);

/* Takes a block on one stream, and gives it back on another, behind a gate. */
machine_gate *send_behind_gate(size_t size, weir_stream from, weir_stream to);

/* Takes 2 × count blocks and gives back every other one, which leaves count holes that cannot merge. */
void make_holes(struct block *kept, size_t count, size_t size, weir_stream stream);

weir_work begin_work(weir_work_kind kind, weir_stream stream, weir_comm comm, struct block block);

/* Begins work on one block, or on NO_BLOCK. The other arguments are fields of weir_work_info. */
#define BEGIN(block, ...) begin_with((weir_work_info){__VA_ARGS__}, block)
#define NO_BLOCK ((struct block){0})
weir_work begin_with(weir_work_info info, struct block block);

/* Has begun work read block on stream from behind a gate, after owner's work so far, and reports it enqueued.
 */
machine_gate *enqueue_behind_gate(weir_work work, struct block block, weir_stream stream, weir_stream owner);

/* Device 0's record of that name. There must be exactly one. */
weir_work_record record_named(const char *name);

uint64_t read_gauge(weir_allocator *allocator, int device, weir_pool pool, weir_gauge gauge, weir_sizes sizes,
                    weir_reading reading);
uint64_t read_counter(weir_allocator *allocator, int device, weir_pool pool, weir_counter counter);
uint64_t read_pool_gauge(weir_comm_pool *pool, weir_gauge gauge);
uint64_t read_pool_counter(weir_comm_pool *pool, weir_counter counter);

#define GAUGE(id) read_gauge(weir, 0, WEIR_POOL_COMPUTE, WEIR_GAUGE_##id, WEIR_SIZES_ALL, WEIR_CURRENT)
#define PEAK(id) read_gauge(weir, 0, WEIR_POOL_COMPUTE, WEIR_GAUGE_##id, WEIR_SIZES_ALL, WEIR_PEAK)
#define COUNTER(id) read_counter(weir, 0, WEIR_POOL_COMPUTE, WEIR_COUNTER_##id)
#define COMM_GAUGE(id) read_gauge(weir, 0, WEIR_POOL_COMM, WEIR_GAUGE_##id, WEIR_SIZES_ALL, WEIR_CURRENT)
#define COMM_COUNTER(id) read_counter(weir, 0, WEIR_POOL_COMM, WEIR_COUNTER_##id)
#define POOL_GAUGE(pool, id) read_pool_gauge(pool, WEIR_GAUGE_##id)
#define POOL_COUNTER(pool, id) read_pool_counter(pool, WEIR_COUNTER_##id)

/* The compute pool has only ever held about this many BIG blocks' worth. */
#define CHECK_PEAK_FITS(blocks) CHECK_LE(PEAK(RESERVED_BYTES), (blocks)*BIG + MARGIN)

/* The allocator still allocates, keeps data and frees. */
void check_usable(void);

#endif
