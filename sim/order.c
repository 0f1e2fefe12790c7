#include "sim/order.h"

#include <stdlib.h>
#include <string.h>

static struct sim_clock *clock_create(weir_sim *sim, size_t capacity)
{
    struct sim_clock *clock = weir_sim_realloc(sim, NULL, sizeof *clock + capacity * sizeof clock->marks[0]);
    if (clock)
        *clock = (struct sim_clock){.references = 1};
    return clock;
}

void weir_sim_clock_drop(struct sim_clock **clock)
{
    if (*clock && --(*clock)->references == 0)
        free(*clock);
    *clock = NULL;
}

/* Marks arrive by lane index. Of two on one lane, the later stays. */
static void clock_append(struct sim_clock *clock, struct sim_mark mark)
{
    if (mark.tick <= mark.lane->known)
        return;
    if (!clock->count || clock->marks[clock->count - 1].lane != mark.lane)
        clock->marks[clock->count++] = mark;
    else if (clock->marks[clock->count - 1].tick < mark.tick)
        clock->marks[clock->count - 1] = mark;
}

/* clock has room for mark. */
static void clock_insert(struct sim_clock *clock, struct sim_mark mark)
{
    size_t at = 0;
    for (size_t end = clock->count; at < end;) {
        size_t middle = at + (end - at) / 2;
        if (clock->marks[middle].lane->index < mark.lane->index)
            at = middle + 1;
        else
            end = middle;
    }
    if (at == clock->count || clock->marks[at].lane != mark.lane) {
        memmove(&clock->marks[at + 1], &clock->marks[at], (clock->count++ - at) * sizeof mark);
        clock->marks[at] = mark;
    } else if (clock->marks[at].tick < mark.tick) {
        clock->marks[at] = mark;
    }
}

void weir_sim_clock_join(weir_sim *sim, struct sim_clock **clock, struct sim_point point)
{
    const struct sim_clock *a = *clock;
    const struct sim_clock *b = point.clock;
    size_t in_a = clock_size(a);
    size_t in_b = a == b ? 0 : clock_size(b);
    bool with_last = point.last.lane && point.last.tick > point.last.lane->known;
    struct sim_clock *joined = in_b || with_last ? clock_create(sim, in_a + in_b + 1) : NULL;
    if (!joined)
        return;
    for (size_t i = 0, j = 0; i < in_a || j < in_b;) {
        bool from_a = j == in_b || (i < in_a && a->marks[i].lane->index <= b->marks[j].lane->index);
        clock_append(joined, from_a ? a->marks[i++] : b->marks[j++]);
    }
    if (with_last)
        clock_insert(joined, point.last);
    weir_sim_clock_drop(clock);
    *clock = joined;
}

static int compare_lanes(const void *a, const void *b)
{
    size_t left = ((const struct sim_mark *)a)->lane->index;
    size_t right = ((const struct sim_mark *)b)->lane->index;
    return (left > right) - (left < right);
}

struct sim_clock *weir_sim_clock_of(weir_sim *sim, const struct sim_point *points, size_t count)
{
    size_t marks = count;
    for (size_t i = 0; i < count; i++)
        marks += clock_size(points[i].clock);
    struct sim_clock *clock = clock_create(sim, marks);
    if (!clock)
        return NULL;
    marks = 0;
    for (size_t i = 0; i < count; i++) {
        if (points[i].last.lane)
            clock->marks[marks++] = points[i].last;
        for (size_t j = 0; j < clock_size(points[i].clock); j++)
            clock->marks[marks++] = points[i].clock->marks[j];
    }
    qsort(clock->marks, marks, sizeof clock->marks[0], compare_lanes);
    for (size_t i = 0; i < marks; i++)
        clock_append(clock, clock->marks[i]);
    return clock;
}

struct sim_clock *weir_sim_device_tails(weir_sim *sim, struct sim_device *device)
{
    if (device->tails || list_empty(&device->busy_lanes))
        return device->tails;
    size_t count = 0;
    LIST_EACH (link, &device->busy_lanes)
        count++;
    struct sim_clock *tails = clock_create(sim, count);
    if (!tails)
        return NULL;
    LIST_EACH (link, &device->busy_lanes)
        tails->marks[tails->count++] = lane_tail(CONTAINER_OF(link, struct sim_lane, state_link));
    qsort(tails->marks, count, sizeof tails->marks[0], compare_lanes);
    device->tails = tails;
    return tails;
}

static struct sim_lane *lane_create(weir_sim *sim, struct sim_device *device)
{
    struct sim_lane *lane = weir_sim_calloc(sim, sizeof *lane);
    if (!lane)
        return NULL;
    lane->index = sim->lane_count++;
    lane->device = device;
    list_init(&lane->state_link);
    list_init(&lane->lessons);
    list_append(&sim->lanes, &lane->link);
    return lane;
}

static struct sim_lane *find_lane(weir_sim *sim, struct sim_device *device, const struct sim_clock *clock)
{
    for (size_t i = 0; i < clock_size(clock); i++) {
        struct sim_lane *lane = clock->marks[i].lane;
        if (!lane->stream && lane->device == device && clock->marks[i].tick == lane->enqueued)
            return lane;
    }
    if (!list_empty(&device->spare_lanes))
        return CONTAINER_OF(device->spare_lanes.next, struct sim_lane, state_link);
    return lane_create(sim, device);
}

/* Puts lane in the list of its device that its state calls for. */
static void lane_file(struct sim_lane *lane)
{
    list_remove(&lane->state_link);
    if (lane->known < lane->enqueued)
        list_append(&lane->device->busy_lanes, &lane->state_link);
    else if (!lane->stream)
        list_append(&lane->device->spare_lanes, &lane->state_link);
}

struct sim_lane *weir_sim_lane_take(weir_sim *sim, struct sim_device *device, struct sim_stream *stream,
                                    const struct sim_clock *clock)
{
    struct sim_lane *lane = find_lane(sim, device, clock);
    if (lane) {
        lane->stream = stream;
        lane_file(lane);
    }
    return lane;
}

void weir_sim_lane_leave(struct sim_lane *lane)
{
    lane->stream = NULL;
    lane_file(lane);
}

void weir_sim_lane_tick(struct sim_lane *lane)
{
    lane->enqueued++;
    lane_file(lane);
    weir_sim_clock_drop(&lane->device->tails);
}

/* Moves the lessons that mark teaches to due. An aborted collective leaves marks of work that its kernel did
 * not wait for, and they teach nothing. */
static void learn_mark(struct sim_mark mark, struct list *due)
{
    struct sim_lane *lane = mark.lane;
    if (!lane || mark.tick <= lane->known || !mark_executed(mark))
        return;
    lane->known = mark.tick;
    lane_file(lane);
    LIST_EACH_SAFE (link, &lane->lessons) {
        if (CONTAINER_OF(link, struct sim_lesson, link)->tick > mark.tick)
            break;
        list_splice(due, link, link);
    }
}

static void learn_clock(struct sim_clock *clock, struct list *due)
{
    bool all = true;
    for (size_t i = 0; i < clock_size(clock); i++) {
        learn_mark(clock->marks[i], due);
        all &= mark_executed(clock->marks[i]);
    }
    if (clock)
        clock->known = all;
}

static void destroy_lessons(struct list *lessons)
{
    LIST_EACH_SAFE (link, lessons) {
        struct sim_lesson *lesson = CONTAINER_OF(link, struct sim_lesson, link);
        weir_sim_clock_drop(&lesson->clock);
        free(lesson);
    }
}

void weir_sim_learn(struct sim_point point)
{
    struct list due;
    list_init(&due);
    learn_mark(point.last, &due);
    learn_clock(point.clock, &due);
    LIST_EACH (link, &due)
        learn_clock(CONTAINER_OF(link, struct sim_lesson, link)->clock, &due);
    destroy_lessons(&due);
}

bool weir_sim_comes_before(struct sim_use use, struct sim_point point)
{
    if (!use.lane || use.tick <= use.lane->known || use.lane == point.last.lane)
        return true;
    if (!clock_size(point.clock))
        return false;
    struct sim_mark key = {.lane = use.lane};
    const struct sim_mark *mark =
        bsearch(&key, point.clock->marks, point.clock->count, sizeof key, compare_lanes);
    return mark && use.tick <= mark->tick;
}

void weir_sim_uses_add(weir_sim *sim, struct sim_uses *uses, struct sim_point point, uint64_t stream_id)
{
    size_t kept = 0;
    for (size_t i = 0; i < uses->count; i++)
        if (!weir_sim_comes_before(uses->items[i], point))
            uses->items[kept++] = uses->items[i];
    if (kept == uses->count) {
        struct sim_use *items = weir_sim_realloc(sim, uses->items, (kept + 1) * sizeof *items);
        if (!items)
            return;
        uses->items = items;
    }
    uses->items[kept] = (struct sim_use){point.last.lane, point.last.tick, stream_id};
    uses->count = kept + 1;
}

const struct sim_use *weir_sim_uses_unordered(const struct sim_uses *uses, struct sim_point point)
{
    for (size_t i = 0; i < uses->count; i++)
        if (!weir_sim_comes_before(uses->items[i], point))
            return &uses->items[i];
    return NULL;
}

void weir_sim_order_destroy(weir_sim *sim)
{
    LIST_EACH_SAFE (link, &sim->lanes) {
        struct sim_lane *lane = CONTAINER_OF(link, struct sim_lane, link);
        destroy_lessons(&lane->lessons);
        free(lane);
    }
    for (int i = 0; i < sim->device_count; i++)
        weir_sim_clock_drop(&sim->devices[i].tails);
}
