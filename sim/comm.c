#include "sim/comm.h"

#include <stdlib.h>

#include "sim/collective.h"
#include "sim/nccl_calls.h"
#include "sim/node.h"
#include "sim/registration.h"
#include "sim/window.h"

enum {
    SHORTEST_BUSY_NS = 2000,
    LONGEST_BUSY_NS = 200000,
    KNOWN_FLAGS = WEIR_SIM_COMM_NON_BLOCKING | WEIR_SIM_COMM_THREADED | WEIR_SIM_COMM_PREFERS_NVLS
};

static weir_status find_any(weir_sim *sim, weir_comm handle, struct sim_comm **comm)
{
    *comm = weir_table_get(&sim->comms, (uintptr_t)handle);
    if (!*comm)
        return SIM_MISUSE(sim, "%p is not a communicator, or was destroyed or aborted", (void *)handle);
    return WEIR_OK;
}

weir_status weir_sim_find_comm(weir_sim *sim, weir_comm handle, struct sim_comm **comm)
{
    WEIR_TRY(find_any(sim, handle, comm));
    if ((*comm)->busy)
        return SIM_REFUSE(sim, WEIR_SIM_MISUSE, WEIR_ERROR_INVALID_STATE,
                          "rank %d uses a non-blocking communicator that it has not seen ready",
                          (*comm)->rank);
    return WEIR_OK;
}

weir_status weir_sim_find_comm_on(weir_sim *sim, int device, weir_comm handle, struct sim_comm **comm)
{
    WEIR_TRY(weir_sim_find_comm(sim, handle, comm));
    if ((*comm)->device->index != device)
        return SIM_REFUSE(sim, WEIR_SIM_MISUSE, WEIR_ERROR_INVALID_DEVICE,
                          "a communicator of device %d is used on device %d", (*comm)->device->index, device);
    return WEIR_OK;
}

weir_status weir_sim_comm_health(const struct sim_comm *comm)
{
    if (comm->failed)
        return WEIR_FAIL(WEIR_ERROR_NCCL, "simulated NCCL has failed on rank %d", comm->rank);
    if (comm->team->aborted_rank >= 0)
        return WEIR_FAIL(WEIR_ERROR_NCCL, "simulated NCCL has a remote error: rank %d aborted",
                         comm->team->aborted_rank);
    return WEIR_OK;
}

static void deliver_window(struct sim_comm *comm)
{
    if (comm->window_out)
        *comm->window_out = (void *)(uintptr_t)comm->window_due;
    comm->window_out = NULL;
}

static void end_work(weir_sim *sim, uint64_t handle)
{
    struct sim_comm *comm = weir_table_get(&sim->comms, handle);
    if (!comm)
        return;
    comm->working = false;
    if (weir_sim_nccl_flush(sim, comm) != WEIR_OK)
        comm->failed = true;
}

weir_status weir_sim_comm_work(weir_sim *sim, struct sim_comm *comm)
{
    if (!(comm->team->flags & WEIR_SIM_COMM_NON_BLOCKING)) {
        deliver_window(comm);
        return weir_sim_nccl_flush(sim, comm);
    }
    uint64_t seeded = SHORTEST_BUSY_NS + sim_random(&sim->random) % (LONGEST_BUSY_NS - SHORTEST_BUSY_NS);
    comm->busy = comm->working = true;
    weir_sim_set_alarm(sim, comm->busy_ns ? comm->busy_ns : seeded, end_work, comm->handle);
    return weir_sim_health(sim);
}

static enum weir_comm_state observe(struct sim_comm *comm)
{
    if (weir_sim_comm_health(comm) != WEIR_OK) {
        comm->busy = comm->working;
        return comm->failed ? COMM_FAILED : COMM_REMOTE_FAILED;
    }
    if (comm->working || weir_sim_window_awaits_ranks(comm))
        return COMM_BUSY;
    deliver_window(comm);
    comm->busy = false;
    return COMM_READY;
}

/* Virtual time runs far faster than the other ranks' threads, so one that waits for them naps. comm may be
 * gone afterwards. */
static bool nap_for_ranks(weir_sim *sim, struct sim_comm *comm)
{
    uint64_t handle = comm->handle;
    struct sim_stall stall = comm->stall;
    sim->shared = true;
    bool hope = weir_sim_give_grace(sim, &stall);
    comm = weir_table_get(&sim->comms, handle);
    if (comm)
        comm->stall = stall;
    return hope;
}

static weir_status comm_state(weir_driver *driver, weir_comm handle, enum weir_comm_state *state)
{
    weir_sim *sim = sim_of(driver);
    SIM_LOCK(sim);
    struct sim_comm *comm;
    WEIR_TRY(find_any(sim, handle, &comm));
    WEIR_TRY(weir_sim_count_call(sim, SIM_COMM_STATE, comm->device));
    *state = observe(comm);
    if (*state == COMM_BUSY && !comm->working)
        nap_for_ranks(sim, comm);
    return WEIR_OK;
}

weir_status weir_sim_comm_query(weir_sim *sim, weir_comm comm, weir_sim_comm_state *state)
{
    static const weir_sim_comm_state states[] = {[COMM_READY] = WEIR_SIM_COMM_READY,
                                                 [COMM_BUSY] = WEIR_SIM_COMM_BUSY,
                                                 [COMM_FAILED] = WEIR_SIM_COMM_FAILED,
                                                 [COMM_REMOTE_FAILED] = WEIR_SIM_COMM_REMOTE_FAILED};
    SIM_ENTER(sim);
    SIM_REQUIRE(state);
    struct sim_comm *found;
    WEIR_TRY(find_any(sim, comm, &found));
    *state = states[observe(found)];
    return WEIR_OK;
}

weir_status weir_sim_comm_wait(weir_sim *sim, weir_comm comm)
{
    SIM_ENTER(sim);
    for (;;) {
        struct sim_comm *found;
        uint64_t time;
        WEIR_TRY(find_any(sim, comm, &found));
        if (observe(found) != COMM_BUSY)
            return weir_sim_comm_health(found);
        if (found->working && weir_sim_next_end(sim, &time))
            weir_sim_run_until(sim, time);
        else if (!nap_for_ranks(sim, found))
            return SIM_REFUSE(sim, WEIR_SIM_DEADLOCK, WEIR_ERROR_INVALID_STATE,
                              "the host waits for a window that some rank does not register");
    }
}

weir_status weir_sim_comm_set_busy_time(weir_sim *sim, weir_comm comm, uint64_t nanoseconds)
{
    SIM_ENTER(sim);
    struct sim_comm *found;
    WEIR_TRY(find_any(sim, comm, &found));
    found->busy_ns = nanoseconds;
    return WEIR_OK;
}

weir_status weir_sim_comm_set_averaging(weir_sim *sim, weir_comm comm, bool averages)
{
    SIM_ENTER(sim);
    struct sim_comm *found;
    WEIR_TRY(find_any(sim, comm, &found));
    found->averages = averages;
    return WEIR_OK;
}

weir_status weir_sim_comm_fail(weir_sim *sim, weir_comm comm)
{
    SIM_ENTER(sim);
    struct sim_comm *found;
    WEIR_TRY(find_any(sim, comm, &found));
    found->failed = true;
    return WEIR_OK;
}

weir_status weir_sim_comm_counts(weir_sim *sim, weir_comm comm, weir_sim_counts *counts)
{
    SIM_ENTER(sim);
    SIM_REQUIRE(counts);
    const struct sim_comm *found = weir_table_get(&sim->comms, (uintptr_t)comm);
    if (comm && !found)
        return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, "%p is not a live communicator", (void *)comm);
    *counts = found ? found->team->counts : sim->counts;
    return WEIR_OK;
}

static weir_status check_devices(const weir_sim *sim, const int *devices, int ranks, bool *shared)
{
    bool taken[SIM_MAX_DEVICES] = {false};
    if (ranks < 1)
        return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, "a communicator cannot have %d ranks", ranks);
    *shared = false;
    for (int rank = 0; rank < ranks; rank++) {
        WEIR_TRY(weir_sim_check_device(sim, devices[rank]));
        *shared |= taken[devices[rank]];
        taken[devices[rank]] = true;
    }
    return WEIR_OK;
}

static weir_status add_rank(weir_sim *sim, struct sim_team *team, int device, weir_comm *added)
{
    uintptr_t handle = sim_new_handle(sim);
    struct sim_comm *comm = weir_sim_table_add(sim, &sim->comms, handle, sizeof *comm);
    if (!comm)
        return WEIR_FAIL_HOST_MEMORY();
    *comm = (struct sim_comm){
        .handle = handle, .team = team, .device = &sim->devices[device], .rank = team->live_ranks++};
    list_init(&comm->registrations);
    list_init(&comm->queued);
    list_init(&comm->group_link);
    list_init(&comm->kernels);
    *added = (weir_comm)handle;
    return weir_sim_comm_work(sim, comm);
}

static weir_status create(weir_sim *sim, const int *devices, int ranks, uint32_t flags, weir_comm *comms)
{
    bool shared;
    WEIR_TRY(check_devices(sim, devices, ranks, &shared));
    struct sim_team *team = weir_sim_calloc(sim, sizeof *team);
    if (!team)
        return WEIR_FAIL_HOST_MEMORY();
    *team = (struct sim_team){.ranks = ranks, .flags = flags, .shares_a_device = shared, .aborted_rank = -1};
    weir_status status = WEIR_OK;
    for (int rank = 0; rank < ranks && status == WEIR_OK; rank++)
        status = add_rank(sim, team, devices[rank], &comms[rank]);
    if (!team->live_ranks)
        free(team);
    else if (status == WEIR_OK)
        weir_sim_nodes_join(sim, comms, ranks);
    return status;
}

weir_status weir_sim_comm_create_with(weir_sim *sim, const int *devices, int ranks, uint32_t flags,
                                      weir_comm *comms)
{
    SIM_ENTER(sim);
    SIM_REQUIRE(devices);
    SIM_REQUIRE(comms);
    if (flags & ~(uint32_t)KNOWN_FLAGS)
        return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, "%#x has bits that are no communicator's flags", flags);
    return create(sim, devices, ranks, flags, comms);
}

weir_status weir_sim_comm_create(weir_sim *sim, const int *devices, int ranks, weir_comm *comms)
{
    return weir_sim_comm_create_with(sim, devices, ranks, 0, comms);
}

static weir_status find_devices(weir_sim *sim, const weir_comm *parents, int ranks, int *devices,
                                const struct sim_team **team)
{
    for (int rank = 0; rank < ranks; rank++) {
        struct sim_comm *parent;
        WEIR_TRY(weir_sim_find_comm(sim, parents[rank], &parent));
        if (rank && parent->team != *team)
            return SIM_MISUSE(sim, "a split takes ranks of one communicator");
        for (int earlier = 0; earlier < rank; earlier++)
            if (parents[earlier] == parents[rank])
                return SIM_MISUSE(sim, "a split takes rank %d twice", parent->rank);
        *team = parent->team;
        devices[rank] = parent->device->index;
    }
    return WEIR_OK;
}

weir_status weir_sim_comm_split(weir_sim *sim, const weir_comm *parents, int ranks, weir_comm *comms)
{
    SIM_ENTER(sim);
    SIM_REQUIRE(parents);
    SIM_REQUIRE(comms);
    if (ranks < 1)
        return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, "a communicator cannot have %d ranks", ranks);
    const struct sim_team *team = NULL;
    int *devices = weir_sim_calloc(sim, (size_t)ranks * sizeof *devices);
    if (!devices)
        return WEIR_FAIL_HOST_MEMORY();
    weir_status status = find_devices(sim, parents, ranks, devices, &team);
    if (status == WEIR_OK)
        status = create(sim, devices, ranks, team->flags, comms);
    free(devices);
    return status;
}

static void free_comm(void *member)
{
    struct sim_comm *comm = member;
    struct sim_team *team = comm->team;
    weir_sim_nccl_forget(comm);
    weir_sim_collectives_leave(comm);
    if (--team->live_ranks == 0) {
        weir_sim_collectives_destroy(team);
        weir_sim_table_drain(&team->windows, free);
        free(team);
    }
    free(comm);
}

static void end_comm(weir_sim *sim, struct sim_comm *comm, bool aborts)
{
    weir_sim_collectives_abort(sim, comm, aborts);
    weir_sim_deregister_all(sim, comm);
    weir_sim_node_leave(sim, comm);
    free_comm(weir_table_remove(&sim->comms, comm->handle));
}

weir_status weir_sim_comm_destroy(weir_sim *sim, weir_comm comm)
{
    SIM_ENTER(sim);
    struct sim_comm *found;
    WEIR_TRY(weir_sim_find_comm(sim, comm, &found));
    if (found->graph_nodes)
        return SIM_REFUSE(
            sim, WEIR_SIM_DEADLOCK, WEIR_ERROR_INVALID_STATE,
            "ncclCommDestroy on rank %d waits for a graph that uses the communicator to be destroyed",
            found->rank);
    end_comm(sim, found, false);
    return WEIR_OK;
}

weir_status weir_sim_comm_abort(weir_sim *sim, weir_comm comm)
{
    SIM_ENTER(sim);
    struct sim_comm *found;
    WEIR_TRY(find_any(sim, comm, &found));
    if (found->team->aborted_rank < 0)
        found->team->aborted_rank = found->rank;
    end_comm(sim, found, true);
    return WEIR_OK;
}

static weir_status comm_device(weir_driver *driver, weir_comm handle, int *device)
{
    weir_sim *sim = sim_of(driver);
    SIM_LOCK(sim);
    struct sim_comm *comm;
    WEIR_TRY(weir_sim_find_comm(sim, handle, &comm));
    WEIR_TRY(weir_sim_count_call(sim, SIM_COMM_DEVICE, comm->device));
    *device = comm->device->index;
    return WEIR_OK;
}

void weir_sim_comms_install(weir_driver *driver)
{
    driver->comm_state = comm_state;
    driver->comm_device = comm_device;
    weir_sim_registrations_install(driver);
    weir_sim_windows_install(driver);
}

void weir_sim_comms_destroy(weir_sim *sim)
{
    weir_sim_registrations_destroy(sim);
    weir_sim_table_drain(&sim->comms, free_comm);
    weir_sim_table_drain(&sim->groups, free);
}
