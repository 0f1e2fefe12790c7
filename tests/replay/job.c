#include "tests/replay/job.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

weir_sim *sim;
weir_allocator *allocator;
uint64_t seed;

static char folder[] = "/tmp/weir-replay-XXXXXX", path[512];
static weir_sim_event *event;

void make_folder(void)
{
    unsetenv("WEIR_CONF");
    unsetenv("DDP_DISABLE_COMM_MEM");
    cr_assert_not_null(mkdtemp(folder));
    snprintf(path, sizeof path, "%s/trace", folder);
}

void remove_folder(void)
{
    shell("rm -r %s", folder);
}

const char *test_folder(void)
{
    return folder;
}

const char *trace_path(void)
{
    return path;
}

void use_trace_path(const char *other)
{
    snprintf(path, sizeof path, "%s", other);
}

void start_recording(void)
{
    OK(weir_record_start(allocator, folder));
}

static void add_device(struct truth *truth, int device)
{
    weir_stats *stats;
    OK(weir_stats_read(allocator, device, WEIR_POOL_ALL, &stats));
    truth->peak_live_bytes += weir_stats_gauge(stats, WEIR_GAUGE_REQUESTED_BYTES, WEIR_SIZES_ALL, WEIR_PEAK);
    truth->peak_reserved_bytes +=
        weir_stats_gauge(stats, WEIR_GAUGE_RESERVED_BYTES, WEIR_SIZES_ALL, WEIR_PEAK);
    truth->page_moves += weir_stats_counter(stats, WEIR_COUNTER_PAGE_MOVES);
    truth->host_waits += weir_stats_counter(stats, WEIR_COUNTER_HOST_WAITS);
    truth->wait_timeouts += weir_stats_counter(stats, WEIR_COUNTER_WAIT_TIMEOUTS);
    weir_stats_free(stats);
}

struct truth run_job(void (*program)(void), struct setting setting)
{
    char conf[256];
    weir_sim_config config = {sizeof config, setting.seed, setting.devices, setting.capacity,
                              setting.no_context_fence};
    snprintf(conf, sizeof conf, "live_stats:off,%s", setting.conf ? setting.conf : "");
    seed = setting.seed;
    OK(weir_sim_create(&config, &sim));
    OK(weir_create_simulated(sim, conf, &allocator));
    OK(weir_sim_event_create(sim, 0, &event));
    if (!setting.start_late)
        start_recording();
    program();
    OK(weir_record_path(allocator, path, sizeof path));
    OK(weir_record_stop(allocator));

    struct truth truth = {.map_calls = weir_sim_calls(sim, "cuMemMap")};
    for (int device = 0; device < setting.devices || !device; device++)
        add_device(&truth, device);
    OK(weir_destroy(allocator));
    cr_assert_eq(weir_sim_findings(sim, WEIR_SIM_ANY_FINDING), 0, "%s", weir_sim_finding_text(sim, 0));
    weir_sim_destroy(sim);
    return truth;
}

const struct outcome *replay(const char *format, ...)
{
    char words[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(words, sizeof words, format, arguments);
    va_end(arguments);
    return shell("weir replay %s %s", path, words);
}

uint64_t member_after(const struct outcome *outcome, const char *start, const char *name)
{
    static struct outcome rest;
    expect_in(outcome->out, start);
    snprintf(rest.out, sizeof rest.out, "%s", strstr(outcome->out, start));
    return member(&rest, name);
}

void expect_within(uint64_t found, uint64_t expected, uint64_t tolerance)
{
    cr_assert_leq(max_u64(found, expected) - min_u64(found, expected), tolerance,
                  "%" PRIu64 " is not within %" PRIu64 " of %" PRIu64, found, tolerance, expected);
}

weir_stream retained_stream(void)
{
    weir_stream stream;
    OK(weir_sim_stream_create(sim, 0, false, &stream));
    OK(weir_retain_stream(allocator, 0, stream));
    return stream;
}

weir_stream retained_legacy_stream(void)
{
    weir_stream stream = weir_sim_legacy_stream(sim, 0);
    OK(weir_retain_stream(allocator, 0, stream));
    return stream;
}

void *allocate(size_t size, weir_stream stream)
{
    void *pointer;
    weir_sim_advance(sim, 2 * MICROSECOND);
    weir_status status = weir_alloc(allocator, 0, size, stream, &pointer);
    if (status != WEIR_OK)
        cr_assert_fail("%s", weir_last_error());
    return pointer;
}

void compute(weir_stream stream, uint64_t nanoseconds)
{
    OK(weir_sim_delay(sim, stream, nanoseconds));
    weir_sim_advance(sim, 5 * MICROSECOND);
}

void order(weir_stream first, weir_stream second)
{
    OK(weir_sim_event_record(sim, event, first));
    OK(weir_sim_event_wait(sim, second, event));
}

void synchronize(void)
{
    OK(weir_sim_synchronize(sim));
}
