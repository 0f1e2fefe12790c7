/* Two views of a device's memory that must agree with each other and with the gauges: what a walk gives, and
 * what an observer can rebuild from the changes alone. Nothing else may use the allocator during a check. */
#ifndef WEIR_TESTS_SURVEY_H
#define WEIR_TESTS_SURVEY_H

#include "fixture.h"

#define SURVEY_CAPACITY 65536
#define SURVEY_DEVICES 4

struct sighting {
    weir_extent_kind kind;
    weir_extent extent;
};

struct survey {
    size_t count; /* may pass the capacity, which the calls below then report */
    struct sighting seen[SURVEY_CAPACITY];
};

/* The result lasts until the next call of either. A walk's segments must be tiled, and must not overlap. */
const struct survey *walk(int device, const void *owner);
const struct survey *describe(const void *pointer);

size_t count_of(const struct survey *survey, weir_extent_kind kind);

/* The one block that starts at pointer, or NULL. */
const struct sighting *block_at(const struct survey *survey, const void *pointer);

void check_walk_against_gauges(int device);

/* Becomes the observer. The allocator must have no memory yet. */
void mirror_start(void);
void check_walk_against_mirror(int device);
uint64_t changes_seen(weir_change change); /* on device 0 */

#endif
