#include "sim/buffer.h"

#include <inttypes.h>
#include <stdlib.h>

/* One kernel's way through the runs of one buffer. */
struct access {
    struct sim_point point;
    uint64_t stream_id;
    bool writes, raced;
    uint64_t mapped_at; /* of the memory in hand */
};

/* NCCL opens its segments to all peers. */
static bool is_open_to(const struct sim_mapping *mapping, const struct sim_device *device)
{
    uint64_t peers = mapping->range->segment ? mapping->memory->device->peers : mapping->peers;
    return device->index < WEIR_MOST_PEERS && peers >> device->index & 1;
}

static const char *obstacle(const struct sim_mapping *mapping, const struct sim_stream *stream)
{
    if (!mapping)
        return "is not mapped";
    if (mapping->memory->device != stream->device && !is_open_to(mapping, stream->device))
        return "is on another device";
    return mapping->accessible ? NULL : "is mapped, but has had no cuMemSetAccess";
}

weir_status weir_sim_buffer_check(weir_sim *sim, const struct sim_stream *stream, const void *pointer,
                                  size_t size, struct sim_buffer *buffer)
{
    uint64_t address = (uintptr_t)pointer;
    if (address % sizeof(uint32_t) || size % sizeof(uint32_t) || size > UINT64_MAX - address)
        return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, "%zu bytes at %p are not a range of 32-bit words", size,
                         pointer);
    *buffer = (struct sim_buffer){.span = {address, address + size}};
    for (; address < buffer->span.end; buffer->count++) {
        const struct sim_mapping *mapping = spans_at(&sim->mappings, address);
        const char *reason = obstacle(mapping, stream);
        if (reason)
            return SIM_REFUSE(sim, WEIR_SIM_BAD_ACCESS, WEIR_ERROR_INVALID_POINTER,
                              "a kernel on stream %" PRIu64 " touches %#" PRIx64 ", which %s", stream->id,
                              address, reason);
        address = mapping->span.end;
    }
    return WEIR_OK;
}

static void judge(weir_sim *sim, const struct sim_run *run, struct access *access)
{
    bool written = !weir_sim_comes_before(run->writer, access->point);
    if (!written && !access->writes)
        return;
    const struct sim_use *rival =
        written ? &run->writer : weir_sim_uses_unordered(&run->readers, access->point);
    if (!rival)
        return;
    access->raced = true;
    SIM_FIND(sim, WEIR_SIM_RACE,
             "a %s of %#" PRIx64 " on stream %" PRIu64
             " is not ordered after a %s of the same memory on stream "
             "%" PRIu64,
             access->writes ? "write" : "read", access->mapped_at + run->span.start, access->stream_id,
             written ? "write" : "read", rival->stream_id);
}

static void note_access(weir_sim *sim, struct sim_run *run, void *context)
{
    struct access *access = context;
    if (!access->raced)
        judge(sim, run, access);
    if (access->writes) {
        run->writer = (struct sim_use){access->point.last.lane, access->point.last.tick, access->stream_id};
        run->readers.count = 0;
        return;
    }
    /* A writer that the host has seen end can race with nothing, and forgetting it lets runs join. */
    if (run->writer.lane && run->writer.tick <= run->writer.lane->known)
        run->writer = (struct sim_use){0};
    weir_sim_uses_add(sim, &run->readers, access->point, access->stream_id);
}

void weir_sim_buffer_use(weir_sim *sim, struct sim_buffer *buffer, const struct sim_stream *stream,
                         bool writes)
{
    buffer->extents = buffer->count ? weir_sim_calloc(sim, buffer->count * sizeof *buffer->extents) : NULL;
    if (!buffer->extents)
        buffer->count = 0;
    struct access access = {.point = stream_next_point(stream), .stream_id = stream->id, .writes = writes};
    uint64_t address = buffer->span.start;
    for (size_t i = 0; i < buffer->count; i++) {
        struct sim_mapping *mapping = spans_at(&sim->mappings, address);
        struct sim_span part = span_clip(buffer->span, mapping->span);
        access.mapped_at = mapping->span.start;
        struct sim_span offsets = {part.start - access.mapped_at, part.end - access.mapped_at};
        buffer->extents[i] = (struct sim_extent){mapping->memory, offsets};
        mapping->memory->references++;
        weir_sim_uses_add(sim, &mapping->uses, access.point, stream->id);
        weir_sim_runs_update(sim, &mapping->memory->users, offsets, note_access, &access);
        address = part.end;
    }
}

void weir_sim_buffer_release(struct sim_buffer *buffer)
{
    for (size_t i = 0; i < buffer->count; i++)
        weir_sim_memory_drop(buffer->extents[i].memory);
    free(buffer->extents);
}

static void add_value(weir_sim *sim, struct sim_run *run, void *value)
{
    (void)sim;
    run->value += *(uint32_t *)value;
}

static void set_value(weir_sim *sim, struct sim_run *run, void *value)
{
    (void)sim;
    run->value = *(uint32_t *)value;
}

/* Applies each value in span of from to the words of to that start at offset. */
static void transfer(weir_sim *sim, const struct sim_runs *from, struct sim_span span, struct sim_runs *to,
                     uint64_t offset, sim_run_visitor apply)
{
    for (uint64_t at = span.start, end; at < span.end; at = end) {
        uint32_t value = weir_sim_runs_value(from, at, &end);
        end = min_u64(end, span.end);
        struct sim_span target = {offset + at - span.start, offset + end - span.start};
        weir_sim_runs_update(sim, to, target, apply, &value);
    }
}

void weir_sim_buffer_add_to(weir_sim *sim, const struct sim_buffer *buffer, struct sim_runs *words,
                            uint64_t offset)
{
    uint64_t done = offset;
    for (size_t i = 0; i < buffer->count; i++) {
        const struct sim_extent *extent = &buffer->extents[i];
        uint64_t size = min_u64(span_size(extent->span), words->size - done);
        struct sim_span source = {extent->span.start, extent->span.start + size};
        transfer(sim, &extent->memory->values, source, words, done, add_value);
        done += size;
    }
}

void weir_sim_buffer_store(weir_sim *sim, const struct sim_buffer *buffer, const struct sim_runs *words,
                           uint64_t offset)
{
    uint64_t done = offset;
    for (size_t i = 0; i < buffer->count; i++) {
        const struct sim_extent *extent = &buffer->extents[i];
        uint64_t size = min_u64(span_size(extent->span), words->size - done);
        transfer(sim, words, (struct sim_span){done, done + size}, &extent->memory->values,
                 extent->span.start, set_value);
        done += size;
    }
}

bool weir_sim_buffer_differs(const struct sim_buffer *buffer, uint32_t value, uint64_t *address,
                             uint32_t *found)
{
    uint64_t extent_address = buffer->span.start;
    for (size_t i = 0; i < buffer->count; i++) {
        const struct sim_extent *extent = &buffer->extents[i];
        for (uint64_t at = extent->span.start, end; at < extent->span.end; at = end) {
            *found = weir_sim_runs_value(&extent->memory->values, at, &end);
            *address = extent_address + at - extent->span.start;
            if (*found != value)
                return true;
        }
        extent_address += span_size(extent->span);
    }
    return false;
}
