/* Recordings that start in the middle of a run. */
#include "recording.h"

SIM_BEHAVIOUR(initial_state, blocks_keep_their_labels_while_nothing_records)
{
    start(NULL);
    weir_stream stream = retained_stream();
    weir_set_tag(label("freed before"));
    give_back(take(MIB, stream), stream);
    weir_set_tag(label("optimiser"));
    weir_set_site(label("adam.py:9"));
    struct block block = take(3 * MIB, stream);
    weir_set_tag(0);
    weir_set_site(0);
    start_recording_now();
    const struct event *event = ONLY(EVENT_ALLOCATE, .id = ADDRESS(block), .flags = EVENT_EARLIER);
    CHECK_TEXT(name_in(recorded(), 0, event->tag), "optimiser");
    CHECK_TEXT(name_in(recorded(), 0, event->site), "adam.py:9");
    CHECK_EQ(COUNT(EVENT_NAME), 2);
    ONLY(EVENT_RETAIN, .stream = event->stream, .value = 1, .flags = EVENT_EARLIER);
    give_back(block, stream);
    CHECK_EQ(ONLY(EVENT_FREE)->flags, 0);
    check_against_gauges(0, false);
}

SIM_BEHAVIOUR(initial_state, unfinished_work_comes_with_its_age_and_the_block_that_it_holds)
{
    start(NULL);
    weir_stream owner = new_stream(), side = new_stream();
    weir_comm comm = lone_comm();
    OK(weir_comm_attach(default_pool(), comm));
    struct block block = take(MIB, owner);
    weir_work work = BEGIN(block, .stream = side, .comm = comm, .name = "all_reduce");
    machine_gate *gate = enqueue_behind_gate(work, block, side, owner);
    OK(weir_free(weir, block.pointer, owner));
    weir_sim_advance(m->sim, 40 * MS);
    start_recording_now();
    resume(gate);
    OK(weir_comm_detach(default_pool(), comm));
    OK(weir_work_poll(weir, 0));
    CHECK_ORDER(recorded(), LIKE(EVENT_ATTACH, .value = 1, .flags = EVENT_EARLIER),
                LIKE(EVENT_WORK, .id = 1, .value = 1, .extra = 40 * MS, .flags = EVENT_EARLIER),
                LIKE(EVENT_WORK_BUFFER, .value = ADDRESS(block)), LIKE(EVENT_MARK, .stream = number_of(side)),
                LIKE(EVENT_WORK_ENQUEUED, .flags = EVENT_EARLIER),
                LIKE(EVENT_FREE, .stream = number_of(owner), .flags = BLOCK_HELD | EVENT_EARLIER),
                LIKE(EVENT_WORK_ENDED, .id = 1), LIKE(EVENT_DETACH, .value = 1), LIKE(EVENT_RETURN));
}

SIM_BEHAVIOUR(initial_state, a_released_pool_and_an_open_capture_bracket_are_told)
{
    start(NULL);
    weir_stream stream = retained_stream();
    weir_private_pool *pool = private_pool(0);
    take_private(pool, MIB, stream);
    OK(weir_private_release(pool));
    OK(weir_captures_begin(weir, 0));
    start_recording_now();
    OK(weir_captures_end(weir, 0));
    CHECK_EQ(ONLY(EVENT_POOL)->flags, 0);
    CHECK_ORDER(recorded(), LIKE(EVENT_MAP, .pool = 1), LIKE(EVENT_ALLOCATE, .pool = 1),
                LIKE(EVENT_POOL_END, .flags = EVENT_EARLIER),
                LIKE(EVENT_CAPTURES, .value = 1, .flags = EVENT_EARLIER));
}

SIM_BEHAVIOUR(initial_state, a_second_recording_numbers_afresh_and_forgets_ended_work)
{
    start(with_folder("record", NULL));
    weir_stream stream = new_stream();
    weir_work work = BEGIN(NO_BLOCK, .stream = stream, .name = "gone");
    OK(weir_work_enqueued(weir, work));
    settle();
    OK(weir_work_poll(weir, 0));
    OK(weir_record_stop(weir));
    start_recording_now();
    OK(weir_work_failed(weir, work, WEIR_FAILURE_NCCL));
    BEGIN(NO_BLOCK, .stream = stream, .name = "new");
    CHECK_TEXT(ONLY(EVENT_NAME, .id = 1)->text, "new");
    CHECK_EQ(COUNT(EVENT_WORK_ENDED), 0);
}

SIM_BEHAVIOUR(initial_state, a_device_that_starts_later_joins_the_recording)
{
    void *pointer;
    start_simulated((weir_sim_config){.devices = 2}, NULL);
    weir_set_tag(label("first"));
    take(MIB, plain_stream());
    start_recording_now();
    weir_sim_advance(m->sim, MS);
    weir_set_tag(label("second"));
    OK(weir_alloc(weir, 1, MIB, NULL, &pointer));
    weir_set_tag(0);
    OK(weir_record_stop(weir));
    ONLY(EVENT_DEVICE, .device = 1, .time = MS);
    ONLY(EVENT_STREAM, .device = 1, .flags = STREAM_LEGACY);
    CHECK_TEXT(name_in(recorded(), 1, 1), "second");
    CHECK(recorded()->devices[0].ended && recorded()->devices[1].ended);
}
