/* Makes recordings for tests, from events. Add ${PROJECT_SOURCE_DIR}/tests/trace/writer.c to the program. */
#ifndef WEIR_TESTS_TRACE_WRITER_H
#define WEIR_TESTS_TRACE_WRITER_H

#include <stdio.h>

#include "stats/event.h"

struct writer {
    FILE *file;
    uint64_t time;
    uint32_t device;
    bool in_turn;
};

struct writer writer_open(const char *path);

/* Starts a turn whenever the device changes; facts need none. A text with no text_length ends at its NUL, and
 * a time that is left out is the turn's latest. Nothing is checked, so a device's first is EVENT_DEVICE. */
void writer_put(struct writer *writer, struct event event);
#define WRITE_EVENT(writer, ...) writer_put(writer, (struct event){__VA_ARGS__})

/* Without in_good_order, the recording is cut short. */
void writer_close(struct writer *writer, bool in_good_order);

/* All three steps. */
void write_recording(const char *path, const struct event *events, size_t count);

#endif
