/* Reads a recording, one record at a time and in constant memory, and consumes its turns and facts.
 *
 * A writer that was killed leaves part of a record, and a machine that crashed may leave zeros after it. No
 * record starts with 0, and none that has a field ends with it, so both are told from whole records and from
 * damage. A zeroed reader is at the start. It belongs to one thread. */
#ifndef WEIR_TOOLS_TRACE_RECORDING_H
#define WEIR_TOOLS_TRACE_RECORDING_H

#include "tools/trace/input.h"
#include "tools/trace/source.h"

struct recording {
    uint64_t offset; /* of the record last read */
    uint64_t time;
    uint32_t device;
    bool begun, closed;
};

/* Whether the window starts with the magic bytes, or with as many as were written. */
bool weir_recording_recognise(const struct input *input);

weir_status weir_recording_next(struct recording *recording, struct input *input, struct trace_facts *facts,
                                struct event *event);

#endif
