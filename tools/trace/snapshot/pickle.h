/* The data in a Python pickle of protocol 0 to 5. Nothing is imported or called: what a pickle would build
 * with code becomes an opaque value that knows only the code's name.
 *
 * A value is 32 bits: a type, and a small number or an index. All containers keep their items in one array,
 * so sharing, cycles and depth cost nothing, and nothing recurses. No declared length is believed before its
 * bytes have been read. A zeroed pickle is empty. It belongs to one thread. */
#ifndef WEIR_TOOLS_TRACE_SNAPSHOT_PICKLE_H
#define WEIR_TOOLS_TRACE_SNAPSHOT_PICKLE_H

#include "base/text.h"
#include "tools/trace/array.h"
#include "tools/trace/input.h"

/* With this limit, every index fits in a value. */
#define PICKLE_MEMORY_LIMIT (3 * GIB)

typedef uint32_t pickled;

enum pickled_type {
    PICKLED_NOTHING,  /* None, a bool, a float, bytes, a set or an integer of over 64 bits; 0 is None */
    PICKLED_SMALL,    /* an integer that is its own index */
    PICKLED_LARGE,    /* in numbers */
    PICKLED_NEGATIVE, /* in numbers, in two's complement */
    PICKLED_STRING,   /* in strings; only its first EVENT_TEXT_LIMIT bytes are kept */
    PICKLED_LIST,     /* or a tuple; in containers */
    PICKLED_DICT,     /* in containers, with each key before its value */
    PICKLED_OPAQUE    /* its name is in strings */
};

enum {
    PICKLED_TYPE_BITS = 3
};

struct pickled_string {
    uint32_t start, length;
};

struct pickled_container {
    uint32_t start, count, capacity;
};

struct pickle {
    ARRAY_OF(uint64_t) numbers;
    ARRAY_OF(char) bytes;
    ARRAY_OF(struct pickled_string) strings;
    ARRAY_OF(struct pickled_container) containers;
    ARRAY_OF(pickled) items;
};

void weir_pickle_destroy(struct pickle *pickle);
uint64_t weir_pickle_memory(const struct pickle *pickle);

weir_status weir_pickle_add_number(struct pickle *pickle, uint64_t bits, bool negative, pickled *value);
weir_status weir_pickle_add_string(struct pickle *pickle, struct text text, pickled *value);
weir_status weir_pickle_add_container(struct pickle *pickle, enum pickled_type type, pickled *value);
weir_status weir_pickle_append(struct pickle *pickle, pickled container, const pickled *items, size_t count);

/* Such as "a list", for a message. The result lasts until the end of the statement. */
struct pickled_description {
    char text[384];
};
struct pickled_description weir_pickle_describe(const struct pickle *pickle, pickled value);

static inline pickled pickled_make(enum pickled_type type, size_t index)
{
    return (pickled)(index << PICKLED_TYPE_BITS | type);
}

static inline enum pickled_type pickled_type(pickled value)
{
    return value & ((1U << PICKLED_TYPE_BITS) - 1);
}

static inline uint32_t pickled_index(pickled value)
{
    return value >> PICKLED_TYPE_BITS;
}

/* Whether value is an integer. */
static inline bool pickled_bits(const struct pickle *pickle, pickled value, uint64_t *bits)
{
    enum pickled_type type = pickled_type(value);
    if (type != PICKLED_SMALL && type != PICKLED_LARGE && type != PICKLED_NEGATIVE)
        return false;
    *bits = type == PICKLED_SMALL ? pickled_index(value) : pickle->numbers.items[pickled_index(value)];
    return true;
}

/* Empty for any other type. */
static inline struct text pickled_text(const struct pickle *pickle, pickled value)
{
    if (pickled_type(value) != PICKLED_STRING)
        return (struct text){"", 0};
    struct pickled_string string = pickle->strings.items[pickled_index(value)];
    return (struct text){pickle->bytes.items + string.start, string.length};
}

/* 0 unless value is a container of that type. */
static inline size_t pickled_count(const struct pickle *pickle, pickled value, enum pickled_type type)
{
    return pickled_type(value) == type ? pickle->containers.items[pickled_index(value)].count : 0;
}

static inline pickled pickled_item(const struct pickle *pickle, pickled container, size_t at)
{
    return pickle->items.items[pickle->containers.items[pickled_index(container)].start + at];
}

#endif
