#include "pools/segments.h"

#include <inttypes.h>

#include "base/error.h"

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

struct piece *weir_segment_add(struct segments *segments, struct segment *segment, weir_sizes sizes)
{
    struct piece *piece = new_piece(segments, segment, 0, segment->region.size);
    segment->number = list_empty(&segments->all) ? 0 : segment_of(segments->all.prev)->number + 1;
    segment->sizes = sizes;
    segment->leaving = false;
    list_init(&segment->pieces);
    list_append(&segment->pieces, &piece->link);
    list_append(&segments->all, &segment->link);
    return piece;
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

/* The age of the newest piece that size bytes from first would take; too_new if there is no such run, or if
 * that age is not below too_new. */
static uint64_t age_of_run(const struct piece *first, uint64_t size, uint64_t too_new)
{
    uint64_t age = 0;
    if (size > first->segment->region.size - first->offset)
        return too_new;
    for (const struct piece *piece = first;; piece = piece_of(piece->link.next)) {
        if (!piece->free || piece->age >= too_new)
            return too_new;
        age = max_u64(age, piece->age);
        if (piece->offset + piece->size >= first->offset + size)
            return age;
    }
}

struct piece *weir_segments_find(const struct segments *segments, uint64_t size)
{
    struct piece *best = NULL;
    uint64_t best_age = UINT64_MAX;
    LIST_EACH (each, &segments->all) {
        const struct segment *segment = segment_of(each);
        if (segment->leaving || segment->sizes != sizes_of(size))
            continue;
        LIST_EACH (link, &segment->pieces) {
            uint64_t age = age_of_run(piece_of(link), size, best_age);
            if (age < best_age) {
                best = piece_of(link);
                best_age = age;
            }
        }
    }
    return best;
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
    *used_bytes = 0;
    LIST_EACH (link, &segments->all)
        if (!segment_sound(segment_of(link), used_bytes))
            return WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "heap check failed: segment %" PRIu64 " is not sound",
                             segment_of(link)->number);
    return WEIR_OK;
}
