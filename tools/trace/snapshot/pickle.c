#include "tools/trace/snapshot/pickle.h"

#include <stdio.h>

#include "stats/event.h"

void weir_pickle_destroy(struct pickle *pickle)
{
    free(pickle->numbers.items);
    free(pickle->bytes.items);
    free(pickle->strings.items);
    free(pickle->containers.items);
    free(pickle->items.items);
    *pickle = (struct pickle){0};
}

uint64_t weir_pickle_memory(const struct pickle *pickle)
{
    return ARRAY_BYTES(&pickle->numbers) + ARRAY_BYTES(&pickle->bytes) + ARRAY_BYTES(&pickle->strings) +
           ARRAY_BYTES(&pickle->containers) + ARRAY_BYTES(&pickle->items);
}

weir_status weir_pickle_add_number(struct pickle *pickle, uint64_t bits, bool negative, pickled *value)
{
    if (!negative && bits <= UINT32_MAX >> PICKLED_TYPE_BITS) {
        *value = pickled_make(PICKLED_SMALL, bits);
        return WEIR_OK;
    }
    *value = pickled_make(negative ? PICKLED_NEGATIVE : PICKLED_LARGE, pickle->numbers.count);
    return ARRAY_PUSH(&pickle->numbers, bits);
}

weir_status weir_pickle_add_string(struct pickle *pickle, struct text text, pickled *value)
{
    struct pickled_string string = {(uint32_t)pickle->bytes.count,
                                    (uint32_t)min_u64(text.length, EVENT_TEXT_LIMIT)};
    WEIR_TRY(ARRAY_ROOM(&pickle->bytes, string.length + 1));
    memcpy(pickle->bytes.items + string.start, text.start, string.length);
    pickle->bytes.count += string.length;
    *value = pickled_make(PICKLED_STRING, pickle->strings.count);
    return ARRAY_PUSH(&pickle->strings, string);
}

weir_status weir_pickle_add_container(struct pickle *pickle, enum pickled_type type, pickled *value)
{
    *value = pickled_make(type, pickle->containers.count);
    return ARRAY_PUSH(&pickle->containers, (struct pickled_container){0});
}

/* Most containers are filled once, and get no spare room. The others double. */
static weir_status move_to_end(struct pickle *pickle, struct pickled_container *container, size_t needed)
{
    size_t capacity = max_u64(needed, 2 * (size_t)container->count);
    WEIR_TRY(ARRAY_ROOM(&pickle->items, capacity));
    memcpy(pickle->items.items + pickle->items.count, pickle->items.items + container->start,
           container->count * sizeof(pickled));
    container->start = (uint32_t)pickle->items.count;
    container->capacity = (uint32_t)capacity;
    pickle->items.count += capacity;
    return WEIR_OK;
}

weir_status weir_pickle_append(struct pickle *pickle, pickled container, const pickled *items, size_t count)
{
    struct pickled_container *to = &pickle->containers.items[pickled_index(container)];
    if (!count)
        return WEIR_OK;
    if (to->count + count > to->capacity)
        WEIR_TRY(move_to_end(pickle, to, to->count + count));
    memcpy(pickle->items.items + to->start + to->count, items, count * sizeof *items);
    to->count += (uint32_t)count;
    return WEIR_OK;
}

struct pickled_description weir_pickle_describe(const struct pickle *pickle, pickled value)
{
    static const char *const words[] = {[PICKLED_NOTHING] = "a value of another type",
                                        [PICKLED_SMALL] = "a number",
                                        [PICKLED_LARGE] = "a number",
                                        [PICKLED_NEGATIVE] = "a negative number",
                                        [PICKLED_STRING] = "a string",
                                        [PICKLED_LIST] = "a list",
                                        [PICKLED_DICT] = "a dictionary"};
    struct pickled_description result;
    if (pickled_type(value) == PICKLED_OPAQUE)
        snprintf(result.text, sizeof result.text,
                 "an object that needs %s, and weir runs no code from a pickle",
                 QUOTED(pickled_text(pickle, pickled_make(PICKLED_STRING, pickled_index(value)))));
    else
        snprintf(result.text, sizeof result.text, "%s",
                 value ? words[pickled_type(value)] : "missing or None");
    return result;
}
