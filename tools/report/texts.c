#include "tools/report/texts.h"

#include "base/bytes.h"

enum {
    LONGEST_RECURSION = 8 /* in frames */
};

static uint64_t hash_of(const char *text)
{
    uint64_t hash = 0;
    while (*text)
        hash = (hash ^ (unsigned char)*text++) * 0x100000001b3U;
    return hash;
}

/* NULL if there is no memory. */
static const void *put_copy(struct table *table, uint64_t key, const void *item, size_t size)
{
    void *copy = weir_table_make_room(table) == WEIR_OK ? malloc(size) : NULL;
    if (copy)
        weir_table_put(table, key, memcpy(copy, item, size));
    return copy;
}

weir_status weir_texts_keep(struct texts *texts, const char *text, const char **kept)
{
    *kept = NULL;
    if (!*text)
        return WEIR_OK;
    uint64_t key = hash_of(text);
    for (; (*kept = weir_table_get(&texts->strings, key)); key++)
        if (strcmp(*kept, text) == 0)
            return WEIR_OK;
    *kept = put_copy(&texts->strings, key, text, strlen(text) + 1);
    return *kept ? WEIR_OK : WEIR_FAIL_HOST_MEMORY();
}

/* The stack as it was before its innermost frames repeated those just outside them, or NULL. */
static const struct frame *before_recursion(const struct frame *stack)
{
    const struct frame *earlier = stack->caller;
    for (int length = 1; earlier && length <= LONGEST_RECURSION; length++, earlier = earlier->caller) {
        int same = 0;
        for (const struct frame *a = stack, *b = earlier; same < length && b && a->text == b->text; same++)
            a = a->caller, b = b->caller;
        if (same == length)
            return earlier;
    }
    return NULL;
}

static bool ends_with(const char *text, const char *end)
{
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

/* A function's name comes last. */
static enum place place_of(const char *text, bool library, enum place outer)
{
    if (ends_with(text, "forward") && outer != PLACE_LAYER)
        return outer == PLACE_SCRIPT ? PLACE_MODEL : outer == PLACE_MODEL ? PLACE_LAYER : PLACE_FORWARD;
    if (ends_with(text, "backward") || is_autograd_node(text))
        return PLACE_BACKWARD;
    return outer == PLACE_LIBRARY && !library ? PLACE_SCRIPT : outer;
}

weir_status weir_texts_keep_frame(struct texts *texts, const char *text, bool library,
                                  const struct frame *caller, const struct frame **kept)
{
    struct frame outer = caller ? *caller : (struct frame){0};
    struct frame frame = {text, caller, library ? outer.own : text, library,
                          place_of(text, library, outer.place)};
    if ((*kept = before_recursion(&frame)))
        return WEIR_OK;
    uint64_t key = mix_bits((uintptr_t)text) ^ (uintptr_t)caller;
    for (; (*kept = weir_table_get(&texts->frames, key)); key++)
        if ((*kept)->text == text && (*kept)->caller == caller && (*kept)->library == library)
            return WEIR_OK;
    *kept = put_copy(&texts->frames, key, &frame, sizeof frame);
    return *kept ? WEIR_OK : WEIR_FAIL_HOST_MEMORY();
}

static void free_values(struct table *table)
{
    for (size_t i = 0; i < table->capacity; i++)
        free(table->slots[i].value);
    weir_table_destroy(table);
}

void weir_texts_clear(struct texts *texts)
{
    free_values(&texts->strings);
    free_values(&texts->frames);
}

weir_status weir_names_keep(const struct names *names, uint32_t name, const char **kept)
{
    return weir_texts_keep(names->texts, weir_trace_name(names->trace, names->device, name), kept);
}

/* Its caller has been met. */
static weir_status meet(struct names *names, uint32_t name)
{
    struct site *site = names->sites.items + name;
    const struct frame *caller = site_of(names, weir_trace_caller(names->trace, names->device, name)).stack;
    const char *text;
    WEIR_TRY(weir_names_keep(names, name, &text));
    WEIR_TRY(weir_table_make_room(&names->alike));
    if (!weir_table_get(&names->alike, (uintptr_t)text))
        weir_table_put(&names->alike, (uintptr_t)text, (void *)(uintptr_t)name);
    *site =
        (struct site){caller, .alike = (uint32_t)(uintptr_t)weir_table_get(&names->alike, (uintptr_t)text)};
    names->has_stacks |= caller != NULL;
    bool library = weir_trace_in_library(names->trace, names->device, name);
    return text ? weir_texts_keep_frame(names->texts, text, library, caller, &site->stack) : WEIR_OK;
}

weir_status weir_names_meet(struct names *names, uint32_t site)
{
    if (!site || site_of(names, site).alike)
        return WEIR_OK;
    for (struct site unmet = {0}; names->sites.count <= site;)
        WEIR_TRY(ARRAY_PUSH(&names->sites, unmet));
    ARRAY_OF(uint32_t) path = {0};
    weir_status status = WEIR_OK;
    for (; site && !site_of(names, site).alike && status == WEIR_OK;
         site = weir_trace_caller(names->trace, names->device, site))
        status = ARRAY_PUSH(&path, site);
    while (path.count && status == WEIR_OK)
        status = meet(names, path.items[--path.count]);
    free(path.items);
    return status;
}

void weir_names_clear(struct names *names)
{
    free(names->sites.items);
    weir_table_destroy(&names->alike);
}
