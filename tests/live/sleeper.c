/* A sleep of the test or the command, which makes the driven clock pass. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/bytes.h"
#include "live/view.h"
#include "tests/live/clock.h"

#define LONGEST_STEP (50 * LIVE_MILLISECOND)

/* False for a thread that is stopped or has ended. */
static bool can_run(int thread)
{
    char text[128];
    snprintf(text, sizeof text, "/proc/%d/stat", thread);
    FILE *file = fopen(text, "re");
    if (!file)
        return false;
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    fclose(file);
    const char *name_end = strrchr(text, ')');
    return name_end && !strchr("TZX", name_end[2]);
}

static void step(struct driven_clock *clock, uint64_t nanoseconds)
{
    uint64_t now = atomic_fetch_add(&clock->now, nanoseconds) + nanoseconds;
    for (size_t i = 0; i < clock->follower_count; i++)
        while (clock->followers[i].reached < now && can_run(clock->followers[i].thread))
            usleep(CLOCK_NAP_US);
}

void driven_sleep(uint64_t nanoseconds)
{
    if (!driven_clock()) {
        machine_sleep(nanoseconds);
        return;
    }
    for (uint64_t left = nanoseconds; left; left = excess(left, LONGEST_STEP))
        step(driven_clock(), min_u64(left, LONGEST_STEP));
}
