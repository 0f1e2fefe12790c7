/* The fixture's short words for the usual steps. */
#include "fixture.h"
#include "sim/sim_driver.h"

#include <string.h>
#include <unistd.h>

void settle(void)
{
    m->synchronize(m);
}

void join(weir_stream waiter, weir_stream other)
{
    machine_event *event = m->event_create(m, 0);
    m->event_record(m, event, other);
    m->event_wait(m, waiter, event);
}

void outlast_grace(void)
{
    weir_stream elsewhere = plain_stream();
    for (int i = 0; i < 4; i++) {
        void *pointer = NULL;
        OK(weir_alloc(weir, 0, 1, elsewhere, &pointer));
        OK(weir_free(weir, pointer, elsewhere));
    }
    destroy_stream(elsewhere);
}

void leave_room(size_t room)
{
    m->set_ballast(m, 0, 0);
    size_t available = m->free_bytes(m, 0);
    CHECK_GE(available, room);
    m->set_ballast(m, 0, available - room);
}

void expect_another_thread(void)
{
    if (m->sim)
        weir_sim_set_patient(m->sim, true);
}

/* Only a wait moves the simulator's clock. A GPU has no such sign, so the helper is given time to get there.
 */
void await_host_wait(struct helper *helper)
{
    if (m->sim) {
        uint64_t began = weir_sim_now(m->sim);
        while (weir_sim_now(m->sim) == began && !helper->finished)
            usleep(100);
    } else {
        usleep(50000);
    }
    if (helper->finished) {
        helper_join(helper);
        fail_at(PLACE("the other thread"), "it ended without waiting");
    }
}

weir_comm_pool *pool_of(weir_allocator *allocator, int device)
{
    weir_comm_pool *pool = NULL;
    OK(weir_comm_pool_default(allocator, device, &pool));
    return pool;
}

weir_comm_pool *default_pool(void)
{
    return pool_of(weir, 0);
}

weir_comm_pool *new_pool(weir_comm_kind kind)
{
    weir_comm_pool *pool = NULL;
    OK(weir_comm_pool_create(weir, 0, kind, &pool));
    return pool;
}

static size_t whole_words(size_t size)
{
    return size - size % sizeof(uint32_t);
}

struct block paint(void *pointer, size_t size, weir_stream stream)
{
    static _Atomic uint32_t painted;
    struct block block = {pointer, size, 0x10000000U + ++painted};
    if (whole_words(size))
        m->fill(m, stream, pointer, whole_words(size), block.value);
    return block;
}

struct block take(size_t size, weir_stream stream)
{
    void *pointer = NULL;
    OK(weir_alloc(weir, 0, size, stream, &pointer));
    return paint(pointer, size, stream);
}

struct block take_from(weir_comm_pool *pool, size_t size, weir_stream stream)
{
    void *pointer = NULL;
    OK(weir_comm_alloc(pool, size, stream, &pointer));
    return paint(pointer, size, stream);
}

struct block take_comm(size_t size, weir_stream stream)
{
    return take_from(default_pool(), size, stream);
}

uint64_t segment_of(struct block block)
{
    uint64_t segment = UINT64_MAX;
    size_t offset = SIZE_MAX;
    OK(weir_comm_locate(weir, block.pointer, &segment, &offset));
    CHECK_EQ(offset % WEIR_ALIGNMENT, 0);
    return segment;
}

uint64_t digest_of(weir_comm_pool *pool)
{
    uint64_t digest = 0;
    OK(weir_comm_digest(pool, &digest));
    return digest;
}

void verify(struct block block, weir_stream stream)
{
    if (whole_words(block.size))
        m->expect(m, stream, block.pointer, whole_words(block.size), block.value);
}

void give_back(struct block block, weir_stream stream)
{
    verify(block, stream);
    OK(weir_free(weir, block.pointer, stream));
}

machine_gate *free_behind_gate(size_t size, weir_stream stream)
{
    struct block block = take(size, stream);
    machine_gate *gate = stall(stream);
    give_back(block, stream);
    return gate;
}

machine_gate *send_behind_gate(size_t size, weir_stream from, weir_stream to)
{
    struct block block = take(size, from);
    join(to, from);
    machine_gate *gate = stall(to);
    give_back(block, to);
    return gate;
}

void free_behind_delay(size_t size, weir_stream stream)
{
    struct block block = take(size, stream);
    m->delay(m, stream, A_WHILE);
    give_back(block, stream);
}

void make_holes(struct block *kept, size_t count, size_t size, weir_stream stream)
{
    struct block doomed[16];
    CHECK_LE(count, LENGTH(doomed));
    for (size_t i = 0; i < count; i++) {
        doomed[i] = take(size, stream);
        kept[i] = take(size, stream);
    }
    for (size_t i = 0; i < count; i++)
        give_back(doomed[i], stream);
}

weir_work begin_with(weir_work_info info, struct block block)
{
    info.struct_size = sizeof info;
    info.buffers = &block.pointer;
    info.buffer_count = 1;
    weir_work work;
    OK(weir_work_begin(weir, &info, &work));
    return work;
}

weir_work begin_work(weir_work_kind kind, weir_stream stream, weir_comm comm, struct block block)
{
    return BEGIN(block, .kind = kind, .stream = stream, .comm = comm);
}

machine_gate *enqueue_behind_gate(weir_work work, struct block block, weir_stream stream, weir_stream owner)
{
    join(stream, owner);
    machine_gate *gate = stall(stream);
    verify(block, stream);
    OK(weir_work_enqueued(weir, work));
    return gate;
}

struct search {
    const char *name;
    size_t matches;
    weir_work_record record;
};

static void match_record(void *context, const weir_work_record *record)
{
    struct search *search = context;
    if (strncmp(record->name, search->name, sizeof record->name) == 0) {
        search->record = *record;
        search->matches++;
    }
}

weir_work_record record_named(const char *name)
{
    struct search search = {.name = name};
    OK(weir_work_visit(weir, 0, match_record, &search));
    if (search.matches != 1)
        fail_at(PLACE("the records"), "%zu are named \"%s\"", search.matches, name);
    return search.record;
}

uint64_t read_gauge(weir_allocator *allocator, int device, weir_pool pool, weir_gauge gauge, weir_sizes sizes,
                    weir_reading reading)
{
    weir_stats *stats = NULL;
    OK(weir_stats_read(allocator, device, pool, &stats));
    uint64_t value = weir_stats_gauge(stats, gauge, sizes, reading);
    weir_stats_free(stats);
    return value;
}

uint64_t read_counter(weir_allocator *allocator, int device, weir_pool pool, weir_counter counter)
{
    weir_stats *stats = NULL;
    OK(weir_stats_read(allocator, device, pool, &stats));
    uint64_t value = weir_stats_counter(stats, counter);
    weir_stats_free(stats);
    return value;
}

uint64_t read_pool_gauge(weir_comm_pool *pool, weir_gauge gauge)
{
    weir_stats *stats = NULL;
    OK(weir_comm_stats_read(pool, &stats));
    uint64_t value = weir_stats_gauge(stats, gauge, WEIR_SIZES_ALL, WEIR_CURRENT);
    weir_stats_free(stats);
    return value;
}

uint64_t read_pool_counter(weir_comm_pool *pool, weir_counter counter)
{
    weir_stats *stats = NULL;
    OK(weir_comm_stats_read(pool, &stats));
    uint64_t value = weir_stats_counter(stats, counter);
    weir_stats_free(stats);
    return value;
}

void check_usable(void)
{
    weir_stream stream = plain_stream();
    struct block small = take(KIB, stream);
    struct block large = take(8 * MIB, stream);
    give_back(small, stream);
    give_back(large, stream);
    m->stream_synchronize(m, stream);
    destroy_stream(stream);
    OK(weir_check(weir, 0));
}

void start_crowded(size_t blocks, const char *conf)
{
    start(conf);
    leave_room(blocks * BIG + GIB);
}
