/* Work that only the pacer knows of. An event keeps the stream and the pacer's position at its record, and a
 * query hands both back, so nothing is enqueued and nothing grows. The machine's lock is held. */
#ifndef WEIR_SIM_PACER_H
#define WEIR_SIM_PACER_H

#include "sim/machine.h"

/* Zeroed, it stands for no work. */
struct sim_pace {
    bool paced;
    uint64_t stream; /* a handle, or 0 for all of the device's */
    uint64_t position;
};

static inline struct sim_pace sim_pace_now(const weir_sim *sim, int device, uint64_t stream)
{
    if (!sim->pacer.position)
        return (struct sim_pace){0};
    return (struct sim_pace){true, stream, sim->pacer.position(sim->pacer.context, device)};
}

static inline bool sim_pace_ended(const weir_sim *sim, int device, struct sim_pace pace)
{
    return !pace.paced || !sim->pacer.ended ||
           sim->pacer.ended(sim->pacer.context, device, (weir_stream)(uintptr_t)pace.stream, pace.position);
}

/* Offers one step of a wait to the pacer, and says whether it took it. */
bool weir_sim_pace_pause(weir_sim *sim, uint64_t waited, bool bounded);

#endif
