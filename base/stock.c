#include "base/stock.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "base/error.h"

enum {
    SLAB_RECORDS = 64
};

weir_status weir_stock_refill(struct stock *stock, size_t count)
{
    /* A slab's first record links it to the other slabs. */
    size_t records = max_u64(count, SLAB_RECORDS);
    struct stock_link *slab = calloc(records + 1, stock->record_size);
    if (!slab)
        return WEIR_FAIL_HOST_MEMORY();
    slab->next = stock->slabs;
    stock->slabs = slab;
    for (size_t i = records; i > 0; i--)
        stock_give(stock, (char *)slab + i * stock->record_size);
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
    stock->spare_count = 0;
}
