/* A private pool places alike on every rank. The ranks are played in turn, each on a machine of its own. */
#include "behaviour.h"
#include "dice.h"
#include "private_steps.h"

#include <string.h>

SUITE(private_ranks);

#define ARENA (8 * GIB)
#define MOST_SEGMENTS 256
#define STEPS 300
#define SLOTS 24

/* What one rank alone experiences. */
struct fortune {
    bool reversed;     /* each segment lies below the one before */
    uint64_t lag;      /* of its streams */
    size_t neighbours; /* the size of other memory that it takes and frees meanwhile */
};

/* What all must agree on. Segments are numbered as they are made. */
struct outcome {
    size_t segment[STEPS], offset[STEPS], sizes[MOST_SEGMENTS], released[MOST_SEGMENTS];
};

static struct rank {
    struct fortune fortune;
    struct outcome outcome;
    char *arena, *bases[MOST_SEGMENTS];
    size_t used, made, gone;
} rank;

static void *supply(void *context, int device, size_t size, weir_stream stream)
{
    (void)context, (void)device, (void)stream;
    if (rank.made == MOST_SEGMENTS || rank.used + size > ARENA)
        return NULL;
    size_t offset = rank.fortune.reversed ? ARENA - rank.used - size : rank.used;
    rank.used += size;
    rank.outcome.sizes[rank.made] = size;
    return rank.bases[rank.made++] = rank.arena + offset;
}

static size_t segment_around(const char *pointer)
{
    size_t number = 0;
    while ((size_t)(pointer - rank.bases[number]) >= rank.outcome.sizes[number])
        number++;
    return number;
}

static void take_back(void *context, int device, void *segment, size_t size)
{
    (void)context, (void)device, (void)size;
    rank.outcome.released[rank.gone++] = segment_around(segment);
}

static weir_private_pool *start_rank(struct fortune fortune, uint32_t flags)
{
    weir_private_info info = {sizeof info, 0, flags, supply, take_back, NULL, NULL};
    weir_private_pool *pool = NULL;
    start(NULL);
    rank = (struct rank){.fortune = fortune};
    OK(weir_alloc(weir, 0, ARENA, plain_stream(), (void **)&rank.arena));
    weir = another_allocator(NULL);
    OK(weir_private_create(weir, &info, &pool));
    return pool;
}

/* Few sizes, so that free parts tie. Some blocks are read on a third stream, which the host then waits for.
 */
static struct outcome place(struct fortune fortune, uint32_t flags, uint64_t seed)
{
    static const size_t sizes[] = {512 * KIB, MIB, 4 * MIB, 8 * MIB, 12 * MIB, 24 * MIB};
    weir_private_pool *pool = start_rank(fortune, flags);
    weir_stream streams[] = {new_stream(), new_stream()}, reader = new_stream();
    struct dice dice = dice_from(seed);
    void *slots[SLOTS] = {0};
    for (size_t step = 0; step < STEPS; step++) {
        void **slot = &slots[roll(&dice, SLOTS)];
        weir_stream stream = streams[roll(&dice, 2)];
        bool is_read = *slot && one_in(&dice, 4);
        m->delay(m, is_read ? reader : stream, fortune.lag);
        if (is_read)
            OK(weir_record_stream(weir, *slot, reader));
        OK(weir_free_unjoined(weir, *slot));
        if (fortune.neighbours && step % 16 == 0)
            give_back(take(fortune.neighbours, stream), stream);
        if (is_read)
            m->stream_synchronize(m, reader);
        OK(weir_private_alloc(pool, sizes[roll(&dice, LENGTH(sizes))], stream, slot));
        size_t segment = rank.outcome.segment[step] = segment_around(*slot);
        rank.outcome.offset[step] = (size_t)((char *)*slot - rank.bases[segment]);
    }
    finish();
    return rank.outcome;
}

LONG_SIM_BEHAVIOUR(private_ranks, addresses_the_pace_of_streams_and_other_memory_change_no_placement)
{
    static const struct fortune others[] = {{.reversed = true}, {.lag = MS}, {true, 5 * MS, 2 * MIB}};
    for (uint64_t seed = 1; seed <= 4; seed++) {
        uint32_t flags = seed % 2 ? 0 : WEIR_PRIVATE_NO_SPLIT;
        struct outcome first = place((struct fortune){0}, flags, seed);
        for (size_t i = 0; i < LENGTH(others); i++) {
            struct outcome other = place(others[i], flags, seed);
            CHECK(memcmp(&first, &other, sizeof first) == 0);
        }
    }
}

/* The younger segment's fence has passed, or has not, when the older one is freed. */
SIM_BEHAVIOUR(private_ranks, a_trim_releases_segments_oldest_first_whichever_is_idle_first)
{
    for (uint64_t lag = 0; lag <= A_WHILE; lag += A_WHILE) {
        weir_private_pool *pool = start_rank((struct fortune){.reversed = true}, WEIR_PRIVATE_TRIMMABLE);
        weir_stream stream = new_stream();
        struct block older = take_private(pool, 32 * MIB, stream),
                     younger = take_private(pool, 32 * MIB, stream);
        drop(younger, stream);
        m->delay(m, stream, MS);
        OK(weir_trim(weir, 0, WEIR_TRIM_IDLE));
        m->delay(m, stream, lag);
        drop(older, stream);
        OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
        CHECK(rank.gone == 2 && rank.outcome.released[0] == 0 && rank.outcome.released[1] == 1);
        finish();
    }
}
