/* What limits the diagnosis. */
#include <inttypes.h>

#include "base/bytes.h"
#include "tools/report/diff.h"
#include "tools/report/phrases.h"
#include "tools/report/stall.h"

static bool is_cut_short(const struct summary *rank)
{
    return rank->facts.cut_short;
}

static bool began_mid_run(const struct summary *rank)
{
    return rank->mid_run && !rank->facts.ring && history_of(rank) == HISTORY_WHOLE;
}

static bool has_no_history(const struct summary *rank)
{
    return history_of(rank) == HISTORY_NONE;
}

static bool has_short_history(const struct summary *rank)
{
    return history_of(rank) == HISTORY_SHORT;
}

static bool is_ring(const struct summary *rank)
{
    return rank->facts.ring;
}

static bool skipped_frees(const struct summary *rank)
{
    return rank->facts.skipped_frees;
}

static bool is_simulated(const struct summary *rank)
{
    return rank->facts.simulated;
}

static bool is_text(const struct summary *rank)
{
    return rank->facts.kind == TRACE_TEXT;
}

static bool ends_rising(const struct summary *rank)
{
    return rank->growth_count && rank->growths[0].kind == GROWTH_UNCLEAR;
}

static bool ends_holding(const struct summary *rank)
{
    const struct stall *stall = rank->stalls;
    return rank->stall_count && rank->facts.cut_short && stall->kind == STALL_STREAM && !stall->timed_out &&
           stall->age >= LONG_UNFINISHED;
}

static void say_skipped(FILE *out, const struct summary *rank)
{
    weir_say_count(out, rank->facts.skipped_frees, "free");
    fputs(" of unknown blocks, so live bytes are understated.", out);
}

static void say_how_to_record(FILE *out, const struct summary *rank)
{
    (void)rank;
    fputs("Call torch.cuda.memory._record_memory_history() at the job's start, with max_entries high enough "
          "for the whole run.",
          out);
}

static void say_rise(FILE *out, const struct summary *rank)
{
    fprintf(out, "by %s with ", BYTES_TEXT(rank->growths[0].share.bytes));
    weir_say_share(out, &rank->growths[0].share);
    fputs(", with little freed, as in one forward pass. A longer trace would tell that from a leak.", out);
}

static void say_holding(FILE *out, const struct summary *rank)
{
    fprintf(out, "%s behind ", BYTES_TEXT(rank->stalls->held));
    weir_say_stream(out, rank->stalls->stream, rank->stalls->handle);
    fprintf(out, " for the last %s. The job was idle, or that stream had stalled.",
            TIME_TEXT(rank->stalls->age));
}

static const struct note {
    const char *kind;
    bool (*holds)(const struct summary *rank);
    const char *text;
    void (*go_on)(FILE *out, const struct summary *first);
} notes[] = {
    {"still_rising", ends_rising, "Live bytes were still rising at the end, ", say_rise},
    {"still_held", ends_holding, "Still held: ", say_holding},
    {"cut_short", is_cut_short,
     "Cut short: the process still runs, was killed or called _exit, or the disk was full.", NULL},
    {"mid_run", began_mid_run, "Began mid-run: an earlier peak would not show.", NULL},
    {"no_history", has_no_history, "The snapshot has no history, so it shows one moment and not the peak. ",
     say_how_to_record},
    {"short_history", has_short_history,
     "The snapshot's history may miss the peak: it never uses much that was reserved before. ",
     say_how_to_record},
    {"ring", is_ring,
     "Only the events before an out of memory: too few may hide a leak, and ranks are not compared.", NULL},
    {"skipped_frees", skipped_frees, "Skipped ", say_skipped},
    {"simulated", is_simulated, "Recorded on the simulator: no figure is from hardware.", NULL},
    {"text", is_text, "A text trace has no times, tags, streams or reserved memory.", NULL},
};

static weir_status tell(const struct diagnosis *diagnosis, const struct note *note, const rank_array *ranks,
                        note_visitor visit, void *context)
{
    char *text = NULL;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    if (!out)
        return WEIR_FAIL_HOST_MEMORY();
    fputs(note->text, out);
    if (note->go_on)
        note->go_on(out, ranks->items[0]);
    if (ranks->count < diagnosis->ranks.count) {
        fputs(" (", out);
        weir_say_ranks(out, ranks);
        fputc(')', out);
    }
    bool written = fclose(out) == 0;
    if (written)
        visit(context, note->kind, ranks, text);
    free(text);
    return written ? WEIR_OK : WEIR_FAIL_HOST_MEMORY();
}

static weir_status tell_if_any(const struct diagnosis *diagnosis, const struct note *note, note_visitor visit,
                               void *context)
{
    rank_array ranks = {0};
    weir_status status = WEIR_OK;
    for (size_t i = 0; i < diagnosis->ranks.count && status == WEIR_OK; i++) {
        struct summary *rank = diagnosis->ranks.items[i];
        if (note->holds(rank))
            status = ARRAY_PUSH(&ranks, rank);
    }
    if (status == WEIR_OK && ranks.count)
        status = tell(diagnosis, note, &ranks, visit, context);
    free(ranks.items);
    return status;
}

static void tell_of_the_job(const struct diagnosis *diagnosis, note_visitor visit, void *context)
{
    const rank_array none = {0};
    const struct summary *previous = NULL;
    int64_t present = 0, world = 0;
    bool repeated = false;
    for (size_t i = 0; i < diagnosis->ranks.count; i++) {
        struct summary *rank = diagnosis->ranks.items[i];
        const struct process *process = &rank->facts.process;
        if (process->rank < 0)
            continue;
        bool again = previous && previous->facts.process.rank == process->rank;
        repeated |= again && previous->input != rank->input && !previous->facts.ring && !rank->facts.ring;
        present += !again;
        world = process->world_size > world ? process->world_size : world;
        previous = rank;
    }
    char text[128];
    snprintf(text, sizeof text, "Only %" PRId64 " of the job's %" PRId64 " ranks %s here.", present, world,
             present == 1 ? "is" : "are");
    if (present < world)
        visit(context, "missing_ranks", &none, text);
    if (repeated)
        visit(context, "repeated_ranks", &none,
              "A rank has several traces: they may be from different runs.");
    if (diagnosis->sequences.overflowed && diagnosis->ranks.count > 1)
        visit(context, "partly_compared", &none, "The ranks made too many steps to compare them all.");
}

weir_status weir_notes_visit(const struct diagnosis *diagnosis, note_visitor visit, void *context)
{
    for (size_t i = 0; i < sizeof notes / sizeof *notes; i++)
        WEIR_TRY(tell_if_any(diagnosis, &notes[i], visit, context));
    tell_of_the_job(diagnosis, visit, context);
    return WEIR_OK;
}

struct side_teller {
    const char *side;
    note_visitor visit;
    void *context;
};

static void tell_of_side(void *context, const char *kind, const rank_array *ranks, const char *text)
{
    const struct side_teller *teller = context;
    char sentence[4096];
    snprintf(sentence, sizeof sentence, "%s: %s", teller->side, text);
    if (strcmp(kind, "text") != 0)
        teller->visit(teller->context, kind, ranks, sentence);
}

weir_status weir_diff_notes_visit(const struct diff *diff, note_visitor visit, void *context)
{
    const rank_array none = {0};
    for (const struct remark *remark = diff->remarks; remark->kind; remark++)
        visit(context, remark->kind, &none, remark->text);
    for (size_t side = 0; side < SIDES; side++) {
        struct side_teller teller = {side == BEFORE ? "Before" : "After", visit, context};
        if (diff->highest[side]->oom.count)
            tell_of_side(&teller, "out_of_memory", &none,
                         "Ran out of memory, so it needs more than this peak.");
        WEIR_TRY(weir_notes_visit(&diff->runs[side], tell_of_side, &teller));
    }
    return WEIR_OK;
}
