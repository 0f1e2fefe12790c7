/* The records of work: what they say, which are kept, and reading them while everything else is stuck. */
#include "behaviour.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

SUITE(records);

#define KEPT 128
#define DUMP_SIZE 16384

struct counts {
    size_t count;
    uint64_t latest;
    weir_work_state states[8192]; /* by sequence */
    bool seen[8192];
};

static void count_record(void *context, const weir_work_record *record)
{
    struct counts *counts = context;
    CHECK_GE(record->sequence, counts->latest + 1);
    CHECK_LE(record->sequence, LENGTH(counts->seen) - 1);
    counts->latest = record->sequence;
    counts->seen[record->sequence] = true;
    counts->states[record->sequence] = record->state;
    counts->count++;
}

static void take_counts(struct counts *counts)
{
    memset(counts, 0, sizeof *counts);
    OK(weir_work_visit(weir, 0, count_record, counts));
}

static void dump(char text[DUMP_SIZE])
{
    FILE *file = tmpfile();
    CHECK(file != NULL);
    weir_status status = weir_work_dump(weir, fileno(file));
    ssize_t size = pread(fileno(file), text, DUMP_SIZE - 1, 0);
    fclose(file);
    OK(status);
    CHECK(size >= 0 && size < DUMP_SIZE - 1);
    text[size] = '\0';
    CHECK_EQ(strlen(text), (size_t)size);
}

static void run_named(const char *name)
{
    OK(weir_work_enqueued(weir, BEGIN(NO_BLOCK, .name = name)));
}

static void let_work_go(void)
{
    settle();
    OK(weir_work_poll(weir, 0));
}

BEHAVIOUR(records, an_item_has_its_sequence_its_own_copy_of_the_name_and_its_bytes)
{
    start(NULL);
    weir_stream stream = new_stream();
    void *buffers[] = {take(MIB, stream).pointer, NULL, take_comm(4 * KIB, stream).pointer};
    char name[] = "summed";
    weir_work_info info = {.struct_size = sizeof info,
                           .stream = stream,
                           .buffers = buffers,
                           .buffer_count = LENGTH(buffers),
                           .name = name};
    weir_work work;
    OK(weir_work_begin(weir, &info, &work));
    name[0] = 'x';
    OK(weir_work_enqueued(weir, work));
    OK(weir_work_enqueued(weir,
                          BEGIN(take(MIB, stream), .stream = stream, .name = "stated", .bytes = UINT64_MAX)));
    run_named(NULL);
    let_work_go();
    CHECK_EQ(record_named("summed").sequence, 1);
    CHECK_EQ(record_named("summed").bytes, MIB + 4 * KIB);
    CHECK_EQ(record_named("summed").duration_ns, 0);
    CHECK_EQ(record_named("stated").sequence, 2);
    CHECK_EQ(record_named("stated").bytes, UINT64_MAX);
    CHECK_EQ(record_named("").sequence, 3);
    CHECK_EQ(record_named("").bytes, 0);
}

BEHAVIOUR(records, a_long_name_is_cut_between_characters)
{
    static const char *const characters[] = {"z", "\u00e9", "\u20ac", "\U0001f30a"};
    static const size_t room = WEIR_WORK_NAME_SIZE - 1;
    start(NULL);
    for (size_t i = 0; i < LENGTH(characters); i++) {
        size_t width = strlen(characters[i]);
        for (size_t before = room - width; before <= room; before++) {
            char name[4 * WEIR_WORK_NAME_SIZE];
            snprintf(name, sizeof name, "%zu%0*zu%s and more", i, (int)before - 1, before, characters[i]);
            run_named(name);
            name[before + width <= room ? before + width : before] = '\0';
            record_named(name);
        }
    }
}

BEHAVIOUR(records, the_state_follows_the_hooks_and_the_age_the_clock)
{
    start(NULL);
    weir_stream stream = new_stream();
    weir_work work = BEGIN(NO_BLOCK, .stream = stream, .name = "old");
    CHECK_EQ(record_named("old").state, WEIR_WORK_BEGUN);
    m->delay(m, stream, A_WHILE / 4);
    OK(weir_work_enqueued(weir, work));
    CHECK_EQ(record_named("old").state, WEIR_WORK_ENQUEUED);
    settle();
    OK(weir_work_completed(weir, work));
    CHECK_EQ(record_named("old").state, WEIR_WORK_COMPLETED);
    CHECK_EQ(record_named("old").failure, WEIR_FAILURE_NONE);

    work = BEGIN(NO_BLOCK, .stream = stream, .flags = WEIR_WORK_ON_CURRENT_STREAM, .name = "young");
    OK(weir_work_enqueued(weir, work));
    weir_work_record young = record_named("young");
    CHECK_EQ(young.state, WEIR_WORK_UNTRACKED);
    CHECK_GE(record_named("old").age_ns, young.age_ns + A_WHILE / 8);
    OK(weir_work_completed(weir, work));
    CHECK_EQ(record_named("young").state, WEIR_WORK_COMPLETED);
}

static void time_a_delay(const char *name, uint32_t flags, uint64_t nanoseconds, weir_stream stream)
{
    weir_work work = BEGIN(NO_BLOCK, .stream = stream, .flags = flags, .name = name);
    m->delay(m, stream, nanoseconds);
    OK(weir_work_enqueued(weir, work));
}

/* A GPU's kernels and events read clocks that may disagree a little. */
BEHAVIOUR(records, timed_work_lasts_at_least_as_long_as_its_kernel_and_no_longer_than_its_age)
{
    static const char *const names[] = {"side", "current"};
    start(NULL);
    weir_stream stream = new_stream();
    uint64_t least = m->sim ? 20 * MS : 19 * MS;
    machine_gate *gate = stall(stream);
    m->delay(m, stream, A_WHILE);
    time_a_delay("side", WEIR_WORK_TIMED, 20 * MS, stream);
    time_a_delay("current", WEIR_WORK_TIMED | WEIR_WORK_ON_CURRENT_STREAM, 20 * MS, stream);
    time_a_delay("untimed", 0, 20 * MS, stream);
    OK(weir_work_poll(weir, 0));
    CHECK_EQ(record_named("side").duration_ns, 0);
    resume(gate);
    let_work_go();
    for (size_t i = 0; i < LENGTH(names); i++) {
        weir_work_record record = record_named(names[i]);
        CHECK_GE(record.duration_ns, least);
        CHECK_LE(record.duration_ns + A_WHILE / 2, record.age_ns);
    }
    CHECK_EQ(record_named("untimed").duration_ns, 0);
}

BEHAVIOUR(records, timed_work_makes_no_event_once_it_is_warm)
{
    start(NULL);
    weir_stream stream = new_stream();
    uint64_t events = 0;
    uint64_t calls = 0;
    for (int round = 0; round < 60; round++) {
        if (round == 30) {
            events = COUNTER(EVENTS_CREATED);
            calls = m->sim ? weir_sim_calls(m->sim, "cuEventCreate") : 0;
        }
        machine_gate *gate = stall(stream);
        for (int i = 0; i < 10; i++)
            time_a_delay(NULL, WEIR_WORK_TIMED | (i % 2 ? WEIR_WORK_ON_CURRENT_STREAM : 0), 1000, stream);
        resume(gate);
        let_work_go();
    }
    CHECK_GE(events, 2);
    CHECK_EQ(COUNTER(EVENTS_CREATED), events);
    CHECK_EQ(m->sim ? weir_sim_calls(m->sim, "cuEventCreate") : 0, calls);
}

BEHAVIOUR(records, thousands_of_later_items_push_out_neither_a_stuck_one_nor_the_last_128)
{
    static struct counts counts;
    start(NULL);
    weir_stream stuck = new_stream();
    weir_stream busy = new_stream();
    weir_work open = BEGIN(NO_BLOCK, .stream = busy, .name = "open");
    machine_gate *gate =
        enqueue_behind_gate(BEGIN(NO_BLOCK, .stream = stuck, .name = "stuck"), NO_BLOCK, stuck, stuck);
    for (int i = 1; i <= 5000; i++) {
        OK(weir_work_enqueued(weir, BEGIN(NO_BLOCK, .stream = busy)));
        if (i % 50 == 0) {
            m->stream_synchronize(m, busy);
            OK(weir_work_poll(weir, 0));
        }
    }
    take_counts(&counts);
    CHECK_EQ(record_named("open").state, WEIR_WORK_BEGUN);
    CHECK_EQ(record_named("stuck").state, WEIR_WORK_ENQUEUED);
    CHECK_EQ(counts.latest, 5002);
    CHECK_LE(counts.count, 1000);
    for (uint64_t sequence = counts.latest; sequence > counts.latest - KEPT; sequence--)
        CHECK(counts.seen[sequence] && counts.states[sequence] == WEIR_WORK_COMPLETED);

    OK(weir_work_enqueued(weir, open));
    resume(gate);
    let_work_go();
    CHECK_EQ(record_named("stuck").state, WEIR_WORK_COMPLETED);
}

BEHAVIOUR(records, every_unfinished_item_is_visited_however_many_there_are)
{
    static struct counts counts;
    static weir_work works[3000];
    start(NULL);
    weir_stream stream = new_stream();
    for (size_t i = 0; i < LENGTH(works); i++)
        works[i] = BEGIN(NO_BLOCK, .stream = stream);
    take_counts(&counts);
    CHECK_EQ(counts.count, LENGTH(works));
    for (size_t i = 0; i < LENGTH(works); i++)
        OK(weir_work_enqueued(weir, works[i]));
}

static void look_for_the_stuck_item(void *unused)
{
    (void)unused;
    char text[DUMP_SIZE];
    dump(text);
    CHECK_MENTIONS(text, "stuck_all_reduce");
    CHECK_MENTIONS(text, "enqueued");
    CHECK_EQ(record_named("stuck_all_reduce").state, WEIR_WORK_ENQUEUED);
}

static machine_gate *get_stuck(weir_stream compute, weir_stream side)
{
    struct block block = take(BIG, compute);
    weir_work work = BEGIN(block, .stream = side, .flags = WEIR_WORK_TIMED, .name = "stuck_all_reduce");
    machine_gate *gate = enqueue_behind_gate(work, block, side, compute);
    give_back(block, compute);
    return gate;
}

SIM_BEHAVIOUR(records, reading_them_makes_no_driver_call)
{
    start(NULL);
    get_stuck(new_stream(), new_stream());
    uint64_t calls = weir_sim_calls(m->sim, NULL);
    on_another_thread(look_for_the_stuck_item, NULL);
    CHECK_EQ(weir_sim_calls(m->sim, NULL), calls);
}

static void take_one(void *stream)
{
    give_back(take(BIG, stream), stream);
}

BEHAVIOUR(records, they_are_read_while_a_stream_is_stalled_and_another_thread_waits_for_memory)
{
    start_crowded(1, PATIENT);
    weir_stream waiting = new_stream();
    machine_gate *gate = get_stuck(new_stream(), new_stream());
    struct helper waiter;
    helper_start(&waiter, take_one, waiting);
    await_host_wait(&waiter);
    on_another_thread(look_for_the_stuck_item, NULL);
    CHECK(!waiter.finished);
    resume(gate);
    helper_join(&waiter);
}

static size_t count_lines(const char *text)
{
    size_t lines = 0;
    for (; *text; text++)
        lines += *text == '\n';
    return lines;
}

BEHAVIOUR(records, a_name_stays_text_on_its_own_line_of_the_dump)
{
    static const char *const names[] = {"two\nlines", "\033[2Jclear", "back\r\b\t\177", "%s%n%999d",
                                        "\302\2332J", "\x9b\xff\xfe", "caf\u00e9"};
    char text[DUMP_SIZE];
    start(NULL);
    run_named("plain");
    dump(text);
    size_t lines = count_lines(text);
    for (size_t i = 0; i < LENGTH(names); i++)
        run_named(names[i]);
    dump(text);
    CHECK_EQ(count_lines(text), lines + LENGTH(names));
    CHECK(strpbrk(text, "\033\r\b\t\177\x9b\xff\xfe") == NULL);
    CHECK_MENTIONS(text, "%s%n%999d");
    CHECK_MENTIONS(text, "caf");
    CHECK_MENTIONS(text, "lines");
}

SIM_BEHAVIOUR(records, each_device_numbers_its_own_and_the_dump_has_them_all)
{
    char text[DUMP_SIZE];
    start_simulated((weir_sim_config){.devices = 2}, NULL);
    dump(text);
    CHECK_EQ(weir_sim_calls(m->sim, NULL), 0);
    OK(weir_work_enqueued(weir, BEGIN(NO_BLOCK, .device = 1, .name = "far")));
    run_named("near");
    CHECK_EQ(record_named("near").sequence, 1);
    dump(text);
    CHECK_MENTIONS(text, "far");
    CHECK_MENTIONS(text, "near");
}

/* Every field follows from the sequence, so a record that mixes two items shows. */
static void name_for(uint64_t sequence, char name[WEIR_WORK_NAME_SIZE])
{
    snprintf(name, WEIR_WORK_NAME_SIZE, "%010" PRIu32 "%010" PRIu32 "%010" PRIu32, (uint32_t)sequence,
             (uint32_t)~sequence, (uint32_t)sequence * 2654435761U);
}

static void check_whole(void *latest, const weir_work_record *record)
{
    char name[WEIR_WORK_NAME_SIZE];
    name_for(record->sequence, name);
    CHECK(strncmp(record->name, name, sizeof name) == 0);
    CHECK_EQ(record->bytes, 3 * record->sequence);
    CHECK_EQ(record->failure, WEIR_FAILURE_NONE);
    CHECK_LE(record->age_ns, 3600000 * MS);
    CHECK_GE(record->sequence, *(uint64_t *)latest + 1);
    *(uint64_t *)latest = record->sequence;
}

static void write_records(void *stream)
{
    for (uint64_t sequence = 1; sequence <= 200000; sequence++) {
        char name[WEIR_WORK_NAME_SIZE];
        name_for(sequence, name);
        OK(weir_work_enqueued(weir, BEGIN(NO_BLOCK, .stream = stream, .flags = WEIR_WORK_ON_CURRENT_STREAM,
                                          .name = name, .bytes = 3 * sequence)));
    }
}

LONG_BEHAVIOUR(records, a_visitor_never_sees_a_torn_record)
{
    start(NULL);
    struct helper writer;
    helper_start(&writer, write_records, retained_stream());
    uint64_t latest = 0;
    for (bool last = false; !last;) {
        last = writer.finished;
        latest = 0;
        OK(weir_work_visit(weir, 0, check_whole, &latest));
    }
    helper_join(&writer);
    CHECK_EQ(latest, 200000);
}
