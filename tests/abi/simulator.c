/* The simulator's own calls. */
#include "fixture.h"

static const int devices[] = {0, 1};

static bool is_done(weir_sim_event *event)
{
    bool done;
    OK(weir_sim_event_query(sim, event, &done));
    return done;
}

static void gates_and_events_order_streams(void)
{
    weir_sim_gate *gate;
    weir_sim_event *event;
    void *block = new_block(MIB);
    OK(weir_sim_event_create(sim, 0, &event));
    OK(weir_sim_gate_close(sim, stream, &gate));
    OK(weir_sim_fill(sim, stream, block, MIB, 9));
    OK(weir_sim_event_record(sim, event, stream));
    OK(weir_sim_event_wait(sim, other, event));
    OK(weir_sim_expect(sim, other, block, MIB, 9));
    OK(weir_sim_stream_destroy(sim, other));
    uint64_t before = weir_sim_now(sim);
    weir_sim_advance(sim, 1000000);
    CHECK(weir_sim_now(sim) == before + 1000000 && !is_done(event));
    OK(weir_sim_gate_open(sim, gate));
    weir_sim_advance(sim, 1000000);
    CHECK(is_done(event));
}

static void memory_and_calls_are_counted(void)
{
    void *refused;
    OK(weir_sim_set_ballast(sim, 0, 100 * MIB));
    OK(weir_sim_fail(sim, "cuMemMap", 0, 1, WEIR_ERROR_CUDA));
    GIVES(weir_alloc(allocator, 0, 2 * MIB, stream, &refused), WEIR_ERROR_CUDA);
    CHECK(weir_sim_calls(sim, "cuMemMap") == 1);
    new_block(2 * MIB);
    CHECK(weir_sim_used_bytes(sim, 0) > 100 * MIB);
    CHECK(weir_sim_peak_bytes(sim, 0) == weir_sim_peak_bytes_without_ballast(sim, 0) + 100 * MIB);
    GIVES(weir_sim_set_ballast(sim, 0, CARD_BYTES), WEIR_ERROR_OUT_OF_MEMORY);
}

static void exchange(weir_comm comm, int rank, char *block)
{
    weir_stream own = weir_sim_legacy_stream(sim, rank);
    OK(weir_sim_fill(sim, own, block, 512, 4));
    OK(weir_sim_all_gather(sim, comm, own, block, block + 1024, 512));
    OK(weir_sim_reduce_scatter(sim, comm, own, block + 1024, block, 512));
    OK(weir_sim_group_start(sim));
    OK(weir_sim_send(sim, comm, own, block, 512, 1 - rank));
    OK(weir_sim_receive(sim, comm, own, block + 512, 512, 1 - rank));
    OK(weir_sim_group_end(sim));
    OK(weir_sim_expect(sim, own, block + 512, 512, 8));
}

static void ranks_exchange_words(void)
{
    weir_comm parents[2], comms[2];
    void *blocks[2];
    OK(weir_sim_comm_create_with(sim, devices, 2, WEIR_SIM_COMM_THREADED, parents));
    OK(weir_sim_comm_split(sim, parents, 2, comms));
    for (int rank = 0; rank < 2; rank++) {
        OK(weir_alloc(allocator, rank, 2048, NULL, &blocks[rank]));
        exchange(comms[rank], rank, blocks[rank]);
    }
}

static weir_sim_comm_state state_of(weir_comm comm)
{
    weir_sim_comm_state state;
    OK(weir_sim_comm_query(sim, comm, &state));
    return state;
}

static void communicators_have_states(void)
{
    weir_comm comms[2];
    OK(weir_sim_comm_create_with(sim, devices, 2, WEIR_SIM_COMM_NON_BLOCKING, comms));
    CHECK(state_of(comms[0]) == WEIR_SIM_COMM_BUSY);
    OK(weir_sim_comm_wait(sim, comms[0]));
    OK(weir_sim_comm_wait(sim, comms[1]));
    CHECK(state_of(comms[0]) == WEIR_SIM_COMM_READY);
    OK(weir_sim_comm_set_busy_time(sim, comms[0], 1000));
    OK(weir_sim_comm_fail(sim, comms[0]));
    CHECK(state_of(comms[0]) == WEIR_SIM_COMM_FAILED);
    OK(weir_sim_comm_abort(sim, comms[0]));
    CHECK(state_of(comms[1]) == WEIR_SIM_COMM_REMOTE_FAILED);
}

static uint64_t give_position(void *context, int device)
{
    CHECK(context && device == 0);
    return 123;
}

static bool ends_after_a_pause(void *context, int device, weir_stream waited_for, uint64_t position)
{
    CHECK(device == 0 && (!waited_for || waited_for == stream) && position == 123);
    return *(bool *)context;
}

static uint64_t note_pause(void *context, uint64_t waited, bool bounded)
{
    CHECK(!bounded && waited == 0);
    *(bool *)context = true;
    return 1000;
}

static void a_pacer_holds_work_back(void)
{
    bool paused = false;
    weir_sim_pacer pacer = {sizeof pacer, give_position, ends_after_a_pause, note_pause, &paused};
    OK(weir_sim_set_pacer(sim, &pacer));
    OK(weir_free(allocator, new_block(MIB), stream));
    OK(weir_trim(allocator, 0, WEIR_TRIM_WAIT));
    CHECK(paused);
    OK(weir_sim_set_pacer(sim, NULL));
}

#define FINDS(kind, call) (call, CHECK(weir_sim_findings(sim, kind) == 1))

static void break_every_rule(void)
{
    weir_sim_gate *gate;
    weir_comm comms[2];
    void *block = new_block(MIB), *far;
    OK(weir_sim_fill(sim, stream, block, MIB, 1));
    FINDS(WEIR_SIM_RACE, weir_sim_fill(sim, other, block, MIB, 1));
    OK(weir_sim_synchronize(sim));
    OK(weir_sim_expect(sim, stream, block, MIB, 2));
    FINDS(WEIR_SIM_WRONG_VALUE, weir_sim_synchronize(sim));
    FINDS(WEIR_SIM_BAD_ACCESS, weir_sim_fill(sim, stream, (void *)4096, 4, 1));
    OK(weir_sim_gate_close(sim, stream, &gate));
    FINDS(WEIR_SIM_DEADLOCK, weir_sim_stream_synchronize(sim, stream));
    OK(weir_sim_gate_open(sim, gate));
    OK(weir_sim_capture_begin(sim, other));
    FINDS(WEIR_SIM_CAPTURE, weir_sim_stream_synchronize(sim, other));
    CHECK(weir_sim_capture_end(sim, other) != WEIR_OK);
    OK(weir_sim_stream_destroy(sim, other));
    FINDS(WEIR_SIM_MISUSE, weir_sim_delay(sim, other, 1));
    OK(weir_sim_comm_create(sim, devices, 2, comms));
    OK(weir_alloc(allocator, 1, MIB, NULL, &far));
    OK(weir_sim_all_reduce(sim, comms[0], stream, block, block, 4));
    FINDS(WEIR_SIM_RANKS_DIFFER,
          weir_sim_all_reduce(sim, comms[1], weir_sim_legacy_stream(sim, 1), far, far, 8));
    CHECK(*weir_sim_finding_text(sim, 0));
}

/* A scene must end with no finding, so this one has a machine of its own. */
static void findings_keep_their_kinds(void)
{
    weir_sim_config config = {.struct_size = sizeof config, .devices = 2, .no_context_fence = true};
    OK(weir_sim_create(&config, &sim));
    OK(weir_create_simulated(sim, NULL, &allocator));
    OK(weir_sim_stream_create(sim, 0, false, &stream));
    OK(weir_sim_stream_create(sim, 0, false, &other));
    OK(weir_free_unjoined(allocator, new_block(MIB)));
    OK(weir_trim(allocator, 0, WEIR_TRIM_WAIT));
    CHECK(weir_sim_calls(sim, "cuCtxRecordEvent") == 0);
    break_every_rule();
    OK(weir_destroy(allocator));
    weir_sim_destroy(sim);
}

void run_simulator_scenes(void)
{
    run_scene(gates_and_events_order_streams);
    run_scene(memory_and_calls_are_counted);
    run_scene(ranks_exchange_words);
    run_scene(communicators_have_states);
    run_scene(a_pacer_holds_work_back);
    findings_keep_their_kinds();
}
