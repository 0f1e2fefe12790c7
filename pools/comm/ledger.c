#include "pools/comm/ledger.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "base/error.h"

#define DIGEST_START 1

weir_status weir_ledger_init(struct ledger *ledger, uint64_t capacity)
{
    *ledger = (struct ledger){.digest = DIGEST_START, .capacity = capacity};
    if (capacity && !(ledger->ring = calloc(capacity, sizeof *ledger->ring)))
        return WEIR_FAIL_HOST_MEMORY();
    return WEIR_OK;
}

void weir_ledger_destroy(struct ledger *ledger)
{
    free(ledger->ring);
}

void weir_ledger_restart(struct ledger *ledger)
{
    ledger->digest = DIGEST_START;
    ledger->count = 0;
}

weir_status weir_ledger_copy(const struct ledger *ledger, struct ledger *copy)
{
    WEIR_TRY(weir_ledger_init(copy, ledger->capacity));
    if (copy->ring)
        memcpy(copy->ring, ledger->ring, min_u64(ledger->count + 1, ledger->capacity) * sizeof *copy->ring);
    copy->digest = ledger->digest;
    copy->count = ledger->count;
    return WEIR_OK;
}

static void digest(struct ledger *ledger, uint64_t word)
{
    ledger->digest = mix_bits(ledger->digest ^ word) + 1;
}

void weir_ledger_note_block(struct ledger *ledger, uint64_t segment, uint64_t offset, uint64_t size)
{
    uint64_t before = ledger->digest;
    digest(ledger, segment);
    digest(ledger, offset);
    digest(ledger, size);
    ledger->count++;
    if (ledger->capacity)
        ledger->ring[ledger->count % ledger->capacity] =
            (struct placement){segment, offset, size, before, ledger->digest};
}

void weir_ledger_note_segment(struct ledger *ledger, uint64_t segment, uint64_t size)
{
    digest(ledger, ~segment);
    digest(ledger, size);
}

/* What a rank says in each exchange. */
struct statement {
    uint64_t digest, count;
    uint64_t oldest; /* the first allocation that it still knows */
    struct placement placement;
};

struct inquiry {
    const struct ledger *ledger;
    int ranks;
    weir_all_gather all_gather;
    void *context;
    struct statement *all;
};

static uint64_t oldest_of(const struct ledger *ledger)
{
    return excess(ledger->count, ledger->capacity) + 1;
}

/* Exchanges statements about one allocation. A rank that does not know it says nothing of it: size 0. */
static weir_status ask(struct inquiry *inquiry, uint64_t allocation)
{
    const struct ledger *ledger = inquiry->ledger;
    struct statement mine = {.digest = ledger->digest, .count = ledger->count, .oldest = oldest_of(ledger)};
    if (allocation >= mine.oldest && allocation <= mine.count)
        mine.placement = ledger->ring[allocation % ledger->capacity];
    if (!inquiry->all_gather(inquiry->context, &mine, inquiry->all, sizeof mine))
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE,
                         "the all_gather callback failed, so the ranks were not compared");
    return WEIR_OK;
}

/* The first rank that disagrees with rank 0, about everything or about the allocation asked for; 0 if none.
 */
static int find_dissenter(const struct inquiry *inquiry, bool overall)
{
    const struct statement *all = inquiry->all;
    for (int rank = 1; rank < inquiry->ranks; rank++)
        if (overall ? all[rank].digest != all[0].digest || all[rank].count != all[0].count
                    : all[rank].placement.digest_after != all[0].placement.digest_after)
            return rank;
    return 0;
}

static bool agreed_before(const struct inquiry *inquiry)
{
    for (int rank = 1; rank < inquiry->ranks; rank++)
        if (inquiry->all[rank].placement.digest_before != inquiry->all[0].placement.digest_before)
            return false;
    return true;
}

static bool same_place(const struct placement *a, const struct placement *b)
{
    return a->segment == b->segment && a->offset == b->offset && a->size == b->size;
}

static weir_status report_beyond_history(uint64_t allocation)
{
    return WEIR_FAIL(WEIR_ERROR_RANKS_DIFFER,
                     "the ranks diverged at or before allocation %" PRIu64
                     ", which is older than comm_history "
                     "reaches; raise that option, or verify more often",
                     allocation);
}

/* The ranks have just been asked about this allocation, and disagree. Earlier ones agree, if they are known.
 */
static weir_status report_placement(const struct inquiry *inquiry, uint64_t allocation, bool earlier_known)
{
    int rank = find_dissenter(inquiry, false);
    const struct placement *first = &inquiry->all[0].placement, *other = &inquiry->all[rank].placement;
    if (!earlier_known && !agreed_before(inquiry))
        return report_beyond_history(allocation);
    if (same_place(first, other))
        return WEIR_FAIL(WEIR_ERROR_RANKS_DIFFER,
                         "the ranks diverged just before allocation %" PRIu64
                         ": rank 0 and rank %d reserved or released different segments",
                         allocation, rank);
    return WEIR_FAIL(WEIR_ERROR_RANKS_DIFFER,
                     "the ranks diverged at allocation %" PRIu64 ": rank 0 has %" PRIu64
                     " bytes in segment %" PRIu64 " at offset %" PRIu64 ", and rank %d has %" PRIu64
                     " bytes in segment %" PRIu64 " at offset %" PRIu64,
                     allocation, first->size, first->segment, first->offset, rank, other->size,
                     other->segment, other->offset);
}

/* The ranks agree about the allocations that all of them have made. */
static weir_status report_tail(const struct inquiry *inquiry, uint64_t common)
{
    int behind = 0, ahead = 0;
    for (int rank = inquiry->ranks - 1; rank >= 0; rank--)
        *(inquiry->all[rank].count == common ? &behind : &ahead) = rank;
    if (inquiry->all[ahead].count == common)
        return WEIR_FAIL(WEIR_ERROR_RANKS_DIFFER,
                         "the ranks diverged after allocation %" PRIu64
                         ", their latest: rank 0 and rank %d reserved or released different segments",
                         common, find_dissenter(inquiry, true));
    return WEIR_FAIL(WEIR_ERROR_RANKS_DIFFER,
                     "the ranks diverged at allocation %" PRIu64 ": rank %d has made it, and rank %d has not",
                     common + 1, ahead, behind);
}

/* Digests that have once differed go on differing, so the first such allocation is found by bisection. */
static weir_status locate(struct inquiry *inquiry)
{
    uint64_t oldest = 1, common = UINT64_MAX;
    for (int rank = 0; rank < inquiry->ranks; rank++) {
        oldest = max_u64(oldest, inquiry->all[rank].oldest);
        common = min_u64(common, inquiry->all[rank].count);
    }
    if (common && oldest > common)
        return report_beyond_history(common + 1);
    uint64_t low = oldest, high = common + 1;
    while (low < high) {
        uint64_t middle = low + (high - low) / 2;
        WEIR_TRY(ask(inquiry, middle));
        if (find_dissenter(inquiry, false))
            high = middle;
        else
            low = middle + 1;
    }
    if (high > common)
        return report_tail(inquiry, common);
    WEIR_TRY(ask(inquiry, high));
    return report_placement(inquiry, high, high > oldest || high == 1);
}

weir_status weir_ledger_compare(const struct ledger *ledger, int ranks, weir_all_gather all_gather,
                                void *context)
{
    struct inquiry inquiry = {ledger, ranks, all_gather, context,
                              calloc((size_t)ranks, sizeof(struct statement))};
    if (!inquiry.all)
        return WEIR_FAIL_HOST_MEMORY();
    weir_status status = ask(&inquiry, 0);
    if (status == WEIR_OK && find_dissenter(&inquiry, true))
        status = locate(&inquiry);
    free(inquiry.all);
    return status;
}
