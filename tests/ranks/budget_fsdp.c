/* The pool's size under seeded jobs that gather parameters and scatter gradients as FSDP does. */
#include "tests/ranks/ledger.h"

enum {
    SEEDS_A_MODEL = 4,
    STEPS = 3,
    MOST_UNITS = 256,
    PARAMETER_BYTES = 2
};

struct model {
    const char *name;
    size_t width, blocks;
};

static const struct model models[] = {{"100M", 768, 10}, {"350M", 1024, 24}, {"1.3B", 2048, 24},
                                      {"3B", 2560, 36},  {"7B", 4096, 32},   {"13B", 5120, 40},
                                      {"30B", 6656, 56}, {"70B", 8192, 86}};

struct family {
    bool lean;        /* the root is a layer's norm alone, and the shards are the compute pool's */
    bool alternating; /* attention and the feed-forward part are units of their own */
    size_t gradient_bytes;
    bool root_stays; /* the root's gathered buffer lives through the step */
};

/* Unit 0 is the root. */
struct job {
    struct family family;
    size_t world, prefetch, units;
    size_t shares[MOST_UNITS]; /* parameters on one rank */
    struct buffer gathered[MOST_UNITS], inputs[MOST_UNITS], shards[MOST_UNITS];
};

static void add_unit(struct job *job, size_t parameters)
{
    job->shares[job->units++] = (parameters + job->world - 1) / job->world;
}

static void gather(struct job *job, size_t unit)
{
    job->gathered[unit] = buffer_new(job->shares[unit] * job->world * PARAMETER_BYTES);
    buffer_launch(&job->gathered[unit], NULL);
}

static void scatter(struct job *job, size_t unit)
{
    size_t share = job->shares[unit] * job->family.gradient_bytes;
    job->inputs[unit] = buffer_new(share * job->world);
    if (!job->family.lean)
        job->shards[unit] = buffer_new(share);
    buffer_launch(&job->inputs[unit], job->family.lean ? NULL : &job->shards[unit]);
}

static void finish(struct buffer *buffer)
{
    buffer_wait(buffer);
    buffer_free(buffer);
}

/* A layer's gathered buffer is copied out and freed once the next ones are on their way. Going backward, its
 * reduce-scatter input lives until the next layer has its gradients. */
static void pass(struct job *job, bool backward)
{
    size_t layers = job->units - 1;
    size_t started = 0;
    for (size_t i = 0; i < layers; i++) {
        for (; started < layers && started <= i + job->prefetch; started++)
            gather(job, backward ? layers - started : 1 + started);
        size_t unit = backward ? layers - i : 1 + i;
        finish(&job->gathered[unit]);
        if (backward && i)
            finish(&job->inputs[unit + 1]);
        if (backward)
            scatter(job, unit);
    }
}

static void step(struct job *job)
{
    gather(job, 0);
    buffer_wait(&job->gathered[0]);
    if (!job->family.root_stays)
        buffer_free(&job->gathered[0]);
    pass(job, false);
    pass(job, true);
    finish(&job->inputs[1]);
    if (job->family.root_stays)
        buffer_free(&job->gathered[0]);
    scatter(job, 0);
    finish(&job->inputs[0]);
    for (size_t unit = 0; unit < job->units && !job->family.lean; unit++)
        buffer_free(&job->shards[unit]);
}

/* The last step must find the pool warm. */
static void train(struct job *job)
{
    uint64_t segments = 0;
    for (int i = 0; i < STEPS; i++) {
        segments = weir_sim_calls(sim, "ncclMemAlloc");
        step(job);
    }
    CHECK(weir_sim_calls(sim, "ncclMemAlloc") == segments, "the pool still grows in step %d", STEPS);
}

static void run_job(struct family family, const struct model *model, uint64_t seed, struct tally *on_demand,
                    struct tally *consolidated)
{
    static const size_t worlds[] = {8, 16, 64, 512};
    static const size_t vocabularies[] = {32000, 50257, 128256};
    static struct job job;
    uint64_t dice = seed;
    size_t width = model->width;
    job = (struct job){
        .family = family, .world = worlds[roll(&dice, LENGTH(worlds))], .prefetch = 1 + seed % 2};
    size_t vocabulary = vocabularies[roll(&dice, LENGTH(vocabularies))];
    size_t tables = family.lean ? 0 : 1 + roll(&dice, 2);
    add_unit(&job, tables * vocabulary * width + width);
    size_t attention = 4 * width * width + width;
    size_t feed_forward = 3 * width * ((8 * width / 3 + 255) / 256 * 256) + width;
    for (size_t block = 0; block < model->blocks; block++) {
        if (family.alternating)
            add_unit(&job, attention);
        add_unit(&job, family.alternating ? feed_forward : attention + feed_forward);
    }
    ledger_open(seed, "seed %" PRIu64 ", %s on %zu ranks, prefetch %zu, a root of %zu x %zu words", seed,
                model->name, job.world, job.prefetch, tables, vocabulary);
    train(&job);
    ledger_tally_peak(on_demand);
    size_t before = weir_sim_used_bytes(sim, 0);
    OK(weir_comm_consolidate(ranks->pool));
    CHECK(weir_sim_used_bytes(sim, 0) <= before, "the consolidation has made the pool larger");
    uint64_t segments = weir_sim_calls(sim, "ncclMemAlloc");
    train(&job);
    CHECK(weir_sim_calls(sim, "ncclMemAlloc") == segments, "the pool has grown since its consolidation");
    ledger_tally_now(consolidated);
    ledger_close();
}

static void run_family(struct family family)
{
    struct tally on_demand = {.yardstick = family.lean ? THE_PEAK : THE_PEAKS_OF_EACH_SIZE};
    struct tally consolidated = {.yardstick = family.alternating ? THE_PEAKS_OF_EACH_SIZE : THE_PEAK};
    for (uint64_t seed = 0; seed < SEEDS_A_MODEL * LENGTH(models); seed++)
        run_job(family, &models[seed / SEEDS_A_MODEL], seed, &on_demand, &consolidated);
    ledger_judge(&on_demand, "on demand");
    ledger_judge(&consolidated, "consolidated");
}

Test(budget_fsdp, equal_layers_alone_with_bf16_gradients)
{
    run_family((struct family){.lean = true, .gradient_bytes = 2});
}

Test(budget_fsdp, equal_layers_alone_with_fp32_gradients)
{
    run_family((struct family){.lean = true, .gradient_bytes = 4});
}

Test(budget_fsdp, equal_layers_with_bf16_gradients)
{
    run_family((struct family){.gradient_bytes = 2});
}

Test(budget_fsdp, equal_layers_with_fp32_gradients)
{
    run_family((struct family){.gradient_bytes = 4});
}

Test(budget_fsdp, alternating_layers_with_bf16_gradients)
{
    run_family((struct family){.alternating = true, .gradient_bytes = 2});
}

Test(budget_fsdp, alternating_layers_with_fp32_gradients)
{
    run_family((struct family){.alternating = true, .gradient_bytes = 4});
}

Test(budget_fsdp, a_root_that_stays_gathered_with_bf16_gradients)
{
    run_family((struct family){.gradient_bytes = 2, .root_stays = true});
}

Test(budget_fsdp, a_root_that_stays_gathered_with_fp32_gradients)
{
    run_family((struct family){.gradient_bytes = 4, .root_stays = true});
}
