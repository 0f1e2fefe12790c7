#include <pthread.h>
#include <string.h>

#include "tests/sim/rig.h"

static weir_stream a, b, legacy;
static char *memory;

static void setup(void)
{
    rig_setup();
    a = new_stream(0);
    b = new_stream(0);
    legacy = weir_sim_legacy_stream(sim, 0);
    memory = new_memory(0, PAGE);
}

TestSuite(races, .init = setup, .fini = rig_teardown);

static void write_on(weir_stream stream)
{
    OK(weir_sim_fill(sim, stream, memory, 64, 7));
}

static void read_on(weir_stream stream)
{
    OK(weir_sim_copy(sim, stream, new_memory(0, PAGE), memory, 64));
}

Test(races, each_unordered_pair_with_a_write_races)
{
    write_on(a);
    write_on(b);
    FOUND(1, WEIR_SIM_RACE);
    read_on(a);
    FOUND(1, WEIR_SIM_RACE);
    write_on(b);
    FOUND(1, WEIR_SIM_RACE);
    cr_assert(strstr(latest_finding(), "is not ordered after a read"), "%s", latest_finding());
}

Test(races, reads_and_one_streams_work_do_not_race)
{
    read_on(a);
    read_on(b);
    order(b, a);
    write_on(a);
    write_on(a);
    read_on(a);
    SILENT();
}

Test(races, a_write_must_follow_every_reader)
{
    weir_stream c = new_stream(0);
    read_on(a);
    read_on(b);
    order(b, c);
    write_on(c);
    FOUND(1, WEIR_SIM_RACE);
}

Test(races, one_shared_word_races_and_neighbours_do_not)
{
    OK(weir_sim_fill(sim, a, memory + 64, 64, 1));
    OK(weir_sim_fill(sim, b, memory, 64, 2));
    OK(weir_sim_fill(sim, b, memory + 128, 64, 2));
    SILENT();
    OK(weir_sim_fill(sim, b, memory + 124, 64, 2));
    FOUND(1, WEIR_SIM_RACE);
}

Test(races, aliases_race_on_their_physical_bytes)
{
    weir_handle handle = new_handle(0, PAGE);
    char *first = map_handle(0, handle, PAGE);
    char *second = map_handle(0, handle, PAGE);
    OK(weir_sim_fill(sim, a, first, 64, 1));
    OK(weir_sim_fill(sim, b, second + 64, 64, 2));
    SILENT();
    OK(weir_sim_fill(sim, b, second, 64, 2));
    FOUND(1, WEIR_SIM_RACE);
}

Test(races, an_event_orders_only_what_came_before_its_record)
{
    write_on(a);
    order(a, b);
    write_on(b);
    SILENT();
    weir_event early = recorded_on(b);
    write_on(b);
    OK(DRIVE(stream_wait, 0, a, early));
    write_on(a);
    FOUND(1, WEIR_SIM_RACE);
}

Test(races, order_passes_through_a_stream_that_runs_nothing)
{
    weir_stream between = new_stream(0);
    weir_sim_event *event;
    OK(weir_sim_event_create(sim, 0, &event));
    write_on(a);
    weir_sim_advance(sim, SECOND);
    OK(weir_sim_event_record(sim, event, a));
    OK(weir_sim_event_wait(sim, between, event));
    OK(weir_sim_event_record(sim, event, between));
    OK(weir_sim_event_wait(sim, b, event));
    write_on(b);
    SILENT();
}

Test(races, work_that_ended_unobserved_still_races)
{
    write_on(a);
    weir_sim_advance(sim, SECOND);
    write_on(b);
    FOUND(1, WEIR_SIM_RACE);
}

Test(races, a_query_orders_only_when_it_says_done)
{
    write_on(a);
    cr_assert_not(is_done(recorded_on(a)));
    write_on(b);
    FOUND(1, WEIR_SIM_RACE);
    weir_sim_advance(sim, SECOND);
    cr_assert(is_done(recorded_on(b)));
    write_on(new_stream(0));
    SILENT();
}

Test(races, an_idle_stream_and_a_synchronisation_order_later_work)
{
    bool idle;
    write_on(a);
    weir_sim_advance(sim, SECOND);
    OK(DRIVE(stream_idle, 0, a, &idle));
    cr_assert(idle);
    write_on(b);
    OK(weir_sim_stream_synchronize(sim, b));
    write_on(a);
    OK(weir_sim_synchronize(sim));
    write_on(b);
    SILENT();
}

Test(races, seeing_a_stream_end_shows_what_it_waited_for_and_no_more)
{
    write_on(a);
    order(a, b);
    OK(weir_sim_stream_synchronize(sim, b));
    write_on(new_stream(0));
    SILENT();
    OK(weir_sim_delay(sim, b, SECOND));
    OK(weir_sim_stream_synchronize(sim, b));
    write_on(a);
    FOUND(1, WEIR_SIM_RACE);
}

Test(races, the_legacy_stream_is_ordered_against_blocking_streams_only)
{
    weir_stream blocking = new_blocking_stream(0);
    write_on(blocking);
    write_on(legacy);
    write_on(blocking);
    write_on(legacy);
    SILENT();
    write_on(a);
    FOUND(1, WEIR_SIM_RACE);
    write_on(legacy);
    FOUND(1, WEIR_SIM_RACE);
}

Test(races, a_record_or_wait_on_the_legacy_stream_orders_blocking_streams)
{
    weir_stream first = new_blocking_stream(0);
    weir_stream second = new_blocking_stream(0);
    write_on(first);
    write_on(second);
    FOUND(1, WEIR_SIM_RACE);
    recorded_on(NULL);
    write_on(first);
    OK(DRIVE(stream_wait, 0, NULL, new_event(0)));
    write_on(second);
    SILENT();
}

Test(races, the_legacy_stream_follows_a_destroyed_blocking_stream)
{
    weir_stream blocking = new_blocking_stream(0);
    OK(weir_sim_delay(sim, blocking, SECOND));
    write_on(blocking);
    OK(weir_sim_stream_destroy(sim, blocking));
    OK(weir_sim_expect(sim, legacy, memory, 64, 7));
    OK(weir_sim_synchronize(sim));
    SILENT();
}

Test(races, a_reused_handle_does_not_inherit_order)
{
    write_on(a);
    OK(weir_sim_stream_destroy(sim, a));
    cr_assert_eq(new_stream(0), a);
    write_on(a);
    FOUND(1, WEIR_SIM_RACE);
}

Test(races, a_context_event_covers_all_streams_and_orders_none)
{
    weir_event all = new_event(0);
    OK(weir_sim_fill(sim, a, memory, 32, 1));
    OK(weir_sim_delay(sim, b, SECOND));
    OK(weir_sim_fill(sim, b, memory + 32, 32, 1));
    OK(weir_sim_stream_destroy(sim, b));
    OK(DRIVE(event_record_all, 0, all));
    weir_stream after = new_stream(0);
    OK(DRIVE(stream_wait, 0, after, all));
    OK(weir_sim_expect(sim, after, memory, 64, 1));
    SILENT();
    read_on(a);
    FOUND(1, WEIR_SIM_RACE);
    weir_sim_advance(sim, SECOND / 2);
    cr_assert_not(is_done(all));
    weir_sim_advance(sim, SECOND);
    cr_assert(is_done(all));
    read_on(new_stream(0));
    SILENT();
}

static void *write_on_own_stream(void *unused)
{
    weir_sim_fill(sim, (weir_stream)WEIR_STREAM_PER_THREAD, memory, 64, 7);
    return unused;
}

Test(races, two_threads_own_streams_are_not_ordered)
{
    write_on_own_stream(NULL);
    write_on_own_stream(NULL);
    SILENT();
    pthread_t thread;
    cr_assert_eq(pthread_create(&thread, NULL, write_on_own_stream, NULL), 0);
    pthread_join(thread, NULL);
    FOUND(1, WEIR_SIM_RACE);
}

Test(races, an_event_orders_streams_of_different_devices)
{
    weir_stream far = new_stream(1);
    weir_sim_event *there, *back;
    OK(weir_sim_event_create(sim, 0, &there));
    OK(weir_sim_event_create(sim, 1, &back));
    write_on(a);
    OK(weir_sim_event_record(sim, there, a));
    OK(weir_sim_event_wait(sim, far, there));
    OK(weir_sim_event_record(sim, back, far));
    OK(weir_sim_event_wait(sim, b, back));
    write_on(b);
    SILENT();
}

/* Gives an event that follows a write by a stream of device 1. */
static weir_event write_from_afar(weir_stream far)
{
    weir_event back = new_event(1);
    OK(DRIVE(peer_allow, 0, 1));
    OK(DRIVE(set_access, 0, (uintptr_t)memory, PAGE));
    write_on(far);
    OK(DRIVE(event_record, 1, back, far));
    return back;
}

Test(races, a_context_event_covers_another_devices_work_that_one_of_its_streams_waited_for)
{
    weir_stream far = new_stream(1), relay = new_stream(0);
    OK(weir_sim_delay(sim, far, SECOND));
    weir_event all = new_event(0), back = write_from_afar(far);
    OK(DRIVE(stream_wait, 0, relay, back));
    OK(DRIVE(event_record_all, 0, all));
    weir_sim_advance(sim, 2 * SECOND);
    cr_assert(is_done(all));
    write_on(a);
    SILENT();
}

/* The context event is recorded before or after a wait for another device's write. */
static void follow_a_context_event(bool recorded_after)
{
    weir_stream far = new_stream(1), relay = new_stream(0);
    OK(weir_sim_delay(sim, relay, SECOND));
    weir_event all = new_event(0), back = write_from_afar(far);
    if (!recorded_after)
        OK(DRIVE(event_record_all, 0, all));
    OK(DRIVE(stream_wait, 0, relay, back));
    if (recorded_after)
        OK(DRIVE(event_record_all, 0, all));
    OK(DRIVE(stream_wait, 0, a, all));
    write_on(a);
}

Test(races, a_stream_that_waits_for_a_context_event_follows_another_devices_work_behind_it)
{
    follow_a_context_event(true);
    SILENT();
}

Test(races, a_context_event_does_not_cover_a_later_wait_for_another_device)
{
    follow_a_context_event(false);
    FOUND(1, WEIR_SIM_RACE);
}
