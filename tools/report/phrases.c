#include "tools/report/phrases.h"

#include <inttypes.h>

#include "base/bytes.h"
#include "tools/escape.h"
#include "tools/report/diagnosis.h"

enum {
    TEXT_HEAD = 28,
    TEXT_TAIL = 52,
    MOST_RUNS = 6,
    MOST_LABELS = 3,
    MOST_CALLERS = 5,
    ROW_WIDTH = 120
};

struct phrase weir_time_phrase(uint64_t ns)
{
    static const struct {
        double scale, from;
        const char *name;
    } units[] = {{3600e9, 2, "h"}, {60e9, 10, "min"}, {1e9, 1, "s"}, {1e6, 1, "ms"}, {1e3, 0, "us"}};
    size_t unit = 0;
    while ((double)ns < units[unit].scale * units[unit].from)
        unit++;
    struct phrase phrase;
    snprintf(phrase.text, sizeof phrase.text, "%.1f %s", (double)ns / units[unit].scale, units[unit].name);
    return phrase;
}

struct phrase weir_count_phrase(uint64_t count)
{
    char digits[24];
    struct phrase phrase = {{0}};
    int length = snprintf(digits, sizeof digits, "%" PRIu64, count);
    for (int from = 0, to = 0; from < length; from++) {
        if (from && (length - from) % 3 == 0)
            phrase.text[to++] = ',';
        phrase.text[to++] = digits[from];
    }
    return phrase;
}

void weir_say_count(FILE *out, uint64_t count, const char *noun)
{
    fprintf(out, "%s %s%s", COUNT_TEXT(count), noun, count == 1 ? "" : "s");
}

/* The start of the character that has this byte, if it is UTF-8. */
static size_t character_at(const char *text, size_t at)
{
    for (int back = 0; back < 3 && (text[at] & 0xc0) == 0x80; back++)
        at--;
    return at;
}

/* The end of a call site says the most, so the middle goes. */
void weir_say_text(FILE *out, const char *text)
{
    size_t length = strlen(text);
    if (length > TEXT_HEAD + TEXT_TAIL + 8) {
        char head[TEXT_HEAD + 1] = {0};
        weir_write_for_terminal(out, memcpy(head, text, character_at(text, TEXT_HEAD)));
        fputs("...", out);
        text += character_at(text, length - TEXT_TAIL);
    }
    weir_write_for_terminal(out, text);
}

void weir_say_shell_word(FILE *out, const char *word)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+./:,@";
    const char *quote = word[strspn(word, plain)] ? "'" : "";
    fprintf(out, "%s%s", word[0] == '-' && word[1] ? "./" : "", quote);
    while (*word) {
        char piece[256] = {0};
        size_t length = min_u64(strcspn(word, "'"), sizeof piece - 1);
        if (length)
            weir_write_for_terminal(out, memcpy(piece, word, length));
        else
            fputs("'\\''", out);
        word += max_u64(length, 1);
    }
    fputs(quote, out);
}

static void say_quoted(FILE *out, const char *before, const char *text)
{
    fprintf(out, "%s\"", before);
    weir_say_text(out, text);
    fputc('"', out);
}

static void say_origin(FILE *out, const struct share *share)
{
    bool named = share->tag || share->stack;
    uint64_t size = share->size;
    if (share->tag)
        say_quoted(out, "tag ", share->tag);
    if (share->stack) {
        fputs(share->tag ? " at " : "site ", out);
        weir_say_text(out, share->stack->text);
    }
    if (!named && size)
        fprintf(out, "size %s", BYTES_TEXT(size));
    if (!named && size >= KIB && size % ((uint64_t)1 << log2_floor(size) / 10 * 10))
        fprintf(out, " (%" PRIu64 " bytes)", size);
    if (!named && !size)
        fputs("no one tag, site or size", out);
}

/* Innermost first. Of too many, the first few and the last are given, and always the user's line. */
static size_t choose_callers(const struct share *share, unsigned own_lines,
                             const char *callers[static MOST_CALLERS])
{
    const char *own = share->own; /* until it is passed */
    size_t count = 0;
    uint32_t depth = 0;
    for (const struct frame *frame = share->stack; frame && depth < share->depth;
         frame = frame->caller, depth++) {
        bool near = !frame->library && own_lines, is_own = frame->text == own;
        own_lines -= near;
        own = is_own ? NULL : own;
        if (!depth || !(is_own || near || (share->forks >> depth & 1)))
            continue;
        count -= count == (own ? MOST_CALLERS - 2 : MOST_CALLERS);
        callers[count++] = frame->text;
    }
    if (own)
        callers[count++] = own;
    return count;
}

/* With a column, lines are broken and go on from there. */
static void say_with_callers(FILE *out, const struct share *share, unsigned own_lines, size_t column)
{
    const char *callers[MOST_CALLERS];
    size_t count = choose_callers(share, own_lines, callers);
    size_t at = column + (share->tag ? strlen(share->tag) + strlen("tag '' at ") : strlen("site ")) +
                (share->stack ? strlen(share->stack->text) : 0);
    say_origin(out, share);
    for (size_t i = 0; i < count; i++) {
        size_t length = strlen(" from ") + strlen(callers[i]);
        if ((at += length) > ROW_WIDTH && column) {
            fprintf(out, "\n%*s", (int)column + 1, "");
            at = column + 1 + length;
        }
        fputs(" from ", out);
        weir_say_text(out, callers[i]);
    }
    if (share->stacks > 1)
        fprintf(out, " (%s stacks)", COUNT_TEXT(share->stacks));
}

void weir_say_share(FILE *out, const struct share *share)
{
    say_with_callers(out, share, 3, 0);
}

void weir_say_item(FILE *out, const struct share *share)
{
    say_with_callers(out, share, 1, 0);
}

void weir_say_row(FILE *out, const struct share *share, size_t column)
{
    say_with_callers(out, share, 1, column);
    fputc('\n', out);
}

void weir_say_stream(FILE *out, uint32_t stream, uint64_t handle)
{
    if (stream)
        fprintf(out, "stream %" PRIu32 " (0x%" PRIx64 ")", stream, handle);
    else
        fputs("an unnamed stream", out);
}

void weir_say_holder(FILE *out, const struct holder *holder)
{
    if (holder->name)
        say_quoted(out, "work ", holder->name);
    if (holder->is_work)
        fputs(holder->name ? " on " : "unnamed work on ", out);
    else
        fputs("record_stream on ", out);
    weir_say_stream(out, holder->stream, holder->handle);
}

void weir_say_when(FILE *out, const struct summary *rank, const struct memory_state *state)
{
    if (rank->duration)
        fprintf(out, "at %s", TIME_TEXT(state->time));
    else
        fprintf(out, "at event %s", COUNT_TEXT(state->event));
}

static int64_t number_at(const rank_array *ranks, size_t place)
{
    return ranks->items[place]->facts.process.rank;
}

/* Both give how many ranks they named. */
static size_t say_runs(FILE *out, const rank_array *ranks)
{
    size_t at = 0;
    fputs(ranks->count == 1 ? "rank " : "ranks ", out);
    for (size_t runs = 0; at < ranks->count && runs < MOST_RUNS; runs++, at++) {
        size_t first = at;
        while (at + 1 < ranks->count && number_at(ranks, at + 1) - 1 == number_at(ranks, at))
            at++;
        fprintf(out, "%s%" PRId64, runs ? ", " : "", number_at(ranks, first));
        if (at > first)
            fprintf(out, "%s%" PRId64, at == first + 1 ? ", " : "-", number_at(ranks, at));
    }
    return at;
}

static size_t say_labels(FILE *out, const rank_array *ranks)
{
    size_t at = 0;
    for (; at < ranks->count && at < MOST_LABELS; at++) {
        fputs(at ? ", " : "", out);
        weir_say_text(out, ranks->items[at]->label);
    }
    return at;
}

void weir_say_ranks(FILE *out, const rank_array *ranks)
{
    bool numbered = true;
    for (size_t i = 0; i < ranks->count; i++)
        numbered &= ranks->items[i]->numbered;
    size_t named = numbered ? say_runs(out, ranks) : say_labels(out, ranks);
    if (named < ranks->count)
        fprintf(out, " and %s more", COUNT_TEXT(ranks->count - named));
}

const char *weir_pool_kind_name(enum pool_kind kind)
{
    static const char *const names[POOL_KINDS] = {"compute", "communication", "symmetric", "private"};
    return names[kind];
}

uint64_t weir_cached_bytes(const struct usage *usage)
{
    return excess(usage->reserved + usage->overflow, usage->live + usage->held);
}
