/* The library's side of the driver shim, which is in shim/.
 *
 * A shim that is loaded may still be out of the path, under a tool that hooks the driver. It counts only if a
 * lookup of Weir's own, made as the CUDA runtime makes them, gives one of its wrappers. It serves one copy of
 * the library, the first, which is then never unloaded. What is kept here is atomic, so there is no lock. */
#ifndef WEIR_DEVICE_SHIM_H
#define WEIR_DEVICE_SHIM_H

#include <weir/status.h>

#include "base/options.h"
#include "device/driver.h"
#include "device/shim_interface.h"

/* The real driver's. The shim's hooks outlive every allocator. */
extern struct graphs weir_process_graphs;

/* The shim stands before libcuda.so.1 only. */
static inline bool shim_is_wanted(const struct weir_options *options)
{
    return options->driver_shim && !*options->cuda_library;
}

/* Loads the shim into this process, unless it has one. If the driver was there first, the shim sees only the
 * calls that are looked up from now on. Gives WEIR_ERROR_NO_DRIVER on a machine with none. */
weir_status weir_shim_load(const char *shim_file);

/* The shim in the path of a driver's handle from dlopen, or NULL. */
const struct shim *weir_shim_in_path(void *library);

/* Has the shim of a driver from weir_driver_open, if it has one, tell driver->graphs of captures. */
void weir_shim_attach(weir_driver *driver);

/* Does nothing unless a shim is attached. The hooks must stay valid for good. */
void weir_shim_serve_memory(const struct shim_memory_hooks *hooks);

/* These bracket calls that Weir has other libraries make. They accept NULL. */
static inline void shim_own_calls_begin(const struct shim *shim)
{
    if (shim)
        shim->own_calls_begin();
}

static inline void shim_own_calls_end(const struct shim *shim)
{
    if (shim)
        shim->own_calls_end();
}

#endif
