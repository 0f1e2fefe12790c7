#include "sim/capture.h"

#include <inttypes.h>

#include "sim/graph.h"

static void enter(struct sim_stream *stream, struct sim_stream *origin)
{
    stream->origin = origin;
    stream->device->captures++;
    stream->device->blocking_captures += stream->blocking;
}

static void leave(struct sim_stream *stream)
{
    stream->origin = NULL;
    stream->capture_id = 0;
    stream->device->captures--;
    stream->device->blocking_captures -= stream->blocking;
    list_remove(&stream->capture_ring);
}

static void invalidate_on(weir_sim *sim, const struct sim_device *device, bool only_blocking)
{
    for (size_t i = 0; i < sim->streams.capacity; i++) {
        const struct sim_stream *stream = sim->streams.slots[i].value;
        if (stream && stream->origin && stream->device == device && (stream->blocking || !only_blocking))
            stream->origin->invalidated = true;
    }
}

weir_status weir_sim_forbid_capture(weir_sim *sim, struct sim_stream *stream, const char *call)
{
    if (!stream_capturing(stream))
        return WEIR_OK;
    if (stream->origin) {
        stream->origin->invalidated = true;
        return SIM_REFUSE(sim, WEIR_SIM_CAPTURE, WEIR_ERROR_CAPTURING,
                          "%s on stream %" PRIu64 ", which is capturing", call, stream->id);
    }
    invalidate_on(sim, stream->device, true);
    return SIM_REFUSE(sim, WEIR_SIM_CAPTURE, WEIR_ERROR_CAPTURING,
                      "%s on the legacy stream of device %d while a blocking stream is capturing", call,
                      stream->device->index);
}

weir_status weir_sim_forbid_any_capture(weir_sim *sim, struct sim_device *device, const char *call)
{
    if (!device->captures)
        return WEIR_OK;
    invalidate_on(sim, device, false);
    return SIM_REFUSE(sim, WEIR_SIM_CAPTURE, WEIR_ERROR_CAPTURING,
                      "%s while a stream of device %d is capturing", call, device->index);
}

weir_status weir_sim_allow_capture(weir_sim *sim, struct sim_stream *stream, const char *call)
{
    if (!stream->origin)
        return weir_sim_forbid_capture(sim, stream, call);
    if (stream->origin->invalidated)
        return WEIR_FAIL(WEIR_ERROR_CAPTURING, "%s on stream %" PRIu64 ", whose capture was invalidated",
                         call, stream->id);
    return WEIR_OK;
}

weir_status weir_sim_capture_join(weir_sim *sim, struct sim_stream *stream, uint64_t origin_handle,
                                  uint64_t capture_id)
{
    struct sim_stream *origin = weir_table_get(&sim->streams, origin_handle);
    if (origin->capture_id != capture_id)
        return SIM_MISUSE(sim, "stream %" PRIu64 " waits for an event of a capture that has ended",
                          stream->id);
    if (stream->origin == origin)
        return WEIR_OK;
    if (stream->origin || stream_is_legacy(stream)) {
        origin->invalidated = true;
        WEIR_TRY(weir_sim_forbid_capture(sim, stream, "a wait for an event of another capture"));
        return SIM_REFUSE(sim, WEIR_SIM_CAPTURE, WEIR_ERROR_CAPTURING,
                          "the legacy stream cannot join a capture");
    }
    enter(stream, origin);
    list_append(&origin->capture_ring, &stream->capture_ring);
    return WEIR_OK;
}

static weir_status begin(weir_sim *sim, weir_stream stream, struct weir_graph *watched)
{
    SIM_ENTER(sim);
    struct sim_stream *origin;
    WEIR_TRY(weir_sim_find_stream(sim, stream, &origin));
    if (stream_is_legacy(origin))
        return SIM_MISUSE(sim, "the legacy stream cannot capture");
    if (origin->origin)
        return SIM_REFUSE(sim, WEIR_SIM_MISUSE, WEIR_ERROR_INVALID_STATE,
                          "stream %" PRIu64 " is already capturing", origin->id);
    enter(origin, origin);
    origin->capture_id = ++sim->serial;
    origin->invalidated = false;
    origin->watched = watched;
    return WEIR_OK;
}

/* As the shim does, this tells allocators before the capture begins, and outside the machine's lock. */
weir_status weir_sim_capture_begin(weir_sim *sim, weir_stream stream)
{
    SIM_REQUIRE(sim);
    struct weir_graph *watched = NULL;
    if (sim->watched.complete && !(watched = weir_graphs_begin(&sim->watched)))
        return WEIR_FAIL_HOST_MEMORY();
    weir_status status = begin(sim, stream, watched);
    if (status != WEIR_OK)
        weir_graphs_release(watched);
    return status;
}

static weir_status end(weir_sim *sim, weir_stream stream, weir_sim_graph **graph, struct weir_graph **watched)
{
    SIM_ENTER(sim);
    struct sim_stream *origin;
    WEIR_TRY(weir_sim_find_stream(sim, stream, &origin));
    if (origin->origin != origin)
        return SIM_REFUSE(sim, WEIR_SIM_MISUSE, WEIR_ERROR_INVALID_STATE,
                          "no capture began on stream %" PRIu64, origin->id);
    LIST_EACH_SAFE (link, &origin->capture_ring)
        leave(CONTAINER_OF(link, struct sim_stream, capture_ring));
    leave(origin);
    *watched = origin->watched;
    weir_status status = WEIR_OK;
    if (origin->invalidated)
        status =
            WEIR_FAIL(WEIR_ERROR_CAPTURING, "the capture on stream %" PRIu64 " was invalidated", origin->id);
    else if (graph)
        status = weir_sim_graph_make(sim, origin->device, &origin->nodes, *watched, graph);
    weir_sim_graph_drop_nodes(sim, &origin->nodes);
    return status;
}

/* graph may be NULL. */
static weir_status end_and_tell(weir_sim *sim, weir_stream stream, weir_sim_graph **graph)
{
    struct weir_graph *watched = NULL;
    weir_status status = end(sim, stream, graph, &watched);
    (status == WEIR_OK && graph ? weir_graphs_end : weir_graphs_release)(watched);
    return status;
}

weir_status weir_sim_capture_end(weir_sim *sim, weir_stream stream)
{
    return end_and_tell(sim, stream, NULL);
}

weir_status weir_sim_capture_end_graph(weir_sim *sim, weir_stream stream, weir_sim_graph **graph)
{
    SIM_REQUIRE(graph);
    return end_and_tell(sim, stream, graph);
}
