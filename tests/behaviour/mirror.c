/* Rebuilds each device's memory from the observer's changes. The device's lock guards its mirror, so a change
 * that makes no sense is only noted, and reported by the next check. */
#include "survey.h"

#include <string.h>

#define MOST_RANGES 8192

struct range {
    uintptr_t start, end;
};

struct mirror {
    struct survey blocks;
    struct range ranges[MOST_RANGES]; /* they never overlap */
    size_t range_count;
    uint64_t changes[WEIR_PAGES_UNMAPPED + 1];
    const char *complaint;
};

static struct mirror mirrors[SURVEY_DEVICES];

static struct range range_of(const weir_extent *extent)
{
    return (struct range){(uintptr_t)extent->pointer, (uintptr_t)extent->pointer + extent->size};
}

static size_t shared_bytes(struct range one, struct range other)
{
    uintptr_t start = one.start > other.start ? one.start : other.start;
    uintptr_t end = one.end < other.end ? one.end : other.end;
    return start < end ? end - start : 0;
}

static size_t bytes_present(const struct mirror *mirror, struct range range)
{
    size_t bytes = 0;
    for (size_t i = 0; i < mirror->range_count; i++)
        bytes += shared_bytes(mirror->ranges[i], range);
    return bytes;
}

static bool touches_a_block(const struct mirror *mirror, struct range range)
{
    for (size_t i = 0; i < mirror->blocks.count; i++) {
        if (shared_bytes(range_of(&mirror->blocks.seen[i].extent), range))
            return true;
    }
    return false;
}

/* Each of these gives a complaint, or NULL. */
static const char *add_range(struct mirror *mirror, struct range range)
{
    if (bytes_present(mirror, range))
        return "memory came that was there already";
    if (mirror->range_count == MOST_RANGES)
        return "the mirror has too many ranges";
    mirror->ranges[mirror->range_count++] = range;
    return NULL;
}

static const char *remove_range(struct mirror *mirror, struct range gone)
{
    if (bytes_present(mirror, gone) != gone.end - gone.start)
        return "memory went that was not there";
    if (touches_a_block(mirror, gone))
        return "memory went from under a block";
    const char *complaint = NULL;
    for (size_t i = mirror->range_count; i-- > 0 && !complaint;) {
        struct range old = mirror->ranges[i];
        if (!shared_bytes(old, gone))
            continue;
        mirror->ranges[i] = mirror->ranges[--mirror->range_count];
        if (old.start < gone.start)
            complaint = add_range(mirror, (struct range){old.start, gone.start});
        if (gone.end < old.end && !complaint)
            complaint = add_range(mirror, (struct range){gone.end, old.end});
    }
    return complaint;
}

static const char *add_block(struct mirror *mirror, const weir_extent *extent)
{
    if (bytes_present(mirror, range_of(extent)) != extent->size)
        return "a block came before its memory";
    if (touches_a_block(mirror, range_of(extent)))
        return "a block came on top of one that had not been returned";
    if (mirror->blocks.count == SURVEY_CAPACITY)
        return "the mirror has too many blocks";
    mirror->blocks.seen[mirror->blocks.count++] = (struct sighting){WEIR_EXTENT_LIVE, *extent};
    return NULL;
}

/* A free may pass a block to another stream, so only a live one must keep its own. */
static bool same_block(const weir_extent *one, const weir_extent *other)
{
    return one->size == other->size && one->requested == other->requested && one->pool == other->pool &&
           one->owner == other->owner && one->small == other->small;
}

static const char *advance_block(struct mirror *mirror, const weir_extent *extent, weir_extent_kind from)
{
    const struct sighting *found = block_at(&mirror->blocks, extent->pointer);
    if (!found || found->kind != from)
        return "a block was freed or returned out of turn";
    if (!same_block(&found->extent, extent))
        return "a block has changed since it was allocated";
    struct sighting *block = &mirror->blocks.seen[found - mirror->blocks.seen];
    if (from == WEIR_EXTENT_LIVE)
        block->kind = WEIR_EXTENT_HELD;
    else
        *block = mirror->blocks.seen[--mirror->blocks.count];
    return NULL;
}

static const char *apply(struct mirror *mirror, weir_change change, const weir_extent *extent)
{
    switch (change) {
    case WEIR_BLOCK_ALLOCATED:
        return add_block(mirror, extent);
    case WEIR_BLOCK_FREED:
        return advance_block(mirror, extent, WEIR_EXTENT_LIVE);
    case WEIR_BLOCK_RETURNED:
        return advance_block(mirror, extent, WEIR_EXTENT_HELD);
    case WEIR_SEGMENT_ADDED:
    case WEIR_PAGES_MAPPED:
        return add_range(mirror, range_of(extent));
    case WEIR_SEGMENT_REMOVING:
    case WEIR_PAGES_UNMAPPED:
        return remove_range(mirror, range_of(extent));
    }
    return "an unknown change";
}

static void observe(void *context, weir_change change, const weir_extent *extent)
{
    struct mirror *mirror = (struct mirror *)context + extent->device;
    if (!mirror->complaint)
        mirror->complaint = apply(mirror, change, extent);
    if (!mirror->complaint)
        mirror->changes[change]++;
}

void mirror_start(void)
{
    memset(mirrors, 0, sizeof mirrors);
    OK(weir_set_observer(weir, observe, mirrors));
}

void check_walk_against_mirror(int device)
{
    const struct mirror *mirror = &mirrors[device];
    if (mirror->complaint)
        fail_at(PLACE("the observer"), "%s", mirror->complaint);
    const struct survey *survey = walk(device, NULL);
    size_t reserved = 0;
    for (const struct sighting *seen = survey->seen; seen < survey->seen + survey->count; seen++) {
        if (seen->kind == WEIR_EXTENT_SEGMENT) {
            CHECK_EQ(bytes_present(mirror, range_of(&seen->extent)), seen->extent.size);
            reserved += seen->extent.size;
        } else if (seen->kind != WEIR_EXTENT_FREE) {
            const struct sighting *twin = block_at(&mirror->blocks, seen->extent.pointer);
            CHECK(twin && twin->kind == seen->kind && same_block(&twin->extent, &seen->extent));
            CHECK(seen->kind == WEIR_EXTENT_HELD || twin->extent.stream == seen->extent.stream);
        }
    }
    CHECK_EQ(bytes_present(mirror, (struct range){0, UINTPTR_MAX}), reserved);
    CHECK_EQ(mirror->blocks.count, count_of(survey, WEIR_EXTENT_LIVE) + count_of(survey, WEIR_EXTENT_HELD));
}

uint64_t changes_seen(weir_change change)
{
    return mirrors[0].changes[change];
}
