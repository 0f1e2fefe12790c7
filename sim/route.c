#include "sim/route.h"

#include "sim/node.h"
#include "sim/registration.h"
#include "sim/tuning.h"

/* The releases from which symmetric kernels exist; need only the buffer that peers touch in a window, and
 * gather across nodes; average, and reduce-scatter across nodes. */
enum {
    SYMMETRIC_VERSION = 22700,
    ONE_WINDOW_VERSION = 22902,
    AVERAGING_VERSION = 23003
};

/* A symmetric LL kernel wins while all ranks' shares come to no more than this. NCCL's model of those kernels
 * puts the limit between 122 and 138 KiB, for every collective on 2 to 8 ranks. */
#define SYMMETRIC_LL_BYTES (128 * KIB)

/* Below these the ring has fewer channels than registered NVLS would take, so the CTA policy keeps it. */
#define PREFERRED_GATHER_BYTES (128 * KIB)
#define PREFERRED_SCATTER_BYTES (160 * KIB)

struct call {
    const struct sim_team *team;
    const struct sim_shape *shapes;
    enum sim_operation operation;
    uint64_t bytes;                                   /* of the larger buffer */
    bool registered[SIM_SIDES], in_window[SIM_SIDES]; /* on every rank */
};

static struct call call_of(const struct sim_team *team, const struct sim_shape *shapes)
{
    uint64_t shares = shapes->operation == SIM_ALL_REDUCE ? 1 : (uint64_t)team->ranks;
    struct call call = {team, shapes, shapes->operation, shapes->size * shares, {true, true}, {true, true}};
    for (int rank = 0; rank < team->ranks; rank++) {
        for (enum sim_side side = 0; side < SIM_SIDES; side++) {
            call.registered[side] &= shapes[rank].sides[side].registration != 0;
            call.in_window[side] &= shapes[rank].sides[side].window != 0;
        }
    }
    return call;
}

static bool both(const bool sides[SIM_SIDES])
{
    return sides[SIM_INPUT] && sides[SIM_OUTPUT];
}

static bool spans_nodes_symmetrically(const struct call *call, int version)
{
    if (call->operation == SIM_ALL_GATHER)
        return version >= ONE_WINDOW_VERSION && call->team->has_multicast && both(call->in_window);
    return call->operation == SIM_REDUCE_SCATTER && version >= AVERAGING_VERSION &&
           call->in_window[SIM_INPUT];
}

static bool is_symmetric(const struct call *call, int version)
{
    if (version < (call->shapes->averages ? AVERAGING_VERSION : SYMMETRIC_VERSION))
        return false;
    if (call->team->nodes > 1)
        return spans_nodes_symmetrically(call, version);
    if (version < ONE_WINDOW_VERSION || call->operation == SIM_ALL_REDUCE)
        return both(call->in_window);
    return call->in_window[call->operation == SIM_ALL_GATHER ? SIM_OUTPUT : SIM_INPUT];
}

static bool policy_takes_nvls(const struct call *call)
{
    uint64_t least = call->operation == SIM_ALL_GATHER ? PREFERRED_GATHER_BYTES : PREFERRED_SCATTER_BYTES;
    return (call->team->flags & WEIR_SIM_COMM_PREFERS_NVLS) && call->operation != SIM_ALL_REDUCE &&
           call->team->nodes == 1 && both(call->registered) && call->bytes >= least;
}

static struct sim_choice choose(const struct call *call, int version)
{
    const struct sim_team *team = call->team;
    bool nvls = team->has_multicast && !call->shapes->averages;
    if (is_symmetric(call, version)) {
        bool small = call->shapes->size * (uint64_t)team->ranks <= SYMMETRIC_LL_BYTES;
        return (struct sim_choice){WEIR_SIM_SYMMETRIC, small && team->nodes == 1};
    }
    if (nvls && policy_takes_nvls(call))
        return (struct sim_choice){WEIR_SIM_NVLS, false};
    return weir_sim_tune((struct sim_tuning_case){.ranks = team->ranks,
                                                  .nodes = team->nodes,
                                                  .all_reduce = call->operation == SIM_ALL_REDUCE,
                                                  .nvls = nvls,
                                                  .bytes = call->bytes});
}

/* A ring or a tree writes into the output of a neighbour on the same node, wherever that lies. */
static weir_sim_path path_between_peers(const struct call *call, weir_sim_algorithm algorithm)
{
    if (call->operation == SIM_REDUCE_SCATTER || call->shapes->in_place ||
        call->team->ranks == call->team->nodes)
        return WEIR_SIM_COPIES_ANYWAY;
    bool registered = algorithm == WEIR_SIM_RING ? both(call->registered) : call->registered[SIM_OUTPUT];
    return registered ? WEIR_SIM_ZERO_COPY : WEIR_SIM_COPIES_UNREGISTERED;
}

static bool take_slots(weir_sim *sim, const struct call *call)
{
    bool taken = true;
    for (int rank = 0; rank < call->team->ranks; rank++) {
        for (enum sim_side side = 0; side < SIM_SIDES; side++) {
            struct sim_registration *entry =
                weir_table_get(&sim->registrations, call->shapes[rank].sides[side].registration);
            if (entry && sim_side_counts(call->operation, side))
                taken &= weir_sim_slot_take(sim, entry->comm, &entry->slot);
        }
    }
    return taken;
}

static weir_sim_path path_of(weir_sim *sim, const struct call *call, struct sim_choice choice, bool differs,
                             bool eligible)
{
    if (choice.low_latency)
        return WEIR_SIM_COPIES_LOW_LATENCY;
    if (choice.algorithm == WEIR_SIM_RING || choice.algorithm == WEIR_SIM_TREE)
        return path_between_peers(call, choice.algorithm);
    if (differs)
        return WEIR_SIM_RANKS_DISAGREE;
    if (choice.algorithm == WEIR_SIM_SYMMETRIC)
        return WEIR_SIM_ZERO_COPY;
    if (!eligible)
        return WEIR_SIM_COPIES_UNREGISTERED;
    return take_slots(sim, call) ? WEIR_SIM_ZERO_COPY : WEIR_SIM_COPIES_WITHOUT_SLOT;
}

struct sim_route weir_sim_route(weir_sim *sim, const struct sim_team *team, const struct sim_shape *shapes,
                                bool differs, bool eligible)
{
    if (team->ranks == 1 || team->shares_a_device)
        return (struct sim_route){WEIR_SIM_RING, WEIR_SIM_COPIES_ANYWAY};
    struct call call = call_of(team, shapes);
    struct sim_choice choice = choose(&call, sim->nccl_version);
    return (struct sim_route){choice.algorithm, path_of(sim, &call, choice, differs, eligible)};
}

weir_status weir_sim_comm_route(weir_sim *sim, weir_comm comm, weir_sim_algorithm *algorithm,
                                weir_sim_path *path)
{
    SIM_ENTER(sim);
    SIM_REQUIRE(algorithm);
    SIM_REQUIRE(path);
    const struct sim_comm *found = weir_table_get(&sim->comms, (uintptr_t)comm);
    if (!found)
        return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, "%p is not a live communicator", (void *)comm);
    if (!found->team->counts.collectives)
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "no collective has been called by every rank yet");
    *algorithm = found->team->route.algorithm;
    *path = found->team->route.path;
    return WEIR_OK;
}
