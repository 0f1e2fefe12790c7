/* A stock of equal-sized host records. An operation first makes sure of as many as it may need, which can
 * fail, and then takes them, which cannot. Records go back to the C library only with the whole stock. The
 * owner locks. */
#ifndef WEIR_BASE_STOCK_H
#define WEIR_BASE_STOCK_H

#include <weir/status.h>
#include <weir/types.h>

#include "base/hints.h"
#include "base/sanitizers.h"

struct stock_link {
    struct stock_link *next;
};

struct stock {
    size_t record_size, spare_count, count;
    struct stock_link *spare, *slabs;
};

#define STOCK_OF(type) ((struct stock){.record_size = sizeof(type)})

weir_status weir_stock_refill(struct stock *stock, size_t count);
void weir_stock_destroy(struct stock *stock);

static inline weir_status stock_ensure(struct stock *stock, size_t count)
{
    return LIKELY(stock->spare_count >= count) ? WEIR_OK : weir_stock_refill(stock, count);
}

/* The record's contents are undefined. */
static inline void *stock_take(struct stock *stock)
{
    struct stock_link *record = stock->spare;
    TELL_ASAN(unpoison_memory_region(record, stock->record_size));
    stock->spare = record->next;
    stock->spare_count--;
    return record;
}

static inline void stock_give(struct stock *stock, void *record)
{
    struct stock_link *link = record;
    link->next = stock->spare;
    stock->spare = link;
    stock->spare_count++;
    TELL_ASAN(poison_memory_region(record, stock->record_size));
}

#endif
