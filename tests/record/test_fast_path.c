/* An observer keeps every call off the compute pool's fast path, so its recording is that way's oracle. */
#include "recording.h"
#include "stats/codec.h"
#include "tests/behaviour/dice.h"

enum {
    SLOTS = 50,
    STEPS = 1000
};

static _Thread_local size_t short_frees;

/* The linker sends the library's calls here. */
struct device;
typedef bool fast_free(struct device *device, uint64_t address, const weir_stream *handle);
fast_free real_free __asm__("__real_weir_fast_free"), counted_free __asm__("__wrap_weir_fast_free");

bool counted_free(struct device *device, uint64_t address, const weir_stream *handle)
{
    bool done = real_free(device, address, handle);
    short_frees += done;
    return done;
}

static void ignore_change(void *context, weir_change change, const weir_extent *extent)
{
    (void)context, (void)change, (void)extent;
}

/* Facts name the run, and the writer adds clock records by the wall clock. */
static uint64_t digest_events(const struct reader *reader)
{
    uint64_t digest = 0;
    for (size_t i = 0; i < reader->count; i++) {
        const struct event *event = reader->events[i];
        uint8_t bytes[RECORD_LIMIT];
        if (event->kind == EVENT_FACT || event->kind == EVENT_CLOCK)
            continue;
        for (const uint8_t *at = bytes, *end = weir_event_encode(event, 0, bytes); at < end; at++)
            digest = digest * 31 + *at;
    }
    return digest;
}

static uint64_t record_churn(weir_observer observer, size_t streams_used)
{
    struct dice dice = dice_from(streams_used);
    void *blocks[SLOTS] = {0};
    start_simulated((weir_sim_config){.seed = 1}, with_folder("record", NULL));
    weir_stream streams[] = {retained_stream(), retained_stream()};
    OK(weir_set_observer(weir, observer, NULL));
    short_frees = 0;
    for (size_t step = 0; step < STEPS; step++) {
        size_t slot = roll(&dice, SLOTS);
        weir_stream stream = streams[slot % streams_used];
        weir_set_tag(one_in(&dice, 2) ? label("weights") : 0);
        OK(one_in(&dice, 4) ? weir_free_unjoined(weir, blocks[slot]) : weir_free(weir, blocks[slot], stream));
        OK(weir_alloc(weir, 0, roll_size(&dice, 8, 25), stream, &blocks[slot]));
    }
    for (size_t slot = 0; slot < SLOTS; slot++)
        OK(weir_free_unjoined(weir, blocks[slot]));
    CHECK_EQ(COUNT(EVENT_ALLOCATE), STEPS);
    CHECK_EQ(COUNT(EVENT_FREE), STEPS);
    CHECK_EQ(short_frees > 0, !observer);
    uint64_t digest = digest_events(recorded());
    finish();
    return digest;
}

LONG_SIM_BEHAVIOUR(fast_path, the_fast_path_leaves_the_events_that_the_slow_one_does)
{
    for (size_t streams = 1; streams <= 2; streams++)
        CHECK_EQ(record_churn(NULL, streams), record_churn(ignore_change, streams));
}
