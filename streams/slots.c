#include "streams/slots.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/error.h"

static uint32_t length_of(unsigned row)
{
    return SLOT_FIRST_ROW * (1U << row);
}

static uint32_t slots_before(unsigned row)
{
    return length_of(row) - SLOT_FIRST_ROW;
}

void weir_slots_init(struct slots *slots)
{
    *slots = (struct slots){.row_count = 0};
    list_init(&slots->spare);
}

void weir_slots_destroy(struct slots *slots)
{
    for (unsigned row = 0; row < slots->row_count; row++)
        free(slots->rows[row]);
}

weir_status weir_slots_grow(struct slots *slots)
{
    unsigned index = slots->row_count;
    if (index == SLOT_ROWS)
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE,
                         "about %" PRIu32
                         " work items are unfinished: each needs weir_work_enqueued, and a send or "
                         "receive on a communication pool needs weir_work_waited",
                         slots_before(SLOT_ROWS));
    struct work *row = calloc(length_of(index), sizeof *row);
    if (!row)
        return WEIR_FAIL_HOST_MEMORY();
    for (uint32_t i = 0; i < length_of(index); i++) {
        row[i].slot = length_of(index) + i;
        list_init(&row[i].uses);
        list_init(&row[i].in_stream);
        list_insert_after(&slots->spare, &row[i].link); /* ahead of those that hold a record */
    }
    slots->spare_count += length_of(index);
    slots->rows[slots->row_count++] = row;
    return WEIR_OK;
}

struct work *weir_slots_take(struct slots *slots, struct list *list)
{
    struct work *work = work_of(slots->spare.next);
    list_splice(list, &work->link, &work->link);
    slots->spare_count--;
    return work;
}

void weir_slots_give(struct slots *slots, struct work *work)
{
    list_splice(&slots->spare, &work->link, &work->link);
    slots->spare_count++;
}

weir_work weir_slot_handle(const struct work *work, int device)
{
    return (weir_work){((uint64_t)device << WORK_SLOT_BITS | work->slot) << WORK_GENERATION_BITS |
                       entry_generation(&work->entry)};
}

__attribute__((cold)) bool weir_slot_has_held(const struct work *slot, uint32_t generation)
{
    uint32_t present = entry_generation(&slot->entry); /* 0 while the entry is rewritten */
    bool from_the_future = present && (int32_t)(generation - present) > 0;
    return atomic_load(&slot->entry.sequence) && !from_the_future;
}

static int by_sequence(const void *a, const void *b)
{
    uint64_t x = ((const weir_work_record *)a)->sequence, y = ((const weir_work_record *)b)->sequence;
    return (x > y) - (x < y);
}

weir_status weir_slots_visit(const struct slots *slots, uint64_t now, weir_work_visitor visitor,
                             void *context)
{
    unsigned rows = 0;
    size_t count = 0;
    while (rows < SLOT_ROWS && slots->rows[rows])
        rows++;
    if (!rows)
        return WEIR_OK;
    weir_work_record *records = calloc(slots_before(rows), sizeof *records);
    if (!records)
        return WEIR_FAIL_HOST_MEMORY();
    for (unsigned row = 0; row < rows; row++)
        for (uint32_t i = 0; i < length_of(row); i++)
            count += weir_entry_read(&slots->rows[row][i].entry, now, &records[count]);
    qsort(records, count, sizeof *records, by_sequence);
    for (size_t i = 0; i < count; i++)
        visitor(context, &records[i]);
    free(records);
    return WEIR_OK;
}
