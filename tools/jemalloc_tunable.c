#include "tools/jemalloc_tunable.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "pools/host/jemalloc.h"

static bool has_tunable(struct text rest)
{
    for (struct text entry, name; rest.length;) {
        weir_text_cut(&rest, ':', &entry);
        if (weir_text_cut(&entry, '=', &name) && weir_text_is(name, JEMALLOC_TUNABLE))
            return true;
    }
    return false;
}

bool weir_set_jemalloc_tunable(void)
{
    const char *users = getenv("GLIBC_TUNABLES");
    bool more = users && *users;
    char *text;
    if (has_tunable(weir_text(users)))
        return true;
    if (asprintf(&text, "%s%s" JEMALLOC_TUNABLE "=" JEMALLOC_TUNABLE_VALUE, more ? users : "",
                 more ? ":" : "") < 0)
        return false;
    bool done = setenv("GLIBC_TUNABLES", text, true) == 0;
    free(text);
    return done;
}
