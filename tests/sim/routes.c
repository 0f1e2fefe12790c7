/* NCCL's choice of algorithm, and whether that copies. */
#include <string.h>

#include "base/error.h"
#include "tests/sim/rig.h"

#define SEGMENT (256 * MIB)
#define LARGE (64 * MIB)

TestSuite(routes, .fini = rig_teardown);

enum {
    MOST_RANKS = 512
};

enum memory {
    PLAIN,
    REGISTERED,
    WINDOW,
    MEMORIES
};

enum operation {
    REDUCE,
    GATHER,
    SCATTER
};

struct call {
    enum operation operation;
    size_t bytes; /* of the larger buffer */
    enum memory from, to;
    bool in_place, averages;
    size_t skew; /* moves the last rank's buffers */
};

static int rank_count;
static weir_comm comms[MOST_RANKS];
static weir_stream streams[MOST_RANKS];
static char *memories[MOST_RANKS][MEMORIES];
static void *registrations[MOST_RANKS];

static void register_new_segments(void)
{
    for (int rank = 0; rank < rank_count; rank++) {
        char *segment = memories[rank][REGISTERED] = new_segment(rank, SEGMENT);
        OK(DRIVE(comm_register, rank, comms[rank], address_of(segment), SEGMENT, &registrations[rank]));
    }
}

static void make_windows(void)
{
    for (int rank = 0; rank < rank_count; rank++) {
        void *window;
        char *segment = memories[rank][WINDOW] = new_segment(rank, SEGMENT);
        OK(DRIVE(window_register, rank, comms[rank], address_of(segment), SEGMENT, &window));
    }
}

static void make_comm(uint32_t flags)
{
    int devices[MOST_RANKS] = {0};
    for (int rank = 0; rank < rank_count; rank++)
        devices[rank] = rank;
    OK(weir_sim_comm_create_with(sim, devices, rank_count, flags, comms));
}

static void start(int ranks, int version, uint32_t flags)
{
    rig_start((weir_sim_config){.devices = ranks});
    OK(weir_sim_set_nccl(sim, version, true));
    rank_count = ranks;
    make_comm(flags);
    for (int rank = 0; rank < ranks; rank++) {
        streams[rank] = new_stream(rank);
        memories[rank][PLAIN] = new_segment(rank, SEGMENT);
    }
    register_new_segments();
    make_windows();
}

static weir_status call_on(int rank, struct call call)
{
    size_t skew = rank == rank_count - 1 ? call.skew : 0;
    size_t share = call.bytes / (size_t)rank_count;
    char *from = memories[rank][call.from] + skew;
    char *to = call.in_place ? from : memories[rank][call.to] + SEGMENT / 2 + skew;
    WEIR_TRY(weir_sim_comm_set_averaging(sim, comms[rank], call.averages));
    if (call.operation == REDUCE)
        return weir_sim_all_reduce(sim, comms[rank], streams[rank], from, to, call.bytes);
    if (call.operation == GATHER)
        return weir_sim_all_gather(sim, comms[rank], streams[rank], from, to, share);
    return weir_sim_reduce_scatter(sim, comms[rank], streams[rank], from, to, share);
}

static void expect_route(int line, struct call call, weir_sim_algorithm algorithm, weir_sim_path path)
{
    weir_sim_algorithm chosen;
    weir_sim_path taken;
    weir_status status = WEIR_OK;
    for (int rank = 0; rank < rank_count && status == WEIR_OK; rank++)
        status = call_on(rank, call);
    OK(status);
    OK(weir_sim_comm_route(sim, comms[0], &chosen, &taken));
    cr_expect(chosen == algorithm && taken == path, "line %d: algorithm %d and path %d", line, chosen, taken);
}

#define ROUTE(algorithm, path, ...)                                                                          \
    expect_route(__LINE__, (struct call){.operation = __VA_ARGS__}, WEIR_SIM_##algorithm, WEIR_SIM_##path)
#define IN(memory) .from = (memory), .to = (memory)
#define BUCKET(size) REDUCE, .bytes = (size), .from = REGISTERED, .in_place = true

/* A log of eight H100s in NVIDIA/nccl-tests#309 has ring LL up to 1 MiB, and NVLS from 2 MiB. */
Test(routes, on_one_node_an_all_reduce_takes_nvls_unless_it_is_small)
{
    start(8, 22809, 0);
    for (size_t bytes = 8; bytes <= MIB; bytes *= 2)
        ROUTE(RING, COPIES_LOW_LATENCY, BUCKET(bytes));
    for (size_t bytes = 2 * MIB; bytes <= SEGMENT; bytes *= 2)
        ROUTE(NVLS, ZERO_COPY, BUCKET(bytes));
    ROUTE(NVLS, COPIES_UNREGISTERED, REDUCE, .bytes = LARGE, IN(PLAIN));
    ROUTE(NVLS, COPIES_UNREGISTERED, REDUCE, .bytes = LARGE, .from = REGISTERED);
}

Test(routes, averaging_takes_the_ring_which_copies_in_place)
{
    start(8, 22809, 0);
    ROUTE(RING, COPIES_ANYWAY, BUCKET(LARGE), .averages = true);
    ROUTE(RING, ZERO_COPY, REDUCE, .bytes = LARGE, IN(REGISTERED), .averages = true);
    OK(call_on(0, (struct call){.operation = REDUCE, .bytes = LARGE, .averages = true}));
    for (int rank = 1; rank < rank_count; rank++)
        OK(call_on(rank, (struct call){.operation = REDUCE, .bytes = LARGE}));
    FOUND(1, WEIR_SIM_RANKS_DIFFER);
    cr_assert(strstr(latest_finding(), "averages on rank 0"));
}

Test(routes, on_four_gpus_the_ring_beats_nvls_for_a_large_bucket)
{
    start(4, 22809, 0);
    ROUTE(RING, COPIES_ANYWAY, BUCKET(LARGE));
    ROUTE(SYMMETRIC, ZERO_COPY, REDUCE, .bytes = LARGE, IN(WINDOW));
}

Test(routes, registration_alone_leaves_gathers_and_scatters_on_the_ring)
{
    start(8, 22809, 0);
    ROUTE(RING, COPIES_LOW_LATENCY, GATHER, .bytes = 16 * MIB, IN(REGISTERED));
    ROUTE(RING, ZERO_COPY, GATHER, .bytes = LARGE, IN(REGISTERED));
    ROUTE(RING, COPIES_UNREGISTERED, GATHER, .bytes = LARGE, IN(PLAIN));
    ROUTE(RING, COPIES_ANYWAY, SCATTER, .bytes = LARGE, IN(REGISTERED));
}

Test(routes, the_cta_policy_takes_nvls_for_a_sum_with_both_buffers_registered)
{
    start(8, 22809, WEIR_SIM_COMM_PREFERS_NVLS);
    ROUTE(NVLS, ZERO_COPY, GATHER, .bytes = 128 * KIB, IN(REGISTERED), .averages = true);
    ROUTE(NVLS, ZERO_COPY, SCATTER, .bytes = LARGE, IN(REGISTERED));
    ROUTE(NVLS, ZERO_COPY, SCATTER, .bytes = LARGE, .from = WINDOW, .to = REGISTERED);
    ROUTE(RING, COPIES_LOW_LATENCY, SCATTER, .bytes = 128 * KIB, IN(REGISTERED));
    ROUTE(RING, COPIES_ANYWAY, SCATTER, .bytes = LARGE, .from = REGISTERED);
    ROUTE(RING, COPIES_ANYWAY, SCATTER, .bytes = LARGE, IN(REGISTERED), .averages = true);
    start(16, 22809, WEIR_SIM_COMM_PREFERS_NVLS);
    ROUTE(RING, COPIES_ANYWAY, SCATTER, .bytes = 2 * LARGE, IN(REGISTERED));
}

Test(routes, each_release_asks_less_of_a_symmetric_kernel)
{
    start(8, 22809, 0);
    ROUTE(SYMMETRIC, ZERO_COPY, SCATTER, .bytes = LARGE, IN(WINDOW));
    ROUTE(SYMMETRIC, ZERO_COPY, REDUCE, .bytes = 32 * KIB, IN(WINDOW));
    ROUTE(SYMMETRIC, COPIES_LOW_LATENCY, REDUCE, .bytes = 8 * KIB, IN(WINDOW));
    ROUTE(SYMMETRIC, COPIES_LOW_LATENCY, GATHER, .bytes = 64 * KIB, IN(WINDOW));
    ROUTE(RING, COPIES_ANYWAY, SCATTER, .bytes = LARGE, .from = WINDOW);
    start(8, 22902, 0);
    ROUTE(SYMMETRIC, ZERO_COPY, SCATTER, .bytes = LARGE, .from = WINDOW);
    ROUTE(SYMMETRIC, ZERO_COPY, GATHER, .bytes = LARGE, .to = WINDOW);
    ROUTE(RING, COPIES_ANYWAY, SCATTER, .bytes = LARGE, .to = WINDOW);
    ROUTE(NVLS, COPIES_UNREGISTERED, REDUCE, .bytes = LARGE, .to = WINDOW);
    ROUTE(RING, COPIES_ANYWAY, SCATTER, .bytes = LARGE, IN(WINDOW), .averages = true);
    start(8, 23003, 0);
    ROUTE(SYMMETRIC, ZERO_COPY, SCATTER, .bytes = LARGE, .from = WINDOW, .averages = true);
}

Test(routes, symmetric_kernels_reach_across_nodes_one_release_after_another)
{
    start(16, 22809, 0);
    ROUTE(RING, COPIES_LOW_LATENCY, GATHER, .bytes = MIB, IN(WINDOW));
    start(16, 22902, 0);
    ROUTE(SYMMETRIC, ZERO_COPY, GATHER, .bytes = MIB, IN(WINDOW));
    ROUTE(RING, COPIES_LOW_LATENCY, SCATTER, .bytes = MIB, IN(WINDOW));
    start(16, 23003, 0);
    ROUTE(SYMMETRIC, ZERO_COPY, SCATTER, .bytes = MIB, .from = WINDOW);
    ROUTE(NVLS_TREE, ZERO_COPY, REDUCE, .bytes = LARGE, IN(WINDOW));
}

Test(routes, on_sixty_four_nodes_only_a_large_bucket_takes_the_nvls_tree)
{
    start(512, 22809, 0);
    ROUTE(TREE, COPIES_LOW_LATENCY, BUCKET(25 * MIB));
    ROUTE(NVLS_TREE, ZERO_COPY, BUCKET(40 * MIB));
    ROUTE(RING, COPIES_LOW_LATENCY, GATHER, .bytes = LARGE, IN(REGISTERED));
}

Test(routes, unequal_offsets_spoil_nvls_and_windows_but_not_the_ring)
{
    start(8, 22809, 0);
    ROUTE(NVLS, RANKS_DISAGREE, BUCKET(LARGE), .skew = 512);
    ROUTE(SYMMETRIC, RANKS_DISAGREE, GATHER, .bytes = LARGE, IN(WINDOW), .skew = 512);
    ROUTE(RING, ZERO_COPY, GATHER, .bytes = LARGE, IN(REGISTERED), .skew = 512);
    FOUND(3, WEIR_SIM_RANKS_DIFFER);
}

Test(routes, ranks_must_agree_on_whether_any_buffer_is_in_a_window)
{
    start(2, 22809, 0);
    OK(call_on(0, (struct call){.operation = SCATTER, .bytes = LARGE, IN(WINDOW)}));
    OK(call_on(1, (struct call){.operation = SCATTER, .bytes = LARGE, .from = WINDOW}));
    FOUND(1, WEIR_SIM_RANKS_DIFFER);
}

/* The communicator's credits, its buffers and all of its windows have three of the 128. */
static void take_every_slot(void)
{
    for (int bucket = 0; bucket < 125; bucket++) {
        register_new_segments();
        ROUTE(NVLS, ZERO_COPY, BUCKET(LARGE));
        ROUTE(NVLS, ZERO_COPY, BUCKET(LARGE / 2));
    }
}

Test(routes, a_segment_holds_a_slot_from_its_first_nvls_collective_until_it_is_deregistered)
{
    void *last[8];
    start(8, 22809, 0);
    make_windows();
    take_every_slot();
    memcpy(last, registrations, sizeof last);
    register_new_segments();
    ROUTE(NVLS, COPIES_WITHOUT_SLOT, BUCKET(LARGE));
    ROUTE(SYMMETRIC, ZERO_COPY, REDUCE, .bytes = LARGE, IN(WINDOW));
    OK(weir_sim_synchronize(sim));
    for (int rank = 0; rank < rank_count; rank++)
        OK(DRIVE(comm_deregister, rank, comms[rank], last[rank]));
    ROUTE(NVLS, ZERO_COPY, BUCKET(LARGE));
}

Test(routes, a_communicator_that_finds_no_slot_has_no_nvls)
{
    weir_comm first[8];
    start(8, 22809, 0);
    take_every_slot();
    memcpy(first, comms, sizeof first);
    make_comm(0);
    ROUTE(RING, COPIES_ANYWAY, BUCKET(LARGE));
    OK(weir_sim_synchronize(sim));
    for (int rank = 0; rank < rank_count; rank++)
        OK(weir_sim_comm_destroy(sim, first[rank]));
    make_comm(0);
    register_new_segments();
    ROUTE(NVLS, ZERO_COPY, BUCKET(LARGE));
}

Test(routes, a_first_window_needs_a_slot)
{
    void *window;
    start(8, 22809, 0);
    make_comm(0);
    for (int bucket = 0; bucket < 123; bucket++) {
        register_new_segments();
        ROUTE(NVLS, ZERO_COPY, BUCKET(LARGE));
    }
    REFUSED(DRIVE(window_register, 0, comms[0], address_of(memories[0][PLAIN]), SEGMENT, &window),
            WEIR_ERROR_NCCL, WEIR_SIM_MISUSE);
}

Test(routes, there_is_none_before_the_first_collective)
{
    weir_sim_algorithm algorithm;
    weir_sim_path path;
    start(1, 22809, 0);
    FAILS(weir_sim_comm_route(sim, comms[0], &algorithm, &path), WEIR_ERROR_INVALID_STATE);
    FAILS(weir_sim_comm_route(sim, NULL, &algorithm, &path), WEIR_ERROR_INVALID_ARGUMENT);
    FAILS(weir_sim_comm_route(sim, comms[0], NULL, &path), WEIR_ERROR_INVALID_ARGUMENT);
    ROUTE(RING, COPIES_ANYWAY, BUCKET(LARGE));
}
