#include "alloc/bins.h"

#include <weir/memory.h>

enum {
    BIN_SEARCH = 8
};

static unsigned bin_of(uint64_t size)
{
    uint64_t units = min_u64(size, BIN_SIZE_LIMIT) / WEIR_ALIGNMENT;
    if (units < BIN_ROW)
        return (unsigned)units;
    unsigned shift = log2_floor(units) - BIN_ROW_BITS;
    return shift * BIN_ROW + (unsigned)(units >> shift);
}

void weir_bins_add(struct bins *bins, struct span *hole)
{
    unsigned bin = hole->bin = bin_of(hole->size);
    hole->bin_prev = NULL;
    hole->bin_next = bins->heads[bin];
    if (hole->bin_next)
        hole->bin_next->bin_prev = hole;
    bins->heads[bin] = hole;
    bins->row[bin / BIN_ROW] |= 1U << (bin % BIN_ROW);
    bins->rows |= 1U << (bin / BIN_ROW);
}

void weir_bins_remove(struct bins *bins, struct span *hole)
{
    unsigned bin = hole->bin;
    if (hole->bin_next)
        hole->bin_next->bin_prev = hole->bin_prev;
    *(hole->bin_prev ? &hole->bin_prev->bin_next : &bins->heads[bin]) = hole->bin_next;
    if (bins->heads[bin])
        return;
    bins->row[bin / BIN_ROW] &= ~(1U << (bin % BIN_ROW));
    if (!bins->row[bin / BIN_ROW])
        bins->rows &= ~(1U << (bin / BIN_ROW));
}

/* The head of the first bin, from bin upwards, that has one. */
static struct span *head_from(const struct bins *bins, unsigned bin)
{
    unsigned row = bin / BIN_ROW;
    uint32_t columns = bins->row[row] & (~0U << (bin % BIN_ROW));
    if (!columns) {
        uint32_t rows = bins->rows & (~1U << row);
        if (!rows)
            return NULL;
        row = (unsigned)__builtin_ctz(rows);
        columns = bins->row[row];
    }
    return bins->heads[row * BIN_ROW + (unsigned)__builtin_ctz(columns)];
}

struct span *weir_bins_fit(const struct bins *bins, uint64_t size)
{
    unsigned bin = bin_of(size), searched = 0;
    struct span *best = NULL;
    for (struct span *hole = bins->heads[bin]; hole && searched++ < BIN_SEARCH; hole = hole->bin_next) {
        if (hole->size == size)
            return hole;
        if (hole->size > size && (!best || hole->size < best->size))
            best = hole;
    }
    return best ? best : head_from(bins, bin + 1);
}

struct span *weir_bins_first(const struct bins *bins, uint64_t size)
{
    return head_from(bins, bin_of(size));
}

struct span *weir_bins_next(const struct bins *bins, const struct span *hole)
{
    return hole->bin_next ? hole->bin_next : head_from(bins, hole->bin + 1);
}
