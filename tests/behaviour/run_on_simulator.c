/* Runs behaviours on the simulator, with a fresh machine each time. */
#include "behaviour.h"

#include <unistd.h>

#define SEEDS 4
#define PATIENCE_S 120

machine *acquire_machine(const weir_sim_config *config)
{
    char reason[MACHINE_TEXT_SIZE];
    machine *opened = machine_open_simulator(config, reason);
    if (!opened)
        fail_at(PLACE("opening the simulator"), "%s", reason);
    return opened;
}

void release_machine(machine *used)
{
    used->close(used);
}

void run_behaviour(const struct behaviour *behaviour)
{
    char failure[FAILURE_SIZE];
    alarm(behaviour->once ? 0 : PATIENCE_S);
    for (unsigned seed = 1; seed <= (behaviour->once ? 1 : SEEDS); seed++) {
        bool passed = run_with_fixture(behaviour->body, seed, seed % 2 == 0, failure);
        cr_assert(passed, "%s", failure);
    }
}
