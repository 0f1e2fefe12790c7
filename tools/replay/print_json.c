#include <inttypes.h>

#include "tools/escape.h"
#include "tools/replay/print.h"

static const char *truth(bool value)
{
    return value ? "true" : "false";
}

static void print_member(const char *name, uint64_t value)
{
    printf(", \"%s\": %" PRIu64, name, value);
}

static void print_replayed(const struct figures *figures)
{
#define PRINT_REPLAYED(name) print_member(#name, figures->replayed.name);
    REPLAYED_FIGURES(PRINT_REPLAYED)
}

static void print_recorded(const struct results *results, const struct figures *figures)
{
    if (results->facts->kind == TRACE_TEXT)
        return;
    printf(", \"recorded\": {\"allocator\": \"%s\"",
           results->facts->kind == TRACE_SNAPSHOT ? "pytorch" : "weir");
#define PRINT_RECORDED(name) print_member(#name, figures->recorded.name);
    RECORDED_FIGURES(PRINT_RECORDED)
    putchar('}');
}

static void print_devices(const struct results *results, const struct answer *answer)
{
    fputs(", \"devices\": [", stdout);
    for (size_t i = 0; i < answer->device_count; i++) {
        const struct figures *figures = &answer->devices[i].figures;
        printf("%s{\"device\": %" PRIu32, i ? ", " : "", answer->devices[i].ordinal);
        print_member("capacity_bytes", figures->capacity);
        print_replayed(figures);
        print_recorded(results, figures);
        putchar('}');
    }
    putchar(']');
}

static void print_answer(const struct results *results, const struct answer *answer)
{
    print_member("capacity_bytes", answer->total.capacity);
    printf(", \"out_of_memory\": %s", truth(answer->out_of_memory));
    print_replayed(&answer->total);
    print_member("skipped_frees", answer->skipped_frees);
    print_member("events", answer->events);
    print_member("limit_bytes", answer->total.limit);
    if (answer->out_of_memory) {
        fputs(", \"failure\": ", stdout);
        weir_write_json_string(stdout, answer->failure);
    } else if (results->smallest) {
        print_member("smallest_capacity_bytes", answer->smallest.fits);
        print_member("too_small_bytes", answer->smallest.too_small);
        print_member("passes", answer->smallest.passes);
    }
    print_recorded(results, &answer->total);
    print_devices(results, answer);
}

static void print_variants(const struct results *results)
{
    fputs(", \"variants\": [", stdout);
    for (size_t i = 1; i < results->count; i++) {
        printf("%s{\"conf\": ", i > 1 ? ", " : "");
        weir_write_json_string(stdout, results->variants[i]);
        print_answer(results, &results->answers[i]);
        putchar('}');
    }
    putchar(']');
}

void weir_replay_print_json(const struct results *results)
{
    static const char *const kinds[] = {
        [TRACE_TEXT] = "text", [TRACE_RECORDING] = "recording", [TRACE_SNAPSHOT] = "snapshot"};
    fputs("{\"simulated\": true", stdout);
    print_answer(results, &results->answers[0]);
    printf(", \"trace\": \"%s\", \"cut_short\": %s", kinds[results->facts->kind],
           truth(results->facts->cut_short));
    if (results->count > 1)
        print_variants(results);
    puts("}");
}
