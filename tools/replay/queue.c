#include "tools/replay/queue.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"

static weir_status grow(struct queue *queue)
{
    size_t capacity = queue->capacity ? 2 * queue->capacity : 1;
    struct moment *items = realloc(queue->items, capacity * sizeof *items);
    if (!items)
        return WEIR_FAIL_HOST_MEMORY();
    memcpy(items + queue->capacity, items, queue->first * sizeof *items);
    queue->items = items;
    queue->capacity = capacity;
    return WEIR_OK;
}

weir_status weir_queue_push(struct queue *queue, struct moment moment)
{
    if (queue->count == queue->capacity)
        WEIR_TRY(grow(queue));
    queue->count++;
    *queue_newest(queue) = moment;
    return WEIR_OK;
}

void weir_queue_destroy(struct queue *queue)
{
    free(queue->items);
    *queue = (struct queue){0};
}
