/* Streams, and the order between the legacy stream and blocking ones.
 *
 * A stream is a lane and a clock. To follow a point is to join it into the clock, which orders the program,
 * and to enqueue a wait for whatever of it has yet to run, which orders the schedule. The legacy stream
 * follows only the blocking streams that were used since its last action. The machine's lock is held. */
#ifndef WEIR_SIM_STREAM_H
#define WEIR_SIM_STREAM_H

#include "sim/schedule.h"

struct sim_stream {
    uint64_t handle;
    uint64_t id; /* 0 while the handle is dead */
    struct sim_stream *next_dead;
    struct sim_device *device;
    struct sim_lane *lane; /* NULL until its first operation */
    struct sim_clock *clock;

    bool blocking, implicit; /* an implicit stream is the legacy one or a thread's own */
    uint64_t legacy_actions; /* how many of them this stream follows */
    struct list unjoined_link;

    struct weir_graph *watched; /* what the shim has told of the capture that began here */
    struct sim_stream *origin;  /* where the capture that this stream is in began, or NULL */
    struct list capture_ring;   /* the streams of that capture */
    struct list nodes;          /* on an origin: what was captured */
    uint64_t capture_id;        /* on an origin */
    bool invalidated;           /* on an origin */
};

static inline struct sim_point stream_point(const struct sim_stream *stream)
{
    return (struct sim_point){lane_tail(stream->lane), stream->clock};
}

static inline bool stream_is_legacy(const struct sim_stream *stream)
{
    return stream == stream->device->legacy;
}

static inline bool stream_capturing(const struct sim_stream *stream)
{
    return stream->origin || (stream_is_legacy(stream) && stream->device->blocking_captures);
}

/* A handle from the public API, and one from the driver table, which must be a stream of device. */
weir_status weir_sim_find_stream(weir_sim *sim, weir_stream handle, struct sim_stream **stream);
weir_status weir_sim_find_stream_on(weir_sim *sim, int device, weir_stream handle,
                                    struct sim_stream **stream);

/* Comes before each kernel, record or wait on stream, and orders it against the legacy stream. */
void weir_sim_stream_act(weir_sim *sim, struct sim_stream *stream);

/* The first waits for the last operation of point alone; the second, for every mark of clock. */
void weir_sim_stream_follow(weir_sim *sim, struct sim_stream *stream, struct sim_point point);
void weir_sim_stream_follow_all(weir_sim *sim, struct sim_stream *stream, struct sim_clock *clock);

/* A zeroed operation of size bytes for the caller to submit to stream->lane, or NULL if the machine starves.
 * It counts as an action. */
void *weir_sim_stream_new_op(weir_sim *sim, struct sim_stream *stream, size_t size);

weir_status weir_sim_streams_create(weir_sim *sim);
void weir_sim_streams_install(weir_driver *driver);
void weir_sim_streams_destroy(weir_sim *sim);

#endif
