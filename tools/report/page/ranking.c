#include "tools/report/page/ranking.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"

enum {
    CLASSES = 1 << 15
};

/* 0 is the heaviest. */
static size_t class_of(float weight)
{
    uint32_t bits;
    memcpy(&bits, &weight, sizeof bits);
    return CLASSES - 1 - (bits >> 16);
}

weir_status weir_rank_by_weight(const float *weights, size_t count, uint32_t **order, size_t *ranked)
{
    uint32_t *starts = calloc(CLASSES + 1, sizeof *starts), *indices = calloc(count + 1, sizeof *indices);
    if (!starts || !indices) {
        free(starts);
        free(indices);
        return WEIR_FAIL_HOST_MEMORY();
    }
    for (size_t i = 0; i < count; i++)
        if (weights[i] > 0)
            starts[class_of(weights[i]) + 1]++;
    for (size_t i = 1; i <= CLASSES; i++)
        starts[i] += starts[i - 1];
    for (uint32_t i = 0; i < count; i++)
        if (weights[i] > 0)
            indices[starts[class_of(weights[i])]++] = i;
    *order = indices;
    *ranked = starts[CLASSES];
    free(starts);
    return WEIR_OK;
}
