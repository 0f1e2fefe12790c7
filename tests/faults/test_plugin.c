/* The default allocator and the real driver's table, over the fake driver. The default allocator is made only
 * once, so each run has a process of its own. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include <weir/plugin.h>

#include "script.h"
#include "tests/device/fake.h"

enum {
    FAULT_MET = 0,
    CHECK_FAILED = 1,
    FAULT_NOT_MET = 2
};

static bool warned;

static void note_warning(void *context, weir_log_level level, const char *message)
{
    (void)context, (void)message;
    warned |= level == WEIR_LOG_WARNING;
}

static weir_status status_of(bool succeeded)
{
    CHECK(succeeded != warned);
    warned = false;
    return succeeded ? WEIR_OK : WEIR_ERROR_OUT_OF_HOST_MEMORY;
}

/* These callers have no status, so a failure must come as a warning. */
static weir_status cupy_malloc(void **pointer)
{
    *pointer = weir_cupy_malloc(NULL, KIB, 0);
    return status_of(*pointer != NULL);
}

static weir_status cupy_free(void *pointer)
{
    weir_cupy_free(NULL, pointer, 0);
    return status_of(!warned);
}

static bool failed_cleanly(weir_status status)
{
    if (fault_disarm() && status != WEIR_OK)
        REFUSED(status, WEIR_ERROR_OUT_OF_HOST_MEMORY, "memory");
    else
        OK(status);
    return status != WEIR_OK;
}

#define INSIST(call)                                                                                         \
    do {                                                                                                     \
        fault_arm();                                                                                         \
        if (failed_cleanly(call))                                                                            \
            LIFTED(call);                                                                                    \
    } while (0)

static void use_the_plugins(void *fault)
{
    void *pointer = NULL;
    fault_plan(*(struct fault *)fault);
    INSIST(weir_malloc_async(&pointer, KIB, NULL));
    INSIST(weir_free_async(pointer, NULL));
    INSIST(cupy_malloc(&pointer));
    INSIST(cupy_free(pointer));
    OK(weir_default(&weir));
    OK(weir_check(weir, 0));
    CHECK_EQ(GAUGE(LIVE_BLOCKS), 0);
    CHECK(fake.broken_rule == NULL);
}

static int run_in_child(struct fault fault)
{
    char failure[FAILURE_SIZE];
    int status = -1;
    pid_t child = fork();
    if (child == 0 && attempt(use_the_plugins, &fault, libc_leave, failure))
        _exit(fault_was_met() ? FAULT_MET : FAULT_NOT_MET);
    if (child == 0) {
        fprintf(stderr, "%s\n", failure);
        _exit(CHECK_FAILED);
    }
    return waitpid(child, &status, 0) == child && WIFEXITED(status) ? WEXITSTATUS(status) : CHECK_FAILED;
}

Test(plugin, the_default_allocator)
{
    static const struct fault_kind kind = {.resource = MEMORY};
    setenv("WEIR_CONF", "live_stats:off,cuda_library:" FAKE_CUDA, 1);
    fake.many_ranges = true;
    fake.free_bytes = FAKE_TOTAL_BYTES;
    weir_set_log_handler(note_warning, NULL);
    int runs = 0, outcome;
    while ((outcome = run_in_child((struct fault){&kind, (uint64_t)runs / 2, runs % 2})) == FAULT_MET)
        runs++;
    cr_assert_eq(outcome, FAULT_NOT_MET, "host allocation %d", runs / 2 + 1);
    cr_assert_gt(runs, 0);
    printf("plugin/the_default_allocator: %d runs with a fault\n", runs);
}
