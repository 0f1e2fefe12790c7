#include "tests/ranks/ledger.h"

#include <stdarg.h>
#include <stdio.h>

enum {
    MOST_SIZES = 1024
};

static size_t held, peak;

/* The same, for each size apart. */
static struct by_size {
    size_t size, held, peak;
} sizes[MOST_SIZES];

static char job[256];

/* A pool cannot know that a job goes on, so it must keep to the bound at every step. That caps the segments
 * that it can have made, and a buffer larger than those needs one more. So no pool that keeps its segments
 * can reserve less than least_reserved. */
static size_t largest_segment, least_reserved;

static size_t larger(size_t a, size_t b)
{
    return a > b ? a : b;
}

static size_t bound_on(size_t bytes)
{
    return bytes + bytes / 20 + 32 * MIB;
}

void ledger_open(uint64_t seed, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(job, sizeof job, format, arguments);
    va_end(arguments);
    world_start((struct world){.ranks = 1, .seed = seed, .device_bytes = 1024 * GIB});
    held = peak = largest_segment = least_reserved = 0;
    memset(sizes, 0, sizeof sizes);
}

void ledger_close(void)
{
    cr_assert_eq(held, 0, "the ledger is wrong: %s", job);
    world_finish();
}

static struct by_size *entry_for(size_t size)
{
    size_t i = 0;
    while (sizes[i].size && sizes[i].size != size)
        CHECK(++i < MOST_SIZES, "too many sizes");
    sizes[i].size = size;
    return &sizes[i];
}

static void hold(size_t size)
{
    struct by_size *entry = entry_for(size);
    held += size;
    entry->held += size;
    if (size > largest_segment)
        least_reserved = larger(least_reserved, peak + size);
    largest_segment = larger(largest_segment, larger(size, bound_on(larger(held, peak)) - peak));
    peak = larger(held, peak);
    entry->peak = larger(entry->held, entry->peak);
}

static void let_go(size_t size)
{
    held -= size;
    entry_for(size)->held -= size;
}

static size_t sum_of_peaks(void)
{
    size_t sum = 0, largest = 0;
    for (size_t i = 0; i < MOST_SIZES; i++) {
        sum += sizes[i].peak;
        largest = larger(sizes[i].size, largest);
    }
    return sum + largest;
}

struct buffer buffer_new(size_t size)
{
    struct buffer buffer = {.block = take(ranks, ranks->pool, size), .size = size};
    OK(weir_sim_fill(sim, ranks->compute, buffer.block, size & ~(size_t)3, 1));
    hold(size);
    return buffer;
}

void buffer_free(struct buffer *buffer)
{
    give(ranks, buffer->block);
    buffer->block = NULL;
    if (!buffer->in_flight)
        let_go(buffer->size);
}

static void write_on_network(const struct buffer *buffer)
{
    OK(weir_sim_fill(sim, ranks->network, buffer->block, buffer->size & ~(size_t)3, 2));
}

void buffer_launch(struct buffer *buffer, struct buffer *output)
{
    buffer->pending = begin(ranks, (struct call){.from = buffer->block, .to = output ? output->block : NULL});
    write_on_network(buffer);
    if (output)
        write_on_network(output);
    enqueued(ranks, &buffer->pending);
    buffer->in_flight = true;
}

void buffer_wait(struct buffer *buffer)
{
    wait_for(ranks, buffer->pending);
    buffer->in_flight = false;
    if (!buffer->block)
        let_go(buffer->size);
}

static void add_job(struct tally *tally, size_t reserved)
{
    size_t bound = bound_on(tally->yardstick == THE_PEAK ? peak : sum_of_peaks());
    double ratio = (double)reserved / (double)bound_on(peak), on_yardstick = (double)reserved / (double)bound;
    cr_assert_geq(reserved, peak, "the ledger is wrong: %s", job);
    tally->jobs++;
    tally->over += reserved > bound_on(peak);
    tally->over_yardstick += reserved > bound;
    tally->worst = ratio > tally->worst ? ratio : tally->worst;
    if (on_yardstick <= tally->worst_on_yardstick)
        return;
    tally->worst_on_yardstick = on_yardstick;
    snprintf(tally->verdict, sizeof tally->verdict, "reserved %zu MiB, peak %zu MiB, bound %zu MiB: %s",
             reserved / MIB, peak / MIB, bound / MIB, job);
}

void ledger_tally_peak(struct tally *tally)
{
    size_t reserved = weir_sim_peak_bytes(sim, 0);
    add_job(tally, reserved);
    tally->forced += reserved > bound_on(peak) && least_reserved > bound_on(peak);
}

void ledger_tally_now(struct tally *tally)
{
    add_job(tally, weir_sim_used_bytes(sim, 0));
}

void ledger_judge(const struct tally *tally, const char *when)
{
    cr_log_info(
        "%s, %s: %d of %d jobs are over the bound on the peak, %d of them unavoidably; at worst %.2f of it",
        criterion_current_test->name, when, tally->over, tally->jobs, tally->forced, tally->worst);
    cr_assert(tally->jobs && !tally->over_yardstick,
              "%s, %d of %d jobs are over the bound on %s; the worst %s", when, tally->over_yardstick,
              tally->jobs, tally->yardstick == THE_PEAK ? "the peak" : "the peaks of each size",
              tally->verdict);
}
