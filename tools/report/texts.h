/* One lasting copy of each text and each call stack that a report keeps, so that equal ones of different
 * traces have the same address. Nothing in this folder takes a lock. */
#ifndef WEIR_TOOLS_REPORT_TEXTS_H
#define WEIR_TOOLS_REPORT_TEXTS_H

#include "base/array.h"
#include "base/table.h"
#include "tools/trace/source.h"

/* Where in a job a stack is, by its functions' names. Those from PLACE_MODEL on are inside a pass. */
enum place {
    PLACE_LIBRARY, /* no frame is the user's */
    PLACE_SCRIPT,
    PLACE_MODEL,   /* in a function called forward, which the script called */
    PLACE_LAYER,   /* in another within that */
    PLACE_FORWARD, /* in one that the script is not seen to call, as when autograd recomputes */
    PLACE_BACKWARD,
    PLACES
};

/* A stack, from this frame outwards. A recursion's repeated calls are there once. */
struct frame {
    const char *text;
    const struct frame *caller;
    const char *own; /* the text of the stack's innermost frame that is no library's */
    bool library;
    enum place place;
};

/* Zeroed, it is empty. */
struct texts {
    struct table strings, frames;
};

/* Empty text is kept as NULL. */
weir_status weir_texts_keep(struct texts *texts, const char *text, const char **kept);

/* text is a kept one. */
weir_status weir_texts_keep_frame(struct texts *texts, const char *text, bool library,
                                  const struct frame *caller, const struct frame **kept);
void weir_texts_clear(struct texts *texts);

struct site {
    const struct frame *stack;
    uint32_t alike;     /* one number for all sites with this innermost frame */
    double temporaries; /* the bytes of its blocks that were freed at once */
};

/* A device of an open trace, and where its names are kept. */
struct names {
    struct texts *texts;
    const struct trace *trace;
    uint32_t device;
    bool has_stacks;             /* some site has a caller */
    ARRAY_OF(struct site) sites; /* by name; alike is 0 for one that has not been met */
    struct table alike;          /* by text */
};

weir_status weir_names_keep(const struct names *names, uint32_t name, const char **kept);

/* Keeps a site's stack, for site_of. */
weir_status weir_names_meet(struct names *names, uint32_t site);
void weir_names_clear(struct names *names);

static inline struct site site_of(const struct names *names, uint32_t site)
{
    return site < names->sites.count ? names->sites.items[site] : (struct site){0};
}

/* The site of a thread of autograd's, which has no Python frame. */
static inline bool is_autograd_node(const char *text)
{
    return strncmp(text, "backward:", strlen("backward:")) == 0 ||
           strncmp(text, "backward pass", strlen("backward pass")) == 0;
}

static inline const char *text_of(const struct frame *frame)
{
    return frame ? frame->text : NULL;
}

#endif
