/* A first-in, first-out queue of moments in a trace, in a ring that doubles. A zeroed queue is empty. It
 * belongs to one thread. */
#ifndef WEIR_TOOLS_REPLAY_QUEUE_H
#define WEIR_TOOLS_REPLAY_QUEUE_H

#include <weir/status.h>
#include <weir/types.h>

struct moment {
    uint64_t when; /* a tick or a time */
    uint64_t position;
    struct line *line;
};

struct queue {
    struct moment *items;
    size_t capacity, first, count;
};

weir_status weir_queue_push(struct queue *queue, struct moment moment);
void weir_queue_destroy(struct queue *queue);

/* The queue is not empty. */
static inline struct moment *queue_oldest(const struct queue *queue)
{
    return &queue->items[queue->first];
}

static inline struct moment *queue_newest(const struct queue *queue)
{
    return &queue->items[(queue->first + queue->count - 1) & (queue->capacity - 1)];
}

static inline struct moment queue_pop(struct queue *queue)
{
    struct moment oldest = *queue_oldest(queue);
    queue->first = (queue->first + 1) & (queue->capacity - 1);
    queue->count--;
    return oldest;
}

#endif
