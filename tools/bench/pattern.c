#include "tools/bench/pattern.h"

#include "base/bytes.h"
#include "tools/bench/launch.h"

#define BASES 1024
#define WEIGHTS 4
#define TAGS 251

_Static_assert((BASES + WEIGHTS * TAGS) * MAX_RANKS < 1 << 24, "a float holds every sum exactly");

const char *const operation_names[OPERATIONS] = {"all_reduce", "all_gather", "reduce_scatter",
                                                 "send_receive"};

size_t pattern_input_bytes(const struct pattern *pattern)
{
    return sizeof(float) * pattern->count *
           (pattern->operation == REDUCE_SCATTER ? (size_t)pattern->ranks : 1);
}

size_t pattern_output_bytes(const struct pattern *pattern)
{
    return sizeof(float) * pattern->count * (pattern->operation == ALL_GATHER ? (size_t)pattern->ranks : 1);
}

size_t pattern_bytes(const struct pattern *pattern)
{
    return max_u64(pattern_input_bytes(pattern), pattern_output_bytes(pattern));
}

/* Some ranks, whose values are added up. */
struct source {
    uint32_t ranks, tags;
};

static struct source ranks_from(int first, int count)
{
    struct source source = {.ranks = (uint32_t)count};
    for (int rank = first; rank < first + count; rank++)
        source.tags += (uint32_t)(rank % TAGS + 1);
    return source;
}

static float value_at(struct source source, uint32_t salt, size_t index)
{
    uint32_t bits = (uint32_t)mix_bits(((uint64_t)salt << 40) + index);
    uint32_t base = bits % BASES + 1, weight = bits / BASES % WEIGHTS + 1;
    return (float)(base * source.ranks + weight * source.tags);
}

void pattern_fill(const struct pattern *pattern, float *input)
{
    struct source self = ranks_from(pattern->rank, 1);
    for (size_t i = 0, count = pattern_input_bytes(pattern) / sizeof *input; i < count; i++)
        input[i] = value_at(self, pattern->salt, i);
}

static uint64_t count_wrong(const struct pattern *pattern, struct source source, size_t first,
                            const float *output)
{
    uint64_t wrong = 0;
    for (size_t i = 0; i < pattern->count; i++)
        wrong += output[i] != value_at(source, pattern->salt, first + i);
    return wrong;
}

uint64_t pattern_count_wrong(const struct pattern *pattern, const float *output)
{
    int rank = pattern->rank, ranks = pattern->ranks;
    uint64_t wrong = 0;
    switch (pattern->operation) {
    case ALL_REDUCE:
        return count_wrong(pattern, ranks_from(0, ranks), 0, output);
    case REDUCE_SCATTER:
        return count_wrong(pattern, ranks_from(0, ranks), (size_t)rank * pattern->count, output);
    case ALL_GATHER:
        for (int i = 0; i < ranks; i++)
            wrong += count_wrong(pattern, ranks_from(i, 1), 0, output + (size_t)i * pattern->count);
        return wrong;
    default:
        return count_wrong(pattern, ranks_from((rank + ranks - 1) % ranks, 1), 0, output);
    }
}
