/* Runs behaviours on the real driver. A suite's behaviours share a machine until one leaves it with a fault.
 */
#include "behaviour.h"

#include <criterion/options.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define EXIT_SKIPPED 77
#define PATIENCE_S 40

static struct behaviour *behaviours;
static machine *gpu;

void register_behaviour(struct behaviour *behaviour)
{
    struct behaviour **end = &behaviours;
    while (*end)
        end = &(*end)->next;
    *end = behaviour;
}

/* The new machine opens before the old one closes, which keeps the context alive. */
machine *acquire_machine(const weir_sim_config *config)
{
    CHECK(config->devices <= 1 && config->device_bytes == 0 && !config->no_context_fence);
    if (gpu && !gpu->fault(gpu))
        return gpu;
    machine *opened = open_gpu();
    if (gpu)
        gpu->close(gpu);
    gpu = opened;
    return gpu;
}

void release_machine(machine *used)
{
    used->set_ballast(used, 0, 0);
}

static double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* The name goes out first, so that a crash can be placed. */
static void run_behaviour(const struct behaviour *behaviour)
{
    char failure[FAILURE_SIZE];
    double began = seconds();
    fprintf(stderr, "%s/%s ... ", behaviour->suite, behaviour->name);
    alarm(behaviour->once && getenv("WEIR_TEST_SEEDS") ? 0 : PATIENCE_S);
    bool passed = run_with_fixture(behaviour->body, 1, false, failure) &&
                  (behaviour->once || run_with_fixture(behaviour->body, 2, true, failure));
    fprintf(stderr, "%s (%.2f s)\n", passed ? "ok" : "FAILED", seconds() - began);
    cr_expect(passed, "%s: %s", behaviour->name, failure);
}

void run_suite(const char *suite)
{
    const char *only = getenv("WEIR_TEST_ONLY");
    bool ran = false;
    for (const struct behaviour *behaviour = behaviours; behaviour; behaviour = behaviour->next) {
        if (strcmp(behaviour->suite, suite) == 0 && (!only || strstr(behaviour->name, only))) {
            run_behaviour(behaviour);
            ran = true;
        }
    }
    if (!ran)
        cr_skip_test("no behaviour of this suite was chosen");
    if (gpu)
        gpu->close(gpu);
}

static int run_all(struct criterion_test_set *tests)
{
    char reason[MACHINE_TEXT_SIZE];
    if (machine_count_gpus(reason) == 0) {
        printf("Skipped: there is no GPU (%s).\n", reason);
        return EXIT_SKIPPED;
    }
    criterion_options.jobs = 1; /* some behaviours fill the card */
    return criterion_run_all_tests(tests) ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    struct criterion_test_set *tests = criterion_initialize();
    int status = criterion_handle_args(argc, argv, true) ? run_all(tests) : EXIT_SUCCESS;
    criterion_finalize(tests);
    return status;
}
