/* Runs the lanes in virtual time.
 *
 * Only the operation at the head of a lane has begun. It either runs, with its end in a heap of timers, or
 * is parked until something ends it: another operation, a gate, the other ranks. Seeded durations make the
 * schedule. An operation costs a time logarithmic in the number of lanes. The machine's lock is held. */
#ifndef WEIR_SIM_SCHEDULE_H
#define WEIR_SIM_SCHEDULE_H

#include "sim/order.h"

struct sim_op_kind {
    /* At the head of its lane. Calls weir_sim_op_run or weir_sim_op_end, or leaves that to somebody else. */
    void (*begin)(weir_sim *sim, struct sim_op *op);
    /* The effect, at the end. May be NULL. */
    void (*finish)(weir_sim *sim, struct sim_op *op);
    /* Lets go of what op refers to, whether it ran or not. May be NULL. */
    void (*release)(struct sim_op *op);
};

/* The first member of a struct from malloc, which the scheduler frees. */
struct sim_op {
    const struct sim_op_kind *kind;
    struct sim_lane *lane;
    struct sim_op *next;
    struct list link;    /* in another's waiters, or among those that are ending */
    struct list waiters; /* operations that end with this one */
};

/* Appends op to lane, and begins it if it is first. op may be gone on return. */
void weir_sim_op_submit(weir_sim *sim, struct sim_lane *lane, struct sim_op *op,
                        const struct sim_op_kind *kind);

void weir_sim_op_run(weir_sim *sim, struct sim_op *op, uint64_t nanoseconds);
uint64_t weir_sim_kernel_duration(weir_sim *sim);

/* Ends op, which has begun, at the next weir_sim_settle. Only a caller outside the scheduler need settle. */
void weir_sim_op_end(weir_sim *sim, struct sim_op *op);
void weir_sim_settle(weir_sim *sim);

/* Calls ring after a time, from outside any operation: it may enqueue. */
void weir_sim_set_alarm(weir_sim *sim, uint64_t nanoseconds, void (*ring)(weir_sim *sim, uint64_t handle),
                        uint64_t handle);

/* When the next running operation ends, or alarm rings. False if there is neither. */
bool weir_sim_next_end(const weir_sim *sim, uint64_t *time);
void weir_sim_run_until(weir_sim *sim, uint64_t time);

/* now + nanoseconds, or the end of time. */
static inline uint64_t sim_after(const weir_sim *sim, uint64_t nanoseconds)
{
    return sim->now + min_u64(nanoseconds, UINT64_MAX - sim->now);
}

void weir_sim_schedule_destroy(weir_sim *sim);

#endif
