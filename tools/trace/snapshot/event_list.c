#include "tools/trace/snapshot/event_list.h"

#include <stdio.h>

#include "tools/trace/snapshot/lives.h"
#include "tools/trace/snapshot/ranges.h"

struct converter {
    struct event_list *list;
    struct device_dump *device;
    struct lives lives;
    size_t next_life;
    struct ranges mapped;
    struct numbering streams, pools, names;
    struct packed_event now; /* the time, entry, device and flags that every event gets */
};

static weir_status tell(struct converter *converter, struct packed_event packed)
{
    packed.time = converter->now.time;
    packed.entry = converter->now.entry;
    packed.device = converter->now.device;
    packed.flags |= converter->now.flags;
    return ARRAY_PUSH(&converter->list->events, packed);
}

static weir_status add_number(struct numbering *numbering, uint64_t key, uint32_t *number)
{
    *number = (uint32_t)numbering->table.count + 1;
    return numbering_set(numbering, key, *number);
}

static weir_status define_stream(struct converter *converter, uint64_t handle, uint32_t *stream)
{
    *stream = numbering_get(&converter->streams, handle);
    if (*stream)
        return WEIR_OK;
    WEIR_TRY(add_number(&converter->streams, handle, stream));
    return tell(converter, (struct packed_event){.kind = EVENT_STREAM,
                                                 .stream = *stream,
                                                 .id = handle,
                                                 .flags = handle ? 0 : STREAM_LEGACY});
}

static weir_status define_pool(struct converter *converter, uint64_t key, uint32_t *pool)
{
    *pool = numbering_get(&converter->pools, key);
    if (*pool || !key)
        return WEIR_OK;
    WEIR_TRY(add_number(&converter->pools, key, pool));
    return tell(converter,
                (struct packed_event){.kind = EVENT_POOL, .pool = *pool, .value = POOL_KIND_PRIVATE});
}

static weir_status define_name(struct converter *converter, uint32_t text, uint32_t *name)
{
    *name = text ? numbering_get(&converter->names, text) : 0;
    if (*name || !text)
        return WEIR_OK;
    WEIR_TRY(weir_texts_charge(&converter->list->texts, strlen(texts_get(&converter->list->texts, text))));
    WEIR_TRY(add_number(&converter->names, text, name));
    return tell(converter, (struct packed_event){.kind = EVENT_NAME, .id = *name, .value = text});
}

/* Gives packed the stream, pool, tag and site of request. */
static weir_status tell_request(struct converter *converter, struct packed_event packed,
                                const struct record *request)
{
    WEIR_TRY(define_stream(converter, request->stream, &packed.stream));
    WEIR_TRY(define_pool(converter, request->pool, &packed.pool));
    WEIR_TRY(define_name(converter, request->tag, &packed.tag));
    WEIR_TRY(define_name(converter, request->site, &packed.site));
    return tell(converter, packed);
}

/* Before PyTorch 2.12 an entry does not name its pool, and only a final block says what it took. */
static weir_status tell_allocation(struct converter *converter, const struct life *life)
{
    struct record block = *life->first;
    const struct range *range = block.pool_known ? NULL : weir_ranges_find(&converter->mapped, block.address);
    block.pool = range ? range->pool : block.pool;
    block.tag = life->tag;
    block.site = life->site;
    uint64_t taken = life->final ? converter->device->blocks.items[life->final - 1].taken : 0;
    struct packed_event packed = {.kind = EVENT_ALLOCATE, .id = block.address, .size = block.size};
    packed.value = taken < block.size || taken == round_up(block.size, BLOCK_ALIGNMENT) ? 0 : taken;
    return tell_request(converter, packed, &block);
}

/* Lives that begin in the trace are in its order. */
static weir_status tell_next_allocation(struct converter *converter)
{
    while (converter->lives.all.items[converter->next_life].earlier)
        converter->next_life++;
    return tell_allocation(converter, &converter->lives.all.items[converter->next_life++]);
}

/* PyTorch's frees are unjoined, so they name no stream. */
static weir_status tell_free(struct converter *converter, uint64_t address, bool held)
{
    return tell(converter,
                (struct packed_event){.kind = EVENT_FREE, .id = address, .flags = held ? BLOCK_HELD : 0});
}

static weir_status tell_range(struct converter *converter, enum event_kind kind, struct range range)
{
    struct packed_event packed = {.kind = (uint8_t)kind, .id = range.start, .size = range.end - range.start};
    WEIR_TRY(define_pool(converter, range.pool, &packed.pool));
    return tell(converter, packed);
}

static struct range range_of(const struct record *record)
{
    return (struct range){record->address, record->address + record->size, record->pool};
}

static weir_status tell_unmap(struct converter *converter, struct range range)
{
    for (struct range piece;;) {
        WEIR_TRY(weir_ranges_take(&converter->mapped, range.start, range.end, &piece));
        if (piece.start == piece.end)
            return WEIR_OK;
        WEIR_TRY(tell_range(converter, EVENT_UNMAP, piece));
    }
}

/* If something is mapped there, its release is missing from the trace. */
static weir_status tell_map(struct converter *converter, struct range range)
{
    WEIR_TRY(tell_unmap(converter, range));
    WEIR_TRY(weir_ranges_add(&converter->mapped, range));
    return range.start < range.end ? tell_range(converter, EVENT_MAP, range) : WEIR_OK;
}

static weir_status tell_refusal(struct converter *converter, const struct record *entry)
{
    char text[128];
    int length = snprintf(text, sizeof text, "PyTorch could not allocate %s", BYTES_TEXT(entry->size));
    if (entry->address != UINT64_MAX)
        snprintf(text + length, sizeof text - (size_t)length, "; the card had %s free",
                 BYTES_TEXT(entry->address));
    uint32_t number;
    WEIR_TRY(weir_texts_add(&converter->list->texts, weir_text(text), &number));
    return tell_request(
        converter, (struct packed_event){.kind = EVENT_OUT_OF_MEMORY, .size = entry->size, .value = number},
        entry);
}

static weir_status tell_effect(struct converter *converter, enum effect effect, uint64_t address)
{
    switch (effect) {
    case EFFECT_REPLACE:
        WEIR_TRY(tell_free(converter, address, false));
        return tell_next_allocation(converter);
    case EFFECT_ALLOCATE:
        return tell_next_allocation(converter);
    case EFFECT_FREE:
    case EFFECT_HOLD:
        return tell_free(converter, address, effect == EFFECT_HOLD);
    case EFFECT_RETURN:
        return tell(converter, (struct packed_event){.kind = EVENT_RETURN, .id = address});
    default:
        return WEIR_OK;
    }
}

static weir_status tell_entry(struct converter *converter, size_t at)
{
    const struct record *entry = &converter->device->entries.items[at];
    switch (entry->kind) {
    case RECORD_MAP:
        return tell_map(converter, range_of(entry));
    case RECORD_UNMAP:
        return tell_unmap(converter, range_of(entry));
    case RECORD_OOM:
        return tell_refusal(converter, entry);
    case RECORD_OTHER:
        return entry->time ? tell(converter, (struct packed_event){.kind = EVENT_CLOCK}) : WEIR_OK;
    default:
        return tell_effect(converter, converter->lives.effects[at], entry->address);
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

static weir_status tell_earlier_mappings(struct converter *converter, struct ranges *earlier)
{
    WEIR_TRY(undo_mappings(converter->device, earlier));
    for (struct range piece;;) {
        WEIR_TRY(weir_ranges_take(earlier, 0, UINT64_MAX, &piece));
        if (piece.start == piece.end)
            return WEIR_OK;
        WEIR_TRY(tell_map(converter, piece));
    }
}

static weir_status tell_earlier_blocks(struct converter *converter)
{
    for (size_t i = 0; i < converter->lives.all.count; i++) {
        const struct life *life = &converter->lives.all.items[i];
        if (life->earlier)
            WEIR_TRY(tell_allocation(converter, life));
        if (life->held_earlier)
            WEIR_TRY(tell_free(converter, life->first->address, true));
    }
    return WEIR_OK;
}

static weir_status tell_start(struct converter *converter)
{
    WEIR_TRY(tell(converter, (struct packed_event){.kind = EVENT_DEVICE}));
    converter->now.flags = EVENT_EARLIER;
    struct ranges earlier = {0};
    weir_status status = tell_earlier_mappings(converter, &earlier);
    weir_ranges_destroy(&earlier);
    WEIR_TRY(status);
    WEIR_TRY(tell_earlier_blocks(converter));
    converter->now.flags = 0;
    return WEIR_OK;
}

static weir_status tell_device(struct converter *converter, uint64_t started)
{
    WEIR_TRY(weir_lives_match(&converter->lives, converter->device));
    WEIR_TRY(tell_start(converter));
    for (size_t i = 0; i < converter->device->entries.count; i++) {
        converter->now.entry++;
        converter->now.time = 1000 * excess(converter->device->entries.items[i].time, started);
        WEIR_TRY(tell_entry(converter, i));
    }
    return WEIR_OK;
}

weir_status weir_event_list_add_device(struct event_list *list, struct dump *dump, uint16_t device)
{
    struct converter converter = {.list = list, .device = &dump->devices[device], .now.device = device};
    weir_status status = tell_device(&converter, dump->started);
    weir_lives_destroy(&converter.lives);
    weir_ranges_destroy(&converter.mapped);
    numbering_destroy(&converter.streams);
    numbering_destroy(&converter.pools);
    numbering_destroy(&converter.names);
    return status;
}
