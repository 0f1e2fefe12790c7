/* The command line of weir bench collectives. */
#ifndef WEIR_TOOLS_BENCH_SETTINGS_H
#define WEIR_TOOLS_BENCH_SETTINGS_H

#include <stdint.h>

#include "tools/bench/launch.h"
#include "tools/bench/pattern.h"

#define MAX_SIZES 64
#define BENCH_USAGE "Usage: weir bench collectives [OPTION...]"

enum buffers {
    PLAIN,
    REGISTERED,
    WINDOW,
    BUFFER_KINDS
};

extern const char *const buffer_names[BUFFER_KINDS];

/* What the ranks must agree on. It has no padding, so it can be compared as bytes. */
struct workload {
    uint64_t sizes[MAX_SIZES], size_count; /* in floats */
    uint64_t operations, buffers;          /* a bit for each */
    uint64_t iterations, warmup;
    uint64_t matrix, overlap_size;
};

struct settings {
    struct workload workload;
    uint64_t ranks; /* 0 for one a GPU */
    uint64_t timeout_s;
    struct address rendezvous;
    bool json, help;
};

extern const char settings_help[];

bool settings_parse(int argc, char **argv, struct settings *settings, char reason[REASON_SIZE]);

static inline bool has_bit(uint64_t set, unsigned bit)
{
    return set >> bit & 1;
}

#endif
