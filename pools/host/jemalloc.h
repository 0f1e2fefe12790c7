/* jemalloc, loaded privately, and its arenas over locked memory.
 *
 * The library is opened with RTLD_LOCAL and never closed, so it replaces nobody's malloc. It cannot give back
 * part of a locked segment, and gives back nothing until an arena is destroyed, so each segment has an arena
 * of its own, whose extent hooks deal out that segment and refuse to release or purge it. Metadata stays in
 * ordinary memory. No hook calls the driver. An arena's owner locks. */
#ifndef WEIR_POOLS_HOST_JEMALLOC_H
#define WEIR_POOLS_HOST_JEMALLOC_H

#include <weir/types.h>

#include "base/error.h"

/* What a process must be started with to load a jemalloc that keeps its thread's state in static TLS. */
#define JEMALLOC_TUNABLE "glibc.rtld.optional_static_tls"
#define JEMALLOC_TUNABLE_VALUE "8192"

enum jemalloc_state {
    JEMALLOC_MISSING,
    JEMALLOC_UNUSABLE,
    JEMALLOC_NEEDS_TUNABLE,
    JEMALLOC_LOADED,
    JEMALLOC_OFF
};

struct jemalloc {
    enum jemalloc_state state;
    const char *file, *version; /* once it is loaded */
    char reason[WEIR_ERROR_TEXT_SIZE];
    int (*control)(const char *name, void *old, size_t *old_size, void *new, size_t new_size);
    void *(*allocate)(size_t size, int flags);
    void (*release)(void *pointer, int flags);
};

struct jemalloc_arena;

/* library is the option: empty for the usual names, or "none". */
void weir_jemalloc_load(const char *library, struct jemalloc *jemalloc);

/* NULL if jemalloc is not loaded, or cannot make another. Destroying one discards its allocations. */
struct jemalloc_arena *weir_jemalloc_arena_create(const struct jemalloc *jemalloc, void *memory, size_t size);
void weir_jemalloc_arena_destroy(struct jemalloc_arena *arena);

/* Aligned to WEIR_ALIGNMENT; NULL if the arena has no room. */
void *weir_jemalloc_take(struct jemalloc_arena *arena, size_t size);
void weir_jemalloc_give(struct jemalloc_arena *arena, void *pointer);

#endif
