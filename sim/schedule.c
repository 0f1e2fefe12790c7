#include "sim/schedule.h"

#include <stdlib.h>

enum {
    SHORTEST_KERNEL_NS = 1000,
    LONGEST_KERNEL_NS = 20000
};

struct sim_timer {
    uint64_t time;
    struct sim_op *op; /* NULL in an alarm */
    void (*ring)(weir_sim *sim, uint64_t handle);
    uint64_t handle;
};

static bool make_timer_room(weir_sim *sim)
{
    if (sim->timer_count < sim->timer_capacity)
        return true;
    size_t capacity = 2 * (sim->timer_count + 1);
    struct sim_timer *timers = weir_sim_realloc(sim, sim->timers, capacity * sizeof *timers);
    if (!timers)
        return false;
    sim->timers = timers;
    sim->timer_capacity = capacity;
    return true;
}

static void push_timer(weir_sim *sim, struct sim_timer timer)
{
    if (!make_timer_room(sim))
        return;
    size_t at = sim->timer_count++;
    for (; at && sim->timers[(at - 1) / 2].time > timer.time; at = (at - 1) / 2)
        sim->timers[at] = sim->timers[(at - 1) / 2];
    sim->timers[at] = timer;
}

void weir_sim_op_run(weir_sim *sim, struct sim_op *op, uint64_t nanoseconds)
{
    push_timer(sim, (struct sim_timer){.time = sim_after(sim, nanoseconds), .op = op});
}

void weir_sim_set_alarm(weir_sim *sim, uint64_t nanoseconds, void (*ring)(weir_sim *sim, uint64_t handle),
                        uint64_t handle)
{
    push_timer(sim, (struct sim_timer){.time = sim_after(sim, nanoseconds), .ring = ring, .handle = handle});
}

static struct sim_timer pop_timer(weir_sim *sim)
{
    struct sim_timer *timers = sim->timers;
    struct sim_timer first = timers[0];
    struct sim_timer last = timers[--sim->timer_count];
    size_t at = 0;
    for (size_t child = 1; child < sim->timer_count; at = child, child = 2 * at + 1) {
        if (child + 1 < sim->timer_count && timers[child + 1].time < timers[child].time)
            child++;
        if (timers[child].time >= last.time)
            break;
        timers[at] = timers[child];
    }
    timers[at] = last;
    return first;
}

uint64_t weir_sim_kernel_duration(weir_sim *sim)
{
    return SHORTEST_KERNEL_NS + sim_random(&sim->random) % (LONGEST_KERNEL_NS - SHORTEST_KERNEL_NS);
}

void weir_sim_op_end(weir_sim *sim, struct sim_op *op)
{
    list_append(&sim->ending, &op->link);
}

static void destroy_head(struct sim_lane *lane)
{
    struct sim_op *op = lane->head;
    lane->head = op->next;
    if (!lane->head)
        lane->tail = NULL;
    if (op->kind->release)
        op->kind->release(op);
    free(op);
}

static void retire_head(weir_sim *sim, struct sim_lane *lane)
{
    struct sim_op *op = lane->head;
    list_remove(&op->link);
    if (op->kind->finish)
        op->kind->finish(sim, op);
    if (!list_empty(&op->waiters))
        list_splice(&sim->ending, op->waiters.next, op->waiters.prev);
    destroy_head(lane);
    lane->executed++;
    if (lane->head)
        lane->head->kind->begin(sim, lane->head);
}

void weir_sim_settle(weir_sim *sim)
{
    while (!list_empty(&sim->ending))
        retire_head(sim, CONTAINER_OF(sim->ending.next, struct sim_op, link)->lane);
    sim->progress++;
    if (sim->sleepers)
        pthread_cond_broadcast(&sim->progressed);
}

void weir_sim_op_submit(weir_sim *sim, struct sim_lane *lane, struct sim_op *op,
                        const struct sim_op_kind *kind)
{
    *op = (struct sim_op){.kind = kind, .lane = lane};
    list_init(&op->link);
    list_init(&op->waiters);
    *(lane->tail ? &lane->tail->next : &lane->head) = op;
    lane->tail = op;
    weir_sim_lane_tick(lane);
    if (lane->head == op)
        kind->begin(sim, op);
    weir_sim_settle(sim);
}

bool weir_sim_next_end(const weir_sim *sim, uint64_t *time)
{
    if (!sim->timer_count)
        return false;
    *time = sim->timers[0].time;
    return true;
}

void weir_sim_run_until(weir_sim *sim, uint64_t time)
{
    while (sim->timer_count && sim->timers[0].time <= time) {
        struct sim_timer timer = pop_timer(sim);
        sim->now = timer.time;
        if (timer.op)
            weir_sim_op_end(sim, timer.op);
        else
            timer.ring(sim, timer.handle);
        weir_sim_settle(sim);
    }
    sim->now = time;
}

void weir_sim_schedule_destroy(weir_sim *sim)
{
    LIST_EACH (link, &sim->lanes) {
        struct sim_lane *lane = CONTAINER_OF(link, struct sim_lane, link);
        while (lane->head)
            destroy_head(lane);
    }
    free(sim->timers);
}
