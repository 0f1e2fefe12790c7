#include "tools/replay/pace.h"

#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "base/error.h"

enum {
    /* In calls. CUDA blocks a host that is about a thousand launches ahead. */
    HORIZON = 16384,
    /* With this many pending on a line, the newest slides forward, as the allocator's own do. */
    MARK_LIMIT = 16384,
    /* A pass that follows another within a few queries' time belongs to the same look at the device. */
    POLL_NS = 20000,
    SHORTEST_PAUSE_NS = 1
};

void weir_pace_end_work(struct line *line, uint64_t position)
{
    line->ended = max_u64(line->ended, position);
}

static void see_passes_until(struct pace *pace, uint64_t time)
{
    while (pace->passes.count && (queue_oldest(&pace->passes)->when <= time ||
                                  queue_oldest(&pace->passes)->position + HORIZON < pace->position)) {
        struct moment pass = queue_pop(&pace->passes);
        weir_pace_end_work(pass.line, pass.position);
    }
}

static bool over_horizon(const struct pace *pace, const struct line *line, uint64_t position)
{
    bool seen_pending = line->marks.count && queue_oldest(&line->marks)->position <= position;
    return max_u64(position, seen_pending ? pace->polled : 0) + HORIZON < pace->position;
}

static void keep_older(struct pending *oldest, struct line *line, uint64_t position)
{
    if (!oldest->line || position < oldest->position)
        *oldest = (struct pending){line, position};
}

static bool has_ended(void *context, int device, weir_stream stream, uint64_t position)
{
    struct pace *pace = context;
    (void)device;
    if (position <= pace->everything.ended)
        return true;
    struct line *line = stream ? weir_table_get(&pace->lines, (uintptr_t)stream) : &pace->everything;
    if (!line || position <= line->ended || over_horizon(pace, line, position))
        return true;
    keep_older(&pace->call.oldest, line, position);
    if (!line->stalled)
        keep_older(&pace->call.oldest_unstalled, line, position);
    return false;
}

static uint64_t give_position(void *context, int device)
{
    (void)device;
    return ((const struct pace *)context)->position;
}

/* Each of these three gives the time that passes, which is at most patience. */
static uint64_t time_out(struct pace *pace, uint64_t patience)
{
    pace->host += min_u64(patience, UINT64_MAX - pace->host);
    return patience;
}

static uint64_t await_pass(struct pace *pace, uint64_t patience)
{
    uint64_t step = excess(queue_oldest(&pace->passes)->when, pace->host);
    if (step > patience)
        return time_out(pace, patience);
    do {
        pace->host = max_u64(pace->host, queue_oldest(&pace->passes)->when);
        see_passes_until(pace, pace->host);
    } while (pace->passes.count && queue_oldest(&pace->passes)->when - pace->host <= POLL_NS);
    return max_u64(step, SHORTEST_PAUSE_NS);
}

static uint64_t end_oldest_work(struct pace *pace, struct pending oldest)
{
    if (!oldest.line && pace->everything.ended == pace->position)
        return 0;
    if (!oldest.line)
        oldest = (struct pending){&pace->everything, pace->position};
    weir_pace_end_work(oldest.line, oldest.position);
    oldest.line->stalled = false;
    return SHORTEST_PAUSE_NS;
}

static uint64_t wait_a_step(struct pace *pace, uint64_t waited, bool bounded)
{
    uint64_t patience = bounded ? max_u64(excess(pace->timeout, waited), SHORTEST_PAUSE_NS) : UINT64_MAX;
    struct pending oldest = bounded ? pace->call.oldest_unstalled : pace->call.oldest;
    pace->call.oldest = pace->call.oldest_unstalled = (struct pending){0};
    if (pace->passes.count)
        return await_pass(pace, patience);
    if (bounded && (pace->call.timed_out || !oldest.line))
        return time_out(pace, patience);
    return end_oldest_work(pace, oldest);
}

static uint64_t take_step(void *context, uint64_t waited, bool bounded)
{
    struct pace *pace = context;
    uint64_t before = pace->host, step = wait_a_step(pace, waited, bounded);
    pace->clock += pace->host - before;
    pace->diverged |= bounded && !pace->call.waited;
    return step;
}

weir_status weir_pace_start(struct pace *pace, weir_sim *sim)
{
    *pace = (struct pace){.sim = sim, .position = 1};
    return weir_sim_set_pacer(
        sim, &(weir_sim_pacer){sizeof(weir_sim_pacer), give_position, has_ended, take_step, pace});
}

void weir_pace_destroy(struct pace *pace)
{
    for (size_t i = 0; i < pace->lines.capacity; i++) {
        struct line *line = pace->lines.slots[i].value;
        if (line)
            weir_queue_destroy(&line->marks);
        free(line);
    }
    weir_table_destroy(&pace->lines);
    weir_queue_destroy(&pace->everything.marks);
    weir_queue_destroy(&pace->passes);
}

weir_status weir_pace_line(struct pace *pace, weir_stream handle, struct line **line)
{
    *line = weir_table_get(&pace->lines, (uintptr_t)handle);
    if (*line)
        return WEIR_OK;
    WEIR_TRY(weir_table_make_room(&pace->lines));
    *line = calloc(1, sizeof **line);
    if (!*line)
        return WEIR_FAIL_HOST_MEMORY();
    weir_table_put(&pace->lines, (uintptr_t)handle, *line);
    return WEIR_OK;
}

weir_status weir_pace_marked(struct pace *pace, struct line *line, uint64_t tick)
{
    struct moment mark = {tick, pace->position, line};
    if (line->marked == mark.position)
        return WEIR_OK;
    line->marked = mark.position;
    if (line->marks.count == MARK_LIMIT) {
        *queue_newest(&line->marks) = mark;
        return WEIR_OK;
    }
    pace->marks++;
    pace->call.marks++;
    return weir_queue_push(&line->marks, mark);
}

static uint64_t pass_marks(struct pace *pace, struct line *line, uint64_t tick)
{
    uint64_t position = 0;
    for (; line->marks.count && queue_oldest(&line->marks)->when <= tick; pace->marks--)
        position = queue_pop(&line->marks).position;
    return position;
}

weir_status weir_pace_passed(struct pace *pace, struct line *line, uint64_t tick, uint64_t time)
{
    uint64_t position = pass_marks(pace, line, tick);
    pace_polled(pace);
    pace->call.passed = true;
    line->stalled = false;
    if (position <= line->seen)
        return WEIR_OK;
    line->seen = position;
    return weir_queue_push(&pace->passes, (struct moment){time, position, line});
}

void weir_pace_waited(struct pace *pace, uint64_t start, bool timed_out)
{
    pace_polled(pace);
    pace->call.waited = true;
    pace->call.timed_out = timed_out;
    pace->call.wait_start = start;
}

void weir_pace_catch_up(struct pace *pace)
{
    see_passes_until(pace, UINT64_MAX);
}

static bool found_idle(const struct pace *pace)
{
    return pace->call.passed && !pace->call.waited && pace->marks <= pace->call.marks;
}

void weir_pace_enter(struct pace *pace, uint64_t time)
{
    if (found_idle(pace))
        pace->lead = 0;
    pace->host = excess(pace->call.waited ? pace->call.wait_start : time, pace->lead);
    see_passes_until(pace, pace->host);
    if (!pace->diverged && pace->host > pace->clock + POLL_NS) {
        weir_sim_advance(pace->sim, pace->host - pace->clock);
        pace->clock = pace->host;
    }
}

void weir_pace_leave(struct pace *pace, uint64_t time)
{
    if (!pace->passes.count)
        pace->lead = 0;
    else /* what the recording did after its wait is no gain */
        pace->lead = excess(pace->call.waited ? queue_newest(&pace->passes)->when : time, pace->host);
    pace->position++;
    memset(&pace->call, 0, sizeof pace->call);
}
