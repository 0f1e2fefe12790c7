/* What the driver shim offers the library, under the symbol SHIM_SYMBOL. It is plain C, since the shim
 * includes it too. The two may come from different installations, so the name changes with the layout. */
#ifndef WEIR_DEVICE_SHIM_INTERFACE_H
#define WEIR_DEVICE_SHIM_INTERFACE_H

#include <stdbool.h>

#include "device/shim_memory.h"

#define SHIM_SYMBOL "weir_shim_1"

/* The shim's dependency is this link beside it, to the real driver's folder, and then the driver's name. */
#define SHIM_DRIVER_LINK "driver"
#define DRIVER_NAME "libcuda.so.1"

struct weir_graph;

/* As in device/graphs.h. The shim's lock is held, so they must not call the driver. */
struct shim_graph_hooks {
    struct weir_graph *(*begin)(void);
    void (*end)(struct weir_graph *graph);
    void (*release)(struct weir_graph *graph);

    /* Says whether every capture is told of: once on attaching, and again if that stops being so. */
    void (*set_complete)(bool complete);
};

struct shim {
    /* For a shim that was loaded after the driver: later lookups in the driver give its wrappers. With
     * unused, the caller knows that there has been no earlier one. */
    void (*take_over)(bool unused);

    bool (*is_wrapper)(const void *function);

    /* Whether nobody can have got a function that it wraps without getting the wrapper. */
    bool (*is_complete)(void);

    /* Tells of the captures that are running, and from then on of all. The hooks must stay valid for good.
     * Gives false if other hooks came first. */
    bool (*attach)(const struct shim_graph_hooks *hooks);
    void (*serve_memory)(const struct shim_memory_hooks *hooks);

    /* In between, this thread's calls reach no memory hook, and its lookups give the driver's functions. */
    void (*own_calls_begin)(void);
    void (*own_calls_end)(void);

    /* How many have begun, which shows whether a library's calls pass through. */
    uint64_t (*captures_seen)(void);
};

#endif
