/* What each of a pickle's opcodes means here, as a constant table. */
#ifndef WEIR_TOOLS_TRACE_SNAPSHOT_INSTRUCTIONS_H
#define WEIR_TOOLS_TRACE_SNAPSHOT_INSTRUCTIONS_H

#include <stdint.h>

enum {
    LINE = 0xff,  /* as a width: the argument is a line */
    MARKED = 0xff /* as a count: all since the mark */
};

enum action {
    DO_UNKNOWN,
    DO_PROTOCOL,
    DO_NOTHING,
    DO_STOP,
    DO_MARK,
    DO_DROP,
    DO_DUPLICATE,
    DO_GET,
    DO_PUT,
    DO_MEMOIZE,
    DO_NONE,
    DO_UNUSABLE,
    DO_BYTES,
    DO_UNSIGNED,
    DO_SIGNED,
    DO_INTEGER,
    DO_STRING,
    DO_LIST,
    DO_DICT,
    DO_APPEND,
    DO_SET_ITEMS,
    DO_GLOBAL,
    DO_STACK_GLOBAL,
    DO_CALL
};

/* width is of the argument that follows, and count is of the values that it takes off the stack. */
struct instruction {
    uint8_t action, width, count;
};

extern const struct instruction weir_pickle_instructions[UINT8_MAX + 1];

#endif
