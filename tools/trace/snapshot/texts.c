#include "tools/trace/snapshot/texts.h"

#include "tools/trace/input.h"

void weir_texts_destroy(struct texts *texts)
{
    for (size_t i = 0; i < texts->all.count; i++)
        free(texts->all.items[i]);
    free(texts->all.items);
    numbering_destroy(&texts->by_hash);
    *texts = (struct texts){0};
}

weir_status weir_texts_charge(struct texts *texts, size_t bytes)
{
    texts->bytes += bytes;
    if (texts->bytes > TEXTS_LIMIT)
        return BAD_TRACE("the snapshot's tags and call sites take over %s", BYTES_TEXT(TEXTS_LIMIT));
    return WEIR_OK;
}

static char *copy_of(struct text text)
{
    char *copy = calloc(text.length + 1, 1);
    for (size_t i = 0; copy && i < text.length; i++)
        copy[i] = (char)(text.start[i] ? text.start[i] : '?');
    return copy;
}

/* *key is where an equal text is, or where this one would go. */
static uint32_t find(const struct texts *texts, const char *text, uint64_t *key)
{
    *key = texts->by_hash.seed;
    for (const char *at = text; *at; at++)
        *key = mix_bits(*key + (uint8_t)*at);
    for (;; ++*key) {
        uint32_t number = numbering_get(&texts->by_hash, *key);
        if (!number || strcmp(texts_get(texts, number), text) == 0)
            return number;
    }
}

weir_status weir_texts_add(struct texts *texts, struct text text, uint32_t *number)
{
    *number = 0;
    if (!text.length)
        return WEIR_OK;
    numbering_seed(&texts->by_hash);
    WEIR_TRY(ARRAY_ROOM(&texts->all, 1));
    char *copy = copy_of(text);
    if (!copy)
        return WEIR_FAIL_HOST_MEMORY();
    uint64_t key;
    *number = find(texts, copy, &key);
    if (*number) {
        free(copy);
        return WEIR_OK;
    }
    texts->all.items[texts->all.count++] = copy;
    *number = (uint32_t)texts->all.count;
    WEIR_TRY(numbering_set(&texts->by_hash, key, *number));
    return weir_texts_charge(texts, text.length);
}
