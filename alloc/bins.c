#include "alloc/bins.h"

#include <weir/memory.h>

enum {
    BIN_SEARCH = 8
};

/* Sizes are random to the branch predictor, so these three do not branch. */
static unsigned bin_of(uint64_t size)
{
    uint64_t units = min_u64(size, BIN_SIZE_LIMIT) / WEIR_ALIGNMENT;
    unsigned shift = log2_floor(units | BIN_ROW) - BIN_ROW_BITS;
    return shift * BIN_ROW + (unsigned)(units >> shift);
}

static void point_back(struct span *hole, struct span **place, struct span *instead)
{
    uintptr_t missing = -(uintptr_t)!hole;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the compiler makes a branch of the plain form */
    ((struct span *)((uintptr_t)hole | (missing & (uintptr_t)instead)))->bin_place = place;
}

void weir_bins_add(struct bins *bins, struct span *hole)
{
    unsigned bin = bin_of(hole->size);
    hole->bin = (uint16_t)bin;
    hole->bin_next = bins->heads[bin];
    point_back(hole->bin_next, &hole->bin_next, hole);
    hole->bin_place = &bins->heads[bin];
    bins->heads[bin] = hole;
    bins->row[bin / BIN_ROW] |= 1U << (bin % BIN_ROW);
    bins->rows |= 1U << (bin / BIN_ROW);
}

void weir_bins_remove(struct bins *bins, struct span *hole)
{
    unsigned bin = hole->bin, row = bin / BIN_ROW;
    *hole->bin_place = hole->bin_next;
    point_back(hole->bin_next, hole->bin_place, hole);
    bins->row[row] ^= (uint32_t)!bins->heads[bin] << (bin % BIN_ROW);
    bins->rows ^= (uint32_t)!bins->row[row] << row;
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
    if (!(bins->rows >> (bin / BIN_ROW)))
        return NULL;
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
    return hole->bin_next ? hole->bin_next : head_from(bins, hole->bin + 1U);
}
