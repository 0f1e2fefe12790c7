/* Graphs, the program's event queries, and timers. */
#include "tests/sim/pair.h"

PAIR_SUITE(graphs);

static weir_sim_graph *end_capture(weir_stream stream)
{
    weir_sim_graph *graph;
    OK(weir_sim_capture_end_graph(sim, stream, &graph));
    return graph;
}

static weir_sim_graph *capture_fill(char *memory, uint32_t value)
{
    OK(weir_sim_capture_begin(sim, streams[0]));
    OK(weir_sim_fill(sim, streams[0], memory, 64, value));
    return end_capture(streams[0]);
}

Test(graphs, one_runs_at_each_launch_on_any_stream_of_its_device)
{
    weir_stream other = new_stream(0);
    weir_sim_graph *graph = capture_fill(segments[0], 2);
    for (int i = 0; i < 3; i++) {
        OK(weir_sim_fill(sim, other, segments[0], 64, 1));
        OK(weir_sim_graph_launch(sim, graph, other));
        OK(weir_sim_expect(sim, other, segments[0], 64, 2));
    }
    REFUSED(weir_sim_graph_launch(sim, graph, streams[1]), WEIR_ERROR_INVALID_DEVICE, WEIR_SIM_MISUSE);
    OK(weir_sim_graph_destroy(sim, graph));
    OK(weir_sim_synchronize(sim));
    SILENT();
    MISUSE(weir_sim_graph_launch(sim, graph, other));
    MISUSE(weir_sim_graph_destroy(sim, graph));
}

Test(graphs, a_launch_is_judged_like_any_kernel)
{
    char *memory = new_memory(0, PAGE);
    weir_sim_graph *graph = capture_fill(memory, 2);
    OK(weir_sim_graph_launch(sim, graph, streams[0]));
    OK(weir_sim_graph_launch(sim, graph, new_stream(0)));
    FOUND(1, WEIR_SIM_RACE);
    OK(weir_sim_synchronize(sim));
    OK(DRIVE(unmap, 0, address_of(memory), PAGE));
    REFUSED(weir_sim_graph_launch(sim, graph, streams[0]), WEIR_ERROR_INVALID_POINTER, WEIR_SIM_BAD_ACCESS);
}

Test(graphs, an_invalidated_capture_gives_none_and_leaves_nothing_to_the_next)
{
    weir_sim_graph *graph = NULL;
    OK(weir_sim_capture_begin(sim, streams[0]));
    OK(weir_sim_delay(sim, streams[0], SECOND));
    REFUSED(weir_sim_synchronize(sim), WEIR_ERROR_CAPTURING, WEIR_SIM_CAPTURE);
    FAILS(weir_sim_capture_end_graph(sim, streams[0], &graph), WEIR_ERROR_CAPTURING);
    cr_assert_null(graph);
    OK(weir_sim_graph_launch(sim, capture_fill(segments[0], 1), streams[0]));
    OK(weir_sim_synchronize(sim));
    cr_assert_lt(weir_sim_now(sim), SECOND);
}

Test(graphs, a_captured_collective_runs_at_each_launch_and_keeps_its_registration_in_use)
{
    weir_sim_graph *graphs[2];
    void *registrations[2];
    for (int rank = 0; rank < 2; rank++) {
        registrations[rank] = register_on(rank, SEGMENT);
        OK(weir_sim_fill(sim, streams[rank], segments[rank], 64, 1));
        OK(weir_sim_capture_begin(sim, streams[rank]));
        reduce(rank, 0, 0, 64);
        graphs[rank] = end_capture(streams[rank]);
        for (int i = 0; i < 3; i++)
            OK(weir_sim_graph_launch(sim, graphs[rank], streams[rank]));
        OK(weir_sim_expect(sim, streams[rank], segments[rank], 64, 8));
    }
    OK(weir_sim_synchronize(sim));
    COUNTED(3, 3, 0);
    MISUSE(DRIVE(comm_deregister, 0, comms[0], registrations[0]));
    REFUSED(weir_sim_comm_destroy(sim, comms[0]), WEIR_ERROR_INVALID_STATE, WEIR_SIM_DEADLOCK);
    OK(weir_sim_graph_destroy(sim, graphs[0]));
    OK(DRIVE(comm_deregister, 0, comms[0], registrations[0]));
    OK(DRIVE(comm_deregister, 0, comms[0], NULL));
    OK(weir_sim_comm_destroy(sim, comms[0]));
    OK(weir_sim_comm_abort(sim, comms[1]));
    MISUSE(weir_sim_graph_launch(sim, graphs[1], streams[1]));
}

Test(graphs, a_query_that_succeeds_orders_later_work_and_one_in_a_capture_ruins_it)
{
    weir_sim_event *event;
    bool done;
    OK(weir_sim_event_create(sim, 1, &event));
    OK(weir_sim_fill(sim, streams[1], segments[1], 64, 1));
    OK(weir_sim_event_record(sim, event, streams[1]));
    OK(weir_sim_event_query(sim, event, &done));
    cr_assert_not(done);
    weir_sim_advance(sim, SECOND);
    OK(weir_sim_event_query(sim, event, &done));
    cr_assert(done);
    OK(weir_sim_fill(sim, new_stream(1), segments[1], 64, 2));
    SILENT();
    OK(weir_sim_capture_begin(sim, streams[1]));
    OK(weir_sim_event_record(sim, event, streams[1]));
    REFUSED(weir_sim_event_query(sim, event, &done), WEIR_ERROR_CAPTURING, WEIR_SIM_CAPTURE);
    FAILS(weir_sim_capture_end(sim, streams[1]), WEIR_ERROR_CAPTURING);
    MISUSE(weir_sim_event_query(sim, NULL, &done));
}

Test(graphs, timers_measure_the_stream_between_their_latest_records)
{
    weir_event start, end;
    uint64_t elapsed;
    OK(DRIVE(timer_create, 0, &start));
    OK(DRIVE(timer_create, 0, &end));
    MISUSE(DRIVE(timer_elapsed, 0, start, end, &elapsed));
    for (uint64_t length = MILLISECOND; length <= 2 * MILLISECOND; length += MILLISECOND) {
        OK(weir_sim_delay(sim, streams[0], 10 * MILLISECOND));
        OK(DRIVE(event_record, 0, start, streams[0]));
        OK(weir_sim_delay(sim, streams[0], length));
        OK(DRIVE(event_record, 0, end, streams[0]));
    }
    weir_sim_advance(sim, 22 * MILLISECOND);
    OK(DRIVE(timer_elapsed, 0, start, end, &elapsed));
    cr_assert(elapsed == 0 && is_done(start) && !is_done(end));
    weir_sim_advance(sim, SECOND);
    OK(DRIVE(timer_elapsed, 0, start, end, &elapsed));
    cr_assert_eq(elapsed, 2 * MILLISECOND);
    MISUSE(DRIVE(timer_elapsed, 0, start, recorded_on(streams[0]), &elapsed));
}
