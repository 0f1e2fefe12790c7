/* Runs behaviours on the simulator, with a fresh machine each time. */
#include "behaviour.h"

#include <signal.h>
#include <unistd.h>

#define SEEDS 4
#define PATIENCE_S 300 /* for one machine's life, since a sweep goes through hundreds */

static bool watching;

static void report_hang(int number)
{
    static const char words[] = "The behaviour hung, and is stopped.\n";
    (void)!write(STDERR_FILENO, words, sizeof words - 1);
    (void)signal(number, SIG_DFL);
    (void)raise(number);
}

machine *acquire_machine(const weir_sim_config *config)
{
    if (watching)
        alarm(PATIENCE_S);
    return open_simulator(config);
}

void release_machine(machine *used)
{
    used->close(used);
}

void run_behaviour(const struct behaviour *behaviour)
{
    char failure[FAILURE_SIZE];
    watching = !behaviour->once;
    (void)signal(SIGALRM, report_hang);
    alarm(watching ? PATIENCE_S : 0);
    for (unsigned seed = 1; seed <= (behaviour->once ? 1 : SEEDS); seed++) {
        bool passed = run_with_fixture(behaviour->body, seed, seed % 2 == 0, failure);
        cr_assert(passed, "%s", failure);
    }
}
