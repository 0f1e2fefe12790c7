#include "streams/slots.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/error.h"

static uint32_t length_of(unsigned row)
{
    return SLOT_FIRST_ROW * (1U << row);
}

static uint32_t first_slot_of(unsigned row)
{
    return length_of(row) - SLOT_FIRST_ROW;
}

void weir_slots_init(struct slots *slots)
{
    *slots = (struct slots){0};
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
                         first_slot_of(SLOT_ROWS));
    struct work *row = calloc(length_of(index), sizeof *row);
    if (!row)
        return WEIR_FAIL_HOST_MEMORY();
    for (uint32_t i = 0; i < length_of(index); i++) {
        row[i].slot = first_slot_of(index) + i;
        list_init(&row[i].uses);
        list_init(&row[i].in_stream);
        list_insert_after(&slots->spare, &row[i].link); /* ahead of those that hold a record */
    }
    slots->spare_count += length_of(index);
    slots->rows[slots->row_count++] = row;
    return WEIR_OK;
}

struct work *weir_slots_take(struct slots *slots)
{
    struct work *work = work_of(slots->spare.next);
    list_remove(&work->link);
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

struct work *weir_slots_find(const struct slots *slots, weir_work handle)
{
    uint32_t slot = (uint32_t)(handle.id >> WORK_GENERATION_BITS) & ((1U << WORK_SLOT_BITS) - 1);
    unsigned index = log2_floor(slot / SLOT_FIRST_ROW + 1);
    struct work *row = index < SLOT_ROWS ? slots->rows[index] : NULL;
    if (!row || !handle_generation(handle))
        return NULL;
    struct work *work = &row[slot - first_slot_of(index)];
    uint32_t generation = entry_generation(&work->entry);
    bool never_used = !atomic_load(&work->entry.sequence);
    bool from_the_future = generation && (int32_t)(handle_generation(handle) - generation) > 0;
    return never_used || from_the_future ? NULL : work;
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
    weir_work_record *records = calloc(first_slot_of(rows), sizeof *records);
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
