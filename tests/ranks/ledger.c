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

static struct {
    int jobs, over;
    double worst;
    char verdict[384];
} tally;

void ledger_open(uint64_t seed)
{
    world_start((struct world){.ranks = 1, .seed = seed, .device_bytes = 1024 * GIB});
    held = peak = 0;
    memset(sizes, 0, sizeof sizes);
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
    peak = held > peak ? held : peak;
    entry->peak = entry->held > entry->peak ? entry->held : entry->peak;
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
        largest = sizes[i].size > largest ? sizes[i].size : largest;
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

void ledger_close(enum yardstick yardstick, const char *format, ...)
{
    char job[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(job, sizeof job, format, arguments);
    va_end(arguments);
    size_t reserved = weir_sim_peak_bytes(sim, 0);
    size_t base = yardstick == THE_PEAK ? peak : sum_of_peaks();
    size_t bound = base + base / 20 + 32 * MIB;
    double ratio = (double)reserved / (double)bound;
    char verdict[sizeof tally.verdict];
    snprintf(verdict, sizeof verdict, "reserved %zu MiB, peak %zu MiB, bound %zu MiB (%.2f of it): %s",
             reserved / MIB, peak / MIB, bound / MIB, ratio, job);
    cr_log_info("%s", verdict);
    cr_assert(!held && reserved >= peak, "the ledger is wrong: %s", verdict);
    tally.jobs++;
    tally.over += reserved > bound;
    if (ratio > tally.worst) {
        tally.worst = ratio;
        memcpy(tally.verdict, verdict, sizeof verdict);
    }
    world_finish();
}

void ledger_judge(void)
{
    cr_assert(tally.jobs && !tally.over, "%d of %d jobs are over the bound; the worst %s", tally.over,
              tally.jobs, tally.verdict);
}
