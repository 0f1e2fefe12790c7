#include "tools/report/flight.h"

#include "base/bytes.h"

/* Only a stall leaves many items unfinished, and then the oldest matter. */
enum {
    MOST_OPEN_WORK = 1 << 16,
    MOST_STALLS = 512
};

struct lane {
    uint64_t handle, passed, held;
    bool stalled;
    uint64_t stalled_at;
    uint64_t held_since; /* of its oldest held block; known only at the close */
};

typedef ARRAY_OF(struct stall) stall_array;

struct item {
    struct stall facts;
    uint32_t name;
    uint64_t began, tick, allocations;
};

struct account {
    struct holder holder;
    uint64_t held;
};

/* A block's other users and then, once it is held, who is charged. */
struct hold {
    uint64_t work, since, size;
    uint32_t stream;
    struct account *account;
};

weir_status weir_flight_init(struct flight *flight, const struct names *names, struct summary *summary,
                             struct sequences *sequences)
{
    *flight = (struct flight){names,
                              summary,
                              sequences,
                              .work_slab = SLAB_OF(struct item),
                              .hold_slab = SLAB_OF(struct hold),
                              .account_slab = SLAB_OF(struct account)};
    struct lane all_streams = {0};
    return ARRAY_PUSH(&flight->streams, all_streams);
}

void weir_flight_destroy(struct flight *flight)
{
    free(flight->streams.items);
    weir_table_destroy(&flight->works);
    weir_table_destroy(&flight->holds);
    weir_table_destroy(&flight->accounts);
    weir_slab_destroy(&flight->work_slab);
    weir_slab_destroy(&flight->hold_slab);
    weir_slab_destroy(&flight->account_slab);
}

static struct lane *lane_of(const struct flight *flight, uint32_t stream)
{
    return flight->streams.items + (stream < flight->streams.count ? stream : 0);
}

/* The record under key, which is zeroed if it is new; NULL if there is no memory for it. */
static void *obtain(struct table *table, struct slab *slab, uint64_t key)
{
    void *record = weir_table_get(table, key);
    if (record || weir_table_make_room(table) != WEIR_OK || slab_ensure(slab, 1) != WEIR_OK)
        return record;
    record = memset(slab_take(slab), 0, slab->record_size);
    weir_table_put(table, key, record);
    return record;
}

static struct hold *hold_on(struct flight *flight, struct trace_block *block)
{
    block->user.number |= BLOCK_HAS_USERS;
    return obtain(&flight->holds, &flight->hold_slab, block->id);
}

static weir_status note_user(struct flight *flight, const struct event *event, struct trace_block *block)
{
    if (!block || block->held || (event->kind == EVENT_USE && event->stream == block->stream))
        return WEIR_OK;
    struct hold *hold = hold_on(flight, block);
    if (!hold)
        return WEIR_FAIL_HOST_MEMORY();
    if (event->kind == EVENT_USE)
        hold->stream = event->stream;
    else
        hold->work = event->id;
    return WEIR_OK;
}

static weir_status begin_hold(struct flight *flight, struct trace_block *block, uint64_t time)
{
    struct hold *hold = hold_on(flight, block);
    if (!hold)
        return WEIR_FAIL_HOST_MEMORY();
    const struct item *item = weir_table_get(&flight->works, hold->work);
    uint32_t stream = item ? item->facts.stream : hold->stream;
    uint64_t key = item ? (uint64_t)1 << 32 | item->name : stream;
    struct account *account = obtain(&flight->accounts, &flight->account_slab, key);
    if (!account)
        return WEIR_FAIL_HOST_MEMORY();
    *hold = (struct hold){.since = time, .size = block->size, .stream = stream, .account = account};
    lane_of(flight, stream)->held += block->size;
    account->held += block->size;

    struct holder *holder = &account->holder;
    holder->is_work = item;
    holder->name = item ? item->facts.name : NULL;
    holder->stream = stream;
    holder->handle = lane_of(flight, stream)->handle;
    holder->peak = max_u64(holder->peak, account->held);
    holder->blocks++;
    struct group group = {{0, block->tag, block->site}, block->size, 1};
    bool largest = block->site && block->size > holder->largest.bytes;
    return largest ? weir_share_of(flight->names, &group, &holder->largest) : WEIR_OK;
}

static void charge_time(const struct hold *hold, uint64_t now)
{
    struct holder *holder = &hold->account->holder;
    uint64_t time = now - hold->since;
    holder->total_time += min_u64(time, UINT64_MAX - holder->total_time);
    holder->longest_time = max_u64(holder->longest_time, time);
}

static void lift_hold(struct flight *flight, const struct trace_block *block, uint64_t time)
{
    struct hold *hold =
        block->user.number & BLOCK_HAS_USERS ? weir_table_remove(&flight->holds, block->id) : NULL;
    if (!hold)
        return;
    if (hold->account) {
        charge_time(hold, time);
        hold->account->held -= hold->size;
        lane_of(flight, hold->stream)->held -= hold->size;
    }
    /* A communication pool takes a block back at once, although work may still have it. */
    struct item *item = weir_table_get(&flight->works, hold->work);
    if (item && !item->facts.waited)
        item->facts.held += block->size;
    slab_give(&flight->hold_slab, hold);
}

static weir_status follow_collective(struct flight *flight, const struct event *event, struct stall *facts)
{
    if (event->flags & EVENT_EARLIER || flight->summary->facts.ring)
        return WEIR_OK;
    if (!flight->seen_work)
        flight->work_base = event->id - 1;
    flight->seen_work = true;
    if (event->flags & WORK_POINT_TO_POINT)
        return WEIR_OK;
    facts->key = (struct sequence_key){.number = event->value, .base = flight->work_base};
    struct step step = {.tag = facts->name, .size = event->size};
    WEIR_TRY(weir_sequences_follow(flight->sequences, flight->summary, facts->key, 0, &step));
    const struct cursor *cursor = weir_cursor_find(flight->summary, facts->key);
    facts->collective = cursor;
    facts->index = cursor ? cursor->next - 1 : 0;
    return WEIR_OK;
}

static weir_status begin_work(struct flight *flight, const struct event *event)
{
    struct stall facts = {.kind = event->flags & WORK_CAPTURED ? STALL_NONE : STALL_NOT_ENQUEUED,
                          .sequence = event->id,
                          .bytes = event->size,
                          .age = min_u64(event->extra, UINT64_MAX / 2),
                          .stream = event->stream};
    WEIR_TRY(weir_names_keep(flight->names, event->tag, &facts.name));
    WEIR_TRY(follow_collective(flight, event, &facts));
    if (flight->works.count >= MOST_OPEN_WORK)
        return WEIR_OK;
    struct item *item = obtain(&flight->works, &flight->work_slab, event->id);
    if (!item)
        return WEIR_FAIL_HOST_MEMORY();
    *item = (struct item){facts, event->tag, event->time, .allocations = flight->summary->allocations};
    return WEIR_OK;
}

static struct stall stall_of(const struct flight *flight, const struct item *item, uint64_t now)
{
    struct stall stall = item->facts;
    const struct lane *lane = lane_of(flight, stall.stream);
    stall.age += now - item->began;
    stall.handle = lane->handle;
    stall.held += lane->held;
    stall.timed_out = lane->stalled;
    stall.polled_age = excess(flight->polled_at, item->began);
    stall.later_allocations = flight->summary->allocations - item->allocations;
    return stall;
}

static void note_failure(struct flight *flight, const struct event *event, const struct item *item)
{
    struct item unknown = {.facts.sequence = event->id, .began = event->time};
    struct stall *stall = &flight->failure;
    if (stall->kind)
        return;
    *stall = stall_of(flight, item ? item : &unknown, event->time);
    stall->kind = STALL_FAILED;
    stall->failure = event->value;
}

/* Failed work is not forgotten, since it goes on holding its buffers. */
static void update_work(struct flight *flight, const struct event *event)
{
    struct item *item = weir_table_get(&flight->works, event->id);
    bool failed = event->kind == EVENT_WORK_ENDED && event->value;
    if (failed)
        note_failure(flight, event, item);
    if (!item || failed)
        return;
    if (event->kind == EVENT_WORK_ENDED || event->flags & WORK_UNTRACKED) {
        slab_give(&flight->work_slab, weir_table_remove(&flight->works, event->id));
    } else if (event->kind == EVENT_WORK_WAITED) {
        item->facts.waited = true;
    } else if (item->facts.kind == STALL_NOT_ENQUEUED) {
        item->facts.kind = STALL_NOT_ENDED;
        item->tick = event->value;
    }
}

static void note_passing(struct flight *flight, const struct event *event)
{
    struct lane *lane = lane_of(flight, event->stream);
    lane->passed = max_u64(lane->passed, event->value);
    lane->stalled = false;
}

static void note_stalling(struct flight *flight, const struct event *event)
{
    struct lane *lane = lane_of(flight, event->stream);
    if (!lane->stalled)
        lane->stalled_at = event->time;
    lane->stalled = true;
}

weir_status weir_flight_note(struct flight *flight, const struct event *event, struct trace_block *block)
{
    switch (event->kind) {
    case EVENT_STREAM: {
        struct lane lane = {.handle = event->id};
        return event->stream == flight->streams.count ? ARRAY_PUSH(&flight->streams, lane) : WEIR_OK;
    }
    case EVENT_USE:
    case EVENT_WORK_BUFFER:
        return note_user(flight, event, block);
    case EVENT_WORK:
        return begin_work(flight, event);
    case EVENT_FREE:
    case EVENT_RETURN:
        if (event->kind == EVENT_FREE && event->flags & BLOCK_HELD)
            return begin_hold(flight, block, event->time);
        lift_hold(flight, block, event->time);
        break;
    case EVENT_WORK_ENQUEUED:
    case EVENT_WORK_WAITED:
    case EVENT_WORK_ENDED:
        update_work(flight, event);
        break;
    case EVENT_PASSED:
        note_passing(flight, event);
        break;
    case EVENT_POLL:
        flight->polled_at = event->time;
        break;
    case EVENT_STALLED:
        note_stalling(flight, event);
        break;
    default:
        break;
    }
    return WEIR_OK;
}

static bool holds_more(const struct holder *a, const struct holder *b)
{
    return a->peak > b->peak;
}

static void close_accounts(struct flight *flight)
{
    for (uint32_t i = 0; i < flight->streams.count; i++)
        lane_of(flight, i)->held_since = flight->summary->duration;
    for (size_t i = 0; i < flight->holds.capacity; i++) {
        const struct hold *hold = flight->holds.slots[i].value;
        if (!hold || !hold->account)
            continue;
        struct lane *lane = lane_of(flight, hold->stream);
        charge_time(hold, flight->summary->duration);
        lane->held_since = min_u64(lane->held_since, hold->since);
    }
    for (size_t i = 0; i < flight->accounts.capacity; i++) {
        const struct account *account = flight->accounts.slots[i].value;
        if (account)
            KEEP_HEAVIEST(flight->summary->holders, flight->summary->holder_count, MOST_HOLDERS,
                          account->holder, holds_more);
    }
}

static bool is_unfinished(const struct flight *flight, const struct item *item)
{
    uint64_t passed = max_u64(lane_of(flight, item->facts.stream)->passed, lane_of(flight, 0)->passed);
    return item->facts.kind != STALL_NONE && (!item->tick || item->tick > passed);
}

static int compare_sequences(const void *a, const void *b)
{
    uint64_t x = ((const struct stall *)a)->sequence, y = ((const struct stall *)b)->sequence;
    return (x > y) - (x < y);
}

static weir_status list_unfinished_work(struct flight *flight, stall_array *stalls)
{
    for (size_t i = 0; i < flight->works.capacity; i++) {
        const struct item *item = flight->works.slots[i].value;
        if (item && is_unfinished(flight, item))
            WEIR_TRY(ARRAY_PUSH(stalls, stall_of(flight, item, flight->summary->duration)));
    }
    if (stalls->count)
        qsort(stalls->items, stalls->count, sizeof(struct stall), compare_sequences);
    return WEIR_OK;
}

/* Prefers a stream for which a wait timed out, and then the one that holds most. */
static void find_stalled_stream(struct flight *flight, struct stall *worst)
{
    for (uint32_t stream = (uint32_t)flight->streams.count; stream-- > 0;) {
        const struct lane *lane = lane_of(flight, stream);
        bool worse = lane->stalled != worst->timed_out ? lane->stalled : lane->held > worst->held;
        if (!worse)
            continue;
        uint64_t since = lane->stalled ? min_u64(lane->stalled_at, lane->held_since) : lane->held_since;
        *worst = (struct stall){STALL_STREAM,           .age = flight->summary->duration - since,
                                .held = lane->held,     .stream = stream,
                                .handle = lane->handle, .timed_out = lane->stalled};
    }
}

static weir_status list_stalls(struct flight *flight, stall_array *stalls)
{
    struct stall only = flight->failure;
    if (only.kind)
        only.held = max_u64(only.held, lane_of(flight, only.stream)->held);
    else
        WEIR_TRY(list_unfinished_work(flight, stalls));
    if (!only.kind && !stalls->count && flight->summary->facts.kind == TRACE_RECORDING)
        find_stalled_stream(flight, &only);
    return only.kind ? ARRAY_PUSH(stalls, only) : WEIR_OK;
}

weir_status weir_flight_finish(struct flight *flight)
{
    struct summary *summary = flight->summary;
    stall_array stalls = {0};
    close_accounts(flight);
    weir_status status = list_stalls(flight, &stalls);
    summary->stall_count = min_u64(stalls.count, MOST_STALLS);
    void *shrunk = stalls.count ? realloc(stalls.items, summary->stall_count * sizeof(struct stall)) : NULL;
    summary->stalls = shrunk ? shrunk : stalls.items;
    return status;
}
