#include "base/bytes.h"

#include <stdio.h>

struct bytes_text weir_bytes_text(uint64_t bytes)
{
    static const char *const units[] = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    struct bytes_text result;
    if (bytes < KIB) {
        snprintf(result.text, sizeof result.text, "%u B", (unsigned)bytes);
        return result;
    }
    unsigned power = log2_floor(bytes) / 10;
    snprintf(result.text, sizeof result.text, "%.2f %s",
             (double)bytes / (double)((uint64_t)1 << (10 * power)), units[power - 1]);
    return result;
}
