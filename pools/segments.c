#include "pools/segments.h"

#include <inttypes.h>

#include "base/error.h"

/* A segment is made for several blocks of one size, up to this many bytes, if rounding it up for fewer would
 * waste more than this part of it. */
#define SHARED_SEGMENT (20 * MIB)
enum {
    ROUNDING_PART = 32
};

void weir_segments_init(struct segments *segments)
{
    *segments = (struct segments){.pieces = STOCK_OF(struct piece), .hazards = STOCK_OF(struct hazard)};
    list_init(&segments->all);
}

void weir_segments_destroy(struct segments *segments)
{
    weir_stock_destroy(&segments->pieces);
    weir_stock_destroy(&segments->hazards);
}

static struct piece *new_piece(struct segments *segments, struct segment *segment, uint64_t offset,
                               uint64_t size)
{
    struct piece *piece = stock_take(&segments->pieces);
    *piece = (struct piece){.segment = segment, .offset = offset, .size = size, .free = true};
    list_init(&piece->hazards);
    return piece;
}

static void drop_hazards(struct segments *segments, struct piece *piece)
{
    LIST_EACH_SAFE (link, &piece->hazards) {
        stream_unref(hazard_of(link)->stream);
        stock_give(&segments->hazards, hazard_of(link));
    }
    list_init(&piece->hazards);
}

static void drop_piece(struct segments *segments, struct piece *piece)
{
    drop_hazards(segments, piece);
    list_remove(&piece->link);
    stock_give(&segments->pieces, piece);
}

uint64_t weir_segment_size_for(uint64_t size, uint64_t granule)
{
    uint64_t bytes = size;
    while (round_up(bytes, granule) - bytes > bytes / ROUNDING_PART && bytes + size <= SHARED_SEGMENT &&
           size >= WEIR_SMALL_LIMIT)
        bytes += size;
    return round_up(bytes, granule);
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

struct choice {
    struct piece *first;
    uint64_t run_size, age;
};

/* The age of the newest piece that size bytes from first would take, or any age from limit up. */
static uint64_t age_from(const struct piece *first, uint64_t size, uint64_t limit)
{
    uint64_t age = first->age;
    for (const struct piece *piece = first;
         piece->offset + piece->size < first->offset + size && age < limit;) {
        piece = piece_of(piece->link.next);
        age = max_u64(age, piece->age);
    }
    return age;
}

static void consider_run(struct choice *best, struct piece *first, uint64_t run_size, uint64_t size)
{
    uint64_t end = first->offset + run_size;
    if (run_size < size || run_size > best->run_size)
        return;
    if (run_size < best->run_size)
        *best = (struct choice){NULL, run_size, UINT64_MAX};
    for (struct piece *piece = first;; piece = piece_of(piece->link.next)) {
        uint64_t age = age_from(piece, size, best->age);
        if (age < best->age)
            *best = (struct choice){piece, run_size, age};
        if (piece->offset + piece->size + size > end)
            return;
    }
}

static void consider_segment(struct choice *best, const struct segment *segment, uint64_t size)
{
    struct piece *first = NULL;
    LIST_EACH (link, &segment->pieces) {
        struct piece *piece = piece_of(link);
        if (piece->free && !first)
            first = piece;
        if (!piece->free && first) {
            consider_run(best, first, piece->offset - first->offset, size);
            first = NULL;
        }
    }
    if (first)
        consider_run(best, first, segment->region.size - first->offset, size);
}

struct piece *weir_segments_find(const struct segments *segments, uint64_t size)
{
    struct choice best = {NULL, UINT64_MAX, UINT64_MAX};
    LIST_EACH (link, &segments->all) {
        const struct segment *segment = segment_of(link);
        if (!segment->closed && !segment->leaving &&
            (segment->sizes == WEIR_SIZES_ALL || segment->sizes == sizes_of(size)))
            consider_segment(&best, segment, size);
    }
    return best.first;
}

struct piece *weir_piece_take(struct segments *segments, struct piece *first, uint64_t size)
{
    struct segment *segment = first->segment;
    struct piece *taken = new_piece(segments, segment, first->offset, size);
    uint64_t end = first->offset + size;
    taken->free = false;
    list_insert_after(first->link.prev, &taken->link);
    while (taken->link.next != &segment->pieces && piece_of(taken->link.next)->offset < end) {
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
    struct hazard *hazard = stock_take(&segments->hazards);
    *hazard = (struct hazard){.stream = stream_ref(stream), .fence = fence};
    list_append(&piece->hazards, &hazard->link);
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
