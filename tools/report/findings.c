/* Draws the findings. Each is described for its worst rank, and lists the others, so that their number does
 * not grow with the job. */
#include <weir/work.h>

#include "base/bytes.h"
#include "tools/report/diagnosis.h"
#include "tools/report/stall.h"

#define LEAST_PEAK_DIFFERENCE (4 * MIB)
#define LEAST_HELD (256 * MIB)
#define LEAST_CACHED GIB
#define LEAST_CACHED_BY_PYTORCH (64 * MIB)
#define LEAST_STORM 256
#define NS_A_MOVE 50000

static weir_status add_finding(struct diagnosis *diagnosis, enum finding_kind kind,
                               const struct summary *rank, struct finding **added)
{
    WEIR_TRY(ARRAY_PUSH(&diagnosis->findings, (struct finding){.kind = kind, .rank = rank}));
    *added = &diagnosis->findings.items[diagnosis->findings.count - 1];
    return WEIR_OK;
}

/* Each of these is 0 for a rank without the trouble, and otherwise says how bad it is. */

static uint64_t oom_of(const struct summary *rank)
{
    return rank->oom.count ? rank->oom.state.all.live + 1 : 0;
}

static uint64_t overflow_of(const struct summary *rank)
{
    return rank->overflow.peak;
}

static uint64_t held_of(const struct summary *rank)
{
    uint64_t extra = rank->peak_active - rank->peak.all.live;
    return extra >= max_u64(LEAST_HELD, rank->peak.all.live / 4) ? extra : 0;
}

static uint64_t waits_of(const struct summary *rank)
{
    bool costly = rank->waits.on_full_card && rank->waits.time_on_full_card >= rank->duration / 50;
    return rank->waits.timeouts || costly ? rank->waits.time / 2 + 1 : 0;
}

static uint64_t moves_of(const struct summary *rank)
{
    const struct moves *moves = &rank->moves;
    bool frequent = moves->late_count >= max_u64(LEAST_STORM, moves->late_allocations / 10);
    return frequent && moves->late_count * NS_A_MOVE >= moves->late_time / 20 ? moves->late_count : 0;
}

static uint64_t cached_of(const struct summary *rank)
{
    bool pytorch = rank->facts.kind == TRACE_SNAPSHOT;
    uint64_t spare = excess(rank->peak_reserved, pytorch ? rank->peak.all.live : rank->peak_active);
    uint64_t least = pytorch ? max_u64(LEAST_CACHED_BY_PYTORCH, rank->peak.all.live / 20)
                             : max_u64(LEAST_CACHED, rank->peak_active / 2);
    return spare >= least && history_of(rank) == HISTORY_WHOLE ? spare : 0;
}

static weir_status find_worst(struct diagnosis *diagnosis, enum finding_kind kind,
                              uint64_t (*badness)(const struct summary *))
{
    struct finding *finding = NULL;
    for (size_t i = 0; i < diagnosis->ranks.count; i++) {
        struct summary *rank = diagnosis->ranks.items[i];
        if (!badness(rank))
            continue;
        if (!finding)
            WEIR_TRY(add_finding(diagnosis, kind, rank, &finding));
        if (badness(rank) > badness(finding->rank))
            finding->rank = rank;
        WEIR_TRY(ARRAY_PUSH(&finding->ranks, rank));
    }
    return WEIR_OK;
}

/* An abort or a peer's error is the echo of another rank's failure. */
static int weight_of(const struct stall *stall)
{
    if (stall->kind != STALL_FAILED)
        return stall->kind != STALL_STREAM;
    return stall->failure == WEIR_FAILURE_REMOTE || stall->failure == WEIR_FAILURE_ABORTED ? 2 : 3;
}

static bool tells_more(const struct stall *a, const struct stall *b)
{
    return weight_of(a) != weight_of(b) ? weight_of(a) > weight_of(b) : a->age > b->age;
}

static weir_status list_absent(const struct diagnosis *diagnosis, struct finding *finding)
{
    for (size_t i = 0; i < diagnosis->ranks.count; i++) {
        struct summary *rank = diagnosis->ranks.items[i];
        if (weir_never_began(rank, finding->stall))
            WEIR_TRY(ARRAY_PUSH(&finding->others, rank));
    }
    return WEIR_OK;
}

static size_t count_absent(const struct diagnosis *diagnosis, const struct stall *stall)
{
    size_t count = 0;
    for (size_t i = 0; i < diagnosis->ranks.count; i++)
        count += weir_never_began(diagnosis->ranks.items[i], stall);
    return count;
}

/* The rank that stayed away has old unfinished items of its own, which ended unseen. */
static weir_status find_stall(struct diagnosis *diagnosis)
{
    struct finding *finding = NULL;
    bool explained = false;
    for (size_t i = 0; i < diagnosis->ranks.count; i++) {
        struct summary *rank = diagnosis->ranks.items[i];
        const struct stall *stall = weir_stall_of(&diagnosis->ranks, rank);
        if (!stall)
            continue;
        bool explains = count_absent(diagnosis, stall);
        if (!finding)
            WEIR_TRY(add_finding(diagnosis, FINDING_STALL, rank, &finding));
        if (!finding->stall || (explains != explained ? explains : tells_more(stall, finding->stall))) {
            finding->rank = rank;
            finding->stall = stall;
            explained = explains;
        }
    }
    for (size_t i = 0; finding && i < diagnosis->ranks.count; i++) {
        struct summary *rank = diagnosis->ranks.items[i];
        if (!weir_never_began(rank, finding->stall) && weir_stall_of(&diagnosis->ranks, rank))
            WEIR_TRY(ARRAY_PUSH(&finding->ranks, rank));
    }
    return finding ? list_absent(diagnosis, finding) : WEIR_OK;
}

static weir_status find_divergence(struct diagnosis *diagnosis)
{
    const rank_array *ranks = &diagnosis->ranks;
    struct divergence at;
    struct finding *finding;
    if (!weir_sequences_diverge(&diagnosis->sequences, ranks->items, ranks->count, &at))
        return WEIR_OK;
    WEIR_TRY(add_finding(diagnosis, FINDING_DIVERGENCE, NULL, &finding));
    finding->divergence.at = at;
    for (size_t i = 0; i < ranks->count; i++) {
        struct summary *rank = ranks->items[i];
        const struct step *step = weir_divergence_step(&diagnosis->sequences, &at, rank);
        if (!step)
            continue;
        bool agrees = weir_steps_agree(at.key, step, &at.usual);
        WEIR_TRY(ARRAY_PUSH(agrees ? &finding->others : &finding->ranks, rank));
        if (!agrees && !finding->rank) {
            finding->rank = rank;
            finding->divergence.step = *step;
        }
    }
    if (!finding->rank) {
        free(finding->others.items);
        diagnosis->findings.count--;
    }
    return WEIR_OK;
}

static bool same_blocks(const struct share *a, const struct share *b)
{
    return a->tag == b->tag && a->size == b->size && text_of(a->stack) == text_of(b->stack) &&
           a->own == b->own && (!a->forks || !b->forks || a->stack == b->stack);
}

static bool is_reported(const struct diagnosis *diagnosis, enum finding_kind kind,
                        const struct growth *growth)
{
    for (size_t i = 0; i < diagnosis->findings.count; i++) {
        const struct finding *finding = &diagnosis->findings.items[i];
        if (finding->kind == kind && same_blocks(&finding->growth->share, &growth->share))
            return true;
    }
    return false;
}

static bool grows_alike(const struct summary *rank, const struct growth *growth)
{
    for (size_t i = 0; i < rank->growth_count; i++)
        if (rank->growths[i].kind == growth->kind &&
            (growth->kind == GROWTH_REPLACED || same_blocks(&rank->growths[i].share, &growth->share)))
            return true;
    return false;
}

/* Adds the largest growth that has no finding yet. */
static weir_status find_growth(struct diagnosis *diagnosis, enum finding_kind kind, enum growth_kind wanted)
{
    const rank_array *ranks = &diagnosis->ranks;
    const struct growth *largest = NULL;
    const struct summary *worst = NULL;
    for (size_t i = 0; i < ranks->count; i++)
        for (size_t j = 0; j < ranks->items[i]->growth_count; j++) {
            const struct growth *growth = &ranks->items[i]->growths[j];
            if (growth->kind != wanted || is_reported(diagnosis, kind, growth) ||
                (largest && largest->share.bytes >= growth->share.bytes))
                continue;
            largest = growth;
            worst = ranks->items[i];
        }
    struct finding *finding;
    if (!largest)
        return WEIR_OK;
    WEIR_TRY(add_finding(diagnosis, kind, worst, &finding));
    finding->growth = largest;
    for (size_t i = 0; i < ranks->count; i++) {
        struct summary *rank = ranks->items[i];
        if (grows_alike(rank, largest))
            WEIR_TRY(ARRAY_PUSH(&finding->ranks, rank));
    }
    return WEIR_OK;
}

static weir_status explain_peak(struct finding *finding)
{
    uint64_t difference = finding->rank->peak.all.live - finding->peak.typical->peak.all.live;
    share_array rows = {0};
    weir_status status = weir_shares_compare(&finding->peak.typical->parts, &finding->rank->parts, &rows);
    finding->peak.count = 0;
    for (size_t i = 0; i < rows.count && finding->peak.count < MOST_EXCESSES; i++) {
        struct share row = rows.items[i];
        row.bytes = excess(row.bytes, row.bytes_before);
        if (row.bytes >= difference / 20)
            finding->peak.excesses[finding->peak.count++] = row;
    }
    free(rows.items);
    return status;
}

static int compare_peaks(const void *left, const void *right)
{
    const struct summary *a = *(struct summary *const *)left, *b = *(struct summary *const *)right;
    if (a->peak.all.live != b->peak.all.live)
        return a->peak.all.live < b->peak.all.live ? -1 : 1;
    return (a->input < b->input) - (a->input > b->input);
}

/* A trace that stops well before the highest peak says nothing about it. */
static bool is_comparable(const struct summary *rank, const struct summary *highest)
{
    bool whole = rank->facts.kind == TRACE_RECORDING && !rank->facts.cut_short && rank->allocations &&
                 rank->duration >= highest->peak.time;
    bool same_kind = rank->facts.kind == highest->facts.kind && !rank->facts.ring;
    return same_kind && history_of(rank) == HISTORY_WHOLE &&
           (whole || rank->allocations >= highest->peak.allocations / 4 * 3 + 1);
}

static bool stands_out(const struct summary *rank, const struct summary *typical)
{
    uint64_t least = max_u64(LEAST_PEAK_DIFFERENCE, typical->peak.all.live / 10);
    return !rank->facts.ring && excess(rank->peak.all.live, typical->peak.all.live) >= least;
}

static weir_status find_typical(const struct diagnosis *diagnosis, const struct summary *highest,
                                const struct summary **typical)
{
    rank_array peers = {0};
    weir_status status = WEIR_OK;
    for (size_t i = 0; i < diagnosis->ranks.count && status == WEIR_OK; i++) {
        struct summary *rank = diagnosis->ranks.items[i];
        if (is_comparable(rank, highest))
            status = ARRAY_PUSH(&peers, rank);
    }
    if (peers.count)
        qsort(peers.items, peers.count, sizeof(struct summary *), compare_peaks);
    *typical = peers.count ? peers.items[(peers.count - 1) / 2] : highest;
    free(peers.items);
    return status;
}

static weir_status find_peak_that_differs(struct diagnosis *diagnosis)
{
    const struct summary *highest = weir_highest_rank(diagnosis), *typical;
    struct finding *finding;
    WEIR_TRY(find_typical(diagnosis, highest, &typical));
    if (!stands_out(highest, typical))
        return WEIR_OK;
    WEIR_TRY(add_finding(diagnosis, FINDING_PEAK_DIFFERS, highest, &finding));
    finding->peak.typical = typical;
    WEIR_TRY(explain_peak(finding));
    for (size_t i = 0; i < diagnosis->ranks.count; i++) {
        struct summary *rank = diagnosis->ranks.items[i];
        if (stands_out(rank, typical))
            WEIR_TRY(ARRAY_PUSH(&finding->ranks, rank));
    }
    return WEIR_OK;
}

weir_status weir_findings_draw(struct diagnosis *diagnosis)
{
    for (size_t i = 0; i < MOST_LEAKS; i++)
        WEIR_TRY(find_growth(diagnosis, FINDING_LEAK, GROWTH_LEAK));
    WEIR_TRY(find_worst(diagnosis, FINDING_OUT_OF_MEMORY, oom_of));
    WEIR_TRY(find_worst(diagnosis, FINDING_OVERFLOW, overflow_of));
    WEIR_TRY(find_stall(diagnosis));
    WEIR_TRY(find_divergence(diagnosis));
    WEIR_TRY(find_growth(diagnosis, FINDING_GROWTH, GROWTH_REPLACED));
    WEIR_TRY(find_peak_that_differs(diagnosis));
    WEIR_TRY(find_worst(diagnosis, FINDING_HELD, held_of));
    WEIR_TRY(find_worst(diagnosis, FINDING_WAITS, waits_of));
    WEIR_TRY(find_worst(diagnosis, FINDING_MOVES, moves_of));
    return find_worst(diagnosis, FINDING_CACHED, cached_of);
}
