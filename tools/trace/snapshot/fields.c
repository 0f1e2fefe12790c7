#include "tools/trace/snapshot/fields.h"

#include "tools/trace/snapshot/sites.h"

enum {
    LOOKS_AN_ITEM = 32,
    FREE_LOOKS = 1 << 20
};

static const char *const key_names[KEY_COUNT] = {
    [KEY_SEGMENTS] = "segments",
    [KEY_DEVICE_TRACES] = "device_traces",
    [KEY_DEVICE] = "device",
    [KEY_ADDRESS] = "address",
    [KEY_TOTAL_SIZE] = "total_size",
    [KEY_STREAM] = "stream",
    [KEY_SEGMENT_POOL_ID] = "segment_pool_id",
    [KEY_BLOCKS] = "blocks",
    [KEY_SIZE] = "size",
    [KEY_REQUESTED_SIZE] = "requested_size",
    [KEY_STATE] = "state",
    [KEY_HISTORY] = "history",
    [KEY_REAL_SIZE] = "real_size",
    [KEY_FRAMES] = "frames",
    [KEY_FILENAME] = "filename",
    [KEY_LINE] = "line",
    [KEY_NAME] = "name",
    [KEY_ACTION] = "action",
    [KEY_ADDR] = "addr",
    [KEY_DEVICE_FREE] = "device_free",
    [KEY_TIME_US] = "time_us",
    [KEY_POOL_ID] = "pool_id",
    [KEY_USER_METADATA] = "user_metadata",
};

weir_status weir_picker_start(struct picker *picker, const struct pickle *pickle, struct texts *texts)
{
    size_t strings = pickle->strings.count + 1, containers = pickle->containers.count + 1;
    *picker = (struct picker){.pickle = pickle,
                              .texts = texts,
                              .allowance = FREE_LOOKS + LOOKS_AN_ITEM * pickle->items.count,
                              .keys = calloc(strings, sizeof *picker->keys),
                              .ranks = calloc(containers, sizeof *picker->ranks),
                              .tags = calloc(strings, sizeof *picker->tags),
                              .sites = calloc(containers, sizeof *picker->sites)};
    if (!picker->keys || !picker->ranks || !picker->tags || !picker->sites)
        return WEIR_FAIL_HOST_MEMORY();
    return WEIR_OK;
}

void weir_picker_destroy(struct picker *picker)
{
    free(picker->keys);
    free(picker->ranks);
    free(picker->tags);
    free(picker->sites);
}

static enum key key_of(struct picker *picker, pickled value)
{
    if (pickled_type(value) != PICKLED_STRING)
        return KEY_OTHER;
    uint8_t *known = &picker->keys[pickled_index(value)];
    if (!*known) {
        uint8_t key = KEY_COUNT - 1;
        while (key != KEY_OTHER && !weir_text_is(pickled_text(picker->pickle, value), key_names[key]))
            key--;
        *known = (uint8_t)(key + 1);
    }
    return (enum key)(*known - 1);
}

weir_status weir_pick_fields(struct picker *picker, pickled value, struct fields *fields)
{
    size_t count = pickled_count(picker->pickle, value, PICKLED_DICT);
    if (count > picker->allowance)
        return BAD_TRACE("the pickle repeats the same objects far more than a snapshot does");
    picker->allowance -= count;
    *fields = (struct fields){0};
    for (size_t i = 0; i < count; i += 2)
        fields->of[key_of(picker, pickled_item(picker->pickle, value, i))] =
            pickled_item(picker->pickle, value, i + 1);
    return WEIR_OK;
}

#define REFUSE(picker, fields, key, wanted)                                                                  \
    BAD_TRACE("\"%s\" should be " wanted ", but is %s", key_names[key],                                      \
              weir_pickle_describe((picker)->pickle, (fields)->of[key]).text)

weir_status weir_pick_number(const struct picker *picker, const struct fields *fields, enum key key,
                             uint64_t *number)
{
    if (!pickled_bits(picker->pickle, fields->of[key], number))
        return REFUSE(picker, fields, key, "an integer of up to 64 bits");
    return WEIR_OK;
}

weir_status weir_pick_size(const struct picker *picker, const struct fields *fields, enum key key,
                           uint64_t *size)
{
    WEIR_TRY(weir_pick_number(picker, fields, key, size));
    if (pickled_type(fields->of[key]) == PICKLED_NEGATIVE)
        return BAD_TRACE("\"%s\" is negative", key_names[key]);
    if (*size >= TRACE_SIZE_LIMIT)
        return BAD_TRACE("\"%s\" overflows: it must be under 2^62", key_names[key]);
    return WEIR_OK;
}

weir_status weir_pick_string(const struct picker *picker, const struct fields *fields, enum key key,
                             struct text *text)
{
    *text = pickled_text(picker->pickle, fields->of[key]);
    if (pickled_type(fields->of[key]) != PICKLED_STRING)
        return REFUSE(picker, fields, key, "a string");
    return WEIR_OK;
}

weir_status weir_pick_list(const struct picker *picker, const struct fields *fields, enum key key,
                           size_t *count)
{
    *count = pickled_count(picker->pickle, fields->of[key], PICKLED_LIST);
    if (fields->of[key] && pickled_type(fields->of[key]) != PICKLED_LIST)
        return REFUSE(picker, fields, key, "a list");
    return WEIR_OK;
}

weir_status weir_pick_tag(struct picker *picker, pickled metadata, uint32_t *tag)
{
    *tag = 0;
    struct text text = pickled_text(picker->pickle, metadata);
    if (!text.length)
        return WEIR_OK;
    uint32_t *known = &picker->tags[pickled_index(metadata)];
    if (!*known) {
        WEIR_TRY(weir_texts_add(picker->texts, text, tag));
        *known = *tag + 1;
    }
    *tag = *known - 1;
    return WEIR_OK;
}

static weir_status pick_frame(struct picker *picker, pickled value, struct frame *frame)
{
    struct fields fields;
    WEIR_TRY(weir_pick_fields(picker, value, &fields));
    pickled line = fields.of[KEY_LINE];
    *frame = (struct frame){.file = pickled_text(picker->pickle, fields.of[KEY_FILENAME]),
                            .function = pickled_text(picker->pickle, fields.of[KEY_NAME]),
                            .line = pickled_type(line) == PICKLED_SMALL ? pickled_index(line) : 0};
    return WEIR_OK;
}

static weir_status rank_frame(struct picker *picker, pickled value, enum site_rank *rank)
{
    *rank = SITE_NONE;
    if (pickled_type(value) != PICKLED_DICT)
        return WEIR_OK;
    uint8_t *known = &picker->ranks[pickled_index(value)];
    if (!*known) {
        struct frame frame;
        WEIR_TRY(pick_frame(picker, value, &frame));
        *known = (uint8_t)(weir_site_rank(&frame) + 1);
    }
    *rank = (enum site_rank)(*known - 1);
    return WEIR_OK;
}

static weir_status name_frame(struct picker *picker, pickled value, uint32_t *site)
{
    uint32_t *known = &picker->sites[pickled_index(value)];
    if (!*known) {
        struct frame frame;
        char buffer[EVENT_TEXT_LIMIT + 1];
        WEIR_TRY(pick_frame(picker, value, &frame));
        WEIR_TRY(weir_texts_add(picker->texts, weir_site_text(&frame, buffer, sizeof buffer), site));
        *known = *site + 1;
    }
    *site = *known - 1;
    return WEIR_OK;
}

/* The innermost frame comes first. */
static weir_status choose_site(struct picker *picker, pickled frames, uint32_t *site)
{
    pickled best = 0;
    enum site_rank best_rank = SITE_NONE, rank;
    for (size_t i = 0; i < pickled_count(picker->pickle, frames, PICKLED_LIST) && best_rank < SITE_OF_USER;
         i++) {
        WEIR_TRY(rank_frame(picker, pickled_item(picker->pickle, frames, i), &rank));
        if (rank > best_rank) {
            best = pickled_item(picker->pickle, frames, i);
            best_rank = rank;
        }
    }
    return best ? name_frame(picker, best, site) : WEIR_OK;
}

weir_status weir_pick_site(struct picker *picker, pickled frames, uint32_t *site)
{
    *site = 0;
    if (pickled_type(frames) != PICKLED_LIST)
        return WEIR_OK;
    uint32_t *known = &picker->sites[pickled_index(frames)];
    if (!*known) {
        WEIR_TRY(choose_site(picker, frames, site));
        *known = *site + 1;
    }
    *site = *known - 1;
    return WEIR_OK;
}
