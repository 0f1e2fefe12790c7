#include "tools/report/texts.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"

static uint64_t hash_of(const char *text)
{
    uint64_t hash = 0;
    while (*text)
        hash = (hash ^ (unsigned char)*text++) * 0x100000001b3U;
    return hash;
}

weir_status weir_texts_keep(struct table *texts, const char *text, const char **kept)
{
    *kept = NULL;
    if (!*text)
        return WEIR_OK;
    uint64_t key = hash_of(text);
    for (; (*kept = weir_table_get(texts, key)); key++)
        if (strcmp(*kept, text) == 0)
            return WEIR_OK;
    WEIR_TRY(weir_table_make_room(texts));
    char *copy = strdup(text);
    if (!copy)
        return WEIR_FAIL_HOST_MEMORY();
    weir_table_put(texts, key, copy);
    *kept = copy;
    return WEIR_OK;
}

weir_status weir_names_keep(const struct names *names, uint32_t name, const char **kept)
{
    return weir_texts_keep(names->texts, weir_trace_name(names->trace, names->device, name), kept);
}

void weir_table_free_values(struct table *table)
{
    for (size_t i = 0; i < table->capacity; i++)
        free(table->slots[i].value);
    weir_table_destroy(table);
}
