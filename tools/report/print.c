/* The report for a terminal: the findings, then the rank with the highest peak, NCCL's collectives and the
 * notes. And a comparison of two runs. */
#include "base/bytes.h"
#include "base/text.h"
#include "tools/report/diff.h"
#include "tools/report/phrases.h"

enum {
    WIDTH = 110,
    SHOWN_SITES = 6,
    SHOWN_SHARES = 12,
    ORIGIN_COLUMN = 39,
    SHOWN_HOLDERS = 3,
    SHOWN_RANKS = 4,
    CHANGE_ORIGIN_COLUMN = 42
};

static bool starts_with_unit(const char *text)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "us", "ms", "s", "min", "h"};
    struct text word = {text, strcspn(text, " .,;:")};
    for (size_t i = 0; i < sizeof units / sizeof *units; i++)
        if (weir_text_is(word, units[i]))
            return true;
    return false;
}

/* A number stays with its unit, and a rank with its number. */
static size_t unbroken_length(const char *text)
{
    size_t length = strcspn(text, " ");
    struct text word = {text, length};
    if (text[length] && (starts_with_unit(text + length + 1) || weir_text_is(word, "rank")))
        length += 1 + strcspn(text + length + 1, " ");
    return length;
}

/* Lines after the first are indented as far as lead is long. */
static void print_wrapped(FILE *out, const char *lead, const char *text)
{
    size_t indent = strlen(lead), column = indent;
    fputs(lead, out);
    for (bool first = true; *text; first = false) {
        size_t length = unbroken_length(text);
        if (!first && column + 1 + length > WIDTH) {
            fprintf(out, "\n%*s", (int)indent, "");
            column = indent;
        } else if (!first) {
            fputc(' ', out);
            column++;
        }
        column += fwrite(text, 1, length, out);
        text += length + (text[length] == ' ');
    }
    fputc('\n', out);
}

static weir_status print_finding(const struct diagnosis *diagnosis, size_t place, FILE *out)
{
    struct wording wording;
    weir_status status = weir_finding_word(diagnosis, &diagnosis->findings.items[place], &wording);
    if (status == WEIR_OK) {
        char lead[32];
        snprintf(lead, sizeof lead, "%2zu. ", place + 1);
        print_wrapped(out, lead, wording.summary);
        print_wrapped(out, "    -> ", wording.advice);
        if (*wording.command)
            fprintf(out, "       %s\n", wording.command);
    }
    weir_wording_free(&wording);
    return status;
}

static void print_heading(const struct diagnosis *diagnosis, const struct summary *highest, FILE *out)
{
    static const char *const kinds[] = {"text trace", "recording", "PyTorch snapshot"};
    uint64_t events = 0, duration = 0, lowest = UINT64_MAX;
    for (size_t i = 0; i < diagnosis->ranks.count; i++) {
        const struct summary *rank = diagnosis->ranks.items[i];
        events += rank->events;
        duration = max_u64(duration, rank->duration);
        lowest = min_u64(lowest, rank->peak.all.live);
    }
    if (diagnosis->ranks.count == 1) {
        weir_say_text(out, highest->label);
        fprintf(out, ", a %s: ", kinds[highest->facts.kind]);
    } else {
        fprintf(out, "%s ranks, with peaks from %s to %s: ", COUNT_TEXT(diagnosis->ranks.count),
                BYTES_TEXT(lowest), BYTES_TEXT(highest->peak.all.live));
    }
    weir_say_count(out, events, "event");
    if (duration)
        fprintf(out, " in %s", TIME_TEXT(duration));
    fputs(diagnosis->findings.count ? "\n\nFindings\n" : "\n\nNo findings.\n", out);
}

static void print_usage(FILE *out, const char *name, const struct usage *usage)
{
    fprintf(out, "  %-14s%12s%12s%12s%12s\n", name, BYTES_TEXT(usage->live), BYTES_TEXT(usage->held),
            BYTES_TEXT(weir_cached_bytes(usage)), BYTES_TEXT(usage->reserved));
}

static void print_pools(FILE *out, const struct summary *rank)
{
    const struct memory_state *peak = &rank->peak;
    size_t shown = 0;
    fprintf(out, "  %-14s%12s%12s%12s%12s\n", "pool", "live", "held", "cached", "reserved");
    for (enum pool_kind kind = 0; kind < POOL_KINDS; kind++)
        if (peak->pools[kind].reserved || peak->pools[kind].live || peak->pools[kind].held) {
            print_usage(out, weir_pool_kind_name(kind), &peak->pools[kind]);
            shown++;
        }
    if (shown != 1)
        print_usage(out, "all", &peak->all);
    fprintf(out, "  Most %sreserved: %s.", history_of(rank) == HISTORY_WHOLE ? "ever " : "",
            BYTES_TEXT(rank->peak_reserved));
    if (peak->all.overflow)
        fprintf(out, " Overflow: %s.", BYTES_TEXT(peak->all.overflow));
    if (peak->all.asleep)
        fprintf(out, " Asleep: %s.", BYTES_TEXT(peak->all.asleep));
    if (peak->outside_known)
        fprintf(out, " Outside Weir: %s.", BYTES_TEXT(peak->outside));
    if (rank->card)
        fprintf(out, " Card: %s.", BYTES_TEXT(rank->card));
    if (peak->limit)
        fprintf(out, " Limit: %s.", BYTES_TEXT(peak->limit));
    fputc('\n', out);
}

static void print_amount(FILE *out, const struct share *share, uint64_t whole)
{
    fprintf(out, "  %11s %5.1f%% %9s %-6s  ", BYTES_TEXT(share->bytes),
            100.0 * (double)share->bytes / (double)whole, COUNT_TEXT(share->blocks),
            share->blocks == 1 ? "block" : "blocks");
}

/* The rows of the first few sites. "The rest" never stands for one row. */
static size_t count_shown(const struct breakdown *breakdown)
{
    const struct share *shares = breakdown->shares;
    size_t shown = 0;
    for (size_t sites = 0; shown < min_u64(breakdown->count, SHOWN_SHARES); shown++) {
        size_t first = 0;
        while (weir_shares_compare_sites(&shares[first], &shares[shown]))
            first++;
        if (first == shown && ++sites > SHOWN_SITES)
            break;
    }
    return shown + (breakdown->count == shown + 1);
}

static void print_breakdown(FILE *out, const struct summary *rank)
{
    const struct breakdown *breakdown = &rank->breakdown;
    struct share rest = breakdown->rest;
    size_t shown = count_shown(breakdown);
    if (breakdown->count)
        fputs(history_of(rank) == HISTORY_NONE ? "Live then\n" : "Live at the peak\n", out);
    for (size_t i = 0; i < breakdown->count; i++) {
        if (i >= shown) {
            rest.bytes += breakdown->shares[i].bytes;
            rest.blocks += breakdown->shares[i].blocks;
            continue;
        }
        print_amount(out, &breakdown->shares[i], rank->peak.all.live);
        weir_say_row(out, &breakdown->shares[i], ORIGIN_COLUMN);
    }
    if (rest.blocks) {
        print_amount(out, &rest, rank->peak.all.live);
        fputs("the rest\n", out);
    }
}

static void print_holders(FILE *out, const struct summary *rank)
{
    if (rank->holder_count)
        fprintf(out, "Held after a free: at most %s\n", BYTES_TEXT(rank->peak_held));
    for (size_t i = 0; i < min_u64(rank->holder_count, SHOWN_HOLDERS); i++) {
        const struct holder *holder = &rank->holders[i];
        fprintf(out, "  %11s by ", BYTES_TEXT(holder->peak));
        weir_say_holder(out, holder);
        fputs(": ", out);
        weir_say_count(out, holder->blocks, "block");
        if (rank->duration)
            fprintf(out, ", %s each, %s at most", TIME_TEXT(holder->total_time / holder->blocks),
                    TIME_TEXT(holder->longest_time));
        fputc('\n', out);
        if (holder->largest.stack) {
            fprintf(out, "%*s", ORIGIN_COLUMN, "the largest with ");
            weir_say_row(out, &holder->largest, ORIGIN_COLUMN);
        }
    }
}

static void print_regions(FILE *out, const struct summary *rank)
{
    static const char row[] = "  %11s %8s %12s %12s  ";
    if (first_region(rank) == rank->regions.count)
        return;
    fputs("Regions\n", out);
    fprintf(out, row, "largest", "sleeps", "asleep for", "most kept");
    fputs("name\n", out);
    for (size_t i = first_region(rank); i < rank->regions.count; i++) {
        const struct region *region = &rank->regions.items[i];
        fprintf(out, row, BYTES_TEXT(region->peak_live), COUNT_TEXT(region->sleeps),
                region->sleeps ? TIME_TEXT(region->time_asleep) : "-", BYTES_TEXT(region->most_kept));
        fputs(i ? "\"" : "all that is in no region", out);
        weir_say_text(out, region->name ? region->name : "");
        fprintf(out, "%s%s\n", i ? "\"" : "", region->asleep ? ", asleep at the end" : "");
    }
}

static void print_costs(FILE *out, const struct summary *rank)
{
    const struct waits *waits = &rank->waits;
    fprintf(out, "Host waits: %s", COUNT_TEXT(waits->count));
    if (waits->count)
        fprintf(out, ", %s in all, %s at most, %s timed out", TIME_TEXT(waits->time),
                TIME_TEXT(waits->longest), COUNT_TEXT(waits->timeouts));
    fprintf(out, ". Page moves: %s.\n", COUNT_TEXT(rank->moves.count));
}

static void print_rank(const struct diagnosis *diagnosis, const struct summary *rank, FILE *out)
{
    bool moment = history_of(rank) == HISTORY_NONE;
    fputs(moment ? "\nSnapshot" : "\nPeak", out);
    if (diagnosis->ranks.count > 1) {
        fputs(" of ", out);
        weir_say_text(out, rank->label);
        fputs(", the highest", out);
    }
    fprintf(out, ": %s live%s", BYTES_TEXT(rank->peak.all.live), moment ? "" : " ");
    if (!moment)
        weir_say_when(out, rank, &rank->peak);
    fputc('\n', out);
    if (rank->facts.kind != TRACE_TEXT)
        print_pools(out, rank);
    print_breakdown(out, rank);
    print_holders(out, rank);
    print_regions(out, rank);
    if (rank->facts.kind == TRACE_RECORDING)
        print_costs(out, rank);
}

static void print_collectives(const rank_array *ranks, FILE *out)
{
    struct operation_sum total[OPERATIONS] = {0};
    for (size_t i = 0; i < ranks->count; i++)
        weir_collectives_add(total, ranks->items[i]->operations);
    weir_collectives_print(total, ranks->count > 1 ? "Collectives, summed over the ranks" : "Collectives",
                           out);
}

struct note_printer {
    FILE *out;
    bool begun;
};

static void print_note(void *context, const char *kind, const rank_array *ranks, const char *text)
{
    struct note_printer *printer = context;
    (void)kind, (void)ranks;
    fputs(printer->begun ? "" : "\nNotes\n", printer->out);
    printer->begun = true;
    print_wrapped(printer->out, "  - ", text);
}

weir_status weir_diagnosis_print(const struct diagnosis *diagnosis, FILE *out)
{
    const struct summary *highest = weir_highest_rank(diagnosis);
    print_heading(diagnosis, highest, out);
    for (size_t i = 0; i < diagnosis->findings.count; i++)
        WEIR_TRY(print_finding(diagnosis, i, out));
    print_rank(diagnosis, highest, out);
    print_collectives(&diagnosis->ranks, out);
    return weir_notes_visit(diagnosis, print_note, &(struct note_printer){out, false});
}

/* A change, its two ends, and the gap before what it is of. */
static void print_change(FILE *out, uint64_t before, uint64_t after)
{
    char change[32];
    snprintf(change, sizeof change, "%s%s",
             after == before  ? ""
             : after > before ? "+"
                              : "-",
             BYTES_TEXT(max_u64(before, after) - min_u64(before, after)));
    fprintf(out, "  %12s %12s %12s  ", change, BYTES_TEXT(before), BYTES_TEXT(after));
}

static void print_changed_rows(const struct diff *diff, FILE *out)
{
    const struct share *rows = diff->rows.items;
    size_t shown = diff->rows.count <= SHOWN_SHARES + 1 ? diff->rows.count : SHOWN_SHARES;
    uint64_t before = diff->highest[BEFORE]->peak.all.live, after = diff->highest[AFTER]->peak.all.live;
    fprintf(out, "\nLive at the peak\n  %12s %12s %12s\n", "change", "before", "after");
    for (size_t i = 0; i < shown; i++) {
        print_change(out, rows[i].bytes_before, rows[i].bytes);
        weir_say_row(out, &rows[i], CHANGE_ORIGIN_COLUMN);
        before -= rows[i].bytes_before;
        after -= rows[i].bytes;
    }
    if (before || after) {
        print_change(out, before, after);
        fputs("the rest\n", out);
    }
    print_change(out, diff->highest[BEFORE]->peak.all.live, diff->highest[AFTER]->peak.all.live);
    fputs("in all\n", out);
}

struct rank_change {
    const char *label;
    struct share peak;
};

static bool changes_more(const struct rank_change *a, const struct rank_change *b)
{
    return weight_of_share(&a->peak) > weight_of_share(&b->peak);
}

static void print_changed_ranks(const rank_array *before, const rank_array *after, FILE *out)
{
    struct rank_change most[SHOWN_RANKS];
    size_t count = 0;
    for (size_t i = 0; i < after->count; i++) {
        struct rank_change change = {
            after->items[i]->label,
            {.bytes = after->items[i]->peak.all.live, .bytes_before = before->items[i]->peak.all.live}};
        KEEP_HEAVIEST(most, count, SHOWN_RANKS, change, changes_more);
    }
    fputs(count < after->count ? "\nThe ranks whose peaks changed most\n" : "\nEach rank's peak\n", out);
    for (size_t i = 0; i < count; i++) {
        print_change(out, most[i].peak.bytes_before, most[i].peak.bytes);
        weir_say_text(out, most[i].label);
        fputc('\n', out);
    }
}

weir_status weir_diff_print(const struct diff *diff, FILE *out)
{
    for (size_t side = 0; side < SIDES; side++) {
        const struct summary *rank = diff->highest[side];
        fputs(side == BEFORE ? "Before:" : "After: ", out);
        if (history_of(rank) == HISTORY_NONE) {
            fprintf(out, " %s live at the one moment", BYTES_TEXT(rank->peak.all.live));
        } else {
            fprintf(out, " a peak of %s live ", BYTES_TEXT(rank->peak.all.live));
            weir_say_when(out, rank, &rank->peak);
        }
        fputs(" in ", out);
        weir_say_text(out, diff->paths[side]);
        if (diff->runs[side].ranks.count > 1) {
            fputs(", on ", out);
            weir_say_text(out, rank->label);
            fprintf(out, ", the highest of %s", COUNT_TEXT(diff->runs[side].ranks.count));
        }
        fputc('\n', out);
    }
    print_changed_rows(diff, out);
    if (diff->same_ranks && diff->runs[AFTER].ranks.count > 1)
        print_changed_ranks(&diff->runs[BEFORE].ranks, &diff->runs[AFTER].ranks, out);
    return weir_diff_notes_visit(diff, print_note, &(struct note_printer){out, false});
}
