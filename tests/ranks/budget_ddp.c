/* The pool's size under seeded jobs that bucket their gradients as DDP does. */
#include "tests/ranks/ledger.h"

enum {
    SEEDS = 24,
    STEPS = 3,
    MOST_PARAMETERS = 1024
};

struct sizes {
    size_t count, bytes[MOST_PARAMETERS];
};

enum first_buckets {
    NO_REBUILD,
    ONE_BUCKET,
    ONE_A_PARAMETER
};

enum lifetime {
    PERSISTENT,
    FREED_AFTER_THE_WAIT,
    FREED_IN_FLIGHT
};

struct job {
    enum first_buckets first;
    bool views; /* gradients are views, which keep an old bucket until they have moved to new ones */
    bool trims; /* once the old buckets are freed */
    bool any_cap;
    enum lifetime lifetime;
};

static void add(struct sizes *sizes, size_t bytes)
{
    CHECK(sizes->count < MOST_PARAMETERS, "too many parameters");
    sizes->bytes[sizes->count++] = bytes;
}

static void add_layer(struct sizes *model, size_t word, size_t inputs, size_t outputs)
{
    add(model, word * inputs * outputs);
    add(model, word * outputs);
}

static void make_transformer(struct sizes *model, size_t word, uint64_t *dice)
{
    size_t width = 256 * (2 + roll(dice, 9));
    add(model, word * width * (30000 + roll(dice, 40000)));
    for (uint64_t blocks = 6 + roll(dice, 27); blocks; blocks--) {
        add_layer(model, word, 1, width);
        add_layer(model, word, width, 3 * width);
        add_layer(model, word, width, width);
        add_layer(model, word, 1, width);
        add_layer(model, word, width, 4 * width);
        add_layer(model, word, 4 * width, width);
    }
}

static void make_convnet(struct sizes *model, size_t word, uint64_t *dice)
{
    size_t width = 32 * (2 + roll(dice, 4));
    add_layer(model, word, 147, width);
    for (int stage = 0; stage < 4; stage++, width *= 2)
        for (uint64_t blocks = 3 + roll(dice, stage == 2 ? 30 : 4); blocks; blocks--) {
            add_layer(model, word, 4 * width, width);
            add_layer(model, word, 9 * width, width);
            add_layer(model, word, width, 4 * width);
        }
    add_layer(model, word, 2 * width, 1000);
}

/* Gradients arrive from the last parameter to the first, and a bucket closes once it has reached its cap. */
static struct sizes bucket(const struct sizes *model, size_t first_cap, size_t cap)
{
    struct sizes buckets = {0};
    size_t open = 0;
    for (size_t i = model->count; i--;) {
        open += model->bytes[i];
        if (i && open < (buckets.count ? cap : first_cap))
            continue;
        add(&buckets, open);
        open = 0;
    }
    return buckets;
}

static void step(struct buffer *buffers, const struct sizes *buckets, enum lifetime lifetime)
{
    for (size_t i = 0; i < buckets->count; i++) {
        if (lifetime != PERSISTENT)
            buffers[i] = buffer_new(buckets->bytes[i]);
        buffer_launch(&buffers[i], NULL);
        if (lifetime == FREED_IN_FLIGHT)
            buffer_free(&buffers[i]);
    }
    for (size_t i = 0; i < buckets->count; i++) {
        buffer_wait(&buffers[i]);
        if (lifetime == FREED_AFTER_THE_WAIT)
            buffer_free(&buffers[i]);
    }
}

/* Replaces persistent buckets. Both lists are in the gradients' order, and either may be empty. */
static void rebuild(struct buffer *old, size_t old_count, struct buffer *new, const struct sizes *buckets,
                    struct job job)
{
    bool views = job.views;
    size_t freed = 0;
    size_t moved = 0;
    for (size_t i = 0; i <= buckets->count; i++) {
        for (; freed < old_count && (!views || old[freed].size <= moved); freed++) {
            moved -= views ? old[freed].size : 0;
            buffer_free(&old[freed]);
        }
        if (job.trims && !i)
            OK(weir_comm_trim(ranks->pool));
        if (i < buckets->count) {
            new[i] = buffer_new(buckets->bytes[i]);
            moved += buckets->bytes[i];
        }
    }
}

static void train(const struct sizes *first, const struct sizes *later, struct job job)
{
    static struct buffer old[MOST_PARAMETERS], new[MOST_PARAMETERS];
    static const struct sizes none;
    bool persistent = job.lifetime == PERSISTENT;
    if (persistent)
        rebuild(NULL, 0, old, first, (struct job){0});
    step(old, first, job.lifetime);
    if (persistent)
        rebuild(old, first->count, new, later, job);
    for (int i = 0; i < STEPS; i++)
        step(new, later, job.lifetime);
    if (persistent)
        rebuild(new, later->count, NULL, &none, (struct job){0});
}

static void run_family(struct job job)
{
    static const size_t caps[] = {2, 5, 10, 40, 50, 100, 200, 500};
    struct tally tally = {.yardstick =
                              job.first == ONE_A_PARAMETER && !job.trims ? THE_PEAKS_OF_EACH_SIZE : THE_PEAK};
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        uint64_t dice = seed;
        struct sizes model = {0};
        size_t word = roll(&dice, 3) ? 4 : 2;
        (seed % 3 ? make_transformer : make_convnet)(&model, word, &dice);
        size_t cap = job.any_cap ? caps[roll(&dice, LENGTH(caps))] : 25;
        struct sizes first = {0};
        if (job.first != NO_REBUILD)
            first = job.first == ONE_BUCKET ? bucket(&model, SIZE_MAX, SIZE_MAX) : bucket(&model, 0, 0);
        struct sizes later = bucket(&model, MIB, cap * MIB);
        ledger_open(seed, "seed %" PRIu64 ", a %s of %zu tensors in %zu buckets, cap %zu MiB", seed,
                    seed % 3 ? "transformer" : "convnet", model.count, later.count, cap);
        train(&first, &later, job);
        ledger_tally_peak(&tally);
        ledger_close();
    }
    ledger_judge(&tally, "on demand");
}

Test(budget_ddp, buckets_that_are_never_rebuilt)
{
    run_family((struct job){.first = NO_REBUILD});
}

Test(budget_ddp, buckets_of_other_caps_that_are_never_rebuilt)
{
    run_family((struct job){.first = NO_REBUILD, .any_cap = true});
}

Test(budget_ddp, one_bucket_freed_then_rebuilt)
{
    run_family((struct job){.first = ONE_BUCKET});
}

Test(budget_ddp, one_bucket_freed_then_rebuilt_with_other_caps)
{
    run_family((struct job){.first = ONE_BUCKET, .any_cap = true});
}

Test(budget_ddp, one_bucket_that_lives_through_the_rebuild)
{
    run_family((struct job){.first = ONE_BUCKET, .views = true});
}

Test(budget_ddp, a_bucket_a_parameter_freed_and_trimmed_then_rebuilt)
{
    run_family((struct job){.first = ONE_A_PARAMETER, .trims = true});
}

Test(budget_ddp, a_bucket_a_parameter_freed_then_rebuilt)
{
    run_family((struct job){.first = ONE_A_PARAMETER});
}

Test(budget_ddp, a_bucket_a_parameter_freed_as_the_rebuild_goes)
{
    run_family((struct job){.first = ONE_A_PARAMETER, .views = true});
}

Test(budget_ddp, new_buckets_each_step)
{
    run_family((struct job){.first = ONE_BUCKET, .lifetime = FREED_AFTER_THE_WAIT});
}

Test(budget_ddp, new_buckets_of_other_caps_each_step)
{
    run_family((struct job){.first = NO_REBUILD, .any_cap = true, .lifetime = FREED_AFTER_THE_WAIT});
}

Test(budget_ddp, new_buckets_each_step_freed_in_flight)
{
    run_family((struct job){.first = ONE_BUCKET, .lifetime = FREED_IN_FLIGHT});
}
