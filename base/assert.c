#include "base/assert.h"

#include <stdio.h>
#include <stdlib.h>

#if WEIR_ASSERTS
/* Not through the log, whose handler may call Weir. */
void weir_assertion_failed(const char *file, int line, const char *condition)
{
    fprintf(stderr, "weir: %s:%d: assertion failed: %s\n", file, line, condition);
    abort();
}
#endif
