/* Arithmetic on sizes. */
#ifndef WEIR_BASE_BYTES_H
#define WEIR_BASE_BYTES_H

#include <stdint.h>

#define KIB ((uint64_t)1 << 10)
#define MIB ((uint64_t)1 << 20)
#define GIB ((uint64_t)1 << 30)

static inline uint64_t min_u64(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t max_u64(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

/* a - b, or 0 if b is larger. */
static inline uint64_t excess(uint64_t a, uint64_t b)
{
    return a > b ? a - b : 0;
}

/* unit is a power of two. */
static inline uint64_t round_down(uint64_t value, uint64_t unit)
{
    return value & ~(unit - 1);
}

static inline uint64_t round_up(uint64_t value, uint64_t unit)
{
    return round_down(value + unit - 1, unit);
}

/* value is not 0. */
static inline unsigned log2_floor(uint64_t value)
{
    return 63U - (unsigned)__builtin_clzll(value);
}

/* Spreads a value over all 64 bits. Addresses and sizes are strided, which one multiplication leaves
 * clustered. */
static inline uint64_t mix_bits(uint64_t value)
{
    value *= 0x9e3779b97f4a7c15U;
    value = (value ^ (value >> 32)) * 0xd6e8feb86659fd93U;
    return value ^ (value >> 32);
}

/* A size for people to read, such as "1.50 GiB". The result lasts until the end of the statement. */
struct bytes_text {
    char text[24];
};
struct bytes_text weir_bytes_text(uint64_t bytes);
#define BYTES_TEXT(bytes) (weir_bytes_text(bytes).text)

#endif
