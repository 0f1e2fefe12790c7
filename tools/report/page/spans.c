#include "tools/report/page/spans.h"

#include <stdlib.h>

#include "base/error.h"

enum {
    DIGIT_BITS = 10,
    DIGITS = 1 << DIGIT_BITS
};

size_t weir_spans_select(const struct spans *spans, const struct moments *moments, struct span *kept)
{
    size_t count = 0, next = 0;
    for (size_t i = 0; i < spans->count; i++) {
        const struct span *span = &spans->items[i];
        while (next < moments->count && moments->items[next] < span->born)
            next++;
        if (next == moments->count || moments->items[next] >= span->ended)
            continue;
        if (kept)
            kept[count] = *span;
        count++;
    }
    return count;
}

/* The address bits in which any two differ; none if they are in order already. */
static uint64_t bits_to_sort(const struct spans *spans)
{
    uint64_t bits = 0;
    bool sorted = true;
    for (size_t i = 1; i < spans->count; i++) {
        bits |= spans->items[i].address ^ spans->items[0].address;
        sorted &= spans->items[i].address >= spans->items[i - 1].address;
    }
    return sorted ? 0 : bits;
}

static void sort_by_digit(const struct span *from, size_t count, unsigned shift, struct span *to)
{
    size_t starts[DIGITS + 1] = {0};
    for (size_t i = 0; i < count; i++)
        starts[(from[i].address >> shift) % DIGITS + 1]++;
    for (size_t digit = 1; digit < DIGITS; digit++)
        starts[digit] += starts[digit - 1];
    for (size_t i = 0; i < count; i++)
        to[starts[(from[i].address >> shift) % DIGITS]++] = from[i];
}

weir_status weir_spans_sort_by_address(struct spans *spans)
{
    uint64_t bits = bits_to_sort(spans);
    if (!bits)
        return WEIR_OK;
    struct span *spare = calloc(spans->count, sizeof *spare);
    if (!spare)
        return WEIR_FAIL_HOST_MEMORY();
    while (bits) {
        unsigned shift = (unsigned)__builtin_ctzll(bits);
        struct span *sorted = spare;
        sort_by_digit(spans->items, spans->count, shift, sorted);
        spare = spans->items;
        spans->items = sorted;
        bits &= ~((uint64_t)(DIGITS - 1) << shift);
    }
    spans->capacity = spans->count;
    free(spare);
    return WEIR_OK;
}
