/* Communication pools. A fault hits one rank alone, so the simulator also judges that the ranks still agree.
 */
#include <string.h>

#include "script.h"

#define SIZE (24 * MIB)

struct rank {
    weir_comm_pool *pool;
    weir_comm comm;
    weir_stream stream;
};

static void all_reduce(const struct rank ranks[DEVICES], size_t size)
{
    struct block blocks[DEVICES];
    weir_work works[DEVICES];
    for (int i = 0; i < DEVICES; i++) {
        blocks[i] = get_comm(ranks[i].pool, size, ranks[i].stream);
        works[i] = start_work((weir_work_info){.device = i, .stream = ranks[i].stream, .comm = ranks[i].comm},
                              blocks[i]);
    }
    for (int i = 0; i < DEVICES; i++)
        m->all_reduce(m, ranks[i].comm, ranks[i].stream, blocks[i].pointer, blocks[i].pointer, size);
    uint32_t sum = blocks[0].value + blocks[1].value;
    for (int i = 0; i < DEVICES; i++) {
        STEP(weir_work_enqueued(weir, works[i]));
        put((struct block){blocks[i].pointer, size, sum}, ranks[i].stream);
    }
}

static void run_two_ranks(uint32_t flags)
{
    struct rank ranks[DEVICES];
    weir_sim_counts counts;
    make_comms(DEVICES, flags);
    for (int i = 0; i < DEVICES; i++) {
        ranks[i] = (struct rank){default_comm_pool(i), belongings.comms[i], open_stream(i)};
        OK(weir_sim_comm_set_busy_time(m->sim, ranks[i].comm, flags ? 2 * US : 0));
        STEP(weir_comm_reserve(ranks[i].pool, 2 * MIB, NULL));
        attach(ranks[i].pool, ranks[i].comm);
    }
    all_reduce(ranks, SIZE);
    all_reduce(ranks, KIB);
    CHECK_EQ(digest_of(ranks[0].pool), digest_of(ranks[1].pool));
    for (int i = 0; i < DEVICES; i++) {
        STEP(weir_comm_release(ranks[i].pool, 0));
        STEP(weir_comm_detach(ranks[i].pool, ranks[i].comm));
        STEP(weir_comm_trim(ranks[i].pool));
    }
    OK(weir_sim_comm_counts(m->sim, NULL, &counts));
    CHECK_EQ(counts.eligible, 2);
}

SCENARIO(comm, two_ranks, RETAINED)
{
    run_two_ranks(0);
}

SCENARIO(comm, two_ranks_without_blocking, RETAINED)
{
    run_two_ranks(WEIR_SIM_COMM_NON_BLOCKING);
}

/* Once NCCL has taken a window, a failure stops the pool, and every rank must start it afresh. */
static void use_windows(uint32_t flags)
{
    weir_stream stream = open_stream(0);
    weir_comm_pool *pool = NULL;
    make_comms(1, flags);
    weir_comm comm = belongings.comms[0];
    OK(weir_sim_comm_set_busy_time(m->sim, comm, flags ? 2 * US : 0));
    STEP(weir_comm_pool_create(weir, 0, WEIR_COMM_SYMMETRIC, &pool));
    attach(pool, comm);
    TRY(weir_comm_reserve(pool, SIZE, NULL), .wanted = WEIR_OK)
    {
        CHECK(!strstr(weir_last_error(), "ncclMemFree")); /* undoing it is never the cause */
        LIFTED(weir_comm_reset(pool));
        LIFTED(weir_comm_trim(pool));
    }
    put(get_comm(pool, SIZE, stream), stream);
    STEP(weir_comm_trim(pool));
    TRY(weir_comm_reserve(pool, SIZE, NULL), .wanted = WEIR_OK)
    LIFTED(weir_comm_reset(pool));
    CHECK_GE(POOL_COUNTER(pool, REGISTRATIONS), 2);
    STEP(weir_comm_detach(pool, comm));
    STEP(weir_comm_pool_destroy(pool));
    OK(weir_sim_comm_wait(m->sim, comm));
}

SCENARIO(comm, windows, RETAINED)
{
    use_windows(0);
}

SCENARIO(comm, windows_without_blocking, RECORDED)
{
    use_windows(WEIR_SIM_COMM_NON_BLOCKING);
}

SCENARIO(comm, windows_that_nccl_lacks, RETAINED)
{
    OK(weir_sim_set_nccl(m->sim, 22700, false));
    use_windows(0);
}

SCENARIO(comm, buffers_that_change_stream, PLAIN | OLD_DRIVER)
{
    weir_stream streams[] = {open_stream(0), open_stream(0)}, reader = open_stream(0);
    weir_comm_pool *pool = default_comm_pool(0);
    for (size_t i = 0; i < 4; i++) {
        weir_stream stream = streams[i % 2];
        struct block block = get_comm(pool, SIZE, stream);
        read_late(block, reader, stream);
        if (i == 1)
            STEP(weir_record_stream(weir, block.pointer, reader));
        (i == 1 ? put : put_unjoined)(block, stream);
    }
    CHECK_EQ(POOL_GAUGE(pool, HANDLES), 1);
    REACHES(POOL_COUNTER(pool, STREAM_WAITS) + weir_sim_calls(m->sim, "cuCtxSynchronize") >= 3);
    STEP(weir_comm_trim(pool));
}

SCENARIO(comm, a_segment_on_a_full_card, RETAINED)
{
    weir_stream stream = open_stream(0);
    weir_comm_pool *pool = default_comm_pool(0);
    void *pointer = NULL;
    fill_card(SIZE + 8 * MIB);
    put(get(SIZE, stream), stream);
    struct block block = get_comm(pool, SIZE, stream);
    REACHES(POOL_COUNTER(pool, FULL_CARD) == 1);
    TRY(weir_comm_alloc(pool, SIZE, stream, &pointer), .wanted = WEIR_ERROR_OUT_OF_MEMORY)
    CHECK(pointer == NULL);
    put(block, stream);
}

static bool gather_twins(void *context, const void *mine, void *all, size_t size)
{
    (void)context;
    memcpy(all, mine, size);
    memcpy((char *)all + size, mine, size);
    return true;
}

static bool holds_all(void *context, const void *segment)
{
    (void)context, (void)segment;
    return true;
}

SCENARIO(comm, a_pool_of_its_own, RETAINED)
{
    weir_stream stream = open_stream(0);
    weir_comm_pool *pool = NULL;
    weir_stats *stats = NULL;
    uint64_t number = 0;
    size_t offset = 0;
    STEP(weir_comm_pool_create(weir, 0, WEIR_COMM_REGISTERED, &pool));
    STEP(weir_comm_note_party(pool, "group", holds_all, NULL));
    struct block small = get_comm(pool, KIB, stream), large = get_comm(pool, SIZE, stream);
    make_comms(1, 0);
    attach(pool, belongings.comms[0]);
    CHECK_EQ(POOL_COUNTER(pool, REGISTRATIONS) - POOL_COUNTER(pool, DEREGISTRATIONS), 2);
    STEP(weir_comm_locate(weir, large.pointer, &number, &offset));
    CHECK_EQ(number, 1);
    STEP(weir_comm_digest(pool, &number));
    STEP(weir_comm_verify(pool, 2, gather_twins, NULL));
    STEP(weir_comm_stats_read(pool, &stats));
    weir_stats_free(stats);
    put(small, stream);
    put(large, stream);
    STEP(weir_comm_detach(pool, belongings.comms[0]));
    STEP(weir_comm_pool_destroy(pool));
}

SCENARIO(comm, the_pools_off, RETAINED, .conf = "comm_pool:off")
{
    weir_stream stream = open_stream(0);
    weir_comm_pool *pool = default_comm_pool(0);
    make_comms(1, 0);
    attach(pool, belongings.comms[0]);
    STEP(weir_comm_reserve(pool, SIZE, NULL));
    put(get_comm(pool, KIB, stream), stream);
    STEP(weir_comm_detach(pool, belongings.comms[0]));
}

SCENARIO(comm, a_consolidation, RETAINED | RECORDED)
{
    weir_stream stream = open_stream(0);
    weir_comm_pool *pool = default_comm_pool(0);
    make_comms(1, 0);
    attach(pool, belongings.comms[0]);
    for (size_t size = 64 * MIB; size < 200 * MIB; size += size / 2)
        put(get_comm(pool, size, stream), stream);
    TRY(weir_comm_consolidate(pool), .wanted = WEIR_OK)
    REFUSED(UNFAILED(weir_comm_alloc(pool, MIB, stream, &(void *){NULL})), WEIR_ERROR_INVALID_STATE,
            "not finished");
    CHECK_EQ(POOL_GAUGE(pool, HANDLES), 1);
    put(get_comm(pool, 144 * MIB, stream), stream);
    STEP(weir_comm_detach(pool, belongings.comms[0]));
    STEP(weir_comm_trim(pool));
}
