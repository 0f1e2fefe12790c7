/* Holes by size, in constant time: a row of bins for each power of two, and a bitmap for each row and for the
 * rows, as in TLSF. A bin's sizes differ by at most one part in 32. Zeroed bins are empty. */
#ifndef WEIR_ALLOC_BINS_H
#define WEIR_ALLOC_BINS_H

#include "alloc/span.h"

enum {
    BIN_ROW_BITS = 5,
    BIN_ROW = 1 << BIN_ROW_BITS,
    BIN_ROWS = 32,
    BIN_COUNT = BIN_ROWS * BIN_ROW
};

/* Bins tell sizes apart up to here, so no request may be larger. */
#define BIN_SIZE_LIMIT ((uint64_t)1 << 44)

struct bins {
    uint32_t rows, row[BIN_ROWS];
    struct span *heads[BIN_COUNT];
};

void weir_bins_add(struct bins *bins, struct span *hole);
void weir_bins_remove(struct bins *bins, struct span *hole);

/* A close fit, or NULL. It looks at only a few holes of a bin, so it can miss one that barely fits. */
struct span *weir_bins_fit(const struct bins *bins, uint64_t size);

/* Walks, in rising order of bin, every hole of at least size bytes and some a little smaller. */
struct span *weir_bins_first(const struct bins *bins, uint64_t size);
struct span *weir_bins_next(const struct bins *bins, const struct span *hole);

#endif
