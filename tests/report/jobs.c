#include "tests/report/jobs.h"

#include <stdio.h>
#include <stdlib.h>

#include <weir/record.h>

#include "tests/ranks/layer.h"

enum {
    STEPS = 40,
    LAYERS = 4,
    STEP_OF_ABSENCE = 30,
    STEP_OF_EXTRA_BUFFER = 20
};

#define BUCKET (8 * MIB)

static void set_number(const char *variable, int number)
{
    char text[16];
    snprintf(text, sizeof text, "%d", number);
    setenv(variable, text, 1);
}

static void tag(const char *text)
{
    weir_label label;
    OK(weir_label_make(text, &label));
    weir_set_tag(label);
}

static void *make(const struct rank *rank, const char *name, size_t size)
{
    void *block;
    tag(name);
    OK(weir_alloc(rank->allocator, rank->index, size, rank->compute, &block));
    return block;
}

static void compute(const struct rank *rank)
{
    void *activations[LAYERS];
    for (int i = 0; i < LAYERS; i++)
        activations[i] = make(rank, "activations", 64 * MIB);
    OK(weir_sim_delay(sim, rank->compute, MILLISECOND));
    for (int i = LAYERS; i-- > 0;)
        give(rank, activations[i]);
}

static struct pending reduce_gradients(const struct rank *rank, enum fault fault)
{
    tag("gradients");
    char *bucket = fault == UNREGISTERED ? make(rank, "gradients", BUCKET) : take(rank, rank->pool, BUCKET);
    struct call call = {.from = bucket, .size = BUCKET};
    void *buffers[2];
    weir_work_info info = describe(rank, &call, buffers);
    info.name = "all_reduce";
    struct pending pending = {.stream = info.stream};
    OK(weir_sim_event_create(sim, rank->index, &pending.ended));
    OK(weir_sim_event_record(sim, pending.ended, rank->compute));
    OK(weir_sim_event_wait(sim, info.stream, pending.ended));
    OK(weir_work_begin(rank->allocator, &info, &pending.work));
    OK(call_nccl(rank, call));
    enqueued(rank, &pending);
    give(rank, call.from);
    return pending;
}

static void wait_in_vain(enum fault fault, int culprit)
{
    weir_work works[MOST_RANKS] = {{0}};
    EACH_RANK(rank)
    if (rank->index != culprit)
        works[rank->index] = reduce_gradients(rank, fault).work;
    weir_sim_advance(sim, 30 * SECOND);
    EACH_RANK(rank)
    if (rank->index != culprit && fault == TIMEOUT)
        OK(weir_work_failed(rank->allocator, works[rank->index], WEIR_FAILURE_TIMEOUT));
}

void run_job(int count, enum fault fault, int culprit)
{
    void *weights[MOST_RANKS] = {0}, *leaked[STEPS] = {0};
    bool stalls = fault == ABSENCE || fault == TIMEOUT;
    world_start((struct world){.ranks = count});
    set_number("WORLD_SIZE", count);
    EACH_RANK(rank)
    {
        set_number("RANK", rank->index);
        OK(weir_record_start(rank->allocator, "."));
        weights[rank->index] = make(rank, "weights", 256 * MIB);
    }
    for (int step = 0; step < (stalls ? STEP_OF_ABSENCE : STEPS); step++) {
        if (fault == LEAK)
            leaked[step] = make(&ranks[culprit], "losses", 16 * KIB);
        if (fault == EXTRA_BUFFER && step == STEP_OF_EXTRA_BUFFER) {
            tag("metrics");
            take(&ranks[culprit], ranks[culprit].pool, MIB);
        }
        EACH_RANK(rank)
        {
            compute(rank);
            wait_for(rank, reduce_gradients(rank, fault));
        }
        weir_sim_advance(sim, 100 * MILLISECOND);
    }
    if (stalls)
        wait_in_vain(fault, culprit);
    if (fault == IDLE_END)
        weir_sim_advance(sim, 60 * SECOND);
    for (int step = 0; fault == LEAK && step < STEPS; step++)
        give(&ranks[culprit], leaked[step]);
    EACH_RANK(rank)
    {
        give(rank, weights[rank->index]);
        OK(weir_record_stop(rank->allocator));
    }
    world_abandon();
}
