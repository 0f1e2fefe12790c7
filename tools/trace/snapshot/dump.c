#include "tools/trace/snapshot/dump.h"

#include <inttypes.h>
#include <stdio.h>

#include "tools/trace/snapshot/fields.h"

#define NO_SNAPSHOT "this is a pickle, but no snapshot of PyTorch's memory: "

struct reader {
    struct dump *dump;
    const struct pickle *pickle;
    struct picker picker;
    size_t records;
    char *place;
};

struct word {
    const char *text;
    enum record_kind kind;
};

static const struct word actions[] = {{"alloc", RECORD_ALLOC},
                                      {"free_requested", RECORD_FREE_REQUESTED},
                                      {"free_completed", RECORD_FREE_COMPLETED},
                                      {"free", RECORD_FREE_REQUESTED},
                                      {"annotate", RECORD_ANNOTATE},
                                      {"segment_alloc", RECORD_MAP},
                                      {"segment_map", RECORD_MAP},
                                      {"segment_free", RECORD_UNMAP},
                                      {"segment_unmap", RECORD_UNMAP},
                                      {"oom", RECORD_OOM},
                                      {NULL, RECORD_OTHER}};

/* PyTorch documents one name for a pending block, and writes another. */
static const struct word states[] = {{"active_allocated", RECORD_LIVE},
                                     {"active_pending_free", RECORD_PENDING},
                                     {"active_awaiting_free", RECORD_PENDING},
                                     {NULL, RECORD_OTHER}};

static enum record_kind kind_of(const struct word *words, struct text text)
{
    while (words->text && !weir_text_is(text, words->text))
        words++;
    return words->kind;
}

/* Each record is an item of some list, so only lists that are shared give more records than items. */
static weir_status open_record(struct reader *reader, pickled list, size_t at, struct fields *fields)
{
    if (++reader->records > reader->pickle->items.count)
        return BAD_TRACE("the pickle repeats the same lists far more than a snapshot does");
    if (reader->records > DUMP_RECORD_LIMIT)
        return BAD_TRACE("the snapshot has over %d entries and blocks; record it with a lower max_entries",
                         DUMP_RECORD_LIMIT);
    pickled value = pickled_item(reader->pickle, list, at);
    if (pickled_type(value) != PICKLED_DICT)
        return BAD_TRACE("there should be a dictionary, but this is %s",
                         weir_pickle_describe(reader->pickle, value).text);
    return weir_pick_fields(&reader->picker, value, fields);
}

/* PyTorch names a pool by two numbers, which are both 0 for the default one. */
static void read_pool(const struct reader *reader, pickled id, struct record *record)
{
    uint64_t first = 0, second = 0;
    record->pool_known = pickled_count(reader->pickle, id, PICKLED_LIST) == 2 &&
                         pickled_bits(reader->pickle, pickled_item(reader->pickle, id, 0), &first) &&
                         pickled_bits(reader->pickle, pickled_item(reader->pickle, id, 1), &second);
    record->pool = record->pool_known ? mix_bits(first) + second : 0;
}

static weir_status read_stream(const struct reader *reader, const struct fields *fields,
                               struct record *record)
{
    return fields->of[KEY_STREAM] ? weir_pick_number(&reader->picker, fields, KEY_STREAM, &record->stream)
                                  : WEIR_OK;
}

static weir_status read_extent(const struct reader *reader, const struct fields *fields, enum key address,
                               enum key size, struct record *record)
{
    WEIR_TRY(weir_pick_number(&reader->picker, fields, address, &record->address));
    WEIR_TRY(weir_pick_size(&reader->picker, fields, size, &record->size));
    if (record->address + record->size < record->address)
        return BAD_TRACE("the memory at %#" PRIx64 " runs past the last address", record->address);
    return WEIR_OK;
}

static weir_status read_labels(struct reader *reader, const struct fields *fields, struct record *record)
{
    WEIR_TRY(weir_pick_tag(&reader->picker, fields->of[KEY_USER_METADATA], &record->tag));
    return weir_pick_site(&reader->picker, fields->of[KEY_FRAMES], &record->site);
}

/* Before PyTorch 2.1, a block's stack and requested size are in the first item of its history. */
static weir_status read_request(struct reader *reader, const struct fields *fields, struct record *block)
{
    pickled history = fields->of[KEY_HISTORY];
    struct fields latest;
    enum key size = KEY_REQUESTED_SIZE;
    if (pickled_count(reader->pickle, history, PICKLED_LIST)) {
        WEIR_TRY(weir_pick_fields(&reader->picker, pickled_item(reader->pickle, history, 0), &latest));
        fields = &latest;
        size = KEY_REAL_SIZE;
    }
    uint64_t requested = 0;
    if (fields->of[size])
        WEIR_TRY(weir_pick_size(&reader->picker, fields, size, &requested));
    block->size = requested ? min_u64(requested, block->taken) : block->taken;
    return read_labels(reader, fields, block);
}

/* block comes with its segment's stream and pool, and the address where the one before it ends. */
static weir_status read_block(struct reader *reader, const struct fields *fields, struct record *block)
{
    struct text state;
    WEIR_TRY(weir_pick_size(&reader->picker, fields, KEY_SIZE, &block->taken));
    WEIR_TRY(weir_pick_string(&reader->picker, fields, KEY_STATE, &state));
    if (fields->of[KEY_ADDRESS])
        WEIR_TRY(weir_pick_number(&reader->picker, fields, KEY_ADDRESS, &block->address));
    block->kind = kind_of(states, state);
    if (block->kind != RECORD_OTHER)
        return read_request(reader, fields, block);
    if (!weir_text_is(state, "inactive"))
        return BAD_TRACE("a block's state is %s, which is not known", QUOTED(state));
    return WEIR_OK;
}

static weir_status read_blocks(struct reader *reader, const struct fields *segment, struct record block,
                               struct device_dump *device)
{
    size_t count;
    WEIR_TRY(weir_pick_list(&reader->picker, segment, KEY_BLOCKS, &count));
    for (size_t i = 0; i < count; i++) {
        struct fields fields;
        WEIR_TRY(open_record(reader, segment->of[KEY_BLOCKS], i, &fields));
        WEIR_TRY(read_block(reader, &fields, &block));
        if (block.kind != RECORD_OTHER)
            WEIR_TRY(ARRAY_PUSH(&device->blocks, block));
        block.address += block.taken;
    }
    return WEIR_OK;
}

static weir_status find_device(struct reader *reader, uint64_t number, struct device_dump **device)
{
    if (number >= TRACE_DEVICE_LIMIT)
        return BAD_TRACE("there is a device %" PRIu64 ", and the limit is %d", number,
                         TRACE_DEVICE_LIMIT - 1);
    *device = &reader->dump->devices[number];
    return WEIR_OK;
}

static weir_status read_segment(struct reader *reader, pickled list, size_t at)
{
    struct fields fields;
    struct record segment = {.kind = RECORD_MAP};
    struct device_dump *device;
    uint64_t number = 0;
    WEIR_TRY(open_record(reader, list, at, &fields));
    if (fields.of[KEY_DEVICE])
        WEIR_TRY(weir_pick_size(&reader->picker, &fields, KEY_DEVICE, &number));
    WEIR_TRY(find_device(reader, number, &device));
    WEIR_TRY(read_extent(reader, &fields, KEY_ADDRESS, KEY_TOTAL_SIZE, &segment));
    WEIR_TRY(read_stream(reader, &fields, &segment));
    read_pool(reader, fields.of[KEY_SEGMENT_POOL_ID], &segment);
    WEIR_TRY(ARRAY_PUSH(&device->segments, segment));
    return read_blocks(reader, &fields, segment, device);
}

static weir_status read_segments(struct reader *reader, pickled list)
{
    for (size_t i = 0; i < pickled_count(reader->pickle, list, PICKLED_LIST); i++) {
        weir_status status = read_segment(reader, list, i);
        if (status != WEIR_OK) {
            snprintf(reader->place, PLACE_SIZE, "segment %zu", i);
            return status;
        }
    }
    return WEIR_OK;
}

static void read_time(struct reader *reader, pickled time, struct record *entry)
{
    uint64_t *started = &reader->dump->started;
    if (!pickled_bits(reader->pickle, time, &entry->time) || entry->time > UINT64_MAX / 1000)
        entry->time = 0;
    if (entry->time && (!*started || entry->time < *started))
        *started = entry->time;
}

static weir_status read_refusal(const struct reader *reader, const struct fields *fields,
                                struct record *entry)
{
    if (!pickled_bits(reader->pickle, fields->of[KEY_DEVICE_FREE], &entry->address))
        entry->address = UINT64_MAX;
    return weir_pick_number(&reader->picker, fields, KEY_SIZE, &entry->size);
}

static weir_status read_entry(struct reader *reader, pickled list, size_t at, struct record *entry)
{
    struct fields fields;
    struct text action;
    WEIR_TRY(open_record(reader, list, at, &fields));
    WEIR_TRY(weir_pick_string(&reader->picker, &fields, KEY_ACTION, &action));
    *entry = (struct record){.kind = kind_of(actions, action)};
    read_time(reader, fields.of[KEY_TIME_US], entry);
    if (entry->kind == RECORD_OTHER)
        return WEIR_OK;
    WEIR_TRY(entry->kind == RECORD_OOM ? read_refusal(reader, &fields, entry)
                                       : read_extent(reader, &fields, KEY_ADDR, KEY_SIZE, entry));
    WEIR_TRY(read_stream(reader, &fields, entry));
    read_pool(reader, fields.of[KEY_POOL_ID], entry);
    return read_labels(reader, &fields, entry);
}

static weir_status read_trace(struct reader *reader, size_t number, pickled list)
{
    if (pickled_type(list) != PICKLED_LIST)
        return BAD_TRACE("the trace of device %zu should be a list, but is %s", number,
                         weir_pickle_describe(reader->pickle, list).text);
    for (size_t i = 0; i < pickled_count(reader->pickle, list, PICKLED_LIST); i++) {
        struct device_dump *device;
        struct record entry;
        WEIR_TRY(find_device(reader, number, &device));
        weir_status status = read_entry(reader, list, i, &entry);
        if (status != WEIR_OK) {
            snprintf(reader->place, PLACE_SIZE, ENTRY_PLACE, i, number);
            return status;
        }
        WEIR_TRY(ARRAY_PUSH(&device->entries, entry));
    }
    return WEIR_OK;
}

/* PyTorch 1.13's snapshot, and torch.cuda.memory_snapshot() ever since, is only the list of segments. */
static weir_status read_bare_list(struct reader *reader, pickled list)
{
    struct fields first;
    if (!pickled_count(reader->pickle, list, PICKLED_LIST))
        return WEIR_OK;
    WEIR_TRY(weir_pick_fields(&reader->picker, pickled_item(reader->pickle, list, 0), &first));
    if (!first.of[KEY_TOTAL_SIZE])
        return BAD_TRACE(NO_SNAPSHOT "it holds a list of something other than segments");
    return read_segments(reader, list);
}

static weir_status read_root(struct reader *reader, pickled root)
{
    if (pickled_type(root) == PICKLED_LIST)
        return read_bare_list(reader, root);
    if (pickled_type(root) != PICKLED_DICT)
        return BAD_TRACE(NO_SNAPSHOT "it holds %s",
                         root ? weir_pickle_describe(reader->pickle, root).text : "None");
    struct fields fields;
    size_t count;
    WEIR_TRY(weir_pick_fields(&reader->picker, root, &fields));
    if (!fields.of[KEY_SEGMENTS] && !fields.of[KEY_DEVICE_TRACES])
        return BAD_TRACE(NO_SNAPSHOT "it has neither \"segments\" nor \"device_traces\"");
    WEIR_TRY(weir_pick_list(&reader->picker, &fields, KEY_SEGMENTS, &count));
    WEIR_TRY(read_segments(reader, fields.of[KEY_SEGMENTS]));
    WEIR_TRY(weir_pick_list(&reader->picker, &fields, KEY_DEVICE_TRACES, &count));
    for (size_t i = 0; i < count; i++)
        WEIR_TRY(read_trace(reader, i, pickled_item(reader->pickle, fields.of[KEY_DEVICE_TRACES], i)));
    return WEIR_OK;
}

weir_status weir_dump_read(struct dump *dump, const struct pickle *pickle, pickled root, struct texts *texts,
                           char place[PLACE_SIZE])
{
    struct reader reader = {.dump = dump, .pickle = pickle, .place = place};
    place[0] = '\0';
    weir_status status = weir_picker_start(&reader.picker, pickle, texts);
    if (status == WEIR_OK)
        status = read_root(&reader, root);
    weir_picker_destroy(&reader.picker);
    return status;
}

void weir_dump_destroy(struct dump *dump)
{
    for (size_t i = 0; i < TRACE_DEVICE_LIMIT; i++) {
        free(dump->devices[i].entries.items);
        free(dump->devices[i].segments.items);
        free(dump->devices[i].blocks.items);
    }
    memset(dump, 0, sizeof *dump);
}
