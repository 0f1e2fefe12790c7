/* What the job's files of steps share. */
#ifndef WEIR_TESTS_LIVE_JOB_H
#define WEIR_TESTS_LIVE_JOB_H

#include <stdbool.h>

#include <weir/weir.h>

#define MUST(call) must(call, #call)

enum {
    MOST_BLOCKS = 64
};

/* A table of them ends with a NULL name. */
struct step {
    const char *name;
    void (*run)(const char *argument);
};

extern const struct step pool_steps[], nccl_steps[];
extern weir_allocator *weir;
extern weir_stream side;
extern void *blocks[MOST_BLOCKS];
extern size_t block_count;

void must(weir_status status, const char *call);
size_t number(const char *text);
weir_comm_pool *comm_pool(void);

/* Whether a thread is in a driver call that does not return for now. */
bool question_is_stuck(void);

#endif
