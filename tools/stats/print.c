#include "tools/stats/print.h"

#include "base/bytes.h"
#include "tools/escape.h"

#define FIGURE(name, help) {#name, help, offsetof(struct live_pool, name)},
const struct live_figure weir_live_figures[LIVE_FIGURE_COUNT] = {LIVE_FIGURES(FIGURE)};

bool weir_survey_confirms_work(const struct survey *survey, const struct live_device *device)
{
    return device->oldest.confirmed_at && excess(survey->now, device->oldest.confirmed_at) < SURVEY_OLD;
}

uint64_t weir_live_free_bytes(const struct live_device *device)
{
    return excess(excess(device->card_bytes, device->outside_bytes),
                  device->pools[WEIR_POOL_ALL].reserved_bytes);
}

bool weir_counter_is_device_wide(weir_counter counter)
{
    return counter == WEIR_COUNTER_EVENTS_CREATED || counter == WEIR_COUNTER_EVENT_RECORDS ||
           counter == WEIR_COUNTER_WORK_ITEMS;
}

struct plain_text weir_fast_text(const char *text)
{
    struct plain_text plain = {""};
    FILE *out = fmemopen(plain.text, sizeof plain.text - 1, "w");
    if (out) {
        weir_write_for_terminal(out, text);
        fclose(out);
    }
    return plain;
}
