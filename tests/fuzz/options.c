/* Options are taken whole or refused with a cause, and each is written in a form that reads back the same. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <weir/allocator.h>

#include "base/options.h"
#include "tests/fuzz/harness.h"

/* A double has many forms in memory, but these are copies, or come from the same whole number. */
static bool are_same(const void *options, const void *others)
{
    return memcmp(options, others, sizeof(struct weir_options)) == 0;
}

static void write_back(const struct weir_options *from, struct weir_options *to)
{
    for (size_t i = 0; weir_option_name(i); i++) {
        char value[WEIR_PATH_SIZE], entry[2 * WEIR_PATH_SIZE];
        PROMISE(weir_options_format(from, weir_option_name(i), value, sizeof value) == WEIR_OK);
        snprintf(entry, sizeof entry, "%s:%s", weir_option_name(i), value);
        PROMISE(weir_options_apply(to, entry, false) == WEIR_OK);
    }
}

static void try_conf(const char *conf, bool started)
{
    static struct weir_options before, after;
    PROMISE(weir_options_load(&before, NULL) == WEIR_OK);
    after = before;
    weir_status status = weir_options_apply(&after, conf, started);
    if (status == WEIR_OK) {
        write_back(&after, &before);
    } else {
        PROMISE(status == WEIR_ERROR_INVALID_OPTION || (started && status == WEIR_ERROR_INVALID_STATE));
        PROMISE(strstr(weir_last_error(), "option"));
    }
    PROMISE(are_same(&before, &after));
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count)
{
    char *conf = strndup((const char *)bytes, count);
    try_conf(conf, count % 2);
    free(conf);
    return 0;
}
