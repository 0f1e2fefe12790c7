/* How these programs end when something goes wrong: at once, with the rank, the cause and a status. */
#ifndef WEIR_TOOLS_BENCH_FAIL_H
#define WEIR_TOOLS_BENCH_FAIL_H

#include <weir/weir.h>

#include "tools/exit_status.h"

enum {
    EXIT_WRONG = 1,
    EXIT_NO_GPU = 77
};

/* Runs no exit handler, since CUDA's may wait for a collective that will never end. */
__attribute__((format(printf, 2, 3))) _Noreturn void fail(int status, const char *format, ...);

void fail_as_rank(int rank);

/* Ends the process unless it is called again within the time, and shows allocator's work if there is one. */
void fail_after(int seconds, const char *activity, weir_allocator *allocator);

/* Zeroed host memory. */
void *must_allocate(size_t count, size_t size);

void check_weir(weir_status status, const char *call);
#define WEIR(call) check_weir(call, #call)

#endif
