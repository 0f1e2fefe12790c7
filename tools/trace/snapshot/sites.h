/* Judges a frame of a snapshot's stack as a call site. Python and C++ frames are mixed and not marked, so
 * they are told by their file names. Nothing here keeps state. */
#ifndef WEIR_TOOLS_TRACE_SNAPSHOT_SITES_H
#define WEIR_TOOLS_TRACE_SNAPSHOT_SITES_H

#include "base/text.h"

struct frame {
    struct text file, function;
    uint64_t line;
};

/* A stack's site is the innermost of its frames with the highest rank. The backward pass runs on a thread
 * that has no Python frames. */
enum site_rank {
    SITE_NONE,
    SITE_AUTOGRAD_ENGINE,
    SITE_AUTOGRAD_NODE,
    SITE_IN_PYTORCH,
    SITE_OF_USER
};

enum site_rank weir_site_rank(const struct frame *frame);

/* The text lies in buffer, which is at least 1 byte long. */
struct text weir_site_text(const struct frame *frame, char *buffer, size_t capacity);

#endif
