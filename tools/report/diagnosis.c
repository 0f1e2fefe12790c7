#include "tools/report/diagnosis.h"

#include <inttypes.h>

#include "tools/report/tally.h"
#include "tools/report/texts.h"

weir_status weir_diagnosis_add(struct diagnosis *diagnosis, size_t input, const char *path,
                               struct trace *trace)
{
    size_t first = diagnosis->ranks.count;
    WEIR_TRY(weir_tally_trace(trace, diagnosis));
    for (size_t i = first; i < diagnosis->ranks.count; i++) {
        diagnosis->ranks.items[i]->input = input;
        diagnosis->ranks.items[i]->path = path;
    }
    return WEIR_OK;
}

void weir_diagnosis_destroy(struct diagnosis *diagnosis)
{
    for (size_t i = 0; i < diagnosis->findings.count; i++) {
        free(diagnosis->findings.items[i].ranks.items);
        free(diagnosis->findings.items[i].others.items);
    }
    for (size_t i = 0; i < diagnosis->ranks.count; i++)
        weir_summary_destroy(diagnosis->ranks.items[i]);
    free(diagnosis->findings.items);
    free(diagnosis->ranks.items);
    weir_sequences_destroy(&diagnosis->sequences);
    weir_texts_clear(&diagnosis->texts);
}

static bool same_process(const struct summary *a, const struct summary *b)
{
    const struct process *x = &a->facts.process, *y = &b->facts.process;
    return x->pid == y->pid && x->rank == y->rank && strcmp(x->host, y->host) == 0;
}

/* A ring adds nothing to a recording of its process that has the out of memory, or to a later ring. */
static bool supersedes(const struct summary *other, const struct summary *ring)
{
    if (other == ring || other->facts.kind != TRACE_RECORDING || !same_process(other, ring))
        return false;
    if (!ring->oom.count)
        return !other->facts.ring || other->oom.count;
    if (other->device != ring->device || !other->oom.count)
        return false;
    uint64_t its = other->facts.started + other->duration, own = ring->facts.started + ring->duration;
    return !other->facts.ring || (its != own ? its > own : other->input > ring->input);
}

static void leave_out_rings(struct diagnosis *diagnosis)
{
    rank_array *ranks = &diagnosis->ranks;
    for (size_t i = ranks->count; i-- > 0;) {
        struct summary *ring = ranks->items[i];
        size_t other = 0;
        while (ring->facts.ring && other < ranks->count && !supersedes(ranks->items[other], ring))
            other++;
        if (!ring->facts.ring || other == ranks->count)
            continue;
        weir_summary_destroy(ring);
        ranks->items[i] = ranks->items[--ranks->count];
    }
}

static int compare_ranks(const void *left, const void *right)
{
    const struct summary *a = *(struct summary *const *)left, *b = *(struct summary *const *)right;
    uint64_t x = (uint64_t)a->facts.process.rank, y = (uint64_t)b->facts.process.rank;
    if (x != y)
        return x < y ? -1 : 1;
    if (a->input != b->input)
        return a->input < b->input ? -1 : 1;
    return (a->device > b->device) - (a->device < b->device);
}

static const char *file_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* What a rank has in common with others, and so what its label must add. */
struct likeness {
    bool file, number, name, several_files;
};

static struct likeness likeness_of(const rank_array *ranks, const struct summary *rank)
{
    struct likeness likeness = {0};
    for (size_t i = 0; i < ranks->count; i++) {
        const struct summary *other = ranks->items[i];
        if (other->input == rank->input) {
            likeness.file |= other != rank;
            continue;
        }
        likeness.several_files = true;
        likeness.number |= other->facts.process.rank == rank->facts.process.rank;
        likeness.name |= strcmp(file_name(other->path), file_name(rank->path)) == 0;
    }
    return likeness;
}

static weir_status label(struct diagnosis *diagnosis, struct summary *rank)
{
    struct likeness alike = likeness_of(&diagnosis->ranks, rank);
    const char *file = alike.name ? rank->path : file_name(rank->path);
    int64_t number = rank->facts.process.rank;
    char device[32] = "", text[512];
    if (alike.file)
        snprintf(device, sizeof device, " device %" PRIu32, rank->device);
    if (number >= 0 && alike.number)
        snprintf(text, sizeof text, "rank %" PRId64 "%s (%.400s)", number, device, file);
    else if (number >= 0)
        snprintf(text, sizeof text, "rank %" PRId64 "%s", number, device);
    else if (alike.file && !alike.several_files)
        snprintf(text, sizeof text, "%s", device + 1);
    else
        snprintf(text, sizeof text, "%.400s%s", strcmp(file, "-") == 0 ? "standard input" : file, device);
    rank->numbered = number >= 0 && !alike.number && !alike.file;
    return weir_texts_keep(&diagnosis->texts, text, &rank->label);
}

weir_status weir_diagnosis_conclude(struct diagnosis *diagnosis)
{
    rank_array *ranks = &diagnosis->ranks;
    leave_out_rings(diagnosis);
    qsort(ranks->items, ranks->count, sizeof(struct summary *), compare_ranks);
    for (size_t i = 0; i < ranks->count; i++)
        WEIR_TRY(label(diagnosis, ranks->items[i]));
    return diagnosis->for_comparison ? WEIR_OK : weir_findings_draw(diagnosis);
}

struct summary *weir_highest_rank(const struct diagnosis *diagnosis)
{
    struct summary *highest = diagnosis->ranks.items[0];
    for (size_t i = 1; i < diagnosis->ranks.count; i++)
        if (diagnosis->ranks.items[i]->peak.all.live > highest->peak.all.live)
            highest = diagnosis->ranks.items[i];
    return highest;
}
