#include "sim/pacer.h"

#include "sim/schedule.h"

weir_status weir_sim_set_pacer(weir_sim *sim, const weir_sim_pacer *pacer)
{
    SIM_ENTER(sim);
    if (pacer && pacer->struct_size != sizeof *pacer)
        return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT,
                         "struct_size is %zu, but a weir_sim_pacer has %zu bytes", pacer->struct_size,
                         sizeof *pacer);
    if (pacer && !(pacer->position && pacer->ended && pacer->pause))
        return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, "a pacer needs all of position, ended and pause");
    sim->pacer = pacer ? *pacer : (weir_sim_pacer){0};
    return WEIR_OK;
}

bool weir_sim_pace_pause(weir_sim *sim, uint64_t waited, bool bounded)
{
    uint64_t step = sim->pacer.pause ? sim->pacer.pause(sim->pacer.context, waited, bounded) : 0;
    if (step)
        weir_sim_run_until(sim, sim_after(sim, step));
    return step != 0;
}
