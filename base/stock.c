#include "base/stock.h"

#include <stdlib.h>

#include "base/error.h"

/* A slab adds this part to the stock, within these bounds. */
enum {
    SLAB_PART = 4,
    FEWEST_RECORDS = 64
};
#define LARGEST_SLAB (8 * HUGE_PAGE)

SLOW_PATH weir_status weir_stock_refill(struct stock *stock, size_t count)
{
    size_t usual = min_u64(stock->count / SLAB_PART, LARGEST_SLAB / stock->record_size);
    size_t records = max_u64(count - stock->spare_count, max_u64(usual, FEWEST_RECORDS));
    size_t size = CACHE_LINE + records * stock->record_size;
    struct stock_link *slab = malloc(size);
    if (!slab)
        return WEIR_FAIL_HOST_MEMORY();
    prefer_huge_pages(slab, size);
    slab->next = stock->slabs;
    stock->slabs = slab;
    stock->count += records;
    char *first = (char *)slab + CACHE_LINE - (uintptr_t)slab % CACHE_LINE;
    for (size_t i = records; i > 0; i--)
        stock_give(stock, first + (i - 1) * stock->record_size);
    return WEIR_OK;
}

void weir_stock_destroy(struct stock *stock)
{
    while (stock->slabs) {
        struct stock_link *slab = stock->slabs;
        stock->slabs = slab->next;
        free(slab);
    }
    stock->spare = NULL;
    stock->spare_count = stock->count = 0;
}
