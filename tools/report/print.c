/* The report for a terminal: the findings, then the rank with the highest peak, NCCL's collectives and the
 * notes. */
#include "base/bytes.h"
#include "base/text.h"
#include "tools/report/phrases.h"
#include "tools/report/wording.h"

enum {
    WIDTH = 110,
    SHOWN_SHARES = 6,
    SHOWN_HOLDERS = 3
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
    weir_status status = weir_finding_word(diagnosis, finding_at(diagnosis, place), &wording);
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
        const struct summary *rank = rank_at(&diagnosis->ranks, i);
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
    fprintf(out, "  Most ever reserved: %s.", BYTES_TEXT(rank->peak_reserved));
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

static void print_breakdown(FILE *out, const struct summary *rank)
{
    const struct breakdown *breakdown = &rank->breakdown;
    struct share rest = breakdown->rest;
    size_t shown = breakdown->count == SHOWN_SHARES + 1 ? breakdown->count : SHOWN_SHARES;
    fputs(breakdown->count ? "Live at the peak\n" : "", out);
    for (size_t i = 0; i < breakdown->count; i++) {
        if (i >= shown) {
            rest.bytes += breakdown->shares[i].bytes;
            rest.blocks += breakdown->shares[i].blocks;
            continue;
        }
        print_amount(out, &breakdown->shares[i], rank->peak.all.live);
        weir_say_share(out, &breakdown->shares[i]);
        fputc('\n', out);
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
    fputs("\nPeak", out);
    if (diagnosis->ranks.count > 1) {
        fputs(" of ", out);
        weir_say_text(out, rank->label);
        fputs(", the highest", out);
    }
    fprintf(out, ": %s live ", BYTES_TEXT(rank->peak.all.live));
    weir_say_when(out, rank, &rank->peak);
    fputc('\n', out);
    if (rank->facts.kind != TRACE_TEXT)
        print_pools(out, rank);
    print_breakdown(out, rank);
    print_holders(out, rank);
    if (rank->facts.kind == TRACE_RECORDING)
        print_costs(out, rank);
}

static void print_collectives(const struct vector *ranks, FILE *out)
{
    struct operation_sum total[OPERATIONS] = {0};
    for (size_t i = 0; i < ranks->count; i++)
        weir_collectives_add(total, rank_at(ranks, i)->operations);
    weir_collectives_print(total, ranks->count > 1 ? "Collectives, summed over the ranks" : "Collectives",
                           out);
}

struct note_printer {
    FILE *out;
    bool begun;
};

static void print_note(void *context, const char *kind, const struct vector *ranks, const char *text)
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
