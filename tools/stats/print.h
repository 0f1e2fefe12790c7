/* A survey's three forms, and what they share. */
#ifndef WEIR_TOOLS_STATS_PRINT_H
#define WEIR_TOOLS_STATS_PRINT_H

#include "tools/stats/survey.h"

static inline const char *job_state_name(enum job_state state)
{
    static const char *const names[] = {"running", "stopped", "silent"};
    return names[state];
}

static inline double seconds_since(const struct survey *survey, uint64_t time)
{
    return survey->now > time ? (double)(survey->now - time) / 1e9 : 0;
}

/* Whether the device said just now that its oldest work item has not ended. */
bool weir_survey_confirms_work(const struct survey *survey, const struct live_device *device);

uint64_t weir_live_free_bytes(const struct live_device *device);

struct live_figure {
    const char *name, *help;
    size_t offset;
};

enum {
    LIVE_FIGURE_COUNT = offsetof(struct live_pool, counters) / sizeof(uint64_t)
};

extern const struct live_figure weir_live_figures[LIVE_FIGURE_COUNT];

static inline uint64_t live_figure(const struct live_pool *pool, size_t index)
{
    return *(const uint64_t *)(const void *)((const char *)pool + weir_live_figures[index].offset);
}

/* The layers below the pools count some things for the whole device. */
bool weir_counter_is_device_wide(weir_counter counter);

void weir_survey_print_table(const struct survey *survey, FILE *out);
void weir_survey_print_json(const struct survey *survey, FILE *out);
void weir_survey_print_prometheus(const struct survey *survey, FILE *out);

/* Text as weir_write_for_terminal gives it. The result lasts until the end of the statement. */
struct plain_text {
    char text[4 * sizeof((struct live_view *)0)->command];
};
struct plain_text weir_fast_text(const char *text);

#endif
