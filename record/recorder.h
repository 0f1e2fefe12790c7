/* An allocator's recorder: a thread that takes the devices' trace buffers ten times a second, or when one
 * fills, and gives each turn to the file and to the device's ring. Whoever flushes does the same on their own
 * thread. The trace buffers stop when neither wants them.
 *
 * Its lock guards it, and is held while writing. It is never taken under a device's lock, and takes none, so
 * a recording goes on while the job hangs. A recorder belongs to the process that opened it. */
#ifndef WEIR_RECORD_RECORDER_H
#define WEIR_RECORD_RECORDER_H

#include "stats/trace_buffer.h"

struct recorder;

struct record_plan {
    const char *folder;      /* NULL for rings alone */
    const char *ring_folder; /* NULL for that of the recording, while it lasts */
    uint64_t ring_size;
};

weir_status weir_recorder_open(struct timebase timebase, bool simulated, struct recorder **opened);

/* Ends the recording, and closes the trace buffers. NULL is accepted. */
void weir_recorder_close(struct recorder *recorder);

/* Whether this is a child of the process that opened it. It must then be left alone. */
bool weir_recorder_inherited(const struct recorder *recorder);

/* Stops the trace buffers, and starts a file if the plan has one. The caller then follows and starts every
 * trace buffer. */
weir_status weir_recorder_begin(struct recorder *recorder, struct record_plan plan);

/* A device. catch_up adds the ends of work that its trace buffer is behind with, and must take no lock. */
struct followed {
    struct trace_buffer *trace;
    uint32_t device;
    void (*catch_up)(void *context);
    void *context;
};

/* Makes a trace buffer ready to start with *timebase. It may be repeated. */
weir_status weir_recorder_follow(struct recorder *recorder, struct followed followed,
                                 struct timebase *timebase);

/* Whether a file or the rings want events. */
bool weir_recorder_listening(struct recorder *recorder);

/* Has the thread take the trace buffers now. Gives up after a few seconds, and then at once for as long as
 * the thread stays stuck: a call that did not ask to wait for the disk must not wait for a write of its own.
 */
bool weir_recorder_await_round(struct recorder *recorder);

/* These report a write that has failed. */
weir_status weir_recorder_flush(struct recorder *recorder);
weir_status weir_recorder_stop(struct recorder *recorder);

/* recorder may be NULL. */
weir_status weir_recorder_path(struct recorder *recorder, char *path, size_t capacity);

/* Awaits a round after an EVENT_OUT_OF_MEMORY, and adds the ring's file to the thread's error text. */
void weir_recorder_explain(struct recorder *recorder, const struct trace_buffer *trace);

#endif
