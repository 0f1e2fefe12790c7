#include "tools/trace/progress.h"

#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "base/bytes.h"
#include "tools/escape.h"

#define ERASE_LINE "\r\x1b[K"

enum {
    SECOND = 1000,
    REDRAW = 200
};

static uint64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec / 1000000;
}

void weir_progress_start(struct progress *progress, const char *label, bool always)
{
    if (!progress->on)
        progress->due = now() + SECOND;
    progress->terminal = isatty(STDERR_FILENO);
    progress->on = always || progress->terminal;
    snprintf(progress->label, sizeof progress->label, "%s", label);
}

void weir_progress_update(struct progress *progress, uint64_t done, uint64_t total)
{
    if (!progress->on || now() < progress->due)
        return;
    progress->due = now() + (progress->terminal ? REDRAW : SECOND);
    weir_progress_clear(progress);
    weir_write_for_terminal(stderr, progress->label);
    if (total)
        fprintf(stderr, ": %d%%", (int)(100 * (double)min_u64(done, total) / (double)total));
    else
        fprintf(stderr, ": %s read", BYTES_TEXT(done));
    if (!progress->terminal)
        fputc('\n', stderr);
    progress->drawn = progress->terminal;
}

void weir_progress_clear(struct progress *progress)
{
    if (progress->drawn)
        fputs(ERASE_LINE, stderr);
    progress->drawn = false;
}
