#include "pools/host/jemalloc.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>

#include <weir/memory.h>

#include "base/bytes.h"
#include "base/list.h"

/* The encodings of mallocx's flags. */
enum {
    FLAG_NO_THREAD_CACHE = 1 << 8,
    FLAG_ARENA_SHIFT = 20
};

/* extent_hooks_t. A hook that is NULL refuses, and one that returns false has succeeded. */
struct extent_hooks {
    void *(*alloc)(struct extent_hooks *hooks, void *at, size_t size, size_t alignment, bool *zero,
                   bool *commit, unsigned arena);
    void (*dalloc)(void), (*destroy)(void), (*commit)(void), (*decommit)(void);
    void (*purge_lazy)(void), (*purge_forced)(void);
    bool (*split)(struct extent_hooks *hooks, void *at, size_t size, size_t lower, size_t upper,
                  bool committed, unsigned arena);
    bool (*merge)(struct extent_hooks *hooks, void *lower, size_t lower_size, void *upper, size_t upper_size,
                  bool committed, unsigned arena);
};

/* arena_config_t. */
struct arena_config {
    struct extent_hooks *hooks;
    bool metadata_use_hooks;
};

struct jemalloc_arena {
    struct extent_hooks hooks;
    const struct jemalloc *jemalloc;
    unsigned index;
    int flags;
    char *next; /* the part of the segment that jemalloc has yet to ask for */
    size_t left;
};

static bool find(void *library, const char *prefix, const char *name, void *member)
{
    char symbol[32];
    snprintf(symbol, sizeof symbol, "%s%s", prefix, name);
    void *function = dlsym(library, symbol);
    memcpy(member, &function, sizeof function);
    return function != NULL;
}

static bool find_functions(void *library, struct jemalloc *jemalloc)
{
    static const char *const prefixes[] = {"local", "je_", ""};
    for (size_t i = 0; i < sizeof prefixes / sizeof *prefixes; i++)
        if (find(library, prefixes[i], "mallctl", &jemalloc->control) &&
            find(library, prefixes[i], "mallocx", &jemalloc->allocate) &&
            find(library, prefixes[i], "dallocx", &jemalloc->release))
            return true;
    return false;
}

/* Of several failures, the one that came nearest to success is the one to tell. */
static void note_failure(struct jemalloc *jemalloc, enum jemalloc_state state, const char *start,
                         const char *end)
{
    if (state < jemalloc->state)
        return;
    jemalloc->state = state;
    snprintf(jemalloc->reason, sizeof jemalloc->reason, "%s%s", start, end);
}

static bool is_recent(const char *version)
{
    char *rest;
    long major = strtol(version, &rest, 10);
    return major > 5 || (major == 5 && *rest == '.' && strtol(rest + 1, NULL, 10) >= 3);
}

static void examine(void *library, const char *name, struct jemalloc *jemalloc)
{
    const char *version = "";
    void *function;
    Dl_info place;
    if (!find_functions(library, jemalloc)) {
        note_failure(jemalloc, JEMALLOC_UNUSABLE, name, " is not jemalloc: it lacks mallctl or mallocx");
        return;
    }
    memcpy(&function, &jemalloc->control, sizeof function);
    if (jemalloc->control("version", (void *)&version, &(size_t){sizeof version}, NULL, 0) != 0 ||
        !is_recent(version) || !dladdr(function, &place)) {
        note_failure(jemalloc, JEMALLOC_UNUSABLE, name, " is older than jemalloc 5.3");
        return;
    }
    note_failure(jemalloc, JEMALLOC_LOADED, "", "");
    jemalloc->version = version;
    jemalloc->file = place.dli_fname;
}

static void try_library(const char *name, struct jemalloc *jemalloc)
{
    void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (library) {
        examine(library, name, jemalloc);
        return;
    }
    const char *error = dlerror();
    note_failure(jemalloc, strstr(error, "static TLS") ? JEMALLOC_NEEDS_TUNABLE : JEMALLOC_MISSING, error,
                 "");
}

void weir_jemalloc_load(const char *library, struct jemalloc *jemalloc)
{
    *jemalloc = (struct jemalloc){.state = JEMALLOC_MISSING};
    if (strcmp(library, "none") == 0) {
        note_failure(jemalloc, JEMALLOC_OFF, "the option jemalloc_library is none", "");
        return;
    }
    /* If jemalloc brought libstdc++ in, that would bind to jemalloc's operator new, and C++ code loaded later
     * would pass its strings to the wrong free. */
    void *cxx = dlopen("libstdc++.so.6", RTLD_NOW | RTLD_LOCAL);
    try_library(*library ? library : "libjemalloclocal.so.2", jemalloc);
    if (!*library && jemalloc->state != JEMALLOC_LOADED)
        try_library("libjemalloc.so.2", jemalloc);
    if (cxx)
        dlclose(cxx);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the signature is jemalloc's */
static void *deal_extent(struct extent_hooks *hooks, void *at, size_t size, size_t alignment, bool *zero,
                         bool *commit, unsigned index)
{
    (void)index;
    struct jemalloc_arena *arena = CONTAINER_OF(hooks, struct jemalloc_arena, hooks);
    char *extent = arena->next;
    if (at || *zero || size > arena->left || (uintptr_t)extent % alignment)
        return NULL;
    arena->next += size;
    arena->left -= size;
    *commit = true;
    return extent;
}

static bool allow_split(struct extent_hooks *hooks, void *at, size_t size, size_t lower, size_t upper,
                        bool committed, unsigned index)
{
    (void)hooks, (void)at, (void)size, (void)lower, (void)upper, (void)committed, (void)index;
    return false;
}

static bool allow_merge(struct extent_hooks *hooks, void *lower, size_t lower_size, void *upper,
                        size_t upper_size, bool committed, unsigned index)
{
    (void)hooks, (void)lower, (void)lower_size, (void)upper, (void)upper_size, (void)committed, (void)index;
    return false;
}

static bool command(const struct jemalloc_arena *arena, const char *what, void *value, size_t size)
{
    char name[64];
    snprintf(name, sizeof name, "arena.%u.%s", arena->index, what);
    return arena->jemalloc->control(name, NULL, NULL, value, size) == 0;
}

/* With no purge hook a decay time of 0 touches no page: it only makes freed extents join at once. Extents
 * from different calls of the hook never join, so one large request first draws the segment in one piece. */
static void prime(struct jemalloc_arena *arena)
{
    command(arena, "dirty_decay_ms", &(ssize_t){0}, sizeof(ssize_t));
    command(arena, "muzzy_decay_ms", &(ssize_t){0}, sizeof(ssize_t));
    void *most = weir_jemalloc_take(arena, ((size_t)1 << log2_floor(arena->left)) / 8 * 7);
    if (most)
        weir_jemalloc_give(arena, most);
}

struct jemalloc_arena *weir_jemalloc_arena_create(const struct jemalloc *jemalloc, void *memory, size_t size)
{
    struct jemalloc_arena *arena = jemalloc->state == JEMALLOC_LOADED ? malloc(sizeof *arena) : NULL;
    if (!arena)
        return NULL;
    *arena =
        (struct jemalloc_arena){.hooks = {.alloc = deal_extent, .split = allow_split, .merge = allow_merge},
                                .jemalloc = jemalloc,
                                .next = memory,
                                .left = size};
    struct arena_config config = {.hooks = &arena->hooks, .metadata_use_hooks = false};
    if (jemalloc->control("experimental.arenas_create_ext", &arena->index, &(size_t){sizeof arena->index},
                          &config, sizeof config) != 0) {
        free(arena);
        return NULL;
    }
    arena->flags = (int)((arena->index + 1) << FLAG_ARENA_SHIFT | FLAG_NO_THREAD_CACHE);
    prime(arena);
    return arena;
}

/* An arena that jemalloc will not destroy keeps its hooks. */
void weir_jemalloc_arena_destroy(struct jemalloc_arena *arena)
{
    if (command(arena, "destroy", NULL, 0))
        free(arena);
}

void *weir_jemalloc_take(struct jemalloc_arena *arena, size_t size)
{
    return arena->jemalloc->allocate(size, arena->flags | (int)log2_floor(WEIR_ALIGNMENT));
}

void weir_jemalloc_give(struct jemalloc_arena *arena, void *pointer)
{
    arena->jemalloc->release(pointer, arena->flags);
}
