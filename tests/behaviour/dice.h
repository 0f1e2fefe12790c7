/* Seeded random numbers, the same on every system. */
#ifndef WEIR_TESTS_DICE_H
#define WEIR_TESTS_DICE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

struct dice {
    unsigned short state[3];
};

/* The multiplication spreads neighbouring seeds over the generator's states. */
static inline struct dice dice_from(uint64_t seed)
{
    uint64_t bits = (seed + 1) * 0x9e3779b97f4a7c15ULL;
    return (struct dice){
        {(unsigned short)(bits >> 16), (unsigned short)(bits >> 32), (unsigned short)(bits >> 48)}};
}

/* From 0 to sides - 1. */
static inline size_t roll(struct dice *dice, size_t sides)
{
    return (size_t)(erand48(dice->state) * (double)sides);
}

static inline bool one_in(struct dice *dice, size_t sides)
{
    return roll(dice, sides) == 0;
}

/* At least 2^least and under 2^most, with every octave equally likely. */
static inline size_t roll_size(struct dice *dice, size_t least, size_t most)
{
    size_t octave = (size_t)1 << (least + roll(dice, most - least));
    return octave + roll(dice, octave);
}

#endif
