/* Calls the functions of the frozen headers, as a program built for the first release would. */
#include <stdlib.h>

#include "fixture.h"

int main(void)
{
    unsetenv("WEIR_CONF");
    unsetenv("DDP_DISABLE_COMM_MEM");
    run_option_scenes();
    run_memory_scenes();
    run_private_scenes();
    run_host_scenes();
    run_comm_scenes();
    run_work_scenes();
    run_simulator_scenes();
    run_plugin_scenes();
    return EXIT_SUCCESS;
}
