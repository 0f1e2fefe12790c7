/* The state of a simulated machine, and what every part of the simulator needs: the lock, findings, host
 * memory and random numbers.
 *
 * One mutex guards everything. An entry point takes it with SIM_LOCK or SIM_ENTER, which release it on any
 * return; every other function of sim/ runs with it held. Handles are numbers looked up in tables, so a stale
 * or foreign one is never dereferenced. */
#ifndef WEIR_SIM_MACHINE_H
#define WEIR_SIM_MACHINE_H

#include <pthread.h>

#include <weir/sim.h>

#include "base/bytes.h"
#include "base/error.h"
#include "base/list.h"
#include "base/table.h"
#include "device/driver.h"
#include "sim/calls.h"

#define SIM_GRANULARITY (2 * MIB)

enum {
    SIM_MAX_DEVICES = 4096,
    SIM_KEPT_FINDINGS = 64,
    SIM_FINDING_SIZE = 320
};

struct sim_device {
    int index;
    bool opened, lost;
    uint64_t peers;  /* a bit for each device that may be given its memory */
    int slots_taken; /* of its node's switch, if it is the node's first device */

    uint64_t used, peak, ballast; /* used includes ballast */
    uint64_t peak_without_ballast;

    uint64_t address_random, addresses_taken;
    bool descending;
    struct table spare_ranges; /* by size */

    struct list busy_lanes;  /* with work that the host does not know to have ended */
    struct list spare_lanes; /* with no such work and no stream */
    struct sim_clock *tails; /* the ends of the busy lanes; dropped at each enqueue */

    struct sim_stream *legacy;
    uint64_t legacy_actions;
    struct list unjoined;        /* blocking streams used since the legacy stream's last action */
    struct sim_clock *departed;  /* the work of such streams that were then destroyed */
    struct table thread_streams; /* by thread */
    size_t captures, blocking_captures;
};

struct weir_sim {
    weir_driver driver;
    pthread_mutex_t mutex;
    uint64_t first_thread;
    bool shared;  /* a second thread has called */
    bool starved; /* malloc failed, so the state is incomplete */

    uint64_t random, serial, device_bytes;
    bool has_context_fence, has_windows;
    struct graphs watched; /* what the driver shim would tell of */
    int nccl_version;
    int device_count;
    struct sim_device *devices;

    uint64_t now;
    struct sim_timer *timers; /* a heap of the running operations and the alarms */
    size_t timer_count, timer_capacity;
    struct list ending;
    uint64_t progress; /* counts whatever might end a wait */
    pthread_cond_t progressed;
    void (*yield)(bool stuck); /* a test's own way to let other threads run during a wait, or NULL */
    bool patient;              /* see weir_sim_set_patient */
    size_t sleepers;
    weir_sim_pacer pacer; /* zeroed if there is none */

    struct list lanes;
    size_t lane_count;

    struct table streams, events, gates, graphs, memories, comms, registrations; /* by handle */
    struct table groups; /* NCCL's open ones, by thread */
    struct sim_stream *dead_streams;
    void *ranges, *mappings; /* span trees, by address */
    struct table locked;     /* host memory, by address */
    size_t locked_bytes;
    size_t resources;

    struct sim_calls calls;
    weir_sim_counts counts;

    size_t findings[WEIR_SIM_MISUSE + 1], finding_count;
    char finding_texts[SIM_KEPT_FINDINGS][SIM_FINDING_SIZE];
};

weir_sim *weir_sim_lock(weir_sim *sim);
void weir_sim_unlock(weir_sim *const *sim);

/* Holds the lock until the end of the enclosing block. */
#define SIM_LOCK(sim)                                                                                        \
    weir_sim *const held_ __attribute__((cleanup(weir_sim_unlock), unused)) = weir_sim_lock(sim)

#define SIM_REQUIRE(argument)                                                                                \
    do {                                                                                                     \
        if (!(argument))                                                                                     \
            return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, "%s: " #argument " is NULL", __func__);            \
    } while (0)

/* Opens a public function that returns a status. */
#define SIM_ENTER(sim)                                                                                       \
    SIM_REQUIRE(sim);                                                                                        \
    SIM_LOCK(sim);                                                                                           \
    WEIR_TRY(weir_sim_health(sim))

/* Opens a function of the driver table: counts the call, and fails it if that was planned. */
#define SIM_ENTER_CALL(sim, call, device)                                                                    \
    SIM_LOCK(sim);                                                                                           \
    WEIR_TRY(weir_sim_admit(sim, call, device))

static inline weir_sim *sim_of(weir_driver *driver)
{
    return CONTAINER_OF(driver, weir_sim, driver);
}

static inline weir_status weir_sim_health(const weir_sim *sim)
{
    return sim->starved ? WEIR_FAIL_HOST_MEMORY() : WEIR_OK;
}

weir_status weir_sim_check_device(const weir_sim *sim, int device);

/* A number for the calling thread that no other thread ever has. */
uint64_t weir_sim_thread(void);

/* Keeps a finding, and makes it the thread's error text too if it fails the call. */
__attribute__((format(printf, 4, 5), cold)) void weir_sim_report(weir_sim *sim, weir_sim_finding kind,
                                                                 bool fails, const char *format, ...);
#define SIM_FIND(sim, kind, ...) weir_sim_report(sim, kind, false, __VA_ARGS__)
#define SIM_REFUSE(sim, kind, status, ...) (weir_sim_report(sim, kind, true, __VA_ARGS__), (status))
#define SIM_MISUSE(sim, ...) SIM_REFUSE(sim, WEIR_SIM_MISUSE, WEIR_ERROR_INVALID_ARGUMENT, __VA_ARGS__)

/* Host memory. A failure can come in the middle of a step that cannot be undone, so it starves the machine:
 * that is a finding, and every later call fails. */
void weir_sim_starve(weir_sim *sim);
void *weir_sim_calloc(weir_sim *sim, size_t size);
void *weir_sim_realloc(weir_sim *sim, void *old, size_t size);

/* A zeroed object, entered in table under key. */
void *weir_sim_table_add(weir_sim *sim, struct table *table, uint64_t key, size_t size);

/* Destroys table, after passing each value to destroy. */
void weir_sim_table_drain(struct table *table, void (*destroy)(void *value));

/* A handle that was never given out before, for an object of any kind. It looks like an aligned pointer. */
static inline uint64_t sim_new_handle(weir_sim *sim)
{
    return 0x51000000U + 16 * ++sim->serial;
}

/* SplitMix64. */
static inline uint64_t sim_random(uint64_t *state)
{
    uint64_t mixed = *state += 0x9e3779b97f4a7c15U;
    mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9U;
    mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111ebU;
    return mixed ^ (mixed >> 31);
}

#endif
