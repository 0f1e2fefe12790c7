/* What passes between timers.py and the timed loop. */
#ifndef WEIR_BENCH_TIMING_SHAPE_H
#define WEIR_BENCH_TIMING_SHAPE_H

#include <cstdint>
#include <stdexcept>
#include <string>

struct Shape {
    uint64_t live, least, most, threads, streams;
    uint64_t retained; /* whether Weir's C interface is told that the streams stay */
};

struct Turn {
    double pairs, mean_ns, p50_ns, p99_ns, clock_ns;
};

#endif
