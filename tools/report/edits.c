#include "tools/report/edits.h"

#include <stdio.h>

#include "base/bytes.h"

enum {
    MOST_PAIRS = 1 << 22 /* that are tried for one function */
};

/* A frame's text, "FOLDER/FILE:NUMBER FUNCTION". */
struct line {
    const char *text, *file, *colon, *function;
    uint64_t number, bytes, blocks;
    const struct line *partner; /* in the later run */
};

struct lines {
    ARRAY_OF(struct line) all;
    struct table by_text;
};

static bool parse(const char *text, struct line *line)
{
    for (const char *colon = strchr(text, ':'); colon; colon = strchr(colon + 1, ':')) {
        const char *end = colon + 1 + strspn(colon + 1, "0123456789");
        if (end == colon + 1 || (*end && *end != ' '))
            continue;
        const char *slash = memrchr(text, '/', (size_t)(colon - text));
        *line = (struct line){text, slash ? slash + 1 : text, colon, end,
                              .number = strtoull(colon + 1, NULL, 10)};
        return true;
    }
    return false;
}

static int compare_functions(const struct line *a, const struct line *b)
{
    int order =
        strncmp(a->file, b->file, min_u64((size_t)(a->colon - a->file), (size_t)(b->colon - b->file)) + 1);
    return order ? order : strcmp(a->function, b->function);
}

/* Files of one name in two folders are not mixed. */
static int compare_lines(const void *left, const void *right)
{
    const struct line *a = left, *b = right;
    int order = compare_functions(a, b);
    order = order ? order : strncmp(a->text, b->text, (size_t)(a->colon - a->text) + 1);
    order = order ? order : (a->number > b->number) - (a->number < b->number);
    return order ? order : strcmp(a->text, b->text);
}

static weir_status list_lines(struct version version, struct lines *lines)
{
    const struct table *strings = &version.texts->strings;
    for (size_t i = 0; i < strings->capacity; i++) {
        struct line line;
        if (strings->slots[i].value && parse(strings->slots[i].value, &line))
            WEIR_TRY(ARRAY_PUSH(&lines->all, line));
    }
    struct line *all = lines->all.items;
    if (lines->all.count)
        qsort(all, lines->all.count, sizeof *all, compare_lines);
    for (size_t i = 0; i < lines->all.count; i++) {
        WEIR_TRY(weir_table_make_room(&lines->by_text));
        weir_table_put(&lines->by_text, (uintptr_t)all[i].text, &all[i]);
    }
    for (size_t i = 0; i < version.parts->count; i++) {
        const struct share *part = version.parts->items + i;
        size_t depth = 0;
        for (const struct frame *frame = part->stack; frame && depth++ < MOST_FRAMES; frame = frame->caller) {
            struct line *line = weir_table_get(&lines->by_text, (uintptr_t)frame->text);
            if (line) {
                line->bytes += part->bytes;
                line->blocks += part->blocks;
            }
        }
    }
    return WEIR_OK;
}

/* Two pairs outweigh one that has only kept its number, as when every line has moved down by one. Too many
 * lines have a single block for that to say anything. */
static uint32_t likeness_of(const struct line *a, const struct line *b)
{
    bool same_bytes = a->bytes && a->bytes == b->bytes, same_blocks = a->blocks > 1 && a->blocks == b->blocks;
    return 3 + 8U * same_bytes + 4U * same_blocks + 2U * (a->number == b->number);
}

static uint64_t shift_of(const struct line *line)
{
    return line->partner->number - line->number;
}

/* Between two lines that kept their distance, one that did not is another line, as in the other arm of an if.
 */
static void part_strangers(struct line *lines, size_t count)
{
    struct line *previous = NULL, *middle = NULL;
    for (struct line *next = lines; next < lines + count; next++) {
        if (!next->partner)
            continue;
        if (previous && shift_of(previous) == shift_of(next) && shift_of(middle) != shift_of(next) &&
            middle->bytes != middle->partner->bytes)
            middle->partner = NULL;
        else
            previous = middle;
        middle = next;
    }
}

static weir_status pair_up(struct line *before, size_t rows, const struct line *after, size_t columns)
{
    size_t width = columns + 1;
    uint32_t *best = calloc((rows + 1) * width, sizeof *best); /* for the lines from each two on */
    if (!best)
        return WEIR_FAIL_HOST_MEMORY();
    for (size_t i = rows; i-- > 0;)
        for (size_t j = columns, at; at = i * width + j - 1, j-- > 0;)
            best[at] = (uint32_t)max_u64(max_u64(best[at + 1], best[at + width]),
                                         best[at + width + 1] + likeness_of(&before[i], &after[j]));
    for (size_t i = 0, j = 0; i < rows && j < columns;) {
        size_t at = i * width + j;
        if (best[at] == best[at + width + 1] + likeness_of(&before[i], &after[j]))
            before[i++].partner = &after[j++];
        else if (best[at] == best[at + 1])
            j++;
        else
            i++;
    }
    free(best);
    part_strangers(before, rows);
    return WEIR_OK;
}

static size_t count_in_function(const struct line *function, const struct line *from, const struct line *end)
{
    size_t count = 0;
    while (from + count < end && !compare_functions(function, from + count))
        count++;
    return count;
}

static weir_status pair_functions(const struct lines *before, const struct lines *after)
{
    struct line *old = before->all.items, *new = after->all.items;
    for (size_t i = 0, j = 0; i < before->all.count && j < after->all.count;) {
        const struct line *function = compare_functions(old + i, new + j) <= 0 ? old + i : new + j;
        size_t rows = count_in_function(function, old + i, old + before->all.count);
        size_t columns = count_in_function(function, new + j, new + after->all.count);
        if (rows * columns <= MOST_PAIRS)
            WEIR_TRY(pair_up(old + i, rows, new + j, columns));
        else
            for (size_t k = i; k < i + rows; k++)
                old[k].partner = &old[k];
        i += rows;
        j += columns;
    }
    return WEIR_OK;
}

struct rewriter {
    struct lines before, after;
    struct texts *texts;
    bool *moved;
};

static weir_status rewrite_text(struct rewriter *rewriter, const char *text, const char **rewritten)
{
    const struct line *line = weir_table_get(&rewriter->before.by_text, (uintptr_t)text);
    WEIR_TRY(weir_texts_keep(rewriter->texts, line && line->partner ? line->partner->text : text, rewritten));
    *rewriter->moved |= strcmp(*rewritten, text) != 0;
    if (!line || line->partner || !weir_table_get(&rewriter->after.by_text, (uintptr_t)*rewritten))
        return WEIR_OK;
    char marked[EVENT_TEXT_LIMIT + 16];
    snprintf(marked, sizeof marked, "%s (before)", text);
    return weir_texts_keep(rewriter->texts, marked, rewritten);
}

/* Of the frames that are too far out to be compared, only the user's line is of any use. */
static weir_status rewrite(struct rewriter *rewriter, struct share *part)
{
    const struct frame *frames[MOST_FRAMES];
    size_t depth = 0;
    for (; part->stack && depth < MOST_FRAMES; part->stack = part->stack->caller)
        frames[depth++] = part->stack;
    for (part->stack = NULL; depth-- > 0;) {
        const char *text;
        WEIR_TRY(rewrite_text(rewriter, frames[depth]->text, &text));
        WEIR_TRY(
            weir_texts_keep_frame(rewriter->texts, text, frames[depth]->library, part->stack, &part->stack));
    }
    if (part->own)
        WEIR_TRY(rewrite_text(rewriter, part->own, &part->own));
    return weir_texts_keep(rewriter->texts, part->tag ? part->tag : "", &part->tag);
}

static weir_status follow(struct rewriter *rewriter, struct version before, struct version after)
{
    WEIR_TRY(list_lines(before, &rewriter->before));
    WEIR_TRY(list_lines(after, &rewriter->after));
    WEIR_TRY(pair_functions(&rewriter->before, &rewriter->after));
    for (size_t i = 0; i < before.parts->count; i++)
        WEIR_TRY(rewrite(rewriter, before.parts->items + i));
    return WEIR_OK;
}

weir_status weir_edits_follow(struct version before, struct version after, bool *moved)
{
    struct rewriter rewriter = {.texts = after.texts, .moved = moved};
    *moved = false;
    weir_status status = follow(&rewriter, before, after);
    free(rewriter.before.all.items);
    free(rewriter.after.all.items);
    weir_table_destroy(&rewriter.before.by_text);
    weir_table_destroy(&rewriter.after.by_text);
    return status;
}
