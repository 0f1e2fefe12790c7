/* The folder of links through which the loader finds the driver shim, and the shim finds the real driver.
 *
 * There is one for each pair of a shim and a driver's folder, in the first of several places that can be
 * written and that no other user can change. Its links never change, so processes may make it at once, and
 * they name no version of the driver. They lie in a subfolder that only the loader searches: a tool that goes
 * through LD_LIBRARY_PATH for a driver to link against finds the real one. */
#ifndef WEIR_DEVICE_SHIM_FOLDER_H
#define WEIR_DEVICE_SHIM_FOLDER_H

#include <limits.h>

#include <weir/status.h>

#include "base/text.h"

struct shim_folder {
    char entry[PATH_MAX];   /* for LD_LIBRARY_PATH */
    char library[PATH_MAX]; /* for dlopen */
};

/* Loads the driver to find it, but does not start it. Gives WEIR_ERROR_NO_DRIVER if there is none. */
weir_status weir_shim_folder_make(const char *shim_file, struct shim_folder *folder);

/* Whether an entry of LD_LIBRARY_PATH is such a folder's, from any installation. */
bool weir_is_shim_folder(struct text entry);

#endif
