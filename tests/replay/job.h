/* A job that runs and is recorded on the simulator, with slow kernels, so that a replay has something true to
 * be compared with. */
#ifndef WEIR_TESTS_REPLAY_JOB_H
#define WEIR_TESTS_REPLAY_JOB_H

#include <weir/sim.h>
#include <weir/weir.h>

#include "base/bytes.h"
#include "tests/tools/command.h"

#define MICROSECOND ((uint64_t)1000)
#define MILLISECOND (1000 * MICROSECOND)

#define OK(call) cr_assert_eq(call, WEIR_OK, "%s: %s", #call, weir_last_error())

struct setting {
    uint64_t capacity; /* 0 for 80 GiB */
    const char *conf;
    uint64_t seed;
    int devices;
    bool no_context_fence, start_late;
};

/* What the job's own allocator and simulator counted, over all devices. */
struct truth {
    uint64_t peak_live_bytes, peak_reserved_bytes, map_calls, page_moves, host_waits, wait_timeouts;
};

extern weir_sim *sim;
extern weir_allocator *allocator;
extern uint64_t seed;

/* For TestSuite. Each test has a folder for its recordings. */
void make_folder(void);
void remove_folder(void);
#define JOB_SUITE(name) TestSuite(name, .init = make_folder, .fini = remove_folder)

/* With start_late, the program calls start_recording. */
struct truth run_job(void (*program)(void), struct setting setting);
void start_recording(void);

/* The latest job's recording. Tests that write their own put it here too. */
const char *trace_path(void);
void use_trace_path(const char *other);
const char *test_folder(void);

/* Runs weir replay on it. */
__attribute__((format(printf, 1, 2))) const struct outcome *replay(const char *format, ...);

/* A number that comes after the first occurrence of start in the JSON that was printed. */
uint64_t member_after(const struct outcome *outcome, const char *start, const char *name);

void expect_within(uint64_t found, uint64_t expected, uint64_t tolerance);

/* These are for device 0. Each call costs the host a few microseconds. */
weir_stream retained_stream(void);
weir_stream retained_legacy_stream(void);
void *allocate(size_t size, weir_stream stream);
void compute(weir_stream stream, uint64_t nanoseconds);
void order(weir_stream first, weir_stream second);
void synchronize(void);

/* programs.c */
#define BUFFER (256 * MIB)
void prefetch(void);
void prefetch_with_a_sync_each_step(void);
void sharded_training(void);
void collectives(void);
void stalled_stream(void);
void graphs(void);

/* random.c */
void random_program(void);

#endif
