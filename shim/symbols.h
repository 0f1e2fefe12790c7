/* The symbol tables of the shim and of the real driver, as they lie in memory.
 *
 * They are read directly, since a tool that hooks dlsym could answer with a function that leads back to the
 * shim. The driver's is also written: a lookup through its other names, or its full path, then gives the
 * wrappers too. No code is changed. There is no lock: this is done once, as the shim is loaded. */
#ifndef WEIR_SHIM_SYMBOLS_H
#define WEIR_SHIM_SYMBOLS_H

#include <link.h>
#include <stdbool.h>

struct symbols {
    ElfW(Addr) base;
    ElfW(Sym) * table;
    size_t count;
    const char *names;
    int protection; /* of the table's pages */
};

/* Gives false if the shim's dependency is not among the loaded objects. */
bool symbols_find(struct symbols *own, struct symbols *real, bool *real_came_first);

/* Gives NULL for an entry that is not a function defined there. */
const char *symbols_function_name(const struct symbols *symbols, size_t index);

void *symbols_address(const struct symbols *symbols, size_t index);

/* Gives NULL if there is no such function. */
void *symbols_look_up(const struct symbols *symbols, const char *name);

/* Points each function at what replace gives for it. Gives false if the table cannot be written. */
bool symbols_redirect(const struct symbols *symbols, void *(*replace)(void *function));

#endif
