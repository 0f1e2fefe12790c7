#include "pools/comm/segments.h"

#include <inttypes.h>

#include "base/error.h"

/* A segment is made for several blocks of one size if rounding it up for fewer would waste more than this
 * part. */
enum {
    ROUNDING_PART = 32
};

/* A shard is at most this part of the block before it. */
enum {
    SHARD_PART = 4
};

/* A block has outgrown a segment that it exceeds by less than this part. */
enum {
    OUTGROWN_PART = 4
};

/* Every so many frees in a segment that has many pieces, neighbours merge that are older than so many of the
 * pool's frees. A segment with few keeps them, as the layout of a repeated step. */
enum {
    MERGE_PERIOD = 64,
    MANY_PIECES = 512,
    MERGE_AGE = 32
};

void weir_segments_init(struct segments *segments)
{
    *segments = (struct segments){.pieces = SLAB_OF(struct piece), .hazards = SLAB_OF(struct hazard)};
    list_init(&segments->all);
}

void weir_segments_destroy(struct segments *segments)
{
    weir_slab_destroy(&segments->pieces);
    weir_slab_destroy(&segments->hazards);
}

static struct piece *new_piece(struct segments *segments, struct segment *segment, uint64_t offset,
                               uint64_t size)
{
    struct piece *piece = slab_take(&segments->pieces);
    *piece = (struct piece){.segment = segment, .offset = offset, .size = size, .free = true};
    list_init(&piece->hazards);
    return piece;
}

static void drop_hazards(struct segments *segments, struct piece *piece)
{
    LIST_EACH_SAFE (link, &piece->hazards) {
        stream_unref(hazard_of(link)->stream);
        slab_give(&segments->hazards, hazard_of(link));
    }
    list_init(&piece->hazards);
}

static void drop_piece(struct segments *segments, struct piece *piece)
{
    drop_hazards(segments, piece);
    list_remove(&piece->link);
    slab_give(&segments->pieces, piece);
}

enum block_class weir_segments_classify(const struct segments *segments, uint64_t size)
{
    if (is_small(size))
        return CLASS_SMALL;
    return segments->latest && size <= segments->latest->size / SHARD_PART ? CLASS_SHARD : CLASS_LARGE;
}

uint64_t weir_segment_size_for(uint64_t size, uint64_t granule, uint64_t spare)
{
    uint64_t best = round_up(size, granule), best_use = size;
    if (is_small(size))
        return best;
    for (uint64_t use = 2 * size; best - best_use > best_use / ROUNDING_PART && use - size <= spare;
         use += size) {
        if ((double)use / (double)round_up(use, granule) > (double)best_use / (double)best) {
            best = round_up(use, granule);
            best_use = use;
        }
    }
    return best;
}

void weir_segment_add(struct segments *segments, struct segment *segment)
{
    struct piece *piece = new_piece(segments, segment, 0, segment->region.size);
    segment->number = list_empty(&segments->all) ? 0 : segment_of(segments->all.prev)->number + 1;
    list_init(&segment->pieces);
    list_append(&segment->pieces, &piece->link);
    list_append(&segments->all, &segment->link);
}

void weir_segment_remove(struct segments *segments, struct segment *segment)
{
    LIST_EACH_SAFE (link, &segment->pieces)
        drop_piece(segments, piece_of(link));
    list_remove(&segment->link);
}

bool weir_segment_idle(const struct segment *segment)
{
    LIST_EACH (link, &segment->pieces)
        if (!piece_of(link)->free)
            return false;
    return true;
}

uint64_t weir_segments_idle_bytes(const struct segments *segments)
{
    uint64_t bytes = 0;
    LIST_EACH (link, &segments->all)
        if (weir_segment_idle(segment_of(link)))
            bytes += segment_of(link)->region.size;
    return bytes;
}

static bool takes(const struct segment *segment, enum block_class class)
{
    return segment->made_for == class || (class == CLASS_LARGE && segment->made_for != CLASS_SMALL);
}

bool weir_segments_outgrown(const struct segments *segments, uint64_t size)
{
    enum block_class class = weir_segments_classify(segments, size);
    uint64_t seen = 0;
    LIST_EACH (link, &segments->all) {
        const struct segment *segment = segment_of(link);
        uint64_t bytes = segment->region.size;
        if (!takes(segment, class) || bytes + bytes / OUTGROWN_PART <= size || !weir_segment_idle(segment))
            continue;
        if (seen && seen != bytes)
            return true;
        seen = bytes;
    }
    return false;
}

/* Lower is better, field by field. A misfit in a reserved segment has the segment's size and its own offset
 * in the last two. */
struct merit {
    bool misfit;
    uint64_t run_size, age;
};

struct search {
    uint64_t size;
    enum block_class class;
    struct place best;
    struct merit merit;
};

static bool better(struct merit a, struct merit b)
{
    if (a.misfit != b.misfit)
        return b.misfit;
    return a.run_size != b.run_size ? a.run_size < b.run_size : a.age < b.age;
}

static void consider_place(struct search *search, struct piece *first, uint64_t offset, uint64_t run_size)
{
    struct merit merit = {first->size != search->size, run_size, first->age};
    for (const struct piece *piece = first; piece->offset + piece->size < offset + search->size;) {
        piece = piece_of(piece->link.next);
        merit.age = max_u64(merit.age, piece->age);
    }
    if (merit.misfit && first->segment->made_for == CLASS_ANY)
        merit = (struct merit){true, first->segment->region.size, offset};
    if (better(merit, search->merit)) {
        search->best = (struct place){first, offset, search->size};
        search->merit = merit;
    }
}

static void consider_run(struct search *search, struct piece *first, uint64_t end)
{
    uint64_t size = search->size, run_size = end - first->offset;
    if (run_size < size)
        return;
    for (struct piece *piece = first;; piece = piece_of(piece->link.next)) {
        if (piece == first || piece->size == size || !piece->age)
            consider_place(search, piece, piece->offset, run_size);
        if (piece->offset + piece->size + size > end) {
            consider_place(search, piece, end - size, run_size);
            return;
        }
    }
}

/* Takes the top of the highest run that fits, unless a segment of the block's own class has room. */
static void consider_top(struct search *search, const struct segment *segment)
{
    uint64_t end = segment->region.size;
    for (struct list *link = segment->pieces.prev; link != &segment->pieces && !search->best.first;
         link = link->prev) {
        struct piece *piece = piece_of(link);
        if (!piece->free)
            end = piece->offset;
        else if (end - piece->offset >= search->size)
            search->best = (struct place){piece, end - search->size, search->size};
    }
}

static void consider_segment(struct search *search, const struct segment *segment)
{
    struct piece *first = NULL;
    LIST_EACH (link, &segment->pieces) {
        struct piece *piece = piece_of(link);
        if (piece->free && !first)
            first = piece;
        if (!piece->free && first) {
            consider_run(search, first, piece->offset);
            first = NULL;
        }
    }
    if (first)
        consider_run(search, first, segment->region.size);
}

struct place weir_segments_find(const struct segments *segments, uint64_t size, enum block_class class)
{
    struct search search = {size, class, {0}, {true, UINT64_MAX, UINT64_MAX}};
    LIST_EACH (link, &segments->all) {
        const struct segment *segment = segment_of(link);
        if (segment->closed || segment->leaving)
            continue;
        if (takes(segment, search.class))
            consider_segment(&search, segment);
        else if (segment->made_for == CLASS_ANY)
            consider_top(&search, segment);
    }
    return search.best;
}

struct place weir_segments_find_unused(const struct segments *segments, uint64_t size)
{
    LIST_EACH (segment, &segments->all) {
        LIST_EACH (link, &segment_of(segment)->pieces) {
            struct piece *piece = piece_of(link);
            if (piece->free && !piece->age && piece->size >= size && !piece->segment->leaving)
                return (struct place){piece, piece->offset, size};
        }
    }
    return (struct place){0};
}

/* The first of the pieces under a range, if it lies in the segment and they are all free. */
static struct piece *first_if_free(const struct segment *segment, uint64_t offset, uint64_t size)
{
    struct piece *first = NULL;
    if (segment->closed || segment->leaving || size > excess(segment->region.size, offset))
        return NULL;
    LIST_EACH (link, &segment->pieces) {
        struct piece *piece = piece_of(link);
        if (piece->offset + piece->size <= offset || piece->offset >= offset + size)
            continue;
        if (!piece->free)
            return NULL;
        first = first ? first : piece;
    }
    return first;
}

/* The piece then starts at offset, after a new one with the same past. */
static weir_status split(struct segments *segments, struct piece *piece, uint64_t offset)
{
    WEIR_TRY(slab_ensure(&segments->pieces, 2));
    WEIR_TRY(slab_ensure(&segments->hazards, list_length(&piece->hazards)));
    struct piece *before = new_piece(segments, piece->segment, piece->offset, offset - piece->offset);
    before->age = piece->age;
    LIST_EACH (link, &piece->hazards)
        weir_piece_add_hazard(segments, before, hazard_of(link)->stream, hazard_of(link)->fence);
    list_insert_after(piece->link.prev, &before->link);
    piece->size -= before->size;
    piece->offset = offset;
    return WEIR_OK;
}

weir_status weir_segments_find_at(struct segments *segments, struct spot spot, uint64_t size,
                                  struct place *place)
{
    *place = (struct place){NULL, spot.offset, size};
    LIST_EACH (link, &segments->all)
        if (segment_of(link)->number == spot.segment)
            place->first = first_if_free(segment_of(link), spot.offset, size);
    return place->first && place->first->offset < spot.offset ? split(segments, place->first, spot.offset)
                                                              : WEIR_OK;
}

struct piece *weir_piece_take(struct segments *segments, struct place place)
{
    ASSERT(place.first->free && place.first->offset <= place.offset);
    ASSERT(place.offset + place.size <= place.first->segment->region.size);
    struct piece *first = place.first, *taken = new_piece(segments, first->segment, place.offset, place.size);
    uint64_t end = place.offset + place.size;
    taken->free = false;
    segments->latest = taken;
    if (place.offset > first->offset) { /* a place at the top of a run takes the rest of this piece */
        first->size = place.offset - first->offset;
        list_insert_after(&first->link, &taken->link);
    } else {
        list_insert_after(first->link.prev, &taken->link);
    }
    while (taken->link.next != &taken->segment->pieces && piece_of(taken->link.next)->offset < end) {
        struct piece *piece = piece_of(taken->link.next);
        if (piece->offset + piece->size <= end) {
            drop_piece(segments, piece);
        } else {
            piece->size -= end - piece->offset;
            piece->offset = end;
        }
    }
    return taken;
}

void weir_piece_add_hazard(struct segments *segments, struct piece *piece, struct stream *stream,
                           struct fence fence)
{
    struct hazard *hazard = slab_take(&segments->hazards);
    *hazard = (struct hazard){.stream = stream_ref(stream), .fence = fence};
    list_append(&piece->hazards, &hazard->link);
}

static struct hazard *hazard_on(const struct piece *piece, const struct stream *stream)
{
    LIST_EACH (link, &piece->hazards)
        if (hazard_of(link)->stream == stream)
            return hazard_of(link);
    return NULL;
}

static void absorb(struct segments *segments, struct piece *piece, struct piece *next)
{
    LIST_EACH_SAFE (link, &next->hazards) {
        struct hazard *same = hazard_on(piece, hazard_of(link)->stream);
        if (same)
            same->fence = fence_join(same->fence, hazard_of(link)->fence);
        else
            list_splice(&piece->hazards, link, link);
    }
    piece->size += next->size;
    piece->age = max_u64(piece->age, next->age);
    drop_piece(segments, next);
}

void weir_piece_free(struct segments *segments, struct piece *piece, uint64_t now)
{
    ASSERT(!piece->free);
    struct segment *segment = piece->segment;
    struct piece *old = NULL;
    piece->free = true;
    if (++segment->frees % MERGE_PERIOD || list_length(&segment->pieces) < MANY_PIECES)
        return;
    LIST_EACH_SAFE (link, &segment->pieces) {
        struct piece *next = piece_of(link);
        if (!next->free || !next->age || next->age + MERGE_AGE > now)
            old = NULL;
        else if (old && old->age < next->age) /* across a fall in age, the older part would look new */
            absorb(segments, old, next);
        else
            old = next;
    }
}

static bool segment_sound(const struct segment *segment, uint64_t *used_bytes)
{
    uint64_t offset = 0;
    LIST_EACH (link, &segment->pieces) {
        const struct piece *piece = piece_of(link);
        if (piece->segment != segment || piece->offset != offset || !piece->size ||
            (!piece->free && !list_empty(&piece->hazards)))
            return false;
        offset += piece->size;
        *used_bytes += piece->free ? 0 : piece->size;
    }
    return offset == segment->region.size;
}

weir_status weir_segments_check(const struct segments *segments, uint64_t *used_bytes)
{
    LIST_EACH (link, &segments->all)
        if (!segment_sound(segment_of(link), used_bytes))
            return WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "heap check failed: segment %" PRIu64 " is not sound",
                             segment_of(link)->number);
    return WEIR_OK;
}
