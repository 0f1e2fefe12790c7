#include "tools/trace/snapshot/script.h"

#include <stdio.h>

#include "tools/trace/snapshot/lives.h"
#include "tools/trace/snapshot/ranges.h"

struct teller {
    struct script *script;
    struct device_dump *device;
    struct lives lives;
    size_t next_life;
    struct ranges mapped;
    struct numbering streams, pools, names;
    struct cue now; /* the time, entry, device and flags that every cue gets */
};

static weir_status tell(struct teller *teller, struct cue cue)
{
    cue.time = teller->now.time;
    cue.entry = teller->now.entry;
    cue.device = teller->now.device;
    cue.flags |= teller->now.flags;
    return ARRAY_PUSH(&teller->script->cues, cue);
}

static weir_status add_number(struct numbering *numbering, uint64_t key, uint32_t *number)
{
    *number = (uint32_t)numbering->table.count + 1;
    return numbering_set(numbering, key, *number);
}

static weir_status define_stream(struct teller *teller, uint64_t handle, uint32_t *stream)
{
    *stream = numbering_get(&teller->streams, handle);
    if (*stream)
        return WEIR_OK;
    WEIR_TRY(add_number(&teller->streams, handle, stream));
    return tell(teller, (struct cue){.kind = EVENT_STREAM,
                                     .stream = *stream,
                                     .id = handle,
                                     .flags = handle ? 0 : STREAM_LEGACY});
}

static weir_status define_pool(struct teller *teller, uint64_t key, uint32_t *pool)
{
    *pool = numbering_get(&teller->pools, key);
    if (*pool || !key)
        return WEIR_OK;
    WEIR_TRY(add_number(&teller->pools, key, pool));
    return tell(teller, (struct cue){.kind = EVENT_POOL, .pool = *pool, .value = POOL_KIND_PRIVATE});
}

static weir_status define_name(struct teller *teller, uint32_t text, uint32_t *name)
{
    *name = text ? numbering_get(&teller->names, text) : 0;
    if (*name || !text)
        return WEIR_OK;
    WEIR_TRY(weir_texts_charge(&teller->script->texts, strlen(texts_get(&teller->script->texts, text))));
    WEIR_TRY(add_number(&teller->names, text, name));
    return tell(teller, (struct cue){.kind = EVENT_NAME, .id = *name, .value = text});
}

/* Gives cue the stream, pool, tag and site of request. */
static weir_status tell_request(struct teller *teller, struct cue cue, const struct record *request)
{
    WEIR_TRY(define_stream(teller, request->stream, &cue.stream));
    WEIR_TRY(define_pool(teller, request->pool, &cue.pool));
    WEIR_TRY(define_name(teller, request->tag, &cue.tag));
    WEIR_TRY(define_name(teller, request->site, &cue.site));
    return tell(teller, cue);
}

/* Before PyTorch 2.12 an entry does not name its pool, and only a final block says what it took. */
static weir_status tell_allocation(struct teller *teller, const struct life *life)
{
    struct record block = *life->first;
    const struct range *range = block.pool_known ? NULL : weir_ranges_find(&teller->mapped, block.address);
    block.pool = range ? range->pool : block.pool;
    block.tag = life->tag;
    block.site = life->site;
    uint64_t taken = life->final ? teller->device->blocks.items[life->final - 1].taken : 0;
    struct cue cue = {.kind = EVENT_ALLOCATE, .id = block.address, .size = block.size};
    cue.value = taken < block.size || taken == round_up(block.size, BLOCK_ALIGNMENT) ? 0 : taken;
    return tell_request(teller, cue, &block);
}

/* Lives that begin in the trace are in its order. */
static weir_status tell_next_allocation(struct teller *teller)
{
    while (teller->lives.all.items[teller->next_life].earlier)
        teller->next_life++;
    return tell_allocation(teller, &teller->lives.all.items[teller->next_life++]);
}

/* PyTorch's frees are unjoined, so they name no stream. */
static weir_status tell_free(struct teller *teller, uint64_t address, bool held)
{
    return tell(teller, (struct cue){.kind = EVENT_FREE, .id = address, .flags = held ? BLOCK_HELD : 0});
}

static weir_status tell_range(struct teller *teller, enum event_kind kind, struct range range)
{
    struct cue cue = {.kind = (uint8_t)kind, .id = range.start, .size = range.end - range.start};
    WEIR_TRY(define_pool(teller, range.pool, &cue.pool));
    return tell(teller, cue);
}

static struct range range_of(const struct record *record)
{
    return (struct range){record->address, record->address + record->size, record->pool};
}

static weir_status tell_unmap(struct teller *teller, struct range range)
{
    for (struct range piece;;) {
        WEIR_TRY(weir_ranges_take(&teller->mapped, range.start, range.end, &piece));
        if (piece.start == piece.end)
            return WEIR_OK;
        WEIR_TRY(tell_range(teller, EVENT_UNMAP, piece));
    }
}

/* If something is mapped there, its release is missing from the trace. */
static weir_status tell_map(struct teller *teller, struct range range)
{
    WEIR_TRY(tell_unmap(teller, range));
    WEIR_TRY(weir_ranges_add(&teller->mapped, range));
    return range.start < range.end ? tell_range(teller, EVENT_MAP, range) : WEIR_OK;
}

static weir_status tell_refusal(struct teller *teller, const struct record *entry)
{
    char text[128];
    int length = snprintf(text, sizeof text, "PyTorch could not allocate %s", BYTES_TEXT(entry->size));
    if (entry->address != UINT64_MAX)
        snprintf(text + length, sizeof text - (size_t)length, "; the card had %s free",
                 BYTES_TEXT(entry->address));
    uint32_t number;
    WEIR_TRY(weir_texts_add(&teller->script->texts, weir_text(text), &number));
    return tell_request(
        teller, (struct cue){.kind = EVENT_OUT_OF_MEMORY, .size = entry->size, .value = number}, entry);
}

static weir_status tell_effect(struct teller *teller, enum effect effect, uint64_t address)
{
    switch (effect) {
    case EFFECT_REPLACE:
        WEIR_TRY(tell_free(teller, address, false));
        return tell_next_allocation(teller);
    case EFFECT_ALLOCATE:
        return tell_next_allocation(teller);
    case EFFECT_FREE:
    case EFFECT_HOLD:
        return tell_free(teller, address, effect == EFFECT_HOLD);
    case EFFECT_RETURN:
        return tell(teller, (struct cue){.kind = EVENT_RETURN, .id = address});
    default:
        return WEIR_OK;
    }
}

static weir_status tell_entry(struct teller *teller, size_t at)
{
    const struct record *entry = &teller->device->entries.items[at];
    switch (entry->kind) {
    case RECORD_MAP:
        return tell_map(teller, range_of(entry));
    case RECORD_UNMAP:
        return tell_unmap(teller, range_of(entry));
    case RECORD_OOM:
        return tell_refusal(teller, entry);
    case RECORD_OTHER:
        return entry->time ? tell(teller, (struct cue){.kind = EVENT_CLOCK}) : WEIR_OK;
    default:
        return tell_effect(teller, teller->lives.effects[at], entry->address);
    }
}

/* Takes record's range out of ranges, and learns its pool from what was there. */
static weir_status clear_range(struct ranges *ranges, struct record *record)
{
    for (struct range piece;;) {
        WEIR_TRY(weir_ranges_take(ranges, record->address, record->address + record->size, &piece));
        if (piece.start == piece.end)
            return WEIR_OK;
        if (!record->pool_known && !record->pool)
            record->pool = piece.pool;
    }
}

static weir_status set_range(struct ranges *ranges, struct record *record)
{
    WEIR_TRY(clear_range(ranges, record));
    return weir_ranges_add(ranges, range_of(record));
}

static weir_status undo_mappings(struct device_dump *device, struct ranges *ranges)
{
    for (size_t i = 0; i < device->segments.count; i++)
        WEIR_TRY(set_range(ranges, &device->segments.items[i]));
    for (size_t i = device->entries.count; i > 0; i--) {
        struct record *entry = &device->entries.items[i - 1];
        if (entry->kind == RECORD_MAP)
            WEIR_TRY(clear_range(ranges, entry));
        else if (entry->kind == RECORD_UNMAP)
            WEIR_TRY(set_range(ranges, entry));
    }
    return WEIR_OK;
}

static weir_status tell_earlier_mappings(struct teller *teller, struct ranges *earlier)
{
    WEIR_TRY(undo_mappings(teller->device, earlier));
    for (struct range piece;;) {
        WEIR_TRY(weir_ranges_take(earlier, 0, UINT64_MAX, &piece));
        if (piece.start == piece.end)
            return WEIR_OK;
        WEIR_TRY(tell_map(teller, piece));
    }
}

static weir_status tell_earlier_blocks(struct teller *teller)
{
    for (size_t i = 0; i < teller->lives.all.count; i++) {
        const struct life *life = &teller->lives.all.items[i];
        if (life->earlier)
            WEIR_TRY(tell_allocation(teller, life));
        if (life->held_earlier)
            WEIR_TRY(tell_free(teller, life->first->address, true));
    }
    return WEIR_OK;
}

static weir_status tell_start(struct teller *teller)
{
    WEIR_TRY(tell(teller, (struct cue){.kind = EVENT_DEVICE}));
    teller->now.flags = EVENT_EARLIER;
    struct ranges earlier = {0};
    weir_status status = tell_earlier_mappings(teller, &earlier);
    weir_ranges_destroy(&earlier);
    WEIR_TRY(status);
    WEIR_TRY(tell_earlier_blocks(teller));
    teller->now.flags = 0;
    return WEIR_OK;
}

static weir_status tell_device(struct teller *teller, uint64_t started)
{
    WEIR_TRY(weir_lives_match(&teller->lives, teller->device));
    WEIR_TRY(tell_start(teller));
    for (size_t i = 0; i < teller->device->entries.count; i++) {
        teller->now.entry++;
        teller->now.time = 1000 * excess(teller->device->entries.items[i].time, started);
        WEIR_TRY(tell_entry(teller, i));
    }
    return WEIR_OK;
}

weir_status weir_script_add_device(struct script *script, struct dump *dump, uint16_t device)
{
    struct teller teller = {.script = script, .device = &dump->devices[device], .now.device = device};
    weir_status status = tell_device(&teller, dump->started);
    weir_lives_destroy(&teller.lives);
    weir_ranges_destroy(&teller.mapped);
    numbering_destroy(&teller.streams);
    numbering_destroy(&teller.pools);
    numbering_destroy(&teller.names);
    return status;
}
