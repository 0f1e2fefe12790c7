#include "tools/bench/advice.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define NOISE 1.05
#define ONE_SIZES_NOISE 1.10
#define LEAST_MIB 2
#define LEAST_ITERATIONS 10

static const struct use {
    const char *job;
    uint64_t operations; /* a bit for each */
    enum buffers kind;
    const char *if_faster, *if_slower;
} uses[JOBS] = {
    [DDP] = {"DDP", 1U << ALL_REDUCE, REGISTERED, "DDP_DISABLE_COMM_MEM=0", "DDP_DISABLE_COMM_MEM=1"},
    [FSDP2] = {"FSDP2", 1U << ALL_GATHER | 1U << REDUCE_SCATTER, WINDOW, "WEIR_CONF=auto_comm:all", NULL},
};

struct gains {
    int count;
    double mean, least, most;
};

/* The first two need a mean; one size is enough for a doubt. */
struct evidence {
    bool faster, slower, partly_faster, partly_slower;
};

double gain_of(const struct comparison *comparison, enum buffers kind)
{
    return comparison->cost[kind] > 0 ? comparison->cost[PLAIN] / comparison->cost[kind] : 0;
}

static struct gains gains_of(const struct results *results, enum operation operation, enum buffers kind,
                             bool overlap)
{
    struct gains gains = {.least = INFINITY};
    double logarithms = 0;
    for (const struct comparison *each = results->comparisons; each < results->comparisons + results->count;
         each++) {
        double gain = gain_of(each, kind);
        if (each->pattern.operation != operation || each->overlap != overlap || each->uncovered ||
            gain <= 0 || pattern_bytes(&each->pattern) < (size_t)LEAST_MIB << 20)
            continue;
        logarithms += log(gain);
        gains = (struct gains){gains.count + 1, exp(logarithms / (gains.count + 1)), fmin(gains.least, gain),
                               fmax(gains.most, gain)};
    }
    return gains;
}

static void weigh(struct evidence *evidence, struct gains gains)
{
    evidence->faster |= gains.mean >= NOISE;
    evidence->slower |= gains.mean <= 1 / NOISE;
    evidence->partly_faster |= gains.most >= ONE_SIZES_NOISE;
    evidence->partly_slower |= gains.least <= 1 / ONE_SIZES_NOISE;
}

__attribute__((format(printf, 2, 3))) static void say(struct advice *advice, const char *format, ...)
{
    size_t used = strlen(advice->reason);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(advice->reason + used, sizeof advice->reason - used, format, arguments);
    va_end(arguments);
}

/* Says whether the operation was measured. */
static bool examine(const struct results *results, enum operation operation, enum buffers kind,
                    struct evidence *evidence, struct advice *advice)
{
    struct gains alone = gains_of(results, operation, kind, false);
    struct gains product = gains_of(results, operation, kind, true);
    say(advice, "%s%s in %s memory ", *advice->reason ? " " : "", operation_names[operation],
        buffer_names[kind]);
    if (!alone.count) {
        say(advice, "was not compared with plain memory at %d MiB or more.", LEAST_MIB);
        return false;
    }
    weigh(evidence, alone);
    say(advice, "ran %.2fx as fast as in plain (%.2f to %.2f, from %d MiB up); ", alone.mean, alone.least,
        alone.most, LEAST_MIB);
    if (product.count) {
        weigh(evidence, product);
        say(advice, "the product beside it, %.2fx.", product.mean);
    } else {
        say(advice, "its effect on a product beside it is not known.");
    }
    return true;
}

static void conclude(const struct use *use, struct evidence evidence, struct advice *advice)
{
    if (evidence.faster && !evidence.slower && !evidence.partly_slower) {
        advice->verdict = "faster";
        advice->setting = use->if_faster;
    } else if (evidence.slower && !evidence.faster && !evidence.partly_faster) {
        advice->verdict = "slower";
        advice->setting = use->if_slower;
    } else if (evidence.faster || evidence.slower || (evidence.partly_faster && evidence.partly_slower)) {
        advice->verdict = "mixed";
        say(advice, " Time your job with %s and with %s.", use->if_faster,
            use->if_slower ? use->if_slower : "the default");
    } else {
        advice->verdict = "same";
    }
}

struct advice advise(const struct results *results, enum job job)
{
    const struct use *use = &uses[job];
    struct advice advice = {.job = use->job, .verdict = "unknown"};
    struct evidence evidence = {0};
    bool complete = true;
    if (results->wrong)
        say(&advice, "Some results were wrong: trust no kind of memory whose rows count any.");
    else if (results->caveat)
        say(&advice, "The timings mean nothing here.");
    else if (results->iterations < LEAST_ITERATIONS)
        say(&advice, "Advice takes %d iterations or more.", LEAST_ITERATIONS);
    if (*advice.reason)
        return advice;
    for (enum operation operation = 0; operation < COLLECTIVES; operation++)
        if (has_bit(use->operations, operation))
            complete &= examine(results, operation, use->kind, &evidence, &advice);
    if (complete)
        conclude(use, evidence, &advice);
    return advice;
}
